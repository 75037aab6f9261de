"""The bar of text that an SEM puts under its picture."""

import numpy as np

from wafertool.geometry.windows import Window
from wafertool.io.raster import Raster

MAX_SEM_SIDE_PX = 8192


def picture_rows(photo: Raster) -> int:
    """Return the row count above any data bar, as the metadata states it or else as detected.

    A data bar is a band of uniform background with text, which starts abruptly under a noisy image.
    """
    if photo.picture_height is not None:
        return photo.picture_height
    _, height, width = photo.shape
    if max(height, width) > MAX_SEM_SIDE_PX or height < 64:
        return height
    top = int(0.65 * height)
    rows = photo.read(Window(top, 0, height, width)).mean(axis=0, dtype=np.float32)
    low, high = rows.min(), rows.max()
    tolerance = 0.012 * (high - low)
    even = (np.abs(rows - np.median(rows, axis=1, keepdims=True)) <= tolerance).mean(axis=1)
    extreme = ((rows <= low + 8 * tolerance) | (rows >= high - 8 * tolerance)).mean(axis=1)
    for row in (8 + np.flatnonzero(even[8:-8] > 0.9)).tolist():
        noisy_above = (
            even[row - 8 : row - 3].max() < 0.75 and max(np.median(even[:row]), np.median(extreme[:row])) < 0.7
        )
        if not (noisy_above and rows[row:].std(axis=1).max() > 0.1 * (high - low)):
            continue
        # A quantile, because Zeiss leaves a few rows of the image under its bar.
        if np.quantile(extreme[row:], 0.4) > 0.7 or _has_noise_free_background(rows, row):
            return top + row
    return height


def _has_noise_free_background(rows: np.ndarray, first_row: int) -> bool:
    """Whether `rows[first_row:]` is mostly one exact value. A tolerance would accept unpatterned wafer too."""
    background_fractions = (rows[first_row:] == np.median(rows[first_row])).mean(axis=1)
    equal_neighbour_fraction = (np.diff(rows[:first_row], axis=1) == 0).mean()
    return bool(np.quantile(background_fractions, 0.4) > 0.7 and equal_neighbour_fraction < 0.2)
