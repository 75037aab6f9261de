"""Distinguishing dies, which streets separate, from the blocks of one chip, which wires connect."""

import numpy as np
from scipy.spatial import ConvexHull

from wafertool.geometry import affine
from wafertool.geometry.boxes import areas, overlapping, sides
from wafertool.geometry.windows import Window
from wafertool.layout.vector import Layout

MAX_CHIP_SIDE_UM = 33_000.0  # the longer side of a scanner's exposure field
MIN_ARRAY_DIE_SIDE_UM = 1000.0
CONTACT_TOLERANCE_UM = 0.5
MAX_WIRED_FRACTION = 0.4  # by area; logos and spare blocks of a chip have no wires
MAX_SAMPLED_INSTANCES = 32
EDGE_SAMPLE_COUNT = 512
CORNER_FRACTION = 0.1  # of an edge, at each end, where dicing marks of adjacent dies meet


def is_wafer_sized(boxes_um: np.ndarray) -> bool:
    """Return whether a box, or any of an array of boxes, is too large to be one chip."""
    return bool(sides(boxes_um).max() > MAX_CHIP_SIDE_UM)


def is_die_array(boxes_um: np.ndarray, parent_box_um: np.ndarray) -> bool:
    """Return whether `boxes_um` are a step-and-repeat array of large cells that spans a wafer or fills its parent.

    Such cells are dies even if a plating bus or dicing marks connect them.
    """
    sizes, counts = np.unique(sides(boxes_um).round(), axis=0, return_counts=True)
    size, count = sizes[(index := (counts * sizes.prod(axis=1)).argmax())], counts[index]
    if count < 4 or size.min() < MIN_ARRAY_DIE_SIDE_UM or count * size.prod() < 0.5 * areas(boxes_um).sum():
        return False
    return is_wafer_sized(affine.bounds(boxes_um.reshape(-1, 2))) or areas(boxes_um).sum() > 0.9 * areas(parent_box_um)


def has_street_pattern(boxes_um: np.ndarray) -> bool:
    """Return whether `boxes_um` are packed as dies are: compactly, and with gaps or else with aligned edges."""
    box_areas, bounds = areas(boxes_um), affine.bounds(boxes_um.reshape(-1, 2))
    corners = boxes_um[:, [[0, 1], [2, 1], [2, 3], [0, 3]]].reshape(-1, 2)
    # A pad ring, or test structures along the border of a chip, leave most of their convex hull empty.
    if not (is_wafer_sized(bounds) or box_areas.sum() >= 0.5 * ConvexHull(corners).volume or _fills_grid(boxes_um)):
        return False
    first, second = overlapping(boxes_um + np.array([-1, -1, 1, 1]) * CONTACT_TOLERANCE_UM, boxes_um).T
    if box_areas[np.unique(first[first != second])].sum() < 0.5 * box_areas.sum():
        return True
    # Abutting dies contain their streets, so they form rows or columns, or tile a rectangle.
    is_aligned = np.zeros(len(boxes_um), bool)
    for axis in range(2):
        _, span_index, counts = np.unique(boxes_um[:, axis::2].round(), axis=0, return_inverse=True, return_counts=True)
        is_aligned |= counts[span_index] > 1
    return bool(box_areas[is_aligned].sum() >= 0.5 * box_areas.sum() or box_areas.sum() >= 0.95 * areas(bounds))


def _fills_grid(boxes_um: np.ndarray) -> bool:
    """Return whether full-length streets put each box in its own grid cell, and most grid cells have a box.

    The bounding boxes of dies that have no drawn outline are smaller than the dies, and irregular.
    """
    indices = np.empty((len(boxes_um), 2), int)
    for axis in range(2):
        order = np.argsort(boxes_um[:, axis])
        starts_band = boxes_um[order[1:], axis] > np.maximum.accumulate(boxes_um[order[:-1], axis + 2])
        indices[order, axis] = np.concatenate([[0], np.cumsum(starts_band)])
    return len(np.unique(indices, axis=0)) == len(indices) >= 0.6 * (indices.max(axis=0) + 1).prod()


def are_wired(layout: Layout, cells: np.ndarray, to_layout: np.ndarray) -> bool:
    """Return whether wires enter the instances of `cells` at the transforms `to_layout`, shaped (instance, 3, 3)."""
    cumulative_area = np.cumsum(areas(layout.hierarchy.cell_box[cells]))
    quantiles = (np.arange(MAX_SAMPLED_INSTANCES) + 0.5) / MAX_SAMPLED_INSTANCES
    indices, weights = np.unique(np.searchsorted(cumulative_area, quantiles * cumulative_area[-1]), return_counts=True)
    is_wired = [_has_crossing_wire(layout, cells[index], to_layout[index]) for index in indices]
    return bool(np.average(is_wired, weights=weights) > MAX_WIRED_FRACTION)


def _has_crossing_wire(layout: Layout, cell: int, to_layout: np.ndarray) -> bool:
    """Return whether one of the cell's layers continues across a part of an edge of its bounding box.

    A layer that covers the whole edge is a scribe line, a die outline or a wafer outline.
    """
    corners = affine.apply(to_layout, affine.box_corners(layout.hierarchy.cell_box[cell]))
    cell_layers = layout.hierarchy.cell_area[cell] > 0
    for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        edge = end - start
        normal = np.array([-edge[1], edge[0]]) / np.linalg.norm(edge) * CONTACT_TOLERANCE_UM
        step = edge * (1 - 2 * CORNER_FRACTION) / EDGE_SAMPLE_COUNT
        strip_to_layout = affine.from_rows(np.column_stack([step, normal, start + CORNER_FRACTION * edge - normal]))
        # One row of pixels on each side of the edge.
        coverage = layout.draw(np.linalg.inv(strip_to_layout), Window.of((2, EDGE_SAMPLE_COUNT)))
        crossing = coverage[cell_layers].min(axis=1)
        if ((crossing.max(axis=1) > 4) & (crossing.min(axis=1) < 128)).any():
            return True
    return False
