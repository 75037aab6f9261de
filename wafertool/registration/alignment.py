"""Where the layout lies in a photo, and which part of the photo can be compared with it."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from wafertool.geometry import affine
from wafertool.geometry.boxes import rasterize_boxes
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.imaging.binning import bin_raster
from wafertool.io.raster import Raster
from wafertool.layout.design import Design
from wafertool.layout.scanline import polygon_coverage


@dataclass(frozen=True)
class Seams:
    """The first row, and the first column, of every stitched field but the first."""

    rows: tuple[int, ...] = ()
    columns: tuple[int, ...] = ()

    def fields(self, window: Window) -> list[Window]:
        return list(window.cut(self.rows, self.columns))

    def downsample(self, factor: int) -> "Seams":
        return Seams(*(tuple(sorted({line // factor for line in lines} - {0})) for lines in (self.rows, self.columns)))

    def field_index(self, xy: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.rows, xy[..., 1]) * (len(self.columns) + 1) + np.searchsorted(
            self.columns, xy[..., 0]
        )


@dataclass(frozen=True)
class LocalShifts:
    """How far the layout appears from where the global transform puts it.

    The photo is cut into panels, at every seam among other places. In each, the shift is linear.
    """

    rows: np.ndarray  # the panels' borders, from 0 to the photo's height
    columns: np.ndarray
    shifts: np.ndarray  # (rows, columns, 2, 3): the shift's x and y, each as at the centre, per px of x, per px of y

    def correction(self, x: float, y: float) -> np.ndarray:
        """The transform to apply after the global one, in the panel that holds the photo position."""
        return self._corrections[self.rows[1:-1].searchsorted(y, "right"), self.columns[1:-1].searchsorted(x, "right")]

    @cached_property
    def _corrections(self) -> np.ndarray:
        centres = np.dstack(np.meshgrid(*((each[:-1] + each[1:]) / 2 for each in (self.columns, self.rows))))
        at_centre, gradient = self.shifts[..., 0], self.shifts[..., 1:]
        undone = np.tile(np.eye(3), (*centres.shape[:2], 1, 1))
        undone[..., :2, :2] -= gradient
        undone[..., :2, 2] = (gradient @ centres[..., None])[..., 0] - at_centre
        return np.linalg.inv(undone)


@dataclass(frozen=True)
class Alignment:
    photo: Window
    pixel_size: PixelSize | None  # fitted; None when a raster design was matched with no scale on either side
    um_to_px: np.ndarray
    local: LocalShifts
    seams: Seams
    outline_px: np.ndarray  # the valid area, as a polygon of x, y
    match: float  # the correlation of the photo's detail with a linear model of the layers; 1 is perfect
    residual_px: float  # the rms distance of the local matches from the fitted shifts
    distortion_px: float = 0.0  # the radial lens distortion at the photo's corners, which `local` includes
    excluded_px: np.ndarray = field(default_factory=lambda: np.empty((0, 4), int))  # disjoint boxes
    blur_px: float = 0.0  # the sigma of the photo's sharpest edges; 0 if it was not measured

    def transform_at(self, x: float, y: float) -> np.ndarray:
        """Layout µm to photo px around a photo position, its local shift included."""
        return self.local.correction(x, y) @ self.um_to_px

    def to_layout(self, x: float, y: float) -> np.ndarray:
        return affine.apply(np.linalg.inv(self.transform_at(x, y)), (x, y))

    def draw(self, design: Design, window: Window) -> np.ndarray:
        """The design's coverage in the photo's grid."""
        coverage = np.empty((len(design.layers), *window.shape), np.uint8)
        for part in window.cut(self.local.rows[1:-1].tolist(), self.local.columns[1:-1].tolist()):
            coverage[part.within(window)] = design.draw(self.transform_at(*part.centre_xy), part)
        return coverage

    def valid(self, window: Window) -> np.ndarray:
        return compute_valid_mask(self.outline_px, self.excluded_px, window)

    def downsample(self, factor: int) -> "Alignment":
        """The same alignment for the photo with `factor` × `factor` px binned into one."""
        rows, columns = (-(-borders // factor) for borders in (self.local.rows, self.local.columns))
        return replace(
            self,
            photo=self.photo.cells(factor),
            um_to_px=affine.scaling(1 / factor) @ self.um_to_px,
            local=LocalShifts(rows, columns, self.local.shifts / (factor, 1, 1)),
            seams=self.seams.downsample(factor),
            outline_px=self.outline_px / factor,
            excluded_px=(self.excluded_px + np.array([0, 0, factor - 1, factor - 1])) // factor,
            blur_px=self.blur_px / factor,
        )

    def describe(self) -> dict[str, Any]:
        """The figures that people and scripts want."""
        return {
            "layout_um_to_photo_px": self.um_to_px[:2].tolist(),
            "rotation_degrees": round(affine.rotation_degrees(self.um_to_px), 4),
            "mirrored": affine.is_mirrored(self.um_to_px),
            "match": round(self.match, 3),
            "residual_px": round(self.residual_px, 3),
            "largest_local_shift_px": round(float(np.linalg.norm(self.local.shifts[..., 0], axis=-1).max()), 2),
            "lens_distortion_px": round(self.distortion_px, 2),
            "blur_px": round(self.blur_px, 2),
            "seam_rows": list(self.seams.rows),
            "seam_columns": list(self.seams.columns),
        }

    def to_record(self) -> dict[str, Any]:
        return self.describe() | {
            "photo_shape": self.photo.shape,
            "pixel_size": self.pixel_size and vars(self.pixel_size),
            "outline_px": self.outline_px.tolist(),
            "excluded_px": self.excluded_px.tolist(),
            "local_shifts": {name: array.tolist() for name, array in asdict(self.local).items()},
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Alignment":
        return cls(
            Window.of(record["photo_shape"]),
            record["pixel_size"] and PixelSize(**record["pixel_size"]),
            affine.from_rows(record["layout_um_to_photo_px"]),
            LocalShifts(**{name: np.array(values) for name, values in record["local_shifts"].items()}),
            Seams(tuple(record["seam_rows"]), tuple(record["seam_columns"])),
            np.array(record["outline_px"], float),
            record["match"],
            record["residual_px"],
            record.get("lens_distortion_px", 0.0),
            np.array(record.get("excluded_px", []), int).reshape(-1, 4),
            record.get("blur_px", 0.0),
        )


@dataclass(frozen=True)
class Aligned:
    """A photo, and the coverage of each layer in the same grid."""

    coverage: Raster
    layers: list[str]
    cell: str | None
    photo: Raster
    alignment: Alignment
    sources: dict[str, Path]  # "layout" and "photo"

    @property
    def pixel_size_um(self) -> float | None:
        return self.alignment.pixel_size.x_um if self.alignment.pixel_size else None

    def downsample(self, factor: int) -> "Aligned":
        coverage, photo = (bin_raster(each, factor) for each in (self.coverage, self.photo))
        return replace(self, coverage=coverage, photo=photo, alignment=self.alignment.downsample(factor))


class DrawnRaster(Raster):
    def __init__(self, design: Design, alignment: Alignment) -> None:
        self.design, self.alignment = design, alignment
        self.shape, self.dtype = (len(design.layers), *alignment.photo.shape), np.dtype(np.uint8)
        self.pixel_size, self.name = alignment.pixel_size, design.name

    def _read(self, window: Window) -> np.ndarray:
        return self.alignment.draw(self.design, window)


def compute_valid_mask(polygon: np.ndarray, excluded_boxes: np.ndarray, window: Window) -> np.ndarray:
    """Which pixels of the window lie mostly within the polygon, and in none of the boxes."""
    return (polygon_coverage(polygon, window) > 127) & ~rasterize_boxes(excluded_boxes, window)


def erode_mask(mask: np.ndarray, margin: int) -> np.ndarray:
    return cv2.erode(mask.astype(np.uint8), np.ones((2 * margin + 1, 2 * margin + 1), np.uint8)) > 0
