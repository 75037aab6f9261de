"""The blur of an image, from how much a known blur flattens its edges."""

import cv2
import numpy as np

from wafertool.geometry.windows import Window
from wafertool.io.raster import Raster

PATCH_PX = 160
PROBE_SIGMAS_PX = (1.0, 3.0)  # the first suppresses noise
MAX_BLUR_PX = 12.0


def measure_edge_blur(grey: np.ndarray) -> float:
    """Return the Gaussian sigma, in px, of the strongest edges of a float32 (y, x) image.

    The peak gradient of a step edge is proportional to 1/sigma, so its ratio under two further blurs gives sigma.
    """
    gradients = []
    for sigma in PROBE_SIGMAS_PX:
        smooth = cv2.GaussianBlur(grey, (0, 0), sigma)
        gradients.append(np.hypot(cv2.Sobel(smooth, -1, 1, 0, ksize=1), cv2.Sobel(smooth, -1, 0, 1, ksize=1)))
    fine, coarse = gradients
    # Thin lines fade faster than steps do, so take the positions from the coarse scale.
    is_edge = coarse >= np.quantile(coarse, 0.985)
    peak = cv2.dilate(fine, np.ones((3, 3), np.uint8))
    squared_ratio = float(np.median(peak[is_edge] / (coarse[is_edge] + 1e-9))) ** 2
    low, high = np.square(PROBE_SIGMAS_PX)
    variance = (high - squared_ratio * low) / max(squared_ratio - 1, 1e-3)
    return float(np.sqrt(np.clip(variance, 0, MAX_BLUR_PX**2)))


def estimate_edge_blur(image: Raster, positions_xy: np.ndarray) -> float:
    """The lower quartile of `measure_edge_blur` around the positions: the blur of the part that is in focus."""
    windows = [Window.of((PATCH_PX, PATCH_PX), y - PATCH_PX // 2, x - PATCH_PX // 2) for x, y in positions_xy]
    patches = (image.read(window & image.window).mean(axis=0, dtype=np.float32) for window in windows)
    return float(np.quantile([measure_edge_blur(patch) for patch in patches], 0.25))
