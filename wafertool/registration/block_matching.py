"""The shift between the appearance and the photo, in each cell of a grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from wafertool.geometry.windows import Window
from wafertool.io.raster import Raster
from wafertool.layout.design import Design
from wafertool.registration.alignment import erode_mask
from wafertool.registration.appearance_model import FILTER_PX, SEARCH_PX, LinearAppearanceModel, apply_bandpass_filter

CELL_PX = 64
SPAN_PX = CELL_PX + 2 * SEARCH_PX
STEP_PX = 4  # an exposure step is the difference between this many pixels on either side
MODEL_ERROR_PX = 0.12  # no match is better than this, since the appearance is not the photo


@dataclass(frozen=True)
class Matches:
    """One row for each cell that holds drawn structure."""

    position: np.ndarray  # x, y
    shift: np.ndarray  # x, y, from where the global transform puts the layout to where it is seen
    precision: np.ndarray  # (cells, 2, 2), the inverse covariance: along a straight line it is zero
    correlation: np.ndarray
    drawn: np.ndarray  # the sketch's variance in the cell

    @classmethod
    def join(cls, parts: Sequence["Matches"]) -> "Matches":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, rows: np.ndarray) -> "Matches":
        return Matches(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Matcher:
    design: Design
    photo: Raster
    um_to_px: np.ndarray
    valid: Callable[[Window], np.ndarray]
    appearance: LinearAppearanceModel

    def pictures(self, window: Window, margin: int = 0) -> tuple[np.ndarray, ...]:
        """The grey photo and its brightness in the window; the appearance and its bare ground there and in a margin."""
        coverage = self.design.draw(self.um_to_px, window.grown(margin))
        return *self.appearance.greys(self.photo.read(window)), *self.appearance.draw(coverage)

    def match_block(self, window: Window) -> tuple[Matches, np.ndarray, np.ndarray]:
        """The matches in a window, and its exposure steps across columns and rows."""
        cells = window.cells(CELL_PX)
        padded = cells.scaled(CELL_PX).grown(FILTER_PX)
        valid = np.zeros(padded.shape, bool)
        valid[window.grown(FILTER_PX).within(padded)] = self.valid(window.grown(FILTER_PX))
        if not valid.any():
            empty = (np.empty((0, *shape)) for shape in ((2,), (2,), (2, 2), (), ()))
            steps = (np.full((count, CELL_PX * other), np.nan) for count, other in (cells.shape, cells.shape[::-1]))
            return Matches(*empty), *steps  # type: ignore[return-value]
        grey, brightness, drawn, bare = self.pictures(padded, SEARCH_PX)
        inner = np.s_[FILTER_PX:-FILTER_PX, FILTER_PX:-FILTER_PX]
        weight = erode_mask(valid, FILTER_PX)[inner].astype(np.float32)
        seen, drawn = apply_bandpass_filter(grey)[inner] * weight, apply_bandpass_filter(drawn)[inner]
        # Steps count only on bare ground, well away from where a drawn edge may have been shifted to.
        bare = erode_mask(bare, 7)[SEARCH_PX:-SEARCH_PX, SEARCH_PX:-SEARCH_PX] & erode_mask(valid, STEP_PX)
        return _match(seen, drawn, weight, cells), _steps(brightness, bare), _steps(brightness.T, bare.T)

    def match(self, window: Window) -> Matches:
        return self.match_block(window)[0]


def _cell_means(plane: np.ndarray) -> np.ndarray:
    return cv2.resize(plane, None, fx=1 / CELL_PX, fy=1 / CELL_PX, interpolation=cv2.INTER_AREA)


def _steps(grey: np.ndarray, bare: np.ndarray) -> np.ndarray:
    """For each row of cells and each column: how much brighter the photo is from that column on, as a share."""
    rows = np.s_[FILTER_PX:-FILTER_PX]
    count = bare[rows].reshape(-1, CELL_PX, bare.shape[1]).sum(axis=1, dtype=np.float32)
    total = (grey[rows] * bare[rows]).reshape(-1, CELL_PX, bare.shape[1]).sum(axis=1)
    count, total = (sliding_window_view(each, STEP_PX, axis=1).sum(axis=2) for each in (count, total))
    level = np.where(count > STEP_PX * CELL_PX / 4, total / np.maximum(count, 1), np.nan)
    width = grey.shape[1] - 2 * FILTER_PX
    before, after = level[:, FILTER_PX - STEP_PX :][:, :width], level[:, FILTER_PX:][:, :width]
    return 2 * (after - before) / (np.abs(after) + np.abs(before) + 1e-20)


def _match(seen: np.ndarray, drawn: np.ndarray, weight: np.ndarray, cells: Window) -> Matches:
    """`drawn` reaches SEARCH_PX further than the others."""
    energy = cv2.boxFilter(drawn * drawn, -1, (CELL_PX, CELL_PX), anchor=(0, 0), normalize=False)
    seen_cells, weight_cells = (
        sliding_window_view(each, (CELL_PX, CELL_PX))[::CELL_PX, ::CELL_PX] for each in (seen, weight)
    )
    shifts = 2 * SEARCH_PX + 1
    energy = sliding_window_view(energy, (shifts, shifts))[::CELL_PX, ::CELL_PX][: cells.shape[0], : cells.shape[1]]
    share = _cell_means(weight)
    row, column = np.nonzero(
        (energy[..., SEARCH_PX, SEARCH_PX] > 1e-3 * np.vdot(seen, seen) / share.size + 1e-20) & (share > 0.03)
    )
    seen, weight, energy = seen_cells[row, column], weight_cells[row, column], energy[row, column]
    spans = sliding_window_view(drawn, (SPAN_PX, SPAN_PX))[row * CELL_PX, column * CELL_PX]
    shared = _correlate(spans, seen)
    if (partial := share[row, column] < 0.999).any():
        energy[partial] = _correlate(spans[partial] ** 2, weight[partial])

    # How much of the photo's variance each shift explains. The neighbours' votes pick among a grating's peaks.
    explained = np.zeros((*cells.shape, shifts, shifts), np.float32)
    explained[row, column] = shared.clip(0) ** 2 / (
        energy.clip(0) + 0.02 * energy.max(axis=(1, 2), keepdims=True) + 1e-20
    )
    own = explained[row, column] / (explained[row, column].max(axis=(1, 2), keepdims=True) + 1e-20)
    explained[row, column] = own
    votes = ndimage.uniform_filter(explained, (3, 3, 1, 1), mode="constant")[row, column]
    offset = np.arange(-SEARCH_PX, SEARCH_PX + 1)
    best = (own + 0.6 * votes - 3e-4 * (offset**2 + offset[:, None] ** 2)).reshape(len(row), shifts**2).argmax(axis=1)
    dy, dx = np.clip(np.divmod(best, shifts), 1, shifts - 2)

    patch = sliding_window_view(spans, (CELL_PX + 2, CELL_PX + 2), axis=(1, 2))[np.arange(len(row)), dy - 1, dx - 1]
    fraction, precision, correlation, variance = _refine(seen, patch, weight)
    position = (np.column_stack([column + cells.left, row + cells.top])) * CELL_PX + _centroid(weight)
    return Matches(position, fraction - np.column_stack([offset[dx], offset[dy]]), precision, correlation, variance)


def _correlate(spans: np.ndarray, cells: np.ndarray) -> np.ndarray:
    shape = SPAN_PX, SPAN_PX
    return fft.irfft2(fft.rfft2(spans) * fft.rfft2(cells, shape).conj(), shape)[
        :, : 2 * SEARCH_PX + 1, : 2 * SEARCH_PX + 1
    ]


def _centroid(weight: np.ndarray) -> np.ndarray:
    centres = np.arange(CELL_PX) + 0.5
    columns = weight.sum(axis=1)
    return np.column_stack([columns @ centres, weight.sum(axis=2) @ centres]) / columns.sum(axis=1, keepdims=True)


def _refine(seen: np.ndarray, patch: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """One Lucas-Kanade step from the best whole shift: the fraction, its precision, the correlation, the variance."""
    terms = np.empty((len(seen), 4, CELL_PX, CELL_PX), np.float32)
    terms[:, 0], terms[:, 3] = patch[:, 1:-1, 1:-1], seen
    np.subtract(patch[:, 1:-1, :-2], patch[:, 1:-1, 2:], out=terms[:, 1])
    np.subtract(patch[:, :-2, 1:-1], patch[:, 2:, 1:-1], out=terms[:, 2])
    terms = (terms * weight[:, None]).reshape(len(seen), 4, CELL_PX**2)
    sums = (terms @ terms.swapaxes(1, 2)).astype(float) * np.outer([1, 0.5, 0.5, 1], [1, 0.5, 0.5, 1])
    normal, rhs, total = sums[:, :3, :3], sums[:, :3, 3:], sums[:, 3, 3] + 1e-20
    ridge = 0.01 * (normal[:, 1, 1] + normal[:, 2, 2])[:, None, None] * np.diag([0, 1, 1]) + 1e-20 * np.eye(3)
    solution = np.linalg.solve(normal + ridge, rhs)[..., 0]
    gain, explained = solution[:, 0].clip(1e-6), (solution * rhs[..., 0]).sum(axis=1).clip(0, 0.9999 * total)
    correlation = np.sqrt(explained / total) * (solution[:, 0] > 0)

    pixels = weight.sum(axis=(1, 2))
    strength, axes = np.linalg.eigh(normal[:, 1:, 1:])
    # A straight line has a little gradient along itself, from its pixels' stairs.
    strength = (strength - 0.02 * strength[:, 1:]).clip(0) * (gain**2 * pixels / (total - explained) / 30)[:, None]
    precision = np.einsum("nij,nj,nkj->nik", axes, strength / (1 + strength * MODEL_ERROR_PX**2), axes)
    return (solution[:, 1:] / gain[:, None]).clip(-1, 1), precision, correlation, normal[:, 0, 0] / pixels
