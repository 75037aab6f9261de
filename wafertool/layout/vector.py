"""A GDSII or OASIS layout, ready to draw."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wafertool.errors import WafertoolError, reading
from wafertool.geometry.windows import Window
from wafertool.layout.cell_graph import sort_subtree
from wafertool.layout.elements import Library, decode_layer, encode_layer
from wafertool.layout.hierarchy import Hierarchy, Layer, build_hierarchy
from wafertool.layout.library import read_library
from wafertool.layout.scanline import EDGE_FIELDS, fill_edges
from wafertool.layout.top_cell import select_top_cell
from wafertool.layout.walk import collect_edges
from wafertool.layout.winding import normalize_winding

MAX_LAYERS, MAX_SHAPES, MAX_OVERLAP = 256, 1e16, 10_000
EDGES_AT_ONCE = 400_000  # a busier window is drawn in parts
MAX_EXACT_SHAPES = 1e7  # flattened; in a larger layout, dense subpixel shapes are drawn by their total area
MAX_EDGES = 30_000_000  # through one small window


@dataclass(frozen=True)
class Layout:
    name: str
    layers: list[str]
    hierarchy: Hierarchy
    cell_names: list[str]  # in the hierarchy's order; the last is the top cell
    known_outside: bool = True

    @classmethod
    def read(cls, path: Path, *, cell: str | None = None, layers: list[str] | None = None) -> "Layout":
        """Read one cell and all under it. `layers` are like "1/0"; the default is all that hold shapes."""
        return cls.from_library(read_library(path), path, cell=cell, layers=layers)

    @classmethod
    def from_library(
        cls, library: Library, path: Path, *, cell: str | None = None, layers: list[str] | None = None
    ) -> "Layout":
        """As `read`, for a library that was already read from `path`."""
        top_name = select_top_cell(library, cell, path)
        cell_order = sort_subtree(library, library.cell_names.index(top_name), path)
        shapes = library.polygons
        is_selected = np.isin(shapes.cell, cell_order)
        layer_keys = _select_layers(np.unique(shapes.layer[is_selected]).tolist(), layers, top_name, path)
        is_selected &= np.isin(shapes.layer, layer_keys) & (shapes.point_count >= 3)
        if not is_selected.any():
            raise WafertoolError(f"{path}: the cell {top_name!r} has no shapes. Check --cell and --layers.")
        with reading(path, "a layout"):
            polygons = normalize_winding(shapes if is_selected.all() else shapes.select(np.flatnonzero(is_selected)))
        key_order = np.argsort(layer_keys)
        layer_index = key_order[np.searchsorted(layer_keys, polygons.layer, sorter=key_order)]
        tree, cells = build_hierarchy(library, cell_order, polygons, layer_index, len(layer_keys))
        boxes = (tree.cell_box[:, 2:] - tree.cell_box[:, :2]).prod(axis=1)
        if tree.cell_shapes[-1] > MAX_SHAPES or (tree.cell_area.max(axis=1) > MAX_OVERLAP * boxes + 1e-9).any():
            raise WafertoolError(
                f"{path}: expands to {tree.cell_shapes[-1]:.2g} shapes. The limits are {MAX_SHAPES:.0e}, and "
                f"{MAX_OVERLAP:,} on top of each other. Check its arrays, or merge the shapes."
            )
        names = [library.cell_names[index] if index >= 0 else "" for index in cells.tolist()]
        return cls(str(path), [layer_name(decode_layer(key)) for key in layer_keys], tree, names)

    @property
    def bounds_um(self) -> np.ndarray:
        return self.hierarchy.cell_box[-1]

    def draw(self, um_to_px: np.ndarray, window: Window) -> np.ndarray:
        coverage = np.zeros((len(self.layers), *window.shape), np.uint8)
        matrix = tuple(map(float, um_to_px[:2].flat))
        parts = [(window, EDGES_AT_ONCE)]
        while parts:
            part, room = parts.pop()
            edges, stack = np.empty((room, EDGE_FIELDS)), np.empty((room // 4, 7))
            is_exact = bool(self.hierarchy.cell_shapes[-1] <= MAX_EXACT_SHAPES and room < MAX_EDGES // 4)
            count = collect_edges(self.hierarchy, matrix, part.box, edges, stack, is_exact)  # type: ignore[arg-type]
            if count >= 0:
                fill_edges(edges[:count], coverage, part.top - window.top, part.left - window.left, *part.shape)
            elif max(part.shape) > 8:
                x, y = part.centre_xy.astype(int).tolist()
                parts += [(quarter, room) for quarter in part.cut([y], [x])]
            elif room < MAX_EDGES:
                parts.append((part, min(4 * room, MAX_EDGES)))
            else:
                raise WafertoolError(
                    f"{self.name}: over {MAX_EDGES:,} edges fall on a few pixels. Check the pixel size."
                )
        return coverage


def _select_layers(present_keys: list[int], requested: list[str] | None, cell: str, path: Path) -> list[int]:
    """Return the keys of the `requested` layers in their order, or by default all that are present."""
    present = [decode_layer(key) for key in present_keys]
    layers = list(dict.fromkeys(map(parse_layer, requested))) if requested else present
    if requested and present and (absent := [layer for layer in layers if layer not in present]):
        raise WafertoolError(
            f"{path}: the cell {cell!r} has no shapes on layer {layer_name(absent[0])}. "
            f"Pass --layers with some of: {','.join(map(layer_name, present))}."
        )
    if len(layers) > MAX_LAYERS:
        raise WafertoolError(f"{path}: {len(layers)} layers are past the limit of {MAX_LAYERS}. Pass --layers.")
    return [encode_layer(*layer) for layer in layers]


def parse_layer(text: str) -> Layer:
    if match := re.fullmatch(r"\s*(\d+)\s*(?:/\s*(\d+)\s*)?", text):
        return int(match[1]), int(match[2] or 0)
    raise WafertoolError(f"{text!r} is not a layer. Write --layers as number/datatype, like 1/0,2/0.")


def layer_name(layer: Layer) -> str:
    return f"{layer[0]}/{layer[1]}"
