"""Boxes, areas and a spatial index for every cell of a hierarchy."""

import numpy as np

from wafertool.compute.jit import compiled

GROUP_SIZE = 32

Box = tuple[float, float, float, float]
Matrix = tuple[float, float, float, float, float, float]


@compiled
def moved_box(m: Matrix, box: Box) -> Box:
    """The box around a transformed box."""
    x, y, rx, ry = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, (box[2] - box[0]) / 2, (box[3] - box[1]) / 2
    cx, cy = m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]
    wx, wy = abs(m[0]) * rx + abs(m[1]) * ry, abs(m[3]) * rx + abs(m[4]) * ry
    return cx - wx, cy - wy, cx + wx, cy + wy


@compiled
def box_at(boxes: np.ndarray, i: int) -> Box:
    return boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]


@compiled
def matrix_at(rows: np.ndarray, i: int) -> Matrix:
    return rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4], rows[i, 5]


@compiled
def _include(boxes: np.ndarray, i: int, box: Box) -> None:
    for axis in range(2):
        boxes[i, axis] = min(boxes[i, axis], box[axis])
        boxes[i, axis + 2] = max(boxes[i, axis + 2], box[axis + 2])


def _empty_boxes(count: int) -> np.ndarray:
    return np.tile([np.inf, np.inf, -np.inf, -np.inf], (count, 1))


def index_cells(
    points: np.ndarray,
    polygon_start: np.ndarray,
    polygon_layer: np.ndarray,
    placement_cell: np.ndarray,
    matrices: np.ndarray,
    steps: np.ndarray,
    counts: np.ndarray,
    ends: np.ndarray,
    layers: int,
) -> tuple[np.ndarray, ...]:
    """The fields of `Hierarchy` that follow from the others, in their order there.

    `ends` has a row of zeros, then a row a cell: where its polygons end, and its placements.
    """
    cells, polygons, placements = len(ends) - 1, len(polygon_layer), len(placement_cell)
    boxes, cell_box = _empty_boxes(polygons + placements), _empty_boxes(cells)
    polygon_area, cell_area, cell_shapes = np.zeros(polygons), np.zeros((cells, layers)), np.zeros(cells)
    _measure_polygons(points, polygon_start, boxes, polygon_area)
    owner = np.concatenate([np.repeat(np.arange(cells), np.diff(column)) for column in ends.T])
    np.add.at(cell_area, (owner[:polygons], polygon_layer), np.abs(polygon_area))
    _measure_cells(placement_cell, matrices, steps, counts, ends, boxes, cell_box, cell_area, cell_shapes)

    # Sort-tile packing: a cell's items go into upright slices, and each slice is cut from bottom to top.
    sizes = np.bincount(owner, minlength=cells)
    by_x = np.lexsort((boxes[:, 0] + boxes[:, 2], owner))
    cell_of = owner[by_x]
    rank = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[cell_of]
    slice_of = rank // (GROUP_SIZE * np.ceil(np.sqrt(sizes / GROUP_SIZE)))[cell_of]
    order = by_x[np.lexsort(((boxes[:, 1] + boxes[:, 3])[by_x], slice_of, cell_of))]
    item, item_box = np.where(order < polygons, order, ~(order - polygons)), boxes[order]
    starts = np.flatnonzero(rank % GROUP_SIZE == 0)
    group_box = np.hstack([np.minimum.reduceat(item_box[:, :2], starts), np.maximum.reduceat(item_box[:, 2:], starts)])
    group_start, cell_start = np.append(starts, len(item)), np.append(0, np.cumsum(-(-sizes // GROUP_SIZE)))
    return polygon_area, item, item_box, group_start, group_box, cell_start, cell_box, cell_area, cell_shapes


@compiled
def _measure_polygons(points: np.ndarray, start: np.ndarray, boxes: np.ndarray, areas: np.ndarray) -> None:
    for polygon in range(len(areas)):
        first, last = start[polygon], start[polygon + 1] - 1
        previous = last
        for vertex in range(first, last + 1):
            x, y = points[vertex, 0], points[vertex, 1]
            _include(boxes, polygon, (x, y, x, y))
            areas[polygon] += (points[previous, 0] + x - 2 * points[first, 0]) * (y - points[previous, 1]) / 2
            previous = vertex


@compiled
def _measure_cells(
    placement_cell: np.ndarray,
    matrices: np.ndarray,
    steps: np.ndarray,
    counts: np.ndarray,
    ends: np.ndarray,
    boxes: np.ndarray,
    cell_box: np.ndarray,
    cell_area: np.ndarray,
    cell_shapes: np.ndarray,
) -> None:
    polygons = ends[-1, 0]
    for cell in range(len(cell_box)):
        for polygon in range(ends[cell, 0], ends[cell + 1, 0]):
            _include(cell_box, cell, box_at(boxes, polygon))
            cell_shapes[cell] += 1
        for p in range(ends[cell, 1], ends[cell + 1, 1]):
            child, m = placement_cell[p], matrix_at(matrices, p)
            x0, y0, x1, y1 = moved_box(m, box_at(cell_box, child))
            for column in (0, counts[p, 0] - 1):
                for row in (0, counts[p, 1] - 1):
                    dx, dy = column * steps[p, 0] + row * steps[p, 2], column * steps[p, 1] + row * steps[p, 3]
                    _include(boxes, polygons + p, (x0 + dx, y0 + dy, x1 + dx, y1 + dy))
            _include(cell_box, cell, box_at(boxes, polygons + p))
            copies = float(counts[p, 0]) * counts[p, 1]
            cell_shapes[cell] += copies * cell_shapes[child]
            for layer in range(cell_area.shape[1]):
                cell_area[cell, layer] += copies * abs(m[0] * m[4] - m[1] * m[3]) * cell_area[child, layer]
