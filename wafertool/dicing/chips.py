"""A chip in a photo, and the pictures that are cut around it."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.io.depth import grey
from wafertool.io.images import open_photo
from wafertool.io.raster import Raster

SIDES = ("top", "bottom", "left", "right")
ENDS = ((1, 0), (3, 2), (0, 3), (2, 1))  # each side's corners, from left to right when the chip is on top
GOOD, ANOMALY, BAD = CLASSES = ("good", "anomaly", "bad")
CROP_SHAPE, CHIP_SHAPE = (60, 192), (96, 96)
CHIP_MARGIN = 0.15  # of the pitch, around a picture of the whole chip

Photo = Raster | Path  # the picture of one chip is opened only while it is needed


@dataclass(frozen=True)
class Chip:
    photo: int  # which of the photos shows it
    row: int
    col: int
    corners: np.ndarray  # x, y where its streets' centres cross: top left, then clockwise
    whole: bool = True  # or crossed by the wafer's rim or the photo's border
    found: tuple[bool, ...] = (True,) * 4  # for each of SIDES

    def centre(self, side: int) -> np.ndarray:
        return self.corners[list(ENDS[side])].mean(axis=0)

    def length(self, side: int) -> float:
        return float(np.linalg.norm(np.subtract(*self.corners[list(ENDS[side])])))

    def frame(self, side: int) -> np.ndarray:
        """To the photo from px along the street and px away from the chip, both from the street's centre."""
        first, last = self.corners[list(ENDS[side])]
        along = (last - first) / self.length(side)
        return affine.from_rows(np.column_stack([along, (-along[1], along[0]), self.centre(side)]))

    def from_unit(self) -> np.ndarray:
        """To the photo from the unit square."""
        unit = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])
        return affine.from_rows(np.linalg.lstsq(unit, self.corners)[0].T)


def opened(photo: Photo) -> Raster:
    return open_photo(photo) if isinstance(photo, Path) else photo


class Surroundings:
    """The grey pixels in and around a chip."""

    def __init__(self, photo: Photo, chip: Chip, margin_px: float) -> None:
        image = opened(photo)
        self.chip, self.photo = chip, image.window
        self.window = Window.around(chip.corners).grown(int(margin_px) + 2)
        self.pixels = grey(image.read(self.window))

    def cut(self, to_photo: np.ndarray, box: tuple[float, float, float, float], shape: tuple[int, int]) -> np.ndarray:
        """The box x0, y0, x1, y1 of some frame, as a picture of `shape`."""
        scale = affine.scaling((box[2] - box[0]) / shape[1], (box[3] - box[1]) / shape[0])
        matrix = (
            affine.translation(-self.window.left, -self.window.top) @ to_photo @ affine.translation(*box[:2]) @ scale
        )
        # Sampled sparsely, a thin kerf would come and go.
        finer = np.maximum(1, np.round(np.linalg.norm(matrix[:2, :2], axis=0))).astype(int)
        picture = cv2.warpAffine(
            self.pixels,
            affine.for_opencv(matrix @ affine.scaling(*1 / finer)),
            (finer * shape[::-1]).tolist(),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return cv2.resize(picture, shape[::-1], interpolation=cv2.INTER_AREA)

    def strip(self, side: int, reach: int, inset_px: float, columns: int | None = None) -> np.ndarray:
        """A street, with the chip on top and its centre in the middle of 2 × `reach` + 1 rows."""
        half = self.chip.length(side) / 2 - inset_px
        box = -half, -reach - 0.5, half, reach + 0.5
        return self.cut(self.chip.frame(side), box, (2 * reach + 1, columns or max(4, round(2 * half))))

    def crop(self, side: int, street_px: float) -> np.ndarray:
        """As published: 1.2 chips long and 6 streets high, with the street a third of the way up."""
        half = 0.6 * (self.chip.length(side) - street_px)
        return self.cut(self.chip.frame(side), (-half, -4 * street_px, half, 2 * street_px), CROP_SHAPE)

    def whole(self, shape: tuple[int, int] = CHIP_SHAPE) -> np.ndarray:
        return self.cut(self.chip.from_unit(), (-CHIP_MARGIN, -CHIP_MARGIN, 1 + CHIP_MARGIN, 1 + CHIP_MARGIN), shape)


def evenly(items: list, count: int) -> list:
    """At most `count` of the items, from all over."""
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, count).astype(int))] if items else []
