"""Polygon edges to the exact area that their union covers in each pixel.

In a pixel row, edges whose spans of x overlap form a cluster. Between clusters the winding number is the same over the
row's whole height, so those runs are simply filled. A cluster is cut into slabs in which no edge starts, ends or
crosses another; there, only the edges that lead into or out of the union leave area behind. So shapes that overlap or
abut count once and leave no seam.
"""

import math

import numpy as np

from wafertool.compute.jit import compiled
from wafertool.geometry.windows import Window
from wafertool.layout.index import Box

STEPS = 256  # vertices snap to this many heights a pixel, which bounds the slabs of a row
X_TOP, Y_TOP, X_BOTTOM, Y_BOTTOM, SLOPE, WINDING, LAYER = range(7)
EDGE_FIELDS = 7


@compiled
def add_edge(
    edges: np.ndarray, count: int, x0: float, y0: float, x1: float, y1: float, turn: float, layer: int, window: Box
) -> int:
    """Append an edge, in the window's coordinates, unless it cannot affect the window. Return the new count."""
    left, top, right, bottom = window
    y0, y1 = np.rint(y0 * STEPS) / STEPS, np.rint(y1 * STEPS) / STEPS
    if y0 > y1:
        x0, y0, x1, y1, turn = x1, y1, x0, y0, -turn
    if y1 <= top or y0 >= bottom or min(x0, x1) >= right or (y0 == y1 and y0 == math.floor(y0)):
        return count
    edges[count, X_TOP], edges[count, Y_TOP] = x0 - left, y0 - top
    edges[count, X_BOTTOM], edges[count, Y_BOTTOM] = x1 - left, y1 - top
    edges[count, SLOPE] = (x1 - x0) / (y1 - y0) if y1 > y0 else 0.0
    edges[count, WINDING], edges[count, LAYER] = turn, layer
    return count + 1


@compiled
def fill_edges(edges: np.ndarray, coverage: np.ndarray, top: int, left: int, height: int, width: int) -> None:
    """Draw into a window of `coverage` (layer, y, x), which must be zero there."""
    first, order = _sort_by_first_row(edges, len(coverage), height)
    active, merged, slab = (
        np.empty(len(edges), np.int64),
        np.empty(len(edges), np.int64),
        np.empty(len(edges), np.int64),
    )
    x_min, x_max, x_at = np.empty(len(edges)), np.empty(len(edges)), np.empty(len(edges))
    area = np.zeros(width + 2)
    for layer in range(len(coverage)):
        count = 0
        for row in range(height):
            kept = 0
            for i in range(count):
                if edges[active[i], Y_BOTTOM] > row:
                    active[kept] = active[i]
                    kept += 1
            count = kept
            for i in range(first[layer * height + row], first[layer * height + row + 1]):
                active[count] = order[i]
                count += 1
            if count == 0:
                continue
            for i in range(count):
                e = active[i]
                a = _x(edges, e, row) if edges[e, Y_TOP] < row else edges[e, X_TOP]
                b = _x(edges, e, row + 1) if edges[e, Y_BOTTOM] > row + 1 else edges[e, X_BOTTOM]
                x_min[e], x_max[e] = min(a, b), max(a, b)
            sort_indices(active, count, x_min, merged)
            pixels = coverage[layer, top + row, left : left + width]
            _fill_row(edges, active, count, x_min, x_max, row, slab, x_at, merged, area, pixels)


@compiled
def _fill_row(
    edges: np.ndarray,
    active: np.ndarray,
    count: int,
    x_min: np.ndarray,
    x_max: np.ndarray,
    row: int,
    slab: np.ndarray,
    x_at: np.ndarray,
    scratch: np.ndarray,
    area: np.ndarray,
    pixels: np.ndarray,
) -> None:
    width, winding, level, start = len(pixels), 0, 0.0, 0
    while start < count:
        end, reach = start + 1, x_max[active[start]]
        while end < count and x_min[active[end]] <= reach + 1e-9:
            reach = max(reach, x_max[active[end]])
            end += 1
        lowest = _column(x_min[active[start]], width)

        y, after = float(row), winding
        while y < row + 1:
            size, y_next = 0, row + 1.0
            for i in range(start, end):
                e = active[i]
                if edges[e, Y_TOP] > y:
                    y_next = min(y_next, edges[e, Y_TOP])
                elif edges[e, Y_BOTTOM] > y:
                    y_next = min(y_next, edges[e, Y_BOTTOM])
                    slab[size], x_at[e] = e, _x(edges, e, y + 0.5 / STEPS)
                    size += 1
            if size > 1:
                sort_indices(slab, size, x_at, scratch)
            for i in range(1, size):
                closing = edges[slab[i - 1], SLOPE] - edges[slab[i], SLOPE]
                gap = x_at[slab[i]] - x_at[slab[i - 1]]
                if gap < closing * (y_next - y):
                    y_next = min(y_next, y + (math.floor(gap / closing * STEPS) + 1) / STEPS)
            after = winding
            for i in range(size):
                e, was_inside = slab[i], after != 0
                after += int(edges[e, WINDING])
                if was_inside != (after != 0):
                    _deposit(area, _x(edges, e, y), _x(edges, e, y_next), y - y_next if was_inside else y_next - y)
            y = y_next

        # Columns left of the next cluster are final.
        final = width if end == count else _column(x_min[active[end]], width)
        touched = min(_column(reach, width) + 3, final)
        for x in range(lowest, touched):
            level += area[x]
            area[x] = 0.0
            pixels[x] = int(min(max(level, 0.0), 1.0) * 255 + 0.50001)
        if level > 0.5:
            for x in range(touched, final):
                pixels[x] = 255
        winding, start = after, end
    area[width] = area[width + 1] = 0.0


