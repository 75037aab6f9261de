"""The fraction of the injected reference defects that a threshold lists, for all frames and for each die."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from wafertool.detection.capture import LADDER, PARAMETERS, Injections
from wafertool.geometry import affine
from wafertool.geometry.boxes import centres, contains, sides
from wafertool.golden.evidence import Evidence


@dataclass(frozen=True)
class DieCapture:
    rate: float | None  # None if nothing was injected
    is_borrowed: bool = False  # whether it includes sites outside the die


def summarize_capture(frames: Sequence[Evidence], threshold: float) -> dict[str, Any]:
    """Return the fields of summary.json that state the sensitivity. They are None with no injections."""
    first = frames[0]
    injections = Injections.from_rows(np.array([row for frame in frames for row in frame.record.get("injections", [])]))
    rate, (diameter, contrast) = injections.compute_rate(threshold), injections.compute_limits(threshold)
    size_px, has_scale = diameter and diameter * first.binning, first.alignment.pixel_size is not None
    return {
        "capture_rate": rate and round(rate, 3),
        "min_detectable_size_um": float(f"{size_px * first.pixel_um:.3g}") if size_px and has_scale else None,
        "min_detectable_size_px": size_px,
        "min_detectable_contrast": contrast,
        "invisible_layers": first.record.get("invisible_layers"),
    }


def compute_die_captures(frames: Sequence[Evidence], boxes_um: np.ndarray, threshold: float) -> list[DieCapture]:
    """Pool the sites of all frames within each box. A box with too few also takes those nearest to its centre."""
    positions, outcomes = [], []
    for frame in frames:
        injections = Injections.from_rows(np.array(frame.record.get("injections", []), float))
        is_reference = injections.defect_class != LADDER
        positions.append(affine.apply(np.linalg.inv(frame.alignment.um_to_px), injections.xy_px[is_reference]))
        outcomes.append(injections.score[is_reference] >= threshold)
    xy_um, is_captured = np.concatenate(positions), np.concatenate(outcomes)
    if not len(xy_um):
        return [DieCapture(None)] * len(boxes_um)
    tree, min_count, captures = KDTree(xy_um), min(PARAMETERS.min_sites_per_area, len(xy_um)), []
    for box in boxes_um:
        indices = np.array(tree.query_ball_point(centres(box), sides(box).max() / 2, p=np.inf), int)
        indices = indices[contains(box, xy_um[indices])]
        # Its neighbours' sites may excuse one of a die's own misses, but no more.
        upper_bound = 1 - (np.count_nonzero(~is_captured[indices]) - 1) / max(len(indices), 1)
        if is_borrowed := len(indices) < min_count:
            nearest = np.atleast_1d(tree.query(centres(box), min_count)[1])
            indices = np.concatenate([indices, nearest[~np.isin(nearest, indices)]])[:min_count]
        captures.append(DieCapture(round(float(min(is_captured[indices].mean(), upper_bound)), 3), is_borrowed))
    return captures
