"""The part of a photo that shows the sample: not the chuck around a wafer, nor an SEM's data bar."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from wafertool.geometry.windows import Window
from wafertool.io.data_bar import picture_rows
from wafertool.io.raster import Raster


@dataclass(frozen=True)
class WaferMask:
    """A wafer or a piece of one, seen against its background. All in the overview's pixels."""

    mask: np.ndarray  # without the bevel
    rim: np.ndarray  # x, y of its edge, where that is not the photo's border
    centre: np.ndarray | None  # if it is round


def find_image_area(photo: Raster) -> Window:
    """The photo above its data bar. JPEG rings within its blocks of 16 rows, so the bar's own block is left out too."""
    rows = picture_rows(photo)
    return photo.window if rows == photo.shape[1] else Window(0, 0, (rows - 2) // 16 * 16, photo.shape[2])


def find_wafer_mask(overview: np.ndarray, factor: float) -> WaferMask | None:
    """Find a convex sample on a dark chuck, or on the white that some stitchers pad with."""
    margin = 2 + 7 / factor  # in the overview's pixels, which are `factor` of the photo's
    grey = ndimage.median_filter(overview.mean(axis=0), 3)
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    darkest, brightest = np.quantile(border, [0.03, 0.97])
    if (lit := grey[grey > 1.6 * darkest]).size and (
        sample := _segment_convex_sample(grey, darkest, np.quantile(lit, 0.4), margin)
    ):
        return sample
    shaded = grey[grey < 0.8 * brightest]
    if shaded.size and brightest >= 0.99 * grey.max():
        return _segment_convex_sample(grey, brightest, np.median(shaded), margin)
    return None


def _segment_convex_sample(grey: np.ndarray, background: float, level: float, margin: float) -> WaferMask | None:
    height = (grey - background) / (level - background)  # 0 on the background and about 1 on the sample
    labels, count = ndimage.label(ndimage.binary_opening(height > 0.4, iterations=2, border_value=1))
    if not count:
        return None
    body = ndimage.binary_fill_holes(labels == 1 + np.bincount(labels.ravel())[1:].argmax())
    hull = cv2.fillConvexPoly(np.zeros(grey.shape, np.uint8), cv2.convexHull(cv2.findNonZero(body.astype(np.uint8))), 1)
    outside = hull == 0
    if not 0.002 < outside.mean() < 0.95 or (height[outside] > 0.4).mean() > 0.1:
        return None
    size = np.sqrt(hull.sum())
    depth = cv2.distanceTransform(hull, cv2.DIST_L2, 5)
    band = ~outside & (depth < 0.03 * size)
    if body[band].mean() < 0.8:
        return None
    # Near the edge a dark patch is a notch or a chip. Further in, it is something to inspect.
    body |= ~outside & ~band
    depth = cv2.distanceTransform(body.astype(np.uint8), cv2.DIST_L2, 5)
    rim = np.argwhere(body & (depth < 1.5))[:, ::-1] + 0.5
    return WaferMask(depth > _measure_bevel_width(height, depth, size) + margin, rim, _fit_circle_centre(rim, size))


def _measure_bevel_width(height: np.ndarray, depth: np.ndarray, size: float) -> int:
    """How far in from the edge the brightness still differs from that further in."""
    reach = max(6, int(0.03 * size))
    near = (depth > 0) & (depth <= reach)
    profile = np.array(ndimage.median(height[near], np.ceil(depth[near]).astype(int), np.arange(1, reach + 1)))
    unsettled = np.abs(profile / np.median(profile[-reach // 3 :]) - 1) > 0.025
    return int(np.flatnonzero(unsettled).max(initial=0)) + 1


def _fit_circle_centre(rim: np.ndarray, size: float) -> np.ndarray | None:
    on_circle = np.ones(len(rim), bool)
    for _ in range(6):  # each round lets go of more of the flat
        points = rim[on_circle]
        solution = np.linalg.lstsq(np.column_stack([2 * points, np.ones(len(points))]), (points**2).sum(axis=1))[0]
        distance = np.linalg.norm(rim - solution[:2], axis=1)
        error = np.abs(distance - np.median(distance))
        on_circle = error <= np.quantile(error, 0.8)
    is_round = np.quantile(error, 0.7) < 0.015 * size and 0.45 * size < np.median(distance) < 1.5 * size
    return solution[:2] if is_round else None


def trace_polygon(mask: np.ndarray) -> np.ndarray:
    """The polygon around the largest part of a mask."""
    # Contours run through pixel centres. The padding takes them past the photo's border, where they are cut later.
    padded = np.pad(mask, 2, mode="edge").astype(np.uint8)
    contour = max(cv2.findContours(padded, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=cv2.contourArea)
    return cv2.approxPolyDP(contour, 0.8, True)[:, 0] - 1.5
