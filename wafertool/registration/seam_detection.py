"""Stitch seams: rows and columns along which the exposure or the shift takes a step."""

from functools import partial
from itertools import combinations

import cv2
import numpy as np
from scipy import ndimage

from wafertool.compute.blocks import map_blocks
from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.registration.alignment import Seams
from wafertool.registration.appearance_model import FILTER_PX, apply_bandpass_filter
from wafertool.registration.block_matching import CELL_PX, STEP_PX, Matcher, Matches

MIN_FIELD_PX = 128
MIN_STEP_PX = 0.8  # smaller steps in shift are left to the smooth fit
MAX_OFF_GRID_FRACTION = 0.3
X, Y = 0, 1
BY_EXPOSURE, BY_SHIFT, BY_BOTH = 1.0, 1.6, 3.0  # the weight of a line, by what shows it


def find_seams(
    matcher: Matcher, matches: Matches, column_steps: np.ndarray, row_steps: np.ndarray
) -> tuple[Seams, Seams]:
    """All seams; and those at which the shift may step, which a band of charging in an SEM is not."""
    found, candidates = [], []
    for axis, steps, size in ((Y, row_steps, matcher.photo.shape[1]), (X, column_steps, matcher.photo.shape[2])):
        evidence, hinted = _score_exposure_steps(steps[:, :size])
        lines = dict.fromkeys(_find_peaks(evidence, evidence > 1, MIN_FIELD_PX), BY_EXPOSURE)
        stepping = _find_shift_steps(matches, axis, matcher.photo.window)
        for start, misfit in map_blocks(partial(_compute_seam_errors, matcher, axis), stepping, "Finding seams"):
            fitting = start + np.flatnonzero(misfit < 0.002)
            alone = int(np.clip(np.median(fitting), 1, size - 1))
            agreeing = [line for line in lines if 0 <= line - start < len(misfit) and misfit[line - start] <= 0.03]
            if agreeing:
                # Across bare ground only the exposure can tell the exact line; among shapes, the shift tells it better.
                del lines[agreeing[0]]
                lines[alone if np.ptp(fitting) <= 2 <= abs(alone - agreeing[0]) else agreeing[0]] = BY_BOTH
            else:
                lines[alone] = BY_SHIFT
        # Halfway between two seams, less evidence will do.
        halfway = [(a + b) // 2 for a, b in combinations(sorted([0, *lines]), 2) if b - a >= 4 * MIN_FIELD_PX]
        hints = {
            line: BY_EXPOSURE for line in halfway if hinted[line] and np.abs(np.subtract([*lines], line)).min() > 8
        }
        found.append(_fit_seam_grid(lines | hints, size))
        candidates.append((lines, size))
    if not _are_regular(candidates):
        return Seams(), Seams()
    every, moving = zip(*found, strict=True)
    return Seams(*every), Seams(*moving)


def _are_regular(candidates: list[tuple[dict[int, float], int]]) -> bool:
    """Whether the weighted lines of both axes are evenly spaced, as seams are. Edges that the layout lacks are not.

    Each axis comes with the size of the photo along it.
    """
    total, off_grid = 0.0, 0.0
    for lines, size in candidates:
        positions, weights = np.array(sorted(lines.items())).reshape(-1, 2).T
        on_grid = 0.0
        for first, second in combinations([0, *positions], 2):
            for period_count in (1, 2, 3):
                if (pitch := (second - first) / period_count) >= 2 * MIN_FIELD_PX:
                    error = np.abs((positions - first + pitch / 2) % pitch - pitch / 2)
                    fits = error <= np.where(weights == BY_SHIFT, CELL_PX / 2, 2) + np.abs(positions - first) / pitch
                    # Any two lines define a grid, so one that is not anchored at the border needs a third.
                    if fits.sum() >= max(1 if first == 0 else 3, 0.5 * (size // pitch)):
                        on_grid = max(on_grid, weights[fits].sum())
        total, off_grid = total + weights.sum(), off_grid + weights.sum() - on_grid
    return off_grid <= MAX_OFF_GRID_FRACTION * total


def _find_peaks(values: np.ndarray, allowed: np.ndarray, distance: int) -> list[int]:
    peaks: list[int] = []
    for index in sorted(np.flatnonzero(allowed).tolist(), key=lambda index: -values[index]):
        if all(abs(index - peak) >= distance for peak in peaks):
            peaks.append(index)
    return peaks


def _score_exposure_steps(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, a figure that passes 1 where a step runs along much of it; and whether there is a step in most
    of what little bare ground it crosses. `steps` has a row a row of cells.
    """
    known = np.isfinite(steps) & (steps != 0)  # a clipped area has no noise, and shows no step
    if known.sum() < 100:
        return np.zeros(steps.shape[1]), np.zeros(steps.shape[1], bool)
    # A gradient is no step, and a step of less than a grey level in 300 does no harm.
    steps = np.where(known, steps, 0).astype(np.float32)
    steps -= (np.roll(steps, 2 * STEP_PX, axis=1) + np.roll(steps, -2 * STEP_PX, axis=1)) / 2
    z = steps / max(1.48 * np.median(np.abs(steps[known][::7])), 1e-3) * known
    run = min(5, len(z))

    def along(values: np.ndarray) -> np.ndarray:
        return cv2.boxFilter(values.astype(np.float32), -1, (1, run), normalize=False, borderType=cv2.BORDER_CONSTANT)

    # The clip keeps one defect from posing as a seam; the root keeps the sharpest column of a strong seam on top.
    count = along(known)
    rows = np.maximum(known.sum(axis=0), 1)
    clipped, unclipped = (
        (along(each) ** 2 / np.maximum(count, 1) * known).sum(axis=0) / rows for each in (z.clip(-3, 3), z)
    )
    significant = (clipped > 1.5 + 9 * np.sqrt(run / rows)) & (rows >= 0.3 * rows.max())
    significant[: 2 * STEP_PX] = significant[-2 * STEP_PX :] = False
    hinted = ((z.clip(-3, 3) ** 2).sum(axis=0) > rows + 4 * np.sqrt(2 * rows)) & (rows >= 3)  # a chi-squared test
    return np.where(ndimage.binary_dilation(significant, iterations=2), 1 + np.sqrt(unclipped), 0), hinted


def _find_shift_steps(matches: Matches, axis: int, photo: Window) -> list[tuple[int, np.ndarray]]:
    """The lines of cells across which the shift steps, each with rows of: cell along the line, shift before, after."""
    cells = photo.cells(CELL_PX).shape[:: 1 if axis == X else -1]
    across, along = (matches.position // CELL_PX).astype(int).T[:: 1 if axis == X else -1]
    precision, rhs = np.zeros((*cells, 2, 2)), np.zeros((*cells, 2, 1))
    precision[along, across], rhs[along, across] = matches.precision, matches.precision @ matches.shift[..., None]

    def side(kernel: list[int]) -> tuple[np.ndarray, np.ndarray]:
        weights = np.outer([1, 1, 1], kernel)[..., None, None]
        covariance = np.linalg.inv(ndimage.correlate(precision, weights, mode="constant") + np.eye(2) / 100)
        return (covariance @ ndimage.correlate(rhs, weights, mode="constant"))[..., 0], covariance

    (before, covariance_before), (after, covariance_after) = side([1, 1, 0, 0, 0]), side([0, 0, 0, 1, 1])
    covariance = np.diagonal(covariance_before + covariance_after, axis1=2, axis2=3)
    known = covariance < 0.3**2
    step = np.where(known, np.abs(after - before), 0).max(axis=2)
    rows = known.any(axis=2).sum(axis=0)
    if not rows.any():
        return []
    clear = step > max(MIN_STEP_PX, 5 * np.quantile(step[known.any(axis=2)], 0.4))
    size = step.clip(0, 4).sum(axis=0) / np.maximum(rows, 1)
    allowed = clear.sum(axis=0) >= np.maximum(0.25 * rows, 5)
    lines = []
    for cell in _find_peaks(ndimage.uniform_filter1d(size, 3), allowed, 4):
        stepped = np.flatnonzero(clear[:, cell])
        lines.append((cell, np.column_stack([stepped, before[stepped, cell], after[stepped, cell]])))
    return lines


def _compute_seam_errors(matcher: Matcher, axis: int, line: tuple[int, np.ndarray]) -> tuple[int, np.ndarray]:
    """A first line near the cell, and from there on how badly a seam at each line would fit, from 0 to 1."""
    cell, stepped = line
    start, margin = (cell - 2) * CELL_PX, 24
    preference = np.zeros(5 * CELL_PX)
    for along, *shifts in stepped[:: max(1, len(stepped) // 14)]:
        window = Window.of((CELL_PX, 5 * CELL_PX), along * CELL_PX, start).grown(FILTER_PX)
        grey, _, drawn, _ = matcher.pictures(window if axis == X else window.transposed, margin)
        misfits = []
        for shift in (shifts[:2], shifts[2:]):
            moved = cv2.warpAffine(drawn, affine.translation(*np.subtract(shift, margin))[:2], grey.shape[::-1])
            misfit = apply_bandpass_filter(grey - moved)[FILTER_PX:-FILTER_PX, FILTER_PX:-FILTER_PX] ** 2
            misfits.append(misfit.sum(axis=axis))
        preference += misfits[0] - misfits[1]
    misfit = np.cumsum(preference)
    return start + 1, (misfit - misfit.min()) / (np.ptp(misfit) + 1e-20)


def _fit_seam_grid(found: dict[int, float], size: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Fields are equally spaced, so the clear seams tell where the faint ones are, and which lines are no seams."""
    lines, weight = np.array(sorted([(0, BY_SHIFT), *found.items()])).T
    exact = (weight != BY_SHIFT) | (lines == 0)
    best, grid = 0.0, []
    for i, j in combinations(range(len(lines)), 2):
        if j - i <= 4 and lines[j] - lines[i] >= 2 * MIN_FIELD_PX:
            pitch, first = lines[j] - lines[i], lines[i]
            for tolerance in (3, 2, 1):
                index = np.round((lines - first) / pitch)
                fits = np.abs(first + index * pitch - lines) <= tolerance * np.where(exact, 2.5, 8)
                if len(set(index[fits])) > 1:
                    pitch, first = np.polyfit(index[fits], lines[fits], 1, w=np.where(exact, weight, 0.4)[fits])
            expected = np.arange((first + 8) % pitch - 8, size - 2, pitch)
            # One seam and the origin are enough to guess by, if that seam is sure or nothing contradicts it.
            sure = fits.all() or (fits[0] and BY_BOTH in weight[fits] and len(expected) <= 4)
            enough = sure or fits.sum() >= max(3, 0.6 * len(expected))
            support = weight[fits].sum() - 0.5 * (len(expected) - fits.sum())
            if enough and support > max(best, 0.6 * weight[~fits].sum()):
                best, grid = support, np.round(expected[expected > 8]).astype(int).tolist()
    # A drawn edge just beside a seam can outshine it, but not a grid of many.
    is_outlier = [line for line in found if len(grid) > 2 and 3 < np.abs(np.subtract(grid, line)).min() < 16]
    credible = [line for line in found if not grid or (found[line] == BY_BOTH and line not in is_outlier)]
    ranked = sorted(credible, key=lambda line: -found[line])
    selected_lines: list[int] = []
    for line in ranked + grid:
        if all(abs(line - other) > (3 if grid else MIN_FIELD_PX // 2) for other in selected_lines):
            selected_lines.append(line)
    moving = [line for line in selected_lines if len(grid) > 1 or found.get(line) != BY_EXPOSURE]
    return tuple(sorted(selected_lines)), tuple(sorted(moving))
