"""Classes of streets, and verdicts on chips."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wafertool.dicing.chips import BAD, GOOD, SIDES, Chip
from wafertool.dicing.classifiers import load_classifier
from wafertool.dicing.limits import Limits
from wafertool.dicing.streets import Streets
from wafertool.dicing.tracing import Trace, trace_streets
from wafertool.geometry import affine
from wafertool.io.results import FAIL, NOT_INSPECTED, PASS

COLUMNS = (
    *("row", "col", "side", "x_px", "y_px", "class", "confidence"),
    *("distance_px", "distance_um", "cause", "fault_x_px", "fault_y_px", "image"),
)
NOT_FOUND = "not-found"

Row = dict[str, Any]


@dataclass(frozen=True)
class Judged:
    streets: Streets
    rows: list[Row]  # of COLUMNS, one for each street that was found

    def by_chip(self) -> dict[tuple[int, int], dict[str, Row]]:
        sides: dict[tuple[int, int], dict[str, Row]] = {(chip.row, chip.col): {} for chip in self.streets.chips}
        for row in self.rows:
            sides[row["row"], row["col"]][row["side"]] = row
        return sides


def verdict_on(sides: dict[str, Row]) -> str:
    """A bad street fails its chip. Else, one that was not found leaves it not inspected."""
    if any(row["class"] == BAD for row in sides.values()):
        return FAIL
    return PASS if len(sides) == len(SIDES) else NOT_INSPECTED


def classify_streets(folder: Path, model: Path | None = None) -> Judged:
    """Judge what `attend` wrote: against the wafer's own typical chip, or by a trained model."""
    classifier = load_classifier(model, "streets", "chips") if model else None
    streets = Streets.open(folder)
    traces, limits = trace_streets(streets), Limits()
    if classifier is None or classifier.arch == "traced":
        limits = Limits(*classifier.arrays["limits"].tolist()) if classifier else limits
        classes, confidence = limits.decide(traces)
    elif classifier.subject == "streets":
        classes, confidence = classifier.decide(np.array(list(streets.crops())))
    else:
        by_chip, certainty = classifier.decide(streets.chip_pictures(streets.whole))
        counts = [sum(chip.found) for chip in streets.whole]
        classes, confidence = np.repeat(by_chip, counts).tolist(), np.repeat(certainty, counts)
    chips, sides = zip(*streets.found, strict=True)
    rows = map(partial(_row, streets), chips, sides, traces, limits.margins(traces), classes, confidence)
    return Judged(streets, list(rows))


def _row(
    streets: Streets, chip: Chip, side: int, trace: Trace, margins: np.ndarray, kind: str, confidence: float
) -> Row:
    scale = streets.pixel_size_um
    row = streets.row(chip, side) | {"class": str(kind), "confidence": round(float(confidence), 3)}
    row |= {"distance_px": round(trace.clearance_px, 1), "distance_um": scale and round(trace.clearance_px * scale, 3)}
    if kind == GOOD:
        return row
    cause, along, across = (
        ("blemish", trace.blemish_at, 0.0)
        if kind != BAD
        else ("uncut", trace.uncut_at, 0.0)
        if margins[1] > max(margins[0], 0)
        else (trace.cause, trace.cut_at, trace.clearance_px - trace.width_px / 2)
    )
    span = chip.length(side) - streets.sections[1 - side // 2].width_px - 2
    x, y = affine.apply(chip.frame(side), ((along - 0.5) * span, across)).round(1).tolist()
    return row | {"cause": cause, "fault_x_px": x, "fault_y_px": y}
