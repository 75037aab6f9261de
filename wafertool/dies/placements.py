"""Which placements in a layout's hierarchy are dies."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from wafertool.dies.separation import are_wired, has_street_pattern, is_die_array, is_wafer_sized
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import areas, centres, overlapping, sides
from wafertool.layout.vector import Layout

MAX_DIES = 500_000
MIN_SPARSE_DIE_SIDE_UM = 500.0  # smaller cells that cover little of their parent are taken for blocks
MIN_SHARE = 0.02  # of the usual die's area; what is smaller is an alignment mark or a label


@dataclass(frozen=True)
class Placed:
    """Copies of cells, in the coordinates of a cell above them."""

    cell: np.ndarray
    matrix: np.ndarray  # (copies, 3, 3)

    def __getitem__(self, rows: np.ndarray) -> "Placed":
        return Placed(self.cell[rows], self.matrix[rows])

    @classmethod
    def join(cls, parts: list["Placed"]) -> "Placed":
        _check_count(sum(len(part.cell) for part in parts))
        none = cls(np.empty(0, int), np.empty((0, 3, 3)))
        return cls(*map(np.concatenate, zip(*((part.cell, part.matrix) for part in [none, *parts]), strict=True)))

    def boxes(self, layout: Layout) -> np.ndarray:
        corners = layout.hierarchy.cell_box[self.cell][:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        moved = corners @ self.matrix[:, :2, :2].swapaxes(1, 2) + self.matrix[:, None, :2, 2]
        return np.hstack([moved.min(axis=1), moved.max(axis=1)])

    def replaced(self, contents: dict[int, "Placed"]) -> "Placed":
        """With the copies of some cells replaced by what those hold."""
        parts = [self[~np.isin(self.cell, list(contents))]]
        for cell, inner in contents.items():
            outer = self.matrix[self.cell == cell]
            _check_count(len(outer) * len(inner.cell))
            parts.append(Placed(np.tile(inner.cell, len(outer)), (outer[:, None] @ inner.matrix).reshape(-1, 3, 3)))
        return Placed.join(parts)


def named_dies(layout: Layout, patterns: list[str]) -> Placed:
    """Every copy of the cells whose names fit one of the shell-style patterns."""

    def fits(name: str, pattern: str) -> bool:
        return bool(name) and (name == pattern or fnmatchcase(name, pattern))

    for pattern in patterns:
        if not any(fits(name, pattern) for name in layout.cell_names):
            raise WafertoolError(f"{layout.name}: no cell that is drawn is named like {pattern!r}. Check --die-cells.")
    within: dict[int, Placed] = {}  # the dies in each cell that holds or is one
    for cell, name in enumerate(layout.cell_names):
        if any(fits(name, pattern) for pattern in patterns):
            within[cell] = _itself(cell)
        elif len((children := _children(layout, cell, np.array(list(within), int))).cell):
            within[cell] = children.replaced({child: within[child] for child in np.unique(children.cell).tolist()})
    return within[len(layout.cell_names) - 1]


def likely_dies(layout: Layout, min_side_um: float) -> Placed:
    """Return the large cells that streets separate in the top cell or in its reticles, or else the top cell."""
    tree, top = layout.hierarchy, len(layout.cell_names) - 1
    short_um, long_um = np.sort(sides(tree.cell_box), axis=1).T
    squarish = short_um >= np.maximum(min_side_um, long_um / 40)  # unlike a dicing street
    large = np.flatnonzero(squarish & (np.array(layout.cell_names) != ""))

    def find_dies(cell: int, to_layout: np.ndarray, depth: int) -> Placed:
        """`to_layout` is the transform of one instance of `cell`; the result is in the coordinates of `cell`."""
        children = _side_by_side(layout, _children(layout, cell, large))
        if depth > 8 or not _are_dies(layout, cell, to_layout, children, is_top=depth == 0):
            return _itself(cell)
        child_depth = depth + (len(children.cell) > 1)  # a cell that merely wraps the wafer is still the top
        child_cells, first_indices = np.unique(children.cell, return_index=True)
        dies = children.replaced(
            {
                child: find_dies(child, to_layout @ children.matrix[index], child_depth)
                for child, index in zip(child_cells.tolist(), first_indices, strict=True)
            }
        )
        # A lone large cell is the die of a wafer, but only the core or the pad ring of a chip.
        return dies if len(dies.cell) > 1 or (cell == top and is_wafer_sized(layout.bounds_um)) else _itself(cell)

    return find_dies(top, np.eye(3), 0)


def _are_dies(layout: Layout, parent: int, to_layout: np.ndarray, children: Placed, *, is_top: bool) -> bool:
    """Return whether `children` are dies or reticles, as opposed to blocks of the chip `parent`."""
    tree, boxes = layout.hierarchy, children.boxes(layout)
    parent_box = tree.cell_box[parent]
    area_fraction = areas(boxes).sum() / areas(parent_box)
    shape_fraction = tree.cell_shapes[children.cell].sum() / tree.cell_shapes[parent]
    if not (area_fraction > 0.1 if is_top else area_fraction > 0.6 and shape_fraction > 0.98):
        return False
    if is_die_array(boxes, parent_box) or is_wafer_sized(boxes):
        return True
    has_large_cells = np.median(sides(boxes).min(axis=1)) >= MIN_SPARSE_DIE_SIDE_UM
    if area_fraction < 0.5 and shape_fraction < 0.8 and not (has_large_cells or is_wafer_sized(parent_box)):
        return False  # small cells, with much of the design outside them
    return has_street_pattern(boxes) and not are_wired(layout, children.cell, to_layout @ children.matrix)


def _itself(cell: int) -> Placed:
    return Placed(np.array([cell]), np.eye(3)[None])


def _children(layout: Layout, cell: int, among: np.ndarray) -> Placed:
    tree = layout.hierarchy
    items = tree.item[tree.group_start[tree.cell_start[cell]] : tree.group_start[tree.cell_start[cell + 1]]]
    placements = np.sort(~items[items < 0])
    placements = placements[np.isin(tree.placement_cell[placements], among)]
    _check_count(tree.placement_counts[placements].astype(float).prod(axis=1).sum())
    parts = []
    for placement in placements:
        offsets = np.indices(tree.placement_counts[placement]).reshape(2, -1).T @ tree.placement_steps[
            placement
        ].reshape(2, 2)
        matrix = np.tile(affine.from_rows(tree.placement_matrix[placement].reshape(2, 3)), (len(offsets), 1, 1))
        matrix[:, :2, 2] += offsets
        parts.append(Placed(np.full(len(offsets), tree.placement_cell[placement]), matrix))
    return Placed.join(parts)


def _side_by_side(layout: Layout, children: Placed) -> Placed:
    """Without overlays such as the wafer's outline, without what lies on a die, and without small marks."""
    if len(children.cell) < 2:
        return children
    boxes = children.boxes(layout)
    area, shapes = areas(boxes), layout.hierarchy.cell_shapes[children.cell]
    outer, inner = overlapping(boxes, np.tile(centres(boxes), 2)).T
    outer, inner = (
        each[(area[outer] > area[inner]) | ((area[outer] == area[inner]) & (outer < inner))] for each in (outer, inner)
    )
    held, held_shapes = (np.bincount(outer, weights, len(area)) for weights in (None, shapes[inner]))
    kept = ~((held >= 2) & (held_shapes > shapes))
    kept[inner[kept[outer]]] = False
    ordered = np.sort(area[kept])
    usual = ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)]
    return children[kept & (area >= MIN_SHARE * usual)]


def _check_count(count: float) -> None:
    if count > MAX_DIES:
        raise WafertoolError(f"Over {MAX_DIES:,} cells would count as dies. Name the real ones with --die-cells.")
