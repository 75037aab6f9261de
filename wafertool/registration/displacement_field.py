"""From scattered matches to a shift for every panel: linear in each stitched field, then bent where matches ask."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.registration.alignment import LocalShifts, Seams
from wafertool.registration.block_matching import Matches

PANEL_PX, FLEXIBLE_PANEL_PX = 256, 64
OUTLIER_PX, MAX_BEND_PX = 0.8, 5.5  # a match that is further off has more likely slipped along a grating
MAX_FLEXIBLE_PIXELS = 32e6  # more than any one frame has; small panels are slow to draw
NEIGHBOURS = 48
# What is expected before any match is seen: the sigma of a shift in px, and of its change per px.
FIELD_SIGMA, PANEL_SIGMA, FLEXIBLE_SIGMA = (4.0, 2e-3), (0.25, 1e-3), (1.5, 0.015)


def fit_global_shift(matches: Matches, photo: Window) -> np.ndarray:
    """The affine part of the shifts, as a transform of the photo's pixels."""
    # Stage errors are the noise here, so all well-matched cells count alike.
    precision = np.linalg.inv(np.linalg.inv(matches.precision + 1e-6 * np.eye(2)) + 1.5**2 * np.eye(2))
    terms = _fit_linear_shifts(
        (matches.position - photo.centre_xy)[None], matches.shift[None], precision[None], (10.0, 5e-3)
    )[0]
    whole = LocalShifts(np.array([0, photo.bottom]), np.array([0, photo.right]), terms[None, None])
    return whole.correction(0, 0)


def subtract_global_shift(matches: Matches, correction: np.ndarray) -> Matches:
    """The matches as they would be with `correction` applied after the global transform."""
    shift = matches.position - affine.apply(correction, matches.position - matches.shift)
    return Matches(**(vars(matches) | {"shift": shift}))


def fit_radial_distortion(matches: Matches, photo: Window) -> float:
    """Return the outward displacement at the photo's corners, in px, or 0 unless it explains much of the shifts.

    The model is an affine transform plus a cubic radial term about the photo's centre, fitted by IRLS.
    """
    offset = (matches.position - photo.centre_xy) / np.linalg.norm(photo.centre_xy)
    xy1 = np.column_stack([offset, np.ones(len(offset))])
    basis = np.dstack([np.kron(np.eye(2), xy1[:, None]), _compute_radial_shift(matches.position, photo)])
    costs, terms = [], np.zeros(7)
    for term_count in (6, 7):
        columns, terms, error = basis[..., :term_count], np.zeros(term_count), matches.shift
        for tolerance_px in (4.0, 2.0, 1.0, 0.5, 0.5):
            robust_weight = 1 / (1 + _compute_weighted_error(error, matches.precision) / tolerance_px**2)
            weighted = columns.swapaxes(1, 2) @ (matches.precision * robust_weight[:, None, None])
            normal_matrix = (weighted @ columns).sum(axis=0) + np.eye(term_count) / 10**2
            terms = np.linalg.solve(normal_matrix, (weighted @ matches.shift[..., None]).sum(axis=0)[:, 0])
            error = matches.shift - columns @ terms
        costs.append(np.quantile(np.sqrt(_compute_weighted_error(error, matches.precision)), 0.4))
    return float(terms[6]) if len(offset) >= 30 and costs[1] < 0.87 * costs[0] and abs(terms[6]) > 1 else 0.0


def _compute_radial_shift(xy: np.ndarray, photo: Window) -> np.ndarray:
    """The displacement of a radial distortion that moves the corners outward by one pixel."""
    offset = (xy - photo.centre_xy) / np.linalg.norm(photo.centre_xy)
    return offset * (offset**2).sum(axis=-1, keepdims=True)


