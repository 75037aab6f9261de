"""The values of pixels: their range, their type, and their brightness."""

import numpy as np

from wafertool.io.raster import Raster

WHITE_LEVELS = 2.0 ** np.array([1, 8, 10, 12, 14, 16]) - 1
# Interpolation, sharpening and flat-field correction push float pixels past white. There is more room above 1.
FLOAT_LIMITS = WHITE_LEVELS * np.where(WHITE_LEVELS == 1, 2.0, 1.25)
MAX_OUTLIER_FRACTION = 1e-3  # of the positive pixels, so that the background of a sparse mask does not count


def white_of(image: Raster) -> float:
    """Estimate the white level: the maximum of the bit depth in use, such as 4095 for 12-bit values in uint16.

    In a floating-point image, overshoot, isolated outliers and non-finite pixels do not raise it.
    """
    if image.dtype == np.uint8:
        return 255.0
    if image.dtype.kind == "f":
        return _estimate_float_white_level(image)
    peak = max(float(image.read(block).max(initial=0)) for block in image.window.blocks(2048))
    return float(next((level for level in WHITE_LEVELS if peak <= 1.01 * level), peak))


def _estimate_float_white_level(image: Raster) -> float:
    peak, positive_count, excess_counts = 0.0, 0, np.zeros(len(WHITE_LEVELS), int)
    for block in image.window.blocks(2048):
        pixels = image.read(block)
        is_finite = np.isfinite(pixels)
        peak = max(peak, float(pixels.max(initial=0, where=is_finite)))
        positive_count += int(np.count_nonzero(is_finite & (pixels > 0)))
        for index in np.flatnonzero(peak > FLOAT_LIMITS):
            excess_counts[index] += np.count_nonzero(is_finite & (pixels > FLOAT_LIMITS[index]))
    allowed_count = max(MAX_OUTLIER_FRACTION * positive_count, min(1, positive_count // 16))
    return float(next(iter(WHITE_LEVELS[excess_counts <= allowed_count]), peak))


def grey(pixels: np.ndarray) -> np.ndarray:
    """(channel, y, x) as float32 (y, x)."""
    return pixels[0].astype(np.float32) if len(pixels) == 1 else pixels[:3].mean(axis=0, dtype=np.float32)


def as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rounded, and kept within the range of an integer type."""
    if np.issubdtype(dtype, np.integer):
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)
