"""A photo beside its reference, with all that varies without being a defect taken out."""

from dataclasses import dataclass

import cv2
import numpy as np

from wafertool.detection.cell_statistics import CELL_PX, IntensityRange, estimate_intensity_range, measure_photo
from wafertool.detection.exclusion import INSPECTED, ExclusionMask, find_exclusions
from wafertool.detection.photometry import PhotometricCorrection, fit_photometry
from wafertool.detection.reference import ExpectedImage, Reference
from wafertool.detection.stains import Stains, find_stains
from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.io.depth import white_of
from wafertool.io.raster import Raster
from wafertool.registration.alignment import Seams

SEAM_RADIUS_PX = 2
GRAIN_FACTOR = 1.6


@dataclass(frozen=True)
class ImagePairBlock:
    """Float32 in the photo's own values. Images are (..., channel, y, x), and the others (..., y, x)."""

    photo: np.ndarray
    expected: np.ndarray  # with the local gain; it may exceed the white level
    sigma: np.ndarray
    valid: np.ndarray  # bool


@dataclass(frozen=True)
class ImagePair:
    photo: Raster
    reference: Reference
    intensity: IntensityRange
    correction: PhotometricCorrection
    exclusions: ExclusionMask
    stains: Stains
    seams: Seams
    line_rows: np.ndarray
    line_columns: np.ndarray
    valid_area_px: float

    def read(self, window: Window) -> ImagePairBlock:
        reference, gain = self.reference.read(window), self.correction.compute_gain(window)
        pedestal = np.float32(self.intensity.pedestal)
        expected = (reference.mean + pedestal) * gain - pedestal
        sigma = _widen_sigma_on_grain(reference, self.intensity.background_sigma) * np.maximum(gain.mean(axis=0), 1)
        photo = self.photo.read(window).astype(np.float32)
        valid = reference.valid & ~self.exclusions.read(window, photo, reference.mean)
        height, width = self.photo.shape[1:]
        for axes, start, lines, seams in (
            ((-2, -1), window.top, self.line_rows, (0, *self.seams.rows, height)),
            ((-1, -2), window.left, self.line_columns, (0, *self.seams.columns, width)),
        ):
            photo_view, expected_view, sigma_view = (
                np.moveaxis(each, axes, (-2, -1)) for each in (photo, expected, sigma)
            )
            _inpaint_rows(photo_view, expected_view, lines - start)
            _widen_sigma_at_seams(sigma_view, expected_view, np.array(seams) - start)
        return ImagePairBlock(photo, expected, sigma, valid)


def _widen_sigma_on_grain(reference: ExpectedImage, background_sigma: float) -> np.ndarray:
    """A wide sigma away from any edge is grain. That is correlated between pixels, so it resembles a defect sooner."""
    local_range = cv2.morphologyEx(reference.mean.mean(axis=0), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    is_wide = ((reference.sigma / np.float32(background_sigma) - 1.25) / 0.4).clip(0, 1)
    is_flat = (2 - local_range / (reference.sigma + np.float32(1e-9))).clip(0, 1)
    return reference.sigma * (1 + (GRAIN_FACTOR - 1) * is_wide * is_flat)


def _inpaint_rows(photo: np.ndarray, expected: np.ndarray, rows: np.ndarray) -> None:
    """Interpolate the residual across each run of burned-in `rows`, in place. A defect under the line stays whole."""
    for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
        if len(run) and run[-1] >= 0 and run[0] < photo.shape[1]:
            run = run[(run >= 0) & (run < photo.shape[1])]
            borders = [row for row in (run[0] - 1, run[-1] + 1) if 0 <= row < photo.shape[1]]
            if borders:
                photo[:, run] = expected[:, run] + (photo[:, borders] - expected[:, borders]).mean(
                    axis=1, keepdims=True
                )


def _widen_sigma_at_seams(sigma: np.ndarray, expected: np.ndarray, seams: np.ndarray) -> None:
    """Either field may show near a seam, so the position of an edge is uncertain there. `sigma` changes in place."""
    for seam in seams[(seams > -SEAM_RADIUS_PX) & (seams < len(sigma) + SEAM_RADIUS_PX)].tolist():
        rows = slice(max(seam - SEAM_RADIUS_PX, 0), seam + SEAM_RADIUS_PX)
        grey = np.ascontiguousarray(expected[:, rows].mean(axis=0))
        local_range = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
        sigma[rows] = np.hypot(sigma[rows], 0.25 * local_range + 0.01 * grey) * (sigma[rows] > 0)


def build_image_pair(photo: Raster, reference: Reference, seams: Seams, blur_px: float) -> ImagePair:
    intensity = estimate_intensity_range(reference, photo.window, white_of(photo))
    statistics = measure_photo(photo, reference, seams, intensity)
    if not statistics.cells.valid.any():
        raise WafertoolError(f"{photo.name}: no part of it can be compared with the golden image.")
    exclusions = find_exclusions(photo, reference, statistics.cells, blur_px)
    usable = (statistics.cells.valid > 0) & (exclusions.cause == INSPECTED)
    if not usable.any():
        raise WafertoolError(f"{photo.name}: all of it is {' or '.join(exclusions.list_boxes())}. Take it again.")
    stains = find_stains(statistics.cells, usable, seams)
    correction = fit_photometry(statistics, usable, stains.log_gain)
    valid_area_px = float(statistics.cells.valid.sum()) * CELL_PX**2
    lines = statistics.line_rows, statistics.line_columns
    return ImagePair(photo, reference, intensity, correction, exclusions, stains, seams, *lines, valid_area_px)