@compiled
def _deposit(area: np.ndarray, x0: float, x1: float, height: float) -> None:
    """Record an edge so that the running sum of `area` is what lies to its right in each pixel."""
    width = len(area) - 2
    x0, x1 = min(x0, x1), max(x0, x1)
    if x1 <= 0:
        area[0] += height
    elif x1 - x0 < 1e-9:
        column = int(min(x1, width))
        area[column] += height * (column + 1 - x1)
        area[column + 1] += height * (x1 - column)
    else:
        rate = height / (x1 - x0)
        area[0] += rate * max(-x0, 0.0)
        x, end = max(x0, 0.0), min(x1, width)
        while x < end:
            column = int(x)
            x_next = min(column + 1.0, end)
            part, middle = rate * (x_next - x), (x + x_next) / 2 - column
            area[column] += part * (1 - middle)
            area[column + 1] += part * middle
            x = x_next


@compiled
def _column(x: float, width: int) -> int:
    """The first pixel that an edge at `x` can touch, allowing for rounding."""
    return int(min(max(x - 1e-6, 0.0), width))


@compiled
def _x(edges: np.ndarray, e: int, y: float) -> float:
    return edges[e, X_TOP] + (y - edges[e, Y_TOP]) * edges[e, SLOPE]


@compiled
def _sort_by_first_row(edges: np.ndarray, layers: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: where each layer's row starts in the order, and the order."""
    first, order = np.zeros(layers * height + 2, np.int64), np.empty(len(edges), np.int64)
    for e in range(len(edges)):
        first[int(edges[e, LAYER]) * height + int(max(edges[e, Y_TOP], 0.0)) + 2] += 1
    for i in range(1, len(first)):
        first[i] += first[i - 1]
    for e in range(len(edges)):
        bucket = int(edges[e, LAYER]) * height + int(max(edges[e, Y_TOP], 0.0)) + 1
        order[first[bucket]] = e
        first[bucket] += 1
    return first, order


@compiled
def sort_indices(items: np.ndarray, count: int, key: np.ndarray, scratch: np.ndarray) -> None:
    """A merge sort that allocates nothing and is quick on the nearly sorted lists that rows hand on."""
    for i in range(1, count):
        item, j = items[i], i
        while j & 15 and key[items[j - 1]] > key[item]:
            items[j] = items[j - 1]
            j -= 1
        items[j] = item
    run = 16
    while run < count:
        for middle in range(run, count, 2 * run):
            if key[items[middle - 1]] <= key[items[middle]]:
                continue
            for i in range(run):
                scratch[i] = items[middle - run + i]
            i, j, end = 0, middle, min(middle + run, count)
            while i < run:
                out = j - run + i
                if j < end and key[items[j]] < key[scratch[i]]:
                    items[out] = items[j]
                    j += 1
                else:
                    items[out] = scratch[i]
                    i += 1
        run *= 2


def polygon_coverage(points_px: np.ndarray, window: Window) -> np.ndarray:
    """The share of each pixel, 0 to 255, within one polygon."""
    coverage = np.zeros((1, *window.shape), np.uint8)
    edges = _outline_edges(np.ascontiguousarray(points_px, float), window.box)
    fill_edges(edges, coverage, 0, 0, *window.shape)
    return coverage[0]


@compiled
def _outline_edges(points: np.ndarray, window: Box) -> np.ndarray:
    edges, count = np.empty((len(points), EDGE_FIELDS)), 0
    for i in range(len(points)):
        count = add_edge(edges, count, points[i - 1, 0], points[i - 1, 1], points[i, 0], points[i, 1], 1.0, 0, window)
    return edges[:count]
