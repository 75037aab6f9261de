"""Small pictures of large images."""

from functools import partial

import cv2
import numpy as np

from wafertool.compute.blocks import map_blocks
from wafertool.geometry.windows import Window
from wafertool.io.raster import Raster


def reduced(pixels: np.ndarray, factor: int) -> np.ndarray:
    """The float32 means of `factor` × `factor` px of (channel, y, x), whose sides are multiples of `factor`."""
    size = pixels.shape[2] // factor, pixels.shape[1] // factor
    planes = (plane.astype(np.float32) for plane in pixels)
    return np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes])


def overview(image: Raster, factor: int) -> np.ndarray:
    """The whole image, `factor` times smaller."""
    whole = image.window.cells(factor)
    blocks = whole.blocks(max(1, 512 // factor))
    small = np.empty((image.shape[0], *whole.shape), np.float32)
    for block, pixels in zip(blocks, map_blocks(partial(_read_reduced, image, factor), blocks, "Reading"), strict=True):
        small[block.index] = pixels
    return small


def _read_reduced(image: Raster, factor: int, block: Window) -> np.ndarray:
    return reduced(image.read(block.scaled(factor)), factor)
