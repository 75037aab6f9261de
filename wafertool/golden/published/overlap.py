"""How well a picture keeps to its layout: denoise it, part it by Otsu's threshold, and count the overlap."""

from functools import partial

import cv2
import numpy as np
from skimage.filters import threshold_otsu

from wafertool.compute.blocks import blocks_of, map_blocks
from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.io.artifacts import Artifact
from wafertool.io.depth import white_of
from wafertool.io.raster import Raster

LEVELS, DENOISE_PX = 1024, 1.5


def overlap_with_layout(picture: Raster, layout: Artifact) -> dict[str, float]:
    """IoU and Dice of the drawn shapes, whether the picture shows them bright or dark."""
    valid = layout.companion("valid") if layout.record["kind"] == "aligned" else None
    count = partial(_histograms, picture, white_of(picture), layout.image, valid)
    bare, drawn = np.sum(list(map_blocks(count, blocks_of(picture.window), "Comparing")), axis=0)
    if not (bare.any() and drawn.any()) or np.count_nonzero(bare + drawn) < 2:
        raise WafertoolError(f"{picture.name}: it or its layout {layout.path} is blank, so they have no overlap.")
    is_shape = np.arange(LEVELS) > threshold_otsu(hist=bare + drawn)
    if np.average(np.arange(LEVELS), weights=drawn) < np.average(np.arange(LEVELS), weights=bare):
        is_shape = ~is_shape
    both, either = drawn[is_shape].sum(), drawn.sum() + bare[is_shape].sum()
    return {"iou": float(both / either), "dice": float(2 * both / (both + either))}


def _histograms(picture: Raster, white: float, layers: Raster, valid: Raster | None, block: Window) -> np.ndarray:
    """Of the brightness on bare ground, and on drawn shapes."""
    grey = cv2.GaussianBlur(picture.read(block.grown(6)).mean(axis=0, dtype=np.float32), (13, 13), DENOISE_PX)
    level = (grey[6:-6, 6:-6] / white * LEVELS).clip(0, LEVELS - 1).astype(int)
    level += LEVELS * (layers.read(block).max(axis=0) > 127)
    return np.bincount(level[valid.read(block)[0] > 0] if valid else level.ravel(), minlength=2 * LEVELS).reshape(2, -1)
