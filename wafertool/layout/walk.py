"""Walks a hierarchy and collects the polygon edges that a window needs."""

import math

import numpy as np

from wafertool.compute.jit import compiled
from wafertool.layout.hierarchy import Hierarchy
from wafertool.layout.index import Box, Matrix, box_at, matrix_at, moved_box
from wafertool.layout.scanline import add_edge

# Many shapes within a small part of a pixel are drawn as one rectangle of their area,
# so that the work follows the pixels however far the arrays expand.
LUMP_PX = 0.25
LUMP_SHAPES = 64


@compiled
def collect_edges(
    tree: Hierarchy, to_px: Matrix, window: Box, edges: np.ndarray, stack: np.ndarray, is_exact: bool
) -> int:
    """Fill `edges` for the window (left, top, right, bottom). Return their count, or -1 if they do not fit.

    `is_exact` disables the approximation of dense subpixel shapes.
    """
    count, depth = 0, _push(stack, 0, len(tree.cell_box) - 1, to_px)
    while depth:
        depth -= 1
        cell, m = int(stack[depth, 6]), matrix_at(stack, depth)
        view = moved_box(_inverse(m), window)
        for group in range(tree.cell_start[cell], tree.cell_start[cell + 1]):
            if not _overlap(box_at(tree.group_box, group), view):
                continue
            for i in range(tree.group_start[group], tree.group_start[group + 1]):
                if not _overlap(box_at(tree.item_box, i), view):
                    continue
                item = tree.item[i]
                if item < 0:
                    count, depth = _place(tree, ~item, m, view, window, edges, count, stack, depth, is_exact)
                else:
                    first, end = tree.polygon_start[item], tree.polygon_start[item + 1]
                    turn = 1.0 if (tree.polygon_area[item] > 0) == (m[0] * m[4] > m[1] * m[3]) else -1.0
                    count = _add_polygon(
                        tree.points, first, end, m, turn, tree.polygon_layer[item], window, edges, count
                    )
                if count < 0:
                    return -1
    return count


@compiled
def _add_polygon(
    points: np.ndarray,
    first: int,
    end: int,
    m: Matrix,
    turn: float,
    layer: int,
    window: Box,
    edges: np.ndarray,
    count: int,
) -> int:
    if count + end - first > len(edges):
        return -1
    x0, y0 = _moved_point(m, points[end - 1, 0], points[end - 1, 1])
    for vertex in range(first, end):
        x1, y1 = _moved_point(m, points[vertex, 0], points[vertex, 1])
        count = add_edge(edges, count, x0, y0, x1, y1, turn, layer, window)
        x0, y0 = x1, y1
    return count


