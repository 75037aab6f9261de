"""Upright boxes, as rows of x0, y0, x1, y1."""

import numpy as np
from scipy.spatial import KDTree

from wafertool.geometry.windows import Window


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def areas(boxes: np.ndarray) -> np.ndarray:
    return sides(boxes).prod(axis=-1)


def contains(box: np.ndarray, points_xy: np.ndarray) -> np.ndarray:
    return np.logical_and.reduce((points_xy >= box[..., :2]) & (points_xy <= box[..., 2:]), axis=-1)


def overlapping(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Rows of an index into each, in order, for the pairs of boxes that touch."""
    found = [np.empty((0, 2), int)]
    for some, others, order in ((first, second, 1), (second, first, -1)):
        # Each pair is found from its larger box, so one huge box does not widen every search.
        reach = sides(some).max(axis=1) * 1.000001
        near = KDTree(centres(others)).query_ball_point(centres(some), reach, p=np.inf)
        pairs = np.column_stack(
            [np.repeat(np.arange(len(some)), [len(each) for each in near]), np.concatenate([*near, []])]
        )
        found.append(pairs.astype(int)[:, ::order])
    pairs = np.unique(np.concatenate(found), axis=0)
    a, b = first[pairs[:, 0]], second[pairs[:, 1]]
    return pairs[((a[:, :2] <= b[:, 2:]) & (b[:, :2] <= a[:, 2:])).all(axis=1)]


def list_mask_boxes(mask: np.ndarray) -> np.ndarray:
    """Return disjoint boxes that cover a (y, x) mask: its runs along rows, with equal runs of adjacent rows joined."""
    rows, columns = np.nonzero(np.diff(mask, prepend=False, append=False))
    runs = np.column_stack([columns[::2], columns[1::2], rows[::2]])
    runs = runs[np.lexsort(runs.T[::-1])]
    is_first = np.ones(len(runs), bool)
    is_first[1:] = (np.diff(runs, axis=0) != (0, 0, 1)).any(axis=1)
    first, last = runs[is_first], runs[np.roll(is_first, -1)]
    return np.column_stack([first[:, 0], first[:, 2], first[:, 1], last[:, 2] + 1])


def rasterize_boxes(boxes: np.ndarray, window: Window) -> np.ndarray:
    """Return the mask, over `window`, of integer boxes in pixels."""
    mask = np.zeros(window.shape, bool)
    boxes = boxes[(boxes[:, 1] < window.bottom) & (boxes[:, 3] > window.top)]
    local = (boxes - np.tile([window.left, window.top], 2)).clip(0, np.tile(window.shape[::-1], 2))
    for x0, y0, x1, y1 in local[areas(local) > 0].tolist():
        mask[y0:y1, x0:x1] = True
    return mask
