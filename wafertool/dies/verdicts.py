"""Which dies to ship."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wafertool.dies.capture_rates import DieCapture, compute_die_captures
from wafertool.dies.floorplan import Floorplan
from wafertool.dies.inspected_area import Fractions, FrameArea, inset_die_boxes, measure_dies
from wafertool.dies.recipe import Recipe
from wafertool.golden.defects import Defect
from wafertool.golden.evidence import Evidence
from wafertool.io.results import EXEMPT_CAUSES, FAIL, LOW_CAPTURE_RATE, NO_CAPTURE_RATE, NOT_INSPECTED, PASS, Row

VERSION_1_MIN_FRACTION = 0.9995  # the inspected fraction from which a die of a score map with no injections is whole


@dataclass(frozen=True)
class DieStatus:
    """Whether a die could have shown a defect."""

    inspected_fraction: float
    capture_rate: float | None
    cause: str  # why it cannot pass; empty if it can
    images: list[str]  # the frames that show it


def assess_dies(
    frames: Sequence[Evidence],
    frame_areas: Sequence[FrameArea],
    boxes_um: np.ndarray,
    threshold: float,
    min_capture_rate: float,
    recipe: Recipe,
) -> list[DieStatus]:
    first, statuses = frames[0], []
    captures, layer_cause = compute_die_captures(frames, boxes_um, threshold), _check_required_layers(first, recipe)
    if first.has_injections:
        boxes_um = inset_die_boxes(boxes_um, first.design.bounds_um, first.pixel_um * first.binning)
    for fractions, frame_indices, capture in zip(*measure_dies(frame_areas, boxes_um), captures, strict=True):
        fraction = max(0.0, 1 - sum(fractions.values()))
        if first.has_injections:
            is_whole, cause = not fractions, _select_cause(fractions, capture, min_capture_rate)
        else:
            is_whole = fraction >= VERSION_1_MIN_FRACTION
            cause = "" if is_whole else max(fractions, key=fractions.__getitem__)
        is_compared = fraction > 1e-6
        statuses.append(
            DieStatus(
                1.0 if is_whole else min(round(fraction, 3), 0.999),
                capture.rate if is_compared or (frame_indices and cause not in EXEMPT_CAUSES) else None,
                layer_cause if layer_cause and is_compared else cause,
                [frames[index].name for index in frame_indices],
            )
        )
    return statuses


def _select_cause(fractions: Fractions, capture: DieCapture, min_capture_rate: float) -> str:
    """A fault of the photo takes precedence over an exempt cause, since only a fault affects the exit status."""
    if faults := [cause for cause in fractions if cause not in EXEMPT_CAUSES]:
        return max(faults, key=fractions.__getitem__)
    # The sites of its neighbours do not show a fault in a die that is cut or excluded.
    if (capture.rate or 0.0) < min_capture_rate and not (fractions and (capture.is_borrowed or capture.rate is None)):
        return NO_CAPTURE_RATE if capture.rate is None else LOW_CAPTURE_RATE
    return max(fractions, key=fractions.__getitem__, default="")


def _check_required_layers(frame: Evidence, recipe: Recipe) -> str:
    """Return why no die can pass, or an empty string if the inspection shows every layer that `recipe` requires."""
    invisible_layers = frame.record.get("invisible_layers")
    for layer in recipe.required_layers:
        spellings, prefix = {layer, layer.removesuffix("/0")}, f"required layer {recipe.layer_name(layer)}"
        if spellings.isdisjoint(frame.design.layers):
            return f"{prefix} absent"
        if invisible_layers is None:
            return f"{prefix} not verified"
        if not spellings.isdisjoint(invisible_layers):
            return f"{prefix} invisible"
    return ""


def build_die_rows(plan: Floorplan, defects: list[Defect], statuses: list[DieStatus]) -> list[Row]:
    """A killer fails a die whatever its status. Only a die with no `cause` can pass."""
    counts = Counter(die for defect in defects for die in defect.dies)
    killers = Counter(die for defect in defects if defect.killer for die in defect.dies)
    return [
        {
            "die": plan.names[die],
            "cell": plan.cells[die],
            "defects": counts[die],
            "inspected_fraction": status.inspected_fraction,
            "verdict": FAIL if killers[die] else NOT_INSPECTED if status.cause else PASS,
            "killers": killers[die],
            "unseen": status.cause,
            "capture_rate": status.capture_rate,
            "image": "; ".join(status.images),
        }
        for die, status in enumerate(statuses)
    ]
