"""Normalization of self-intersecting polygons.

A polygon covers the points around which it winds a nonzero number of times. The rasterizer sums the winding numbers of
all polygons, so a lobe that winds against the rest of its polygon would erase the shapes under it. Such a polygon is
replaced with its trapezoidal decomposition, which winds one way.
"""

import math

import numpy as np

from wafertool.compute.jit import compiled
from wafertool.layout.elements import Shapes
from wafertool.layout.scanline import sort_indices
from wafertool.layout.simplicity import is_provably_simple

MAX_TRAPEZOIDS = 1 << 20
MAX_SWEEP_STEPS = 1_000_000_000
MIN_SLAB_HEIGHT = 1e-3  # in database units; crossings closer than this are one event
MIN_LOBE_AREA = 0.01  # in square database units; coincident edges leave less through rounding errors
TOO_COMPLEX = -1


def normalize_winding(polygons: Shapes) -> Shapes:
    """Return polygons of the same coverage, none of which has winding numbers of both signs."""
    start, trapezoids = polygons.point_start, np.empty((MAX_TRAPEZOIDS, 6))
    point_count, parts, copied_count, index = polygons.point_count.copy(), [], 0, -1
    while True:
        index, trapezoid_count = _decompose_next(polygons.points, start, index + 1, trapezoids)
        if index == len(point_count):
            break
        if trapezoid_count == TOO_COMPLEX:
            raise ValueError(f"a polygon of {point_count[index]:,} points has too many self-intersections")
        outline = _chain_trapezoids(trapezoids[:trapezoid_count])
        parts += [polygons.points[copied_count : start[index]], outline]
        point_count[index], copied_count = len(outline), start[index + 1]
    if not parts:
        return polygons
    return polygons.replace_points(point_count, np.concatenate([*parts, polygons.points[copied_count:]]))


def _chain_trapezoids(trapezoids: np.ndarray) -> np.ndarray:
    """Return one outline through all trapezoids. It returns along the connecting edges, which cancels them."""
    loops = trapezoids[:, [1, 0, 2, 0, 5, 3, 4, 3, 1, 0]].reshape(-1, 5, 2)
    return np.concatenate([loops.reshape(-1, 2), loops[::-1, 0]])


@compiled
def _decompose_next(points: np.ndarray, start: np.ndarray, first: int, trapezoids: np.ndarray) -> tuple[int, int]:
    """Find the next polygon from index `first` that needs decomposing. Return its index and its trapezoid count."""
    for index in range(first, len(start) - 1):
        outline = points[start[index] : start[index + 1]]
        if _turns_one_way(outline) or is_provably_simple(outline):
            continue
        trapezoid_count = _sweep_polygon(outline, trapezoids)
        if trapezoid_count:
            return index, trapezoid_count
    return len(start) - 1, 0


@compiled
def _turns_one_way(outline: np.ndarray) -> bool:
    """Whether all corners turn strictly left, or all strictly right. The winding numbers then have one sign."""
    balance = 0.0
    for i in range(len(outline)):
        dx0, dy0 = outline[i - 1, 0] - outline[i - 2, 0], outline[i - 1, 1] - outline[i - 2, 1]
        dx1, dy1 = outline[i, 0] - outline[i - 1, 0], outline[i, 1] - outline[i - 1, 1]
        balance += np.sign(dx0 * dy1 - dy0 * dx1)
    return abs(balance) == len(outline)


