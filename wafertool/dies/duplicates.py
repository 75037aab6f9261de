"""One row for a defect that several overlapping frames show."""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from wafertool.geometry import affine
from wafertool.geometry.boxes import overlapping
from wafertool.golden.defects import Defect


def merge_duplicates(defects: list[Defect], tolerance_um: float) -> list[Defect]:
    """Merge the defects of different frames that come within `tolerance_um` in the layout. Returns the worst first."""
    points = [defect.points_um for defect in defects]
    boxes = np.array([affine.bounds(each) for each in points]).reshape(-1, 4)
    groups = DisjointSet(range(len(defects)))
    for first, second in overlapping(boxes + tolerance_um * np.array([-1, -1, 1, 1]), boxes).tolist():
        if defects[first].frame_index < defects[second].frame_index:
            distances_um = KDTree(points[first]).query(points[second], distance_upper_bound=tolerance_um)[0]
            if np.isfinite(distances_um).any():
                groups.merge(first, second)
    merged = [_merge_views([defects[i] for i in sorted(group)], tolerance_um) for group in groups.subsets()]
    return sorted(merged, key=lambda defect: -defect.score)


def _merge_views(views: list[Defect], tolerance_um: float) -> Defect:
    """The largest view gives the frame, the centre and the class. The others add what lies beyond it."""
    merged, *others = sorted(views, key=lambda view: -view.area_px)
    for view in others:
        beyond_um = view.points_um[KDTree(merged.points_um).query(view.points_um)[0] > tolerance_um]
        merged = replace(
            merged,
            points_px=np.vstack([merged.points_px, affine.apply(np.linalg.inv(merged.to_layout), beyond_um)]),
            area_px=merged.area_px + round(view.area_px * len(beyond_um) / len(view.points_px)),
            score=max(merged.score, view.score),
            layers=sorted({*merged.layers, *view.layers}),
            die=view.die if merged.die is None else merged.die,
            dies=sorted({*merged.dies, *view.dies}),
        )
    return merged