def fit_displacement_field(
    matches: Matches, seams: Seams, photo: Window, distortion_px: float
) -> tuple[LocalShifts, float]:
    """Return the local shifts, lens distortion included, and the rms distance of the matches from them."""
    shift = matches.shift - distortion_px * _compute_radial_shift(matches.position, photo)
    linear = _fit_linear_shifts(
        (matches.position - photo.centre_xy)[None], shift[None], matches.precision[None], (10.0, 2e-2)
    )[0]
    linear *= distortion_px != 0
    residuals = replace(matches, shift=shift - _evaluate(linear, matches.position - photo.centre_xy))
    local, residual_px = _fit_panels(residuals, seams, photo, PANEL_PX // 2 if distortion_px else PANEL_PX)
    samples = _compute_panel_centres(local)[:, :, None] + np.array([[0, 0], [1, 0], [0, 1]])
    smooth = distortion_px * _compute_radial_shift(samples, photo) + _evaluate(linear, samples - photo.centre_xy)
    smooth[:, :, 1:] -= smooth[:, :, :1]
    return replace(local, shifts=(local.shifts + smooth.swapaxes(2, 3)).round(6)), residual_px


def _fit_panels(matches: Matches, seams: Seams, photo: Window, side: int) -> tuple[LocalShifts, float]:
    """The local shifts, and the rms distance of the matches from them."""
    local = _fit_regularized_mesh(matches, seams, photo, side)
    sure = matches[matches.correlation > 0.75]
    is_outlier, confirmed = _find_outliers(sure, local)
    # Where most matches are weak, those that agree on a bend more probably share an error of the appearance model.
    is_reliable = len(is_outlier) > 0.6 * len(matches.shift) and is_outlier.mean() < 0.25
    if (
        is_reliable
        and confirmed.sum() >= max(2, 0.02 * len(is_outlier))
        and np.prod(photo.shape) <= MAX_FLEXIBLE_PIXELS
    ):
        local = _follow_distortion(
            _fit_regularized_mesh(matches, seams, photo, FLEXIBLE_PANEL_PX), sure[confirmed | ~is_outlier], seams
        )
    squares = _compute_weighted_error(_compute_residuals(matches, local), matches.precision).clip(0, 4)
    return local, float(np.sqrt(squares.mean()))


def _fit_regularized_mesh(matches: Matches, seams: Seams, photo: Window, side: int) -> LocalShifts:
    rows, columns = (
        _list_panel_borders(seams.rows, photo.bottom, side),
        _list_panel_borders(seams.columns, photo.right, side),
    )
    local = LocalShifts(rows, columns, np.zeros((len(rows) - 1, len(columns) - 1, 2, 3)))
    median_shift_px = max(0.3, 1.5 * np.sqrt(np.median(_compute_weighted_error(matches.shift, matches.precision))))
    for field_matches, panels, centres in _group_by_field(matches, local, seams):
        middle = field_matches.position.mean(axis=0)
        # A few matches may all be wrong, so they cannot move a field much further than fields usually move.
        prior_sigmas = FIELD_SIGMA if len(field_matches.shift) >= 12 else (median_shift_px, FIELD_SIGMA[1] / 2)
        linear = _fit_linear_shifts(
            (field_matches.position - middle)[None],
            field_matches.shift[None],
            field_matches.precision[None],
            prior_sigmas,
        )[0]
        rest = field_matches.shift - _evaluate(linear, field_matches.position - middle)
        local.shifts[panels] = linear + _fit_around(centres, field_matches, rest, PANEL_PX / 2, PANEL_SIGMA)
        local.shifts[panels, :, 0] += (centres - middle) @ linear[:, 1:].T
    return local


def _find_outliers(matches: Matches, local: LocalShifts) -> tuple[np.ndarray, np.ndarray]:
    """Which matches are far from the panels' shifts; and which of those have a neighbour that errs the same way."""
    error = _compute_residuals(matches, local)
    is_outlier = _compute_weighted_error(error, matches.precision) > OUTLIER_PX**2
    pairs = np.flatnonzero(is_outlier)[KDTree(matches.position[is_outlier]).query_pairs(75, output_type="ndarray")]
    one, other = error[pairs[:, 0]], error[pairs[:, 1]]
    alike = np.linalg.norm(one - other, axis=1) < 0.55 * np.linalg.norm(one + other, axis=1)
    confirmed = np.isin(np.arange(len(is_outlier)), pairs[alike])
    return is_outlier, confirmed & (np.linalg.norm(error, axis=1) < MAX_BEND_PX)


def _follow_distortion(local: LocalShifts, matches: Matches, seams: Seams) -> LocalShifts:
    """Follow a distortion, such as that at the start of an SEM's scan lines, where the matches clearly show one."""
    shifts = local.shifts.copy()
    for field_matches, panels, centres in _group_by_field(matches, local, seams):
        bend = _fit_around(
            centres, field_matches, _compute_residuals(field_matches, local), 0.6 * FLEXIBLE_PANEL_PX, FLEXIBLE_SIGMA
        )
        clear = np.linalg.norm(bend[..., 0], axis=1) / (OUTLIER_PX / 2) - 1
        shifts[panels] += bend * clear.clip(0, 1)[:, None, None]
    return LocalShifts(local.rows, local.columns, shifts)


def _group_by_field(
    matches: Matches, local: LocalShifts, seams: Seams
) -> Iterator[tuple[Matches, np.ndarray, np.ndarray]]:
    """For each field that has matches: those, a mask of its panels, and their centres."""
    centres = _compute_panel_centres(local)
    field_of_match, field_of_panel = seams.field_index(matches.position), seams.field_index(centres)
    for field in np.unique(field_of_match):
        yield matches[field_of_match == field], (panels := field_of_panel == field), centres[panels]


def _fit_around(
    centres: np.ndarray, matches: Matches, shift: np.ndarray, sigma: float, prior_sigmas: tuple[float, float]
) -> np.ndarray:
    distance, near = KDTree(matches.position).query(centres, range(1, min(NEIGHBOURS, len(shift)) + 1))
    weighted = matches.precision[near] * np.exp(-0.5 * (distance / sigma) ** 2)[..., None, None]
    return _fit_linear_shifts(matches.position[near] - centres[:, None], shift[near], weighted, prior_sigmas)


def _compute_residuals(matches: Matches, local: LocalShifts) -> np.ndarray:
    x, y = matches.position.T
    panel = np.searchsorted(local.rows[1:-1], y), np.searchsorted(local.columns[1:-1], x)
    centres = (
        np.column_stack(
            [local.columns[panel[1]] + local.columns[panel[1] + 1], local.rows[panel[0]] + local.rows[panel[0] + 1]]
        )
        / 2
    )
    return matches.shift - _evaluate(local.shifts[panel], matches.position - centres)


def _compute_panel_centres(local: LocalShifts) -> np.ndarray:
    return np.stack(np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in (local.columns, local.rows))), axis=-1)


