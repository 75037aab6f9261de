"""Random multi-project layouts. They are drawn in pixels and scaled to µm, so any pixel size gives a like picture."""

from dataclasses import dataclass

import gdstk
import numpy as np

from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.layout.vector import Layout, parse_layer

# The layers that every process has, bottom to top. Any others lie between FAINT and METAL in the stack.
TRENCH, WAVEGUIDE, METAL, PLATING, LETTERING, FRAME, FAINT = range(1, 8)
MAX_DESIGNS, MIN_DIE_PX = 150, 150


@dataclass(frozen=True)
class Die:
    box_um: np.ndarray
    pads_um: list[np.ndarray]
    cell: gdstk.Cell


@dataclass(frozen=True)
class Floorplan:
    library: gdstk.Library
    dies: list[Die]
    pixel_size_um: float
    street_um: float
    test_sites_um: tuple[np.ndarray, ...] = ()  # the boxes of grid sites that `library` leaves empty

    @property
    def die_size_um(self) -> np.ndarray:
        return self.dies[0].box_um[2:] - self.dies[0].box_um[:2]

    @property
    def bounds_um(self) -> np.ndarray:
        return affine.bounds(np.reshape([*(die.box_um for die in self.dies), *self.test_sites_um], (-1, 2)))


def draw_floorplan(
    rng: np.random.Generator,
    size_px: np.ndarray,
    pixel_size_um: float,
    *,
    layers: int,
    designs: int | None,
    radius_px: float | None,
) -> Floorplan:
    """A grid of dies around the origin that fills `size_px` (x, y), or the disc of `radius_px`."""
    die_px = np.minimum(rng.uniform(300, 620, 2), size_px.min() / rng.uniform(2.2, 3.2, 2)).clip(MIN_DIE_PX)
    street_px = rng.uniform(14, 40)
    # The centre of an even grid is a street crossing, and large dies around it can all cross the edge of a small disc.
    while not (corners := _place_dies(size_px, die_px, street_px, radius_px)) and die_px.max() > MIN_DIE_PX:
        die_px = (0.85 * die_px).clip(MIN_DIE_PX)
    electronic_share = float(rng.choice([0.0, 0.3, 0.6]))
    library = gdstk.Library(precision=1e-6 * 10 ** np.floor(np.log10(pixel_size_um / 300)))
    cells = []
    for number in range(min(designs or MAX_DESIGNS, len(corners))):
        sketch = _Sketch(rng, library, f"DIE{number + 1:02d}", die_px, layers, pixel_size_um)
        cells.append(sketch.finish(electronic=rng.random() < electronic_share))
    top, dies = library.new_cell("WAFER"), []
    for corner, turn in zip(corners, rng.permutation(len(corners)), strict=True):
        cell, pads = cells[turn % len(cells)]
        top.add(gdstk.Reference(cell, tuple(corner * pixel_size_um)))
        boxes = [(box + np.tile(corner, 2)) * pixel_size_um for box in (np.array([0, 0, *die_px]), *pads)]
        dies.append(Die(boxes[0], boxes[1:], cell))
    return Floorplan(library, dies, pixel_size_um, street_px * pixel_size_um)


def rasterize_die(layout: Layout, die: Die, pixel_size_um: float, layer_numbers: tuple[int, ...]) -> np.ndarray:
    """Return the union of the given layers over `die` as a mask whose row index increases with layout y."""
    um_to_px = affine.scaling(1 / pixel_size_um) @ affine.translation(*-die.box_um[:2])
    coverage = layout.draw(um_to_px, Window.of((die.box_um[2:] - die.box_um[:2])[::-1] / pixel_size_um))
    return (coverage[[parse_layer(name)[0] in layer_numbers for name in layout.layers]] > 127).any(axis=0)


def _place_dies(size_px: np.ndarray, die_px: np.ndarray, street_px: float, radius_px: float | None) -> list[np.ndarray]:
    """Return the lower left corner of each die."""
    pitch_px = die_px + street_px
    counts = np.maximum(1, np.round(size_px / pitch_px)).astype(int)
    corners = [(np.array(index) - counts / 2 + 0.5) * pitch_px - die_px / 2 for index in np.ndindex(*counts)]
    if not radius_px:
        return corners
    return [corner for corner in corners if np.hypot(*(np.abs(corner + die_px / 2) + die_px / 2)) < radius_px]


