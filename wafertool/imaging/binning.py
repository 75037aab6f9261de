"""Binning an oversampled photo down to its optical resolution."""

import math

import numpy as np

from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.io.depth import as_type
from wafertool.io.overview import reduced
from wafertool.io.raster import Raster

MIN_BLUR_PX, BINNED_BLUR_PX = 2.0, 0.85
MIN_BINNED_PIXELS = 1.8e6
MAX_BINNED_PIXEL_UM = 2.0  # a wider blur is defocus, not the limit of a microscope's optics


def select_binning(blur_px: float, pixel_size: PixelSize | None, photo: Window) -> int:
    """The side of the bins that lose nothing of a photo whose sharpest edges have a sigma of `blur_px`."""
    if blur_px < MIN_BLUR_PX or pixel_size is None:
        return 1
    limits = blur_px / BINNED_BLUR_PX + 0.5, math.sqrt(math.prod(photo.shape) / MIN_BINNED_PIXELS)
    return max(1, int(min(*limits, MAX_BINNED_PIXEL_UM / pixel_size.x_um)))


class BinnedRaster(Raster):
    def __init__(self, source: Raster, factor: int) -> None:
        self.source, self.factor, self.dtype, self.name = source, factor, source.dtype, source.name
        self.shape = (source.shape[0], *source.window.cells(factor).shape)

    def _read(self, window: Window) -> np.ndarray:
        return as_type(reduced(self.source.read(window.scaled(self.factor)), self.factor), self.dtype)


def bin_raster(source: Raster, factor: int) -> Raster:
    return source if factor == 1 else BinnedRaster(source, factor)


def repeat_pixels(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Upsample the last two axes by repetition, which binning undoes exactly."""
    return pixels if factor == 1 else pixels.repeat(factor, axis=-1).repeat(factor, axis=-2)
