"""From a street's trace to its class. The limits have defaults, and labels can move them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from wafertool.dicing.chips import CLASSES
from wafertool.dicing.tracing import Trace


@dataclass(frozen=True)
class Limits:
    intrusion: float = 0.06  # of the cut into the chip, in street widths; below 0, it must keep that far away
    uncut: float = 1.5  # street widths
    blemish: float = 1.0

    def margins(self, traces: Sequence[Trace]) -> np.ndarray:
        """(street, limit): how far each limit is passed, in units of its usual doubt."""
        clearance, width, uncut, blemish = np.array(
            [(each.clearance_px, each.width_px, each.uncut, each.blemish) for each in traces]
        ).T
        return np.column_stack(
            [
                (-clearance - self.intrusion * width) / np.maximum(0.5, 0.025 * width),
                (uncut - self.uncut) / 0.2,
                np.log((blemish + 1e-3) / self.blemish) / 0.2,
            ]
        )

    def decide(self, traces: Sequence[Trace]) -> tuple[list[str], np.ndarray]:
        """Each street's class, and the confidence in it."""
        margins = self.margins(traces)
        bad, odd = expit(margins[:, :2].max(axis=1)), expit(margins[:, 2])
        chances = np.column_stack([(1 - bad) * (1 - odd), (1 - bad) * odd, bad])
        chosen = _chosen(margins)
        return [CLASSES[index] for index in chosen], chances[np.arange(len(chosen)), chosen]


def fit_limits(traces: Sequence[Trace], labels: Sequence[str]) -> Limits:
    """Those with the best mean accuracy over the classes; among equals, those nearest the defaults."""
    limits, truth = Limits(), np.array([CLASSES.index(label) for label in labels])
    weights, steps = 1 / np.bincount(truth)[truth], np.arange(-16, 33) / 4
    # A step is a tenth of the street, or a factor of two.
    tries = {
        "intrusion": limits.intrusion + steps / 10,
        "uncut": limits.uncut * 2**steps,
        "blemish": limits.blemish * 2**steps,
    }
    for name in [*tries] * 2:
        candidates = [replace(limits, **{name: round(value, 4)}) for value in tries[name].tolist()]
        accuracy = np.array([weights @ (_chosen(each.margins(traces)) == truth) for each in candidates])
        limits = candidates[(accuracy - 0.004 * np.abs(steps)).argmax()]
    return limits


def _chosen(margins: np.ndarray) -> np.ndarray:
    return np.where(margins[:, :2].max(axis=1) > 0, 2, margins[:, 2] > 0)
