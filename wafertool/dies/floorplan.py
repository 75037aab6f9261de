"""A wafer's dies, and the one grid on which exchange formats count them."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from wafertool.dies.placements import MAX_DIES, likely_dies, named_dies
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import centres, contains, sides
from wafertool.geometry.grid import DieGrid
from wafertool.geometry.windows import Window
from wafertool.layout.design import Design
from wafertool.layout.vector import Layout

MIN_SIDE_PX, MIN_SIDE_UM = 48, 50.0


@dataclass(frozen=True)
class DieOptions:
    cells: list[str] | None = None  # names, or patterns like "MPW*"
    pitch_um: tuple[float, float] | None = None
    origin_um: tuple[float, float] | None = None  # a corner of that grid; by default the layout's lower left


@dataclass(frozen=True)
class Floorplan:
    names: list[str]
    cells: list[str]  # dies of one name here have one design
    boxes: np.ndarray  # in µm
    to_cell: np.ndarray  # (dies, 3, 3): from the layout to the die's own coordinates
    grid: DieGrid


def open_all_layers(design: Design, path: Path, cell: str | None) -> Design:
    """Return the layout of `design` with every layer: a die's extent does not depend on which are inspected."""
    if isinstance(design, Layout):
        with suppress(WafertoolError):  # the full layout may exceed the limits that --layers stays within
            return Layout.read(path, cell=cell)
    return design


def find_floorplan(design: Design, pixel_um: float, options: DieOptions) -> Floorplan:
    if options.cells and (options.pitch_um or not isinstance(design, Layout)):
        raise WafertoolError("--die-cells needs a GDSII or OASIS layout, and excludes --die-pitch. Drop one.")
    if options.pitch_um or not isinstance(design, Layout):
        boxes = _on_pitch(design, options) if options.pitch_um else design.bounds_um[None]
        cells, to_cell = [""] * len(boxes), np.array([affine.translation(*-box[:2]) for box in boxes])
    else:
        least_um = max(MIN_SIDE_UM, MIN_SIDE_PX * pixel_um)
        placed = named_dies(design, options.cells) if options.cells else likely_dies(design, least_um)
        boxes, to_cell = placed.boxes(design), np.linalg.inv(placed.matrix)
        cells = [design.cell_names[cell] for cell in placed.cell]
    grid = _nominal_grid(boxes, design.bounds_um)
    index = grid.index(centres(boxes))
    order = np.lexsort((boxes[:, 0], -boxes[:, 3], index[:, 0], -index[:, 1]))
    seen: Counter[str] = Counter()
    names = []
    for column, row in index[order]:
        seen[name := f"X{column}Y{row}"] += 1
        names.append(name if seen[name] == 1 else f"{name}.{seen[name]}")
    return Floorplan(names, [cells[i] for i in order], boxes[order], to_cell[order], grid)


def _on_pitch(design: Design, options: DieOptions) -> np.ndarray:
    """The grid's cells that hold drawn shapes."""
    pitch, bounds = np.array(options.pitch_um), design.bounds_um
    origin = bounds[:2] if options.origin_um is None else np.array(options.origin_um)
    first = origin + np.floor((bounds[:2] - origin) / pitch + 1e-6) * pitch
    counts = np.maximum(np.ceil((bounds[2:] - first) / pitch - 1e-6), 1)
    if counts.prod() > MAX_DIES:
        raise WafertoolError(
            f"--die-pitch gives {counts.prod():,.0f} dies, past the limit of {MAX_DIES:,}. Check its unit."
        )
    columns, rows = counts.astype(int)
    fine = int(np.clip(2000 // max(columns, rows), 1, 128))
    drawn = design.draw(
        affine.scaling(*fine / pitch) @ affine.translation(*-first), Window.of((rows, columns)).scaled(fine)
    )
    occupied = drawn.any(axis=0).reshape(rows, fine, columns, fine).any(axis=(1, 3))
    corners = first + np.argwhere(occupied | ~occupied.any())[:, ::-1] * pitch
    return np.hstack([corners, corners + pitch])


def _nominal_grid(boxes: np.ndarray, bounds: np.ndarray) -> DieGrid:
    """The grid of the commonest size of die. Its die 0, 0 holds the wafer's centre."""
    sizes, size_of, counts = np.unique(sides(boxes).round(3), axis=0, return_inverse=True, return_counts=True)
    pitch, usual = sizes[counts.argmax()].copy(), boxes[size_of == counts.argmax()]
    if len(usual) > 1:
        near = KDTree(usual[:, :2] / pitch).query(usual[:, :2] / pitch, min(5, len(usual)))[1]
        steps = np.abs(usual[near, :2] - usual[:, None, :2]).reshape(-1, 2)
        for axis in range(2):
            if (apart := steps[steps[:, axis] > 0.9 * pitch[axis], axis]).size:
                pitch[axis] = np.quantile(apart, 0.25, method="lower")
    # A wafer is centred on the layout's origin, unless that lies off to a side.
    middle = centres(bounds)
    centre = np.zeros(2) if contains(np.concatenate([-sides(bounds), sides(bounds)]) / 4, middle) else middle
    corner = usual[np.linalg.norm(centres(usual) - centre, axis=1).argmin(), :2]
    origin = corner + np.floor((centre - corner) / pitch) * pitch
    return DieGrid(*((round(float(x), 6), round(float(y), 6)) for x, y in (pitch, origin, centre)))
