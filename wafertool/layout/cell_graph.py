"""The graph of references between a library's cells."""

from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.layout.elements import Library

KLAYOUT_METADATA_CELL = "$$$CONTEXT_INFO$$$"
MAX_DEPTH = 256


def list_children(library: Library) -> list[list[int]]:
    """Return the indices of the cells that each cell references."""
    children: list[list[int]] = [[] for _ in library.cell_names]
    for pair in np.unique(library.references.cell * len(children) + library.references.child).tolist():
        parent, child = divmod(pair, len(children))
        children[parent].append(child)
    return children


def list_top_cells(library: Library) -> list[int]:
    """Return the indices of the cells that no cell references, sorted by name."""
    names, children = library.cell_names, list_children(library)
    cells = [cell for cell in range(library.defined_count) if names[cell] != KLAYOUT_METADATA_CELL]
    referenced = {child for cell in cells for child in children[cell]}
    return sorted((cell for cell in cells if cell not in referenced), key=names.__getitem__)


def sort_all_cells(library: Library) -> list[int]:
    """Return all cells, each after its children. Those that a cycle blocks come last, with the top cells at the end."""
    sorter = TopologicalSorter(dict(enumerate(list_children(library))))
    with suppress(CycleError):  # `sort_subtree` reports it if the selected cell is affected
        sorter.prepare()
    order: list[int] = []
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)
    top_cells = set(list_top_cells(library))
    return order + sorted(set(range(len(library.cell_names))).difference(order), key=top_cells.__contains__)


def sort_subtree(library: Library, top_cell: int, path: Path) -> list[int]:
    """Return `top_cell` and its descendants, each after its children."""
    names, children = library.cell_names, list_children(library)
    graph: dict[int, list[int]] = {}
    pending = [top_cell]
    while pending:
        if (cell := pending.pop()) >= library.defined_count:
            raise WafertoolError(
                f"{path}: the cell {names[cell]!r} is placed but never defined. Export it with all its cells."
            )
        if cell not in graph:
            graph[cell] = sorted(children[cell], key=names.__getitem__)
            pending += graph[cell]
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = " → ".join(names[cell] for cell in error.args[1])
        raise WafertoolError(f"{path}: cells place each other ({cycle}). Break the loop.") from None
    depth: dict[int, int] = {}
    for cell in order:
        depth[cell] = 1 + max((depth[child] for child in graph[cell]), default=0)
    if depth[top_cell] > MAX_DEPTH:
        raise WafertoolError(
            f"{path}: its cells are nested {depth[top_cell]:,} deep, past the limit of {MAX_DEPTH}. Flatten some."
        )
    return order
