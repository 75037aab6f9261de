"""A simulated diced wafer: its photo, or a picture a chip, and the true place and class of every street."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

from wafertool.compute.blocks import map_blocks
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.io.atomic import staged
from wafertool.io.manifests import TRUTH_NAME, write_manifest
from wafertool.io.provenance import new_record
from wafertool.io.raster import check_size
from wafertool.io.tables import save_table
from wafertool.synth.cuts import FINE, ChipType, Cut, cut_street

FIELD_PX = 768  # of the microscope, and a tile of the file
TRUTH_COLUMNS = ("row", "col", "side", "x_px", "y_px", "class", "cause", "image")
# For each side: the street's way (0 across, 1 down), its row and column from the chip's, and which chip of its two.
_SIDES = {"top": (0, 0, 0, 1), "bottom": (0, 1, 0, 0), "left": (1, 0, 0, 1), "right": (1, 0, 1, 0)}


@dataclass(frozen=True)
class DicingOptions:
    size: int = 2600
    pitch_px: float | None = None
    cut: str | None = None  # laser or blade
    faults: float = 0.06  # the share of bad streets; as many have a blemish
    chips: bool = False  # a picture a chip, instead of one photo
    pixel_size_um: float = 5.0
    seed: int = 0  # of the chip type and the cut
    wafer: int = 0  # another number gives the next wafer of that type


@dataclass(frozen=True)
class _Diced:
    options: DicingOptions
    chip: ChipType
    to_photo: np.ndarray  # from the wafer's px, whose origin is a crossing of streets
    radius_px: float
    stage_px: float
    light: np.ndarray  # a row a wave: frequency in x and y, phase, amplitude

    def rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, self.options.wafer, *(each + 2**20 for each in key)])

    def cut(self, way: int, row: int, col: int) -> Cut:
        return cut_street(
            self.chip, self.rng(0, way, row, col), self.rng(1, way, (row, col)[way]), way, row, col, self.options.faults
        )

    def field_to_photo(self, xy: np.ndarray) -> np.ndarray:
        return (
            affine.translation(*self.rng(2, *(xy // FIELD_PX).astype(int)).normal(0, self.stage_px, 2)) @ self.to_photo
        )


def synth_dicing(output: Path, options: DicingOptions | None = None) -> Path:
    """Write photo.tif or chips/, truth.csv and truth.json into the folder `output`."""
    options = options or DicingOptions()
    check_size("The wafer", options.size, options.size)
    rng = np.random.default_rng([options.seed, options.wafer, 1])
    chip = ChipType.random(np.random.default_rng(options.seed), options.pitch_px, options.cut)
    if options.size < 3.6 * chip.pitch.max() or chip.pitch.min() < 80:
        raise WafertoolError(
            f"The pitch must be at least 80 px, and the size at least {3.6 * chip.pitch.max():.0f} px."
        )
    shift = options.size / 2 + rng.uniform(-0.5, 0.5, 2) * chip.pitch
    angle, wavelength = rng.uniform(0, 2 * np.pi, 5), rng.uniform(900, 5000, 5)
    light = np.column_stack(
        [np.cos(angle) / wavelength, np.sin(angle) / wavelength, rng.random(5), rng.uniform(0, 0.05, 5)]
    )
    to_photo = affine.translation(*shift) @ affine.rotation(rng.uniform(-3, 3))
    wafer = _Diced(options, chip, to_photo, 0.47 * options.size, rng.uniform(0, 0.7), light)
    with staged(output, folder=True) as folder:
        folder.mkdir()
        rows = _write_chips(wafer, folder / "chips") if options.chips else _write_photo(wafer, folder / "photo.tif")
        save_table(folder / "truth.csv", TRUTH_COLUMNS, rows)
        facts = {
            "pitch_px": chip.pitch.tolist(),
            "street_px": chip.street_px,
            "cut": "blade" if chip.blade else "laser",
        }
        write_manifest(folder, new_record("synth", output, {}, asdict(options)), facts, name=TRUTH_NAME)
    return output


def _chips(wafer: _Diced) -> list[tuple[int, int, bool]]:
    """Row, column and whether it is whole, for the chips that lie at least partly on the wafer."""
    reach, centre, chips = (wafer.radius_px / wafer.chip.pitch).astype(int) + 2, wafer.options.size / 2, []
    for cell in Window(-reach[1], -reach[0], reach[1], reach[0]).blocks(1):
        corners = affine.apply(wafer.to_photo, cell.corners_xy * wafer.chip.pitch)
        on = np.linalg.norm(np.vstack([corners, corners.mean(axis=0)]) - centre, axis=1) < wafer.radius_px
        if on[-1]:
            chips.append((cell.top, cell.left, bool(on.all())))
    return chips


def _truth(wafer: _Diced, row: int, col: int, first: np.ndarray, to_photo: np.ndarray | None) -> Iterator[dict]:
    for side, (way, down, right, which) in _SIDES.items():
        centre = (np.array([col + right, row + down]) + 0.5 * np.eye(2)[way]) * wafer.chip.pitch
        matrix = wafer.field_to_photo(affine.apply(wafer.to_photo, centre)) if to_photo is None else to_photo
        kind, cause = wafer.cut(way, row + down, col + right).classes[which]
        x, y = affine.apply(matrix, centre).round(2).tolist()
        yield {
            "row": row - first[0],
            "col": col - first[1],
            "side": side,
            "x_px": x,
            "y_px": y,
            "class": kind,
            "cause": cause,
        }


def _write_photo(wafer: _Diced, path: Path) -> list[dict]:
    shape, per_cm = (wafer.options.size,) * 2, 1e4 / wafer.options.pixel_size_um
    tiles = map_blocks(partial(_field, wafer), Window.of(shape).blocks(FIELD_PX), "Simulating")
    scale = {"resolution": (per_cm, per_cm), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(
        path,
        tiles,
        shape=shape,
        dtype=np.uint8,
        tile=(FIELD_PX,) * 2,
        compression="zlib",
        compressionargs={"level": 1},
        **scale,
    )
    chips = _chips(wafer)
    first = np.min(chips, axis=0)
    return [street for row, col, whole in chips if whole for street in _truth(wafer, row, col, first, None)]


def _field(wafer: _Diced, window: Window) -> np.ndarray:
    return _render(wafer, wafer.field_to_photo(window.centre_xy), window, wafer.rng(3, window.top, window.left))


def _write_chips(wafer: _Diced, folder: Path) -> list[dict]:
    folder.mkdir()
    chips = _chips(wafer)
    parts = map_blocks(partial(_write_chip, wafer, folder, np.min(chips, axis=0)), chips, "Simulating")
    return [street for streets in parts for street in streets]


def _write_chip(wafer: _Diced, folder: Path, first: np.ndarray, chip: tuple[int, int, bool]) -> list[dict]:
    (row, col, whole), pitch = chip, wafer.chip.pitch
    rng, name = wafer.rng(4, row, col), f"chip_r{row - first[0]:02d}_c{col - first[1]:02d}.png"
    middle = affine.apply(wafer.to_photo, (np.array([col, row]) + 0.5) * pitch) + rng.uniform(-0.03, 0.03, 2) * pitch
    window = Window.of((1.35 * pitch[::-1]).astype(int), *(middle - 0.675 * pitch)[::-1])
    (folder / name).write_bytes(imagecodecs.png_encode(_render(wafer, wafer.to_photo, window, rng), level=1))
    to_picture = affine.translation(-window.left, -window.top) @ wafer.to_photo
    return [street | {"image": name} for street in _truth(wafer, row, col, first, to_picture) if whole]


def _render(wafer: _Diced, to_photo: np.ndarray, window: Window, rng: np.random.Generator) -> np.ndarray:
    chip, wide = wafer.chip, window.grown(6)
    to_fine = affine.scaling(FINE) @ affine.translation(-wide.left, -wide.top) @ to_photo
    from_cell = to_fine @ affine.scaling(*chip.pitch / chip.cell.shape[::-1])
    size = wide.scaled(FINE).shape[::-1]
    fine = cv2.warpAffine(chip.cell, affine.for_opencv(from_cell), size, borderMode=cv2.BORDER_WRAP)
    cells = Window.around(affine.apply(np.linalg.inv(to_photo), wide.corners_xy) / chip.pitch)
    cells = Window(cells.top, cells.left, cells.bottom + 1, cells.right + 1)
    cuts = [wafer.cut(way, cell.top, cell.left) for cell in cells.blocks(1) for way in range(2)]
    for _, tone, outline in sorted((shape for cut in cuts for shape in cut.shapes), key=lambda shape: shape[0]):
        points = np.rint(16 * (affine.apply(to_fine, outline) - 0.5)).astype(np.int32)
        cv2.fillPoly(fine, [points], round(255 * tone), shift=4)
    picture = cv2.resize(fine, wide.shape[::-1], interpolation=cv2.INTER_AREA) / np.float32(255)

    y, x = (
        np.arange(start, stop, dtype=np.float32) + 0.5
        for start, stop in ((wide.top, wide.bottom), (wide.left, wide.right))
    )
    on_wafer = (wafer.radius_px - np.hypot(x - wafer.options.size / 2, y[:, None] - wafer.options.size / 2)).clip(0, 1)
    picture = cv2.GaussianBlur(0.04 + (picture - 0.04) * on_wafer, (0, 0), chip.blur_px)
    waves = sum(a * np.sin(2 * np.pi * (fx * x[::8] + fy * y[::8, None] + phase)) for fx, fy, phase, a in wafer.light)
    picture *= cv2.resize(np.float32(waves + rng.normal(1, 0.02)), wide.shape[::-1])
    picture = picture[window.within(wide)] + chip.noise * rng.standard_normal(window.shape, np.float32)
    return np.rint(255 * picture).clip(0, 255).astype(np.uint8)