@compiled
def _sweep_polygon(outline: np.ndarray, trapezoids: np.ndarray) -> int:
    """Fill rows of (y, left x, right x) at the bottom and then at the top of each trapezoid.

    Return their count, 0 if the winding numbers have one sign, or TOO_COMPLEX. Edge i ends at vertex i.
    """
    edge_count = len(outline)
    y_min, y_max, x_at = np.empty(edge_count), np.empty(edge_count), np.empty(edge_count)
    order, active = np.empty(edge_count, np.int64), np.empty(edge_count, np.int64)
    scratch = np.empty(edge_count, np.int64)
    # For each edge, the last trapezoid whose left side it is, and that trapezoid's right edge.
    last_trapezoid, last_right = np.empty(edge_count, np.int64), np.empty(edge_count, np.int64)
    for i in range(edge_count):
        y_min[i], y_max[i] = min(outline[i - 1, 1], outline[i, 1]), max(outline[i - 1, 1], outline[i, 1])
        order[i], last_right[i] = i, -1
    sort_indices(order, edge_count, y_min, scratch)

    y, started_count, active_count, trapezoid_count, step_count = y_min[order[0]], 0, 0, 0, 0
    positive_area = negative_area = 0.0
    while True:
        while started_count < edge_count and y_min[order[started_count]] <= y:
            active[active_count] = order[started_count]
            active_count, started_count = active_count + 1, started_count + 1
        y_next, kept_count = y_min[order[started_count]] if started_count < edge_count else math.inf, 0
        for i in range(active_count):
            if y_max[active[i]] > y:
                active[kept_count], y_next = active[i], min(y_next, y_max[active[i]])
                kept_count += 1
        active_count, step_count = kept_count, step_count + kept_count
        if y_next == math.inf:
            return trapezoid_count if min(positive_area, negative_area) > MIN_LOBE_AREA else 0
        if step_count > MAX_SWEEP_STEPS or trapezoid_count + active_count > len(trapezoids):
            return TOO_COMPLEX
        y_next = _order_slab(outline, active, active_count, y, y_next, x_at, scratch)

        winding, left = 0, 0
        for i in range(active_count):
            edge = active[i]
            if winding == 0:
                left = edge
            else:
                middle = (y + y_next) / 2
                area = (_get_x(outline, edge, middle) - _get_x(outline, active[i - 1], middle)) * (y_next - y)
                positive_area, negative_area = (
                    positive_area + area * (winding > 0),
                    negative_area + area * (winding < 0),
                )
            winding += 1 if outline[edge, 1] > outline[edge - 1, 1] else -1
            if winding == 0:
                if last_right[left] != edge or trapezoids[last_trapezoid[left], 3] != y:
                    last_trapezoid[left], last_right[left] = trapezoid_count, edge
                    _set_side(trapezoids[trapezoid_count, :3], outline, left, edge, y)
                    trapezoid_count += 1
                _set_side(trapezoids[last_trapezoid[left], 3:], outline, left, edge, y_next)
        y = y_next


@compiled
def _order_slab(
    outline: np.ndarray, active: np.ndarray, count: int, y: float, y_stop: float, x_at: np.ndarray, scratch: np.ndarray
) -> float:
    """Sort the active edges by x just above `y`. Return the y of their first crossing, or else `y_stop`."""
    y_probe = min(y + MIN_SLAB_HEIGHT, y_stop)
    for i in range(count):
        x_at[active[i]] = _get_x(outline, active[i], y_probe)
    sort_indices(active, count, x_at, scratch)
    y_next = y_stop
    for i in range(1, count):
        overshoot = _get_x(outline, active[i - 1], y_stop) - _get_x(outline, active[i], y_stop)
        if overshoot > MIN_SLAB_HEIGHT:
            gap = x_at[active[i]] - x_at[active[i - 1]]
            y_next = min(y_next, y_probe + (y_stop - y_probe) * gap / (gap + overshoot))
    return y_next


@compiled
def _set_side(side: np.ndarray, outline: np.ndarray, left: int, right: int, y: float) -> None:
    side[0], side[1], side[2] = y, _get_x(outline, left, y), _get_x(outline, right, y)


@compiled
def _get_x(outline: np.ndarray, edge: int, y: float) -> float:
    x0, y0 = outline[edge - 1, 0], outline[edge - 1, 1]
    return x0 + (outline[edge, 0] - x0) * (y - y0) / (outline[edge, 1] - y0)
