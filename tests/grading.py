"""Grading a result against a simulated wafer's truth."""

import numpy as np

from tests.support import columns_of, json_of, rows_of
from wafertool.io.results import BOX_PX
from wafertool.metrics.detection import match_defects

CLASS_OF = {
    **{"dust": "particle", "liftoff": "stain", "resist": "stain", "stain": "stain", "scratch": "scratch"},
    **{"open": "missing", "missing-pad": "missing", "missing-layer": "missing", "bridge": "extra"},
}


def hits(result, wafer):
    """Pairs of a reported row and the true row that it hits."""
    found, truth = rows_of(result / "defects.csv"), rows_of(wafer / "truth.csv")
    owner = match_defects(columns_of(found, "x_px", "y_px"), columns_of(truth, *BOX_PX)).owner
    return [(row, truth[index]) for row, index in zip(found, owner, strict=True) if index >= 0]


def class_accuracy(result, wafer):
    """Burns have no class of their own, and are left out."""
    pairs = [(row, true) for row, true in hits(result, wafer) if true["class"] in CLASS_OF]
    return np.mean([row["class"] == CLASS_OF[true["class"]] for row, true in pairs])


def position_errors_px(result, wafer):
    """For the defects on dies, the error of the step from pixels to the layout."""
    found, truth = zip(*((row, true) for row, true in hits(result, wafer) if row["die"]), strict=True)
    apart_px, apart_um = (
        columns_of(found, *names) - columns_of(truth, *names) for names in (("x_px", "y_px"), ("x_um", "y_um"))
    )
    to_px = np.array(json_of(wafer / "truth.json")["layout_um_to_photo_px"])[:, :2]
    return np.linalg.norm(apart_um @ to_px.T - apart_px, axis=1)
