"""A layout's cells as flat arrays that compiled code can walk. Arrays of copies are never expanded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wafertool.layout.cell_graph import list_children
from wafertool.layout.elements import Library, Shapes, expand_ranges
from wafertool.layout.index import index_cells

Layer = tuple[int, int]  # number and datatype
IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


class Hierarchy(NamedTuple):
    """Cells come after their children, so the last is the top. Boxes are x0, y0, x1, y1 in the cell's own µm.

    A cell's items (its polygons and placements) are packed into groups of neighbours, as a spatial index.
    """

    points: np.ndarray  # (vertices, 2)
    polygon_start: np.ndarray  # (polygons + 1,) into points
    polygon_layer: np.ndarray
    polygon_area: np.ndarray  # negative if clockwise
    placement_cell: np.ndarray
    placement_matrix: np.ndarray  # (placements, 6): xx, xy, x0, yx, yy, y0
    placement_steps: np.ndarray  # (placements, 4): from column to column as x, y; then from row to row
    placement_counts: np.ndarray  # (placements, 2): columns, rows
    item: np.ndarray  # a polygon's index, or ~index of a placement
    item_box: np.ndarray
    group_start: np.ndarray  # (groups + 1,) into items
    group_box: np.ndarray
    cell_start: np.ndarray  # (cells + 1,) into groups
    cell_box: np.ndarray
    cell_area: np.ndarray  # (cells, layers), children included; overlaps count twice
    cell_shapes: np.ndarray  # as if flattened


def build_hierarchy(
    library: Library, cell_order: Sequence[int], polygons: Shapes, layer_index: np.ndarray, layer_count: int
) -> tuple[Hierarchy, np.ndarray]:
    """Return the hierarchy of `polygons`, which lie in the cells of `cell_order` (children first).

    Empty cells are omitted. Also return each remaining cell's index in `library`, or -1 for the nameless cell that
    wraps a repeated OASIS shape.
    """
    cells = _drop_empty_cells(library, cell_order, polygons)
    repeated = np.flatnonzero(polygons.repetition[:, 0])
    cell_index = np.full(len(library.cell_names), -1)
    cell_index[cells] = len(repeated) + np.arange(len(cells))
    polygon_owner = cell_index[polygons.cell]

    references = library.references
    parent, child = cell_index[references.cell], cell_index[references.child]
    is_used = (child >= 0) & (child < parent)
    placement_owner, placements = _expand_repetitions(
        library,
        np.concatenate([polygon_owner[repeated], parent[is_used]]),
        np.concatenate([np.arange(len(repeated)), child[is_used]]),
        np.concatenate([np.tile(IDENTITY, (len(repeated), 1)), references.matrix[is_used]]),
        np.concatenate([polygons.repetition[repeated], references.repetition[is_used]]),
    )

    polygon_owner[repeated] = np.arange(len(repeated))
    order = np.argsort(polygon_owner, kind="stable")
    ordered = polygons.select(order)
    geometry = ordered.points * library.database_unit_um, ordered.point_start, layer_index[order]
    boundaries = np.arange(len(repeated) + len(cells) + 1)
    ends = np.column_stack([np.searchsorted(owner, boundaries) for owner in (polygon_owner[order], placement_owner)])
    areas, *index = index_cells(*geometry, *placements, ends, layer_count)
    return Hierarchy(*geometry, areas, *placements, *index), np.concatenate([np.full(len(repeated), -1), cells])


def _drop_empty_cells(library: Library, cell_order: Sequence[int], polygons: Shapes) -> np.ndarray:
    has_polygons, children = np.bincount(polygons.cell, minlength=len(library.cell_names)) > 0, list_children(library)
    is_filled = [False] * len(children)
    for cell in cell_order:
        is_filled[cell] = has_polygons[cell] or any(is_filled[child] for child in children[cell])
    return np.array([cell for cell in cell_order if is_filled[cell]], np.int64)


def _expand_repetitions(
    library: Library, parent: np.ndarray, child: np.ndarray, matrix: np.ndarray, repetition: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Return the parent and the `placement_*` fields of one placement for each lattice, sorted by parent."""
    order = np.argsort(parent, kind="stable")
    start, stop = repetition[order].T
    source, lattices = np.repeat(order, stop - start), library.lattices[expand_ranges(start, stop - start)]
    matrix = matrix[source]
    matrix[:, [2, 5]] = (matrix[:, [2, 5]] + lattices[:, :2]) * library.database_unit_um
    steps = lattices[:, 2:6] * library.database_unit_um
    # Copies at a step of zero coincide.
    counts = np.where(steps.reshape(-1, 2, 2).any(axis=2), lattices[:, 6:].clip(max=2**62), 1).astype(np.int64)
    return parent[source], (child[source], matrix, steps, counts)