@compiled
def _place(
    tree: Hierarchy,
    p: int,
    m: Matrix,
    view: Box,
    window: Box,
    edges: np.ndarray,
    count: int,
    stack: np.ndarray,
    depth: int,
    is_exact: bool,
) -> tuple[int, int]:
    """Push the copies of placement `p` that reach into `view`, or draw them as lumps."""
    child, own = tree.placement_cell[p], matrix_at(tree.placement_matrix, p)
    ax, ay, bx, by = box_at(tree.placement_steps, p)
    columns, rows = tree.placement_counts[p, 0], tree.placement_counts[p, 1]
    box = moved_box(own, box_at(tree.cell_box, child))
    lump_um = 0.0 if is_exact else LUMP_PX / math.sqrt(abs(m[0] * m[4] - m[1] * m[3]))
    across = int(max(1.0, min(float(columns), lump_um / (math.hypot(ax, ay) + 1e-30))))
    down = int(max(1.0, min(float(rows), lump_um / (math.hypot(bx, by) + 1e-30))))
    lumped = max(box[2] - box[0], box[3] - box[1]) < lump_um and across * down * tree.cell_shapes[child] >= LUMP_SHAPES
    if not lumped:
        across = down = 1

    slack = 2 * lump_um if lumped else 0.0
    offsets = view[0] - box[2] - slack, view[1] - box[3] - slack, view[2] - box[0] + slack, view[3] - box[1] + slack
    column0, row0, column1, row1 = _index_range((ax, ay, bx, by), columns, rows, offsets)
    for row in range(row0 // down * down, row1, down):
        for column in range(column0 // across * across, column1, across):
            dx, dy = column * ax + row * bx, column * ay + row * by
            if not _overlap((dx, dy, dx, dy), offsets):
                continue
            if depth == len(stack) or count + 4 * tree.cell_area.shape[1] > len(edges):
                return -1, depth
            if not lumped:
                depth = _push(
                    stack, depth, child, _compose(m, (own[0], own[1], own[2] + dx, own[3], own[4], own[5] + dy))
                )
                continue
            i, j = min(across, columns - column), min(down, rows - row)
            x = (box[0] + box[2]) / 2 + dx + ((i - 1) * ax + (j - 1) * bx) / 2
            y = (box[1] + box[3]) / 2 + dy + ((i - 1) * ay + (j - 1) * by) / 2
            width = box[2] - box[0] + (i - 1) * abs(ax) + (j - 1) * abs(bx)
            height = box[3] - box[1] + (i - 1) * abs(ay) + (j - 1) * abs(by)
            weight = i * j * abs(own[0] * own[4] - own[1] * own[3])
            count = _add_lump(tree.cell_area[child], weight, (x, y, width, height), m, window, edges, count)
    return count, depth


@compiled
def _add_lump(
    areas: np.ndarray, weight: float, place: Box, m: Matrix, window: Box, edges: np.ndarray, count: int
) -> int:
    """On each layer, a rectangle within `place` (centre and size) that has the layer's area."""
    x, y, width, height = place
    turn = 1.0 if m[0] * m[4] > m[1] * m[3] else -1.0
    for layer in range(len(areas)):
        if areas[layer] > 0:
            half = min(width, weight * areas[layer] / height) / 2
            x0, y0 = _moved_point(m, x - half, y + height / 2)
            for right, up in ((-1, -1), (1, -1), (1, 1), (-1, 1)):
                x1, y1 = _moved_point(m, x + right * half, y + up * height / 2)
                count = add_edge(edges, count, x0, y0, x1, y1, turn, layer, window)
                x0, y0 = x1, y1
    return count


@compiled
def _index_range(steps: Box, columns: int, rows: int, offsets: Box) -> tuple[int, int, int, int]:
    """The columns and rows, ends excluded, outside which no copy has an offset within the box `offsets`."""
    ax, ay, bx, by = steps
    if rows == 1:  # the unused step may be anything
        bx, by = -ay, ax
    elif columns == 1:
        ax, ay = by, -bx
    if abs(ax * by - ay * bx) <= 1e-9 * math.hypot(ax, ay) * math.hypot(bx, by):
        return 0, 0, columns, rows
    i0, j0, i1, j1 = moved_box(_inverse((ax, bx, 0.0, ay, by, 0.0)), offsets)
    return int(max(0.0, i0)), int(max(0.0, j0)), int(min(float(columns), i1 + 1)), int(min(float(rows), j1 + 1))


@compiled
def _push(stack: np.ndarray, depth: int, cell: int, m: Matrix) -> int:
    for i in range(6):
        stack[depth, i] = m[i]
    stack[depth, 6] = cell
    return depth + 1


@compiled
def _overlap(a: Box, b: Box) -> bool:
    return a[0] <= b[2] and b[0] <= a[2] and a[1] <= b[3] and b[1] <= a[3]


@compiled
def _moved_point(m: Matrix, x: float, y: float) -> tuple[float, float]:
    return m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]


@compiled
def _compose(a: Matrix, b: Matrix) -> Matrix:
    x, y = _moved_point(a, b[2], b[5])
    return (
        a[0] * b[0] + a[1] * b[3],
        a[0] * b[1] + a[1] * b[4],
        x,
        a[3] * b[0] + a[4] * b[3],
        a[3] * b[1] + a[4] * b[4],
        y,
    )


@compiled
def _inverse(m: Matrix) -> Matrix:
    det = m[0] * m[4] - m[1] * m[3]
    xx, xy, yx, yy = m[4] / det, -m[1] / det, -m[3] / det, m[0] / det
    return xx, xy, -xx * m[2] - xy * m[5], yx, yy, -yx * m[2] - yy * m[5]
