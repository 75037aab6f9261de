"""An SEM frame without its data bar, and the mean of repeat frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.io.data_bar import picture_rows
from wafertool.io.depth import grey
from wafertool.io.images import check_grey_or_rgb, open_image, read_record
from wafertool.io.raster import Raster

MIN_SIDE_PX = 32
MAX_WHOLE_PIXELS = 70e6  # of a frame that is held in memory
MAX_DRIFT_PX, MIN_LIKENESS = 24, 0.3


@dataclass(frozen=True)
class Frame:
    image: Raster
    picture: Window  # above the data bar
    is_restored: bool

    @classmethod
    def open(cls, path: Path) -> "Frame":
        image, record = check_grey_or_rgb(open_image(path)), read_record(path) or {}
        picture = Window(0, 0, record.get("picture_rows") or picture_rows(image), image.shape[2])
        if min(picture.shape) < MIN_SIDE_PX:
            raise WafertoolError(f"{path}: a frame needs at least {MIN_SIDE_PX} px a side.")
        return cls(image, picture, record.get("kind") == "restored")

    def read(self, window: Window | None = None) -> np.ndarray:
        """Grey float32."""
        window = (window or self.picture) & self.picture
        if np.prod(window.shape, dtype=float) > MAX_WHOLE_PIXELS:
            raise WafertoolError(f"{self.image.name}: has over {MAX_WHOLE_PIXELS / 1e6:.0f} megapixels. Take a part.")
        pixels = grey(self.image.read(window))
        if not np.isfinite(pixels).all():
            raise WafertoolError(f"{self.image.name}: some of its pixels are not numbers. Crop them away.")
        return pixels


def averaged(frames: Sequence[Frame]) -> tuple[np.ndarray, list[list[float]]]:
    """The mean in the first frame's grid, and how far each frame had drifted in x and y."""
    total, drifts = frames[0].read(), [[0.0, 0.0]]
    for count, frame in enumerate(frames[1:], 1):
        if (frame.picture, frame.image.dtype) != (frames[0].picture, frames[0].image.dtype):
            raise WafertoolError(f"{frame.image.name}: differs from {frames[0].image.name} in size or depth.")
        _check_same_pixel_size(frames[0].image, frame.image)
        drift = _drift(total / count, pixels := frame.read(), frame.image.name)
        total += shifted(pixels, -drift)
        drifts.append(drift.round(2).tolist())
    return total / len(frames), drifts


def _check_same_pixel_size(reference: Raster, image: Raster) -> None:
    expected, actual = reference.pixel_size, image.pixel_size
    if expected and actual and not np.allclose((actual.x_um, actual.y_um), (expected.x_um, expected.y_um), 1e-3, 0):
        raise WafertoolError(
            f"{image.name}: its pixel size is {actual.x_um:g} × {actual.y_um:g} µm, but that of {reference.name} is "
            f"{expected.x_um:g} × {expected.y_um:g} µm. Average only frames of one magnification."
        )


def _drift(reference: np.ndarray, pixels: np.ndarray, name: str) -> np.ndarray:
    """Only roughness tells a line from its neighbour, or a place on it from the next, so the search stays near."""
    reach = min(MAX_DRIFT_PX, min(pixels.shape) // 4)
    a, b = (cv2.GaussianBlur(each, (0, 0), 1.5) for each in (reference, pixels))
    match = cv2.matchTemplate(b, a[reach:-reach, reach:-reach], cv2.TM_CCOEFF_NORMED)
    if not match.max() >= MIN_LIKENESS:
        raise WafertoolError(f"{name}: is no repeat of the first frame, within {reach} px. Restore it by itself.")
    row, column = np.unravel_index(match[1:-1, 1:-1].argmax(), np.subtract(match.shape, 2))
    near = match[row : row + 3, column : column + 3].astype(float)
    slope = np.array([near[1, 2] - near[1, 0], near[2, 1] - near[0, 1]]) / 2
    bend = np.array([np.diff(near[1], 2)[0], np.diff(near[:, 1], 2)[0]])
    return np.array([column, row]) + 1 - reach - (slope / np.minimum(bend, -1e-12)).clip(-1, 1)


def shifted(pixels: np.ndarray, by_xy: np.ndarray) -> np.ndarray:
    """By the Fourier transform, which neither blurs the picture nor smooths its noise."""
    from scipy import fft, ndimage

    margin = int(np.abs(by_xy).max()) + 16
    wide = np.pad(pixels, margin, "reflect")
    moved = fft.irfft2(ndimage.fourier_shift(fft.rfft2(wide), by_xy[::-1], wide.shape[1]), wide.shape)
    return moved[margin:-margin, margin:-margin].astype(np.float32)
