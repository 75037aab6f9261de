"""Wide stains, found in the map of each cell's gain.

A correction that is flexible enough for vignetting and film colour would absorb a wide stain. So stains are found
first, against a strongly regularized surface.
"""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from wafertool.detection.cell_statistics import CELL_PX, CellStatistics
from wafertool.imaging.surfaces import fit_local_planes
from wafertool.registration.alignment import Seams


@dataclass(frozen=True)
class StainParameters:
    # In cells. A stain that an early, smoother surface rejects stays rejected as the surface bends.
    surface_sigmas: tuple[int, ...] = (16, 16, 12, 12, 9, 9, 7, 7, 6, 6, 6)
    min_log_gain: float = 0.025
    seed_z: float = 7.0
    extent_z: float = 3.0
    min_side_cells: int = 5  # the detector network finds what is smaller
    pattern_energy_bins: tuple[float, ...] = (1e-4, 2e-3, 2e-2)


PARAMETERS = StainParameters()


@dataclass(frozen=True)
class Stains:
    log_gain: np.ndarray  # (channel, y, x) over cells, relative to the surface; 0 outside stains
    strength: np.ndarray  # (y, x): over 1 in a stain, by its z-score, and tapering to 0 at its outline


def find_stains(cells: CellStatistics, usable: np.ndarray, seams: Seams) -> Stains:
    weight = cells.weight.mean(axis=0) * usable
    # A cell that a seam runs through has two exposures.
    weight[[y // CELL_PX for y in seams.rows if y % CELL_PX]] = 0
    weight[:, [x // CELL_PX for x in seams.columns if x % CELL_PX]] = 0
    known = weight > 0.03 * np.median(weight[weight > 0]) if weight.any() else weight > 0
    if known.sum() < 100:
        return Stains(np.zeros_like(cells.weight), np.zeros_like(weight))
    log_gain = _remove_field_exposures(np.log(cells.gain.clip(0.05, 20)), known, seams)
    bins = np.digitize(cv2.GaussianBlur(cells.pattern_energy, (0, 0), 1.0), PARAMETERS.pattern_energy_bins)
    robust_weight = known.astype(np.float32)
    for sigma in PARAMETERS.surface_sigmas:
        residual = log_gain - _fit_smooth_surface(log_gain, robust_weight, sigma)
        z = _compute_z_scores(residual, known, bins)
        robust_weight = known * (1 - cv2.dilate(z, np.ones((3, 3))).clip(0, 4.5) ** 2 / 4.5**2) ** 2  # Tukey
    # Where a seam hides part of a stain, its neighbours give its depth.
    local_count = cv2.blur(known * np.float32(1), (3, 3)) + 1e-6
    residual, z = (
        np.where(known, each, np.stack([cv2.blur(plane * known, (3, 3)) for plane in each]) / local_count)
        for each in (residual, z[None])
    )
    size, z = np.sqrt((residual**2).mean(axis=0)), z[0] * usable
    is_strong = (z > PARAMETERS.seed_z) & (size > PARAMETERS.min_log_gain)
    seeds = is_strong & (ndimage.uniform_filter(is_strong * np.float32(1), PARAMETERS.min_side_cells) > 0.8)
    labels, count = ndimage.label(ndimage.binary_propagation(seeds, mask=z > PARAMETERS.extent_z))
    depth, peak = (
        np.array([1, *ndimage.median(each, labels, range(1, count + 1))]) if count else np.ones(1) for each in (size, z)
    )
    strength = (
        (labels > 0)
        * (size / depth[labels]).clip(max=1)
        * (1.15 + 0.2 * np.log2(np.maximum(peak[labels] / PARAMETERS.seed_z, 1)))
    )
    return Stains(residual * ndimage.binary_dilation(labels > 0, np.ones((3, 3))), strength.astype(np.float32))


def _compute_z_scores(residual: np.ndarray, known: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """The residual in units of its median size, among cells with as much structure near, and in that hue."""
    stride = max(1, int(np.sqrt(known.size / 1e5)))
    sample, sample_bins = (
        residual[:, ::stride, ::stride][:, known[::stride, ::stride]],
        bins[::stride, ::stride][known[::stride, ::stride]],
    )
    size = (sample**2).sum(axis=0)
    inliers = sample[:, size <= np.quantile(size, 0.8)]
    variance, axes = np.linalg.eigh(inliers @ inliers.T / inliers.shape[1])
    whiten = (axes / np.sqrt(variance + 1e-3**2)).T.astype(np.float32)
    size = np.linalg.norm(whiten @ sample, axis=0)
    overall = np.quantile(size, 0.8)
    scales = [
        max(np.quantile(size[sample_bins == k], 0.75), overall) if (sample_bins == k).sum() > 30 else overall
        for k in range(4)
    ]
    whitened = np.tensordot(whiten, residual, 1)
    return np.sqrt((whitened**2).sum(axis=0)) / (np.maximum(scales, 1).astype(np.float32) / 1.3)[bins] * known


def _fit_smooth_surface(level: np.ndarray, robust_weight: np.ndarray, sigma: float) -> np.ndarray:
    """A local plane fit, and another to what that leaves, which lets it follow a curve. Both at a third the size."""
    size = level.shape[:0:-1]
    small = [-(-side // 3) for side in size]
    weight = cv2.resize(robust_weight, small, interpolation=cv2.INTER_AREA)
    values = np.stack([cv2.resize(plane * robust_weight, small, interpolation=cv2.INTER_AREA) for plane in level]) / (
        weight + 1e-9
    )
    surface = fit_local_planes(values, weight, sigma / 3)
    surface += fit_local_planes(values - surface, weight, sigma / 3)
    return np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_LINEAR) for plane in surface])


def _remove_field_exposures(level: np.ndarray, known: np.ndarray, seams: Seams) -> np.ndarray:
    """The map without what repeats along whole rows and columns, as vignetting does, and without fields' exposures."""
    level = np.where(known, level, np.nan)
    rows, columns = ([seam / CELL_PX for seam in each] for each in (seams.rows, seams.columns))
    if len(rows) + len(columns) == 0:
        return np.nan_to_num(level)
    for view in (level, level.swapaxes(1, 2)):
        slope = np.diff(view, axis=2, prepend=np.nan)
        view -= np.cumsum(np.nan_to_num(_compute_nan_median(slope, min_count=24)), axis=1)[:, None]
    ys, xs = (np.round([0, *cuts, size]).astype(int) for cuts, size in zip((rows, columns), known.shape, strict=True))
    field = np.arange((len(ys) - 1) * (len(xs) - 1)).reshape(len(ys) - 1, -1)
    steps = _measure_seam_steps(level, columns, ys, field) + _measure_seam_steps(
        level.swapaxes(1, 2), rows, xs, field.T
    )
    if steps:
        before, after, step = map(np.array, zip(*steps, strict=True))
        identity = sparse.eye_array(field.size, format="csr")
        links = identity[after] - identity[before]
        exposure = spsolve((links.T @ links + 1e-6 * identity).tocsc(), links.T @ step).reshape(*field.shape, -1)
        level -= exposure.transpose(2, 0, 1).repeat(np.diff(ys), axis=1).repeat(np.diff(xs), axis=2)
    return np.nan_to_num(level)


def _measure_seam_steps(level: np.ndarray, columns: list[float], ys: np.ndarray, field: np.ndarray) -> list[tuple]:
    """For each pair of fields side by side: the two, and the step from one to the other."""
    steps, level = [], np.pad(level, ((0, 0), (0, 0), (2, 2)), constant_values=np.nan)
    for index, seam in enumerate(columns):
        last, first = int(np.floor(seam)) + 1, int(np.ceil(seam)) + 2
        slopes = level[..., last] - level[..., last - 1] + level[..., first + 1] - level[..., first]
        across = level[..., first] - level[..., last] - (first - last) * np.nan_to_num(slopes) / 2
        for row, (top, bottom) in enumerate(pairwise(ys)):
            if np.isfinite(across[0, top:bottom]).any():
                steps.append((field[row, index], field[row, index + 1], np.nanmedian(across[:, top:bottom], axis=1)))
    return steps


def _compute_nan_median(values: np.ndarray, min_count: int) -> np.ndarray:
    """Along axis 1, leaving NaN out; NaN where fewer than `min_count` remain."""
    count = np.isfinite(values).sum(axis=1, keepdims=True)
    return np.where(count >= min_count, np.take_along_axis(np.sort(values, axis=1), count // 2, axis=1), np.nan)[:, 0]
