"""Parts of a photo that could not show a defect: unlit, saturated, defocused, or not where the reference expects."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

from wafertool.compute.blocks import map_blocks
from wafertool.detection.cell_statistics import CELL_PX, CellStatistics
from wafertool.detection.reference import Reference
from wafertool.geometry.boxes import list_mask_boxes
from wafertool.geometry.windows import Window
from wafertool.imaging.binning import repeat_pixels
from wafertool.io.raster import Raster

CAUSES = ("", "too dark", "out of focus", "unaligned", "saturated")
INSPECTED, DARK, BLURRED, UNALIGNED, SATURATED = range(len(CAUSES))


@dataclass(frozen=True)
class ExclusionParameters:
    min_side_cells: int = 7  # a smaller dark or saturated area is a defect
    min_brightness: float = 0.25  # relative to the reference
    tile_cells: int = 4
    min_pattern_energy: float = 2e-4
    suspect_contrast: float = 0.65
    min_tiles: int = 4  # a connected area of suspect tiles is excluded whole if this many, and this fraction, agree
    min_tile_fraction: float = 0.35
    sharp_blur_px: float = 0.9
    blur_sigmas_px: tuple[float, ...] = (1.6, 2.5, 4.0, 7.0)
    min_shift_px: int = 3
    max_shift_px: int = 24


PARAMETERS = ExclusionParameters()


@dataclass(frozen=True)
class ExclusionMask:
    cause: np.ndarray  # for each cell, an index into CAUSES

    def read(self, window: Window, photo: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Which pixels of `window` are excluded. A dark area, such as a missing tile, is outlined to the pixel."""
        cause = np.zeros((cells := window.cells(CELL_PX).grown(2)).shape, np.uint8)
        if part := cells & Window.of(self.cause.shape):
            cause[part.within(cells)] = self.cause[part.index]
        is_border = (cause == DARK) & (cv2.erode(cause, np.ones((5, 5), np.uint8)) == INSPECTED)
        index = window.within(cells.scaled(CELL_PX))
        excluded, is_border = (repeat_pixels(mask, CELL_PX)[index] for mask in (cause != INSPECTED, is_border))
        if is_border.any():
            is_dark = (photo.mean(axis=0) < 2 * PARAMETERS.min_brightness * expected.mean(axis=0)).view(np.uint8)
            is_wide = cv2.dilate(cv2.erode(is_dark, np.ones((11, 11), np.uint8)), np.ones((15, 15), np.uint8)) > 0
            excluded = excluded & (is_wide | ~is_border)
        return excluded

    def list_boxes(self) -> dict[str, np.ndarray]:
        """For each cause that occurs, disjoint boxes x0, y0, x1, y1 in px."""
        codes = np.unique(self.cause[self.cause != INSPECTED]).tolist()
        return {CAUSES[code]: list_mask_boxes(self.cause == code) * CELL_PX for code in codes}


def find_exclusions(photo: Raster, reference: Reference, cells: CellStatistics, blur_px: float) -> ExclusionMask:
    """`blur_px` is that of the focused part. The softer it is, the more further blur or shift it tolerates."""
    scale = max(1.0, blur_px / PARAMETERS.sharp_blur_px)
    cause = repeat_pixels(_diagnose_tiles(photo, reference, cells, scale), PARAMETERS.tile_cells)[
        Window.of(cells.valid.shape).index
    ]
    is_valid = cells.valid > 0
    for code, is_affected in (
        (SATURATED, cells.clipped > 0.3 * cells.valid),
        (DARK, cells.photo < PARAMETERS.min_brightness * cells.expected),
    ):
        cause[_select_wide_areas(is_affected & is_valid, is_valid)] = code
    return ExclusionMask(cause * is_valid)


