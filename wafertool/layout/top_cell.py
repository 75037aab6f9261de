"""Selection of the top cell when the user names none."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.layout.cell_graph import list_top_cells, sort_all_cells
from wafertool.layout.elements import Library
from wafertool.layout.hierarchy import build_hierarchy

# Real chips exceed their stray top cells about 100-fold in area and in shape count.
MIN_AREA_RATIO = 5
MIN_RATIO_PRODUCT = 25
MAX_LISTED_CELLS = 30


class CellSize(NamedTuple):
    """A cell's bounding box and flattened shape count, over all layers and without texts."""

    name: str
    width_um: float
    height_um: float
    shape_count: float

    @property
    def area_um2(self) -> float:
        return self.width_um * self.height_um

    def dominates(self, other: "CellSize") -> bool:
        """Whether `other` is negligible beside this cell. A large outline never dominates a cell with more shapes."""
        return (
            self.area_um2 > 0
            and self.area_um2 >= MIN_AREA_RATIO * other.area_um2
            and self.shape_count >= other.shape_count
            and self.area_um2 * self.shape_count >= MIN_RATIO_PRODUCT * other.area_um2 * other.shape_count
        )


def find_dominant_cell(library: Library) -> str | None:
    """Return the only top cell, or the one that dominates all others, or None."""
    if len(cells := list_top_cells(library)) < 2:
        return library.cell_names[cells[0]] if cells else None
    largest, *others = measure_top_cells(library)
    return largest.name if all(map(largest.dominates, others)) else None


def select_top_cell(library: Library, name: str | None, path: Path) -> str:
    """Return `name` if the library has that cell, or the dominant top cell if `name` is None."""
    if name is None and (dominant := find_dominant_cell(library)) is not None:
        return dominant
    if name is not None and name in library.cell_names[: library.defined_count]:
        return name
    if not (sizes := measure_top_cells(library)):
        raise WafertoolError(
            f"{path}: there is no top cell; it is empty, or its cells place each other. Export it again."
        )
    cause = (
        f"none of the {len(sizes)} top cells is dominant ({_format_sizes(sizes)})"
        if name is None
        else f"there is no cell named {name!r}"
    )
    names = ", ".join(size.name for size in sizes[:MAX_LISTED_CELLS])
    raise WafertoolError(f"{path}: {cause}. Pass --cell with one of: {names}.")


def measure_top_cells(library: Library) -> list[CellSize]:
    """Return the top cells' sizes, largest first. Undefined and recursive references count as empty."""
    polygons = library.polygons.select(np.flatnonzero(library.polygons.point_count >= 3))
    sizes = {}
    if len(polygons.cell):
        tree, cells = build_hierarchy(library, sort_all_cells(library), polygons, np.zeros_like(polygons.cell), 1)
        rows = np.column_stack([tree.cell_box[:, 2:] - tree.cell_box[:, :2], tree.cell_shapes])
        sizes = dict(zip(cells[cells >= 0].tolist(), rows[cells >= 0].tolist(), strict=True))
    top_sizes = [CellSize(library.cell_names[cell], *sizes.get(cell, (0, 0, 0))) for cell in list_top_cells(library)]
    return sorted(top_sizes, key=lambda size: (-round(size.area_um2, 9), -size.shape_count))


def _format_sizes(sizes: Sequence[CellSize]) -> str:
    return "; ".join(
        f"{size.name}: {size.width_um:g} x {size.height_um:g} µm, shape count {size.shape_count:,.0f}"
        for size in sizes[:3]
    )