class _Sketch:
    """One die's design."""

    def __init__(
        self, rng: np.random.Generator, library: gdstk.Library, name: str, size: np.ndarray, layers: int, um: float
    ) -> None:
        self.rng, self.library, self.layers, self.um = rng, library, layers, um
        self.cell = library.new_cell(name)
        self.width, self.height = size

    def finish(self, *, electronic: bool) -> tuple[gdstk.Cell, list[np.ndarray]]:
        """The cell, and the boxes of its bond pads in px."""
        rng, width, height = self.rng, self.width, self.height
        outline = gdstk.rectangle((0, 0), (width, height))
        self._add(FRAME, *gdstk.boolean(outline, gdstk.rectangle((5, 5), (width - 5, height - 5)), "not"))
        self._add(LETTERING, *gdstk.text(self.cell.name, rng.uniform(14, 20), (16, height - 36)))
        y = 62.0
        while y < height - 75:
            band = min(rng.uniform(40, 75), height - 42 - y)
            draw_band = (self._routing, self._array)[rng.integers(2)] if electronic else self._waveguide
            draw_band(y, band)
            y += band
        for layer in range(FAINT, self.layers + 1):
            if rng.random() < 0.7:
                self._extra(layer)
        return self.cell, self._pads()

    def _add(self, layer: int, *polygons: gdstk.Polygon, cell: gdstk.Cell | None = None) -> None:
        for polygon in polygons if layer <= self.layers else ():
            polygon.layer = layer
            (cell or self.cell).add(polygon.scale(self.um))

    def _line(self, layer: int, points: np.ndarray | list, width: float) -> None:
        if layer <= self.layers:
            self.cell.add(gdstk.FlexPath(np.array(points) * self.um, width * self.um, layer=layer, simple_path=True))

    def _pad(self, x: float, y: float, side: float, cell: gdstk.Cell | None = None) -> None:
        self._add(METAL, gdstk.rectangle((x, y), (x + side, y + side)), cell=cell)
        self._add(PLATING, gdstk.rectangle((x + 2, y + 2), (x + side - 2, y + side - 2)), cell=cell)

    def _pads(self) -> list[np.ndarray]:
        side = self.rng.uniform(16, 28)
        pitch, x = side * self.rng.uniform(1.5, 2.2), self.rng.uniform(16, 40)
        count = int((self.width - 2 * x - side) // pitch) + 1
        pad = self.library.new_cell(f"{self.cell.name}_PAD")
        self._pad(0, 0, side, pad)
        self.cell.add(gdstk.Reference(pad, (x * self.um, 18 * self.um), columns=count, spacing=(pitch * self.um, 0)))
        return [np.array([x + i * pitch, 18, x + i * pitch + side, 18 + side]) for i in range(count)]

    def _waveguide(self, bottom: float, band: float) -> None:
        rng, y = self.rng, bottom + 12
        x0, x1 = rng.uniform(0.05, 0.3) * self.width, rng.uniform(0.65, 0.95) * self.width
        bend, rise, core = rng.uniform(x0 + 0.5 * (x1 - x0), x1 - 25), rng.uniform(-6, 14), rng.uniform(0.8, 3)
        t = np.linspace(0, 1, 12)
        points = [(x0, y), *zip(bend + 24 * t, y + rise * (1 - np.cos(np.pi * t)) / 2, strict=True), (x1, y + rise)]
        self._line(TRENCH, points, core + rng.uniform(5, 9))
        self._line(WAVEGUIDE, points, core)
        x, device = rng.uniform(x0 + 10, bend - 10), rng.integers(5)
        if device == 0:
            radius = rng.uniform(7, band / 2 - 9)
            self._add(WAVEGUIDE, gdstk.ellipse((x, y + radius + 7), radius, inner_radius=radius - core, tolerance=0.03))
        elif device == 1:
            pitch = rng.uniform(2.5, 6)
            for tooth in x + pitch * np.arange(rng.integers(5, 14)):
                self._add(WAVEGUIDE, gdstk.rectangle((tooth, y + 7), (tooth + pitch / 2, y + 21)))
        elif device == 2:
            self._add(METAL, gdstk.rectangle((x - 15, y - 4), (x + rng.uniform(10, 35), y + 4)))
            self._line(METAL, [(x, y), (x, y + 17), (x + 24, y + 17)], rng.uniform(2, 4))
            self._pad(x + 22, y + 9, min(20, band - 22))
        elif device == 3:
            self._add(LETTERING, *gdstk.text(f"D{rng.integers(1000)}", rng.uniform(11, 15), (x, y + 6)))

    def _routing(self, bottom: float, band: float) -> None:
        rng = self.rng
        width = rng.uniform(1.5, 5)
        pitch, jog = width * rng.uniform(2, 3.5), rng.uniform(0.3, 0.7) * self.width
        for track, y in enumerate(np.arange(bottom + 6, bottom + band - 14, pitch)):
            x0, x1, x = (
                rng.uniform(0.05, 0.2) * self.width,
                rng.uniform(0.8, 0.95) * self.width,
                jog - track * pitch / 2,
            )
            self._line(METAL, [(x0, y), (x, y), (x + 7, y + 7), (x1, y + 7)], width)
        for x in rng.uniform(0.1, 0.9, 4) * self.width:
            self._line(WAVEGUIDE, [(x, bottom + 2), (x, bottom + band - 4)], rng.uniform(2, 6))

    def _array(self, bottom: float, band: float) -> None:
        rng = self.rng
        pitch, x = rng.uniform(8, 18), rng.uniform(0.06, 0.4) * self.width
        unit = self.library.new_cell(f"{self.cell.name}_UNIT{bottom:.0f}")
        self._add(TRENCH, gdstk.rectangle((0, 0), (0.75 * pitch, 0.75 * pitch)), cell=unit)
        self._add(METAL, gdstk.ellipse((0.4 * pitch, 0.4 * pitch), 0.22 * pitch, tolerance=0.05), cell=unit)
        columns, rows = int(rng.uniform(0.2, 0.5) * self.width / pitch), max(1, int((band - 6) / pitch))
        origin, spacing = (x * self.um, (bottom + 3) * self.um), (pitch * self.um, pitch * self.um)
        self.cell.add(gdstk.Reference(unit, origin, columns=columns, rows=rows, spacing=spacing))

    def _extra(self, layer: int) -> None:
        rng = self.rng
        for _ in range(rng.integers(1, 4)):
            size = rng.uniform(8, 0.2 * min(self.width, self.height), 2)
            corner = rng.uniform((12, 55), (self.width - 12 - size[0], self.height - 42 - size[1]))
            if layer % 3 == 1:
                self._add(layer, gdstk.rectangle(corner, corner + size))
            elif layer % 3 == 2:
                self._line(layer, [corner, corner + size * (1, 0), corner + size], rng.uniform(2, 5))
            else:
                self._add(layer, gdstk.ellipse(corner + size / 2, tuple(size / 2), tolerance=0.05))