def _select_wide_areas(is_affected: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """The connected areas that fill most of a square somewhere, with the cells that they cover in part."""
    side, kernel = PARAMETERS.min_side_cells, np.ones((3, 3), bool)
    seeds = is_affected & (ndimage.uniform_filter(is_affected.astype(np.float32), side, mode="constant") > 0.9)
    closed = ndimage.binary_closing(is_affected, kernel) | is_affected
    return (
        ndimage.binary_dilation(ndimage.binary_fill_holes(ndimage.binary_propagation(seeds, mask=closed)), kernel)
        & is_valid
    )


def _diagnose_tiles(photo: Raster, reference: Reference, cells: CellStatistics, scale: float) -> np.ndarray:
    """Return BLURRED, UNALIGNED or INSPECTED for each tile. A tile with no pattern takes after the nearest with one."""
    energy, product, observed, expected = map(
        _average_tiles, (cells.pattern_energy, cells.pattern_product, cells.photo, cells.expected)
    )
    is_patterned = energy > PARAMETERS.min_pattern_energy
    gain = ((observed + 1e-9) / (expected + 1e-9)).clip(0.25, 1)
    is_suspect = _select_clusters(is_patterned & (product < PARAMETERS.suspect_contrast * gain * energy / scale))
    cause = np.zeros(energy.shape, np.uint8)
    tiles = np.argwhere(is_suspect).tolist()
    cause[is_suspect] = list(map_blocks(partial(_diagnose_tile, photo, reference, scale), tiles, "Checking focus"))
    excluded = np.zeros_like(cause)
    if is_patterned.any():
        distance, indices = ndimage.distance_transform_edt(~is_patterned, return_indices=True)
        nearest = tuple(indices)
        for code in (UNALIGNED, BLURRED):
            labels, count = ndimage.label(is_suspect, np.ones((3, 3)))
            votes, sizes = (
                np.bincount(labels.ravel(), each.ravel(), count + 1) for each in (cause == code, is_suspect)
            )
            area = (votes >= np.maximum(PARAMETERS.min_tiles, PARAMETERS.min_tile_fraction * sizes))[labels]
            area |= _select_clusters(cause == code)
            excluded[ndimage.binary_dilation(area | (area[nearest] & (distance <= 4)), np.ones((3, 3)))] = code
    return excluded


def _average_tiles(cells: np.ndarray) -> np.ndarray:
    side = PARAMETERS.tile_cells
    padded = np.pad(cells, [(0, -size % side) for size in cells.shape])
    return padded.reshape(len(padded) // side, side, -1, side).mean(axis=(1, 3))


def _select_clusters(tiles: np.ndarray) -> np.ndarray:
    """One or two isolated tiles are more probably a defect."""
    return tiles & (ndimage.correlate(tiles.astype(int), np.ones((5, 5)), mode="constant") >= 4)


def _diagnose_tile(photo: Raster, reference: Reference, scale: float, tile: list[int]) -> int:
    """Whether a blurred or a shifted reference correlates with the photo far better than the plain one does."""
    side, radius = PARAMETERS.tile_cells * CELL_PX, PARAMETERS.max_shift_px
    window = Window.of((1, 1), *tile).scaled(side) & photo.window
    expected, centre = reference.read(window.grown(radius)), window.within(window.grown(radius))
    if min(window.shape) < side // 2 or not expected.valid[centre].all():
        return INSPECTED
    observed, mean = (
        cv2.GaussianBlur(each.mean(axis=0, dtype=np.float32), (5, 5), 1.0)
        for each in (photo.read(window), expected.mean)
    )
    if np.ptp(observed) == 0 or np.ptp(mean) == 0:
        return INSPECTED

    def compute_unexplained(image: np.ndarray) -> np.ndarray:
        return 1 - cv2.matchTemplate(image, observed, cv2.TM_CCOEFF_NORMED).clip(0) ** 2

    shifted = compute_unexplained(mean)
    plain = shifted[
        Window.of((1, 1), radius, radius).grown(min(int(scale * PARAMETERS.min_shift_px) - 1, radius)).index
    ].min()
    blurred = min(
        compute_unexplained(cv2.GaussianBlur(mean, (0, 0), scale * sigma)[centre]).item()
        for sigma in PARAMETERS.blur_sigmas_px
    )
    best = min(blurred, shifted.min())
    if plain < 0.04 or best > 0.4 * plain or best > 0.3:
        return INSPECTED
    return BLURRED if blurred == best else UNALIGNED