def _list_panel_borders(seams: tuple[int, ...], size: int, side: int) -> np.ndarray:
    parts = [np.linspace(a, b, max(1, round((b - a) / side)), endpoint=False) for a, b in pairwise([0, *seams, size])]
    return np.concatenate([*parts, [size]]).astype(int)


def _evaluate(terms: np.ndarray, offset: np.ndarray) -> np.ndarray:
    return terms[..., 0] + (terms[..., 1:] @ offset[..., None])[..., 0]


def _compute_weighted_error(error: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The squared error in px, in the directions that the match can tell."""
    weighted = (error[..., None, :] @ precision @ error[..., None])[..., 0, 0]
    return weighted / (np.trace(precision, axis1=-2, axis2=-1) + 1e-12)


def _fit_linear_shifts(
    offset: np.ndarray, shift: np.ndarray, precision: np.ndarray, prior_sigmas: tuple[float, float]
) -> np.ndarray:
    """Robust linear fits, (fits, 2, 3), to matches given as (fits, matches, ...)."""
    basis = np.concatenate([np.ones_like(offset[..., :1]), offset], axis=-1)
    outer = (basis[..., :, None] * basis[..., None, :]).reshape(*basis.shape[:2], 9)
    prior = np.diag(np.tile(1 / np.array([prior_sigmas[0], prior_sigmas[1], prior_sigmas[1]]) ** 2, 2))
    terms = np.zeros((len(offset), 2, 3))
    for tolerance in np.geomspace(max(1.0, 1.5 * prior_sigmas[0]), max(0.25, prior_sigmas[0] - 8), 5):
        error = shift - _evaluate(terms[:, None], offset)
        weighted = precision / (1 + _compute_weighted_error(error, precision) / tolerance**2)[..., None, None]
        normal = (weighted.reshape(*basis.shape[:2], 4).swapaxes(1, 2) @ outer).reshape(-1, 2, 2, 3, 3)
        rhs = ((weighted @ shift[..., None])[..., 0].swapaxes(1, 2) @ basis).reshape(-1, 6, 1)
        terms = np.linalg.solve(normal.swapaxes(2, 3).reshape(-1, 6, 6) + prior, rhs).reshape(-1, 2, 3)
    return terms
