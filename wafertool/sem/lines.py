"""Measuring straight lines, at any angle. There is a gauge in every row, or in every column if they lie flat."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy import ndimage

from wafertool.sem.edges import Band, fit_edges
from wafertool.sem.findings import Findings, Gauging, cd_figures
from wafertool.sem.noise import Noise
from wafertool.sem.profile import EdgeProfile, fit_profile
from wafertool.sem.roughness import fit_roughness

MIN_COHERENCE, MIN_ROWS = 0.7, 48
BAND_PX, BORDER_PX = 22, 7


@dataclass(frozen=True)
class _Guess:
    """Of one edge."""

    rows: np.ndarray
    x: np.ndarray
    sound: np.ndarray  # false at a break or a bridge
    sign: int  # +1 if the brighter material lies to its right
    place: float  # x in row 0


def line_slope(mask: np.ndarray) -> tuple[bool, float] | None:
    """Whether the lines lie flat, and their x a row once they stand. None if the edges run every way."""
    soft = cv2.GaussianBlur(mask[::2, ::2].astype(np.float32), (0, 0), 2)
    x, y = (cv2.Scharr(soft, -1, *order).ravel() for order in ((1, 0), (0, 1)))
    xx, yy, xy = float(x @ x), float(y @ y), float(x @ y)
    if not np.hypot(xx - yy, 2 * xy) > MIN_COHERENCE * (xx + yy):
        return None
    return yy > xx, float(-np.tan(np.arctan2(2 * xy, abs(xx - yy)) / 2))


@dataclass(frozen=True)
class _Line:
    rows: np.ndarray  # where both its edges are sound
    edges: np.ndarray  # (left and right, row): x
    span: int  # its rows, sound or not
    traces: list[np.ndarray]  # x, y of each smoothed edge


def measure_lines(frame: np.ndarray, mask: np.ndarray, noise: Noise, gauging: Gauging) -> Findings | None:
    if (standing := line_slope(mask)) is None:
        return None
    (is_flat, slope), twin = standing, noise.twin(frame.shape)
    if is_flat:
        frame, mask, twin = frame.T, np.ascontiguousarray(mask.T), twin.T
    guesses, slope = _guesses(mask, slope)
    if len(guesses) < 2:
        return None
    across = 1 / np.hypot(1, slope)  # a step along a row, as a distance across the lines
    band = _band(frame, twin, guesses, across)
    edges = fit_edges(band, noise)
    profile = fit_profile(edges, noise.spread(edges.profile) ** 2)
    polarity = gauging.polarity or ("dark" if profile.fringe == "outside" else "bright")
    shifts = (np.stack([edges.raw, edges.smooth]) + gauging.edge_offset(profile)) / across
    found = [guess.x + guess.sign * shifts[:, run] for guess, run in zip(guesses, band.runs, strict=True)]
    lines = _paired(guesses, found, 1 if polarity == "bright" else -1)
    return _findings(lines, profile, polarity, is_flat, noise) if lines else None


def _paired(guesses: list[_Guess], found: list[np.ndarray], first_sign: int) -> list[_Line]:
    """`found` is each edge's raw and smooth x."""
    lines, least = [], max(MIN_ROWS, 0.4 * max(len(each.rows) for each in guesses))
    for (left, left_x), (right, right_x) in pairwise(zip(guesses, found, strict=True)):
        rows, in_left, in_right = np.intersect1d(left.rows, right.rows, assume_unique=True, return_indices=True)
        sound = left.sound[in_left] & right.sound[in_right]
        if left.sign == first_sign != right.sign and len(rows) >= least and sound.sum() >= MIN_ROWS / 2:
            raw, smooth = np.stack([left_x[:, in_left], right_x[:, in_right]], axis=1)
            traces = [np.column_stack([np.where(sound, x, np.nan), rows]) + 0.5 for x in smooth]
            lines.append(_Line(rows[sound], raw[:, sound], len(rows), traces))
    return lines


def _findings(lines: list[_Line], profile: EdgeProfile, polarity: str, is_flat: bool, noise: Noise) -> Findings:
    slope = _common_slope(lines)
    across, order = 1 / np.hypot(1, slope), slice(None, None, -1 if is_flat else 1)
    upright = [(line.edges - slope * line.rows) * across for line in lines]
    centred = [each - each.mean(axis=1, keepdims=True) for each in upright]
    residuals = {"ler_left": [left for left, _ in centred], "ler_right": [right for _, right in centred]}
    residuals |= {"lwr": [right - left for left, right in centred], "ler": [edge for each in centred for edge in each]}
    floor = noise.spectrum if is_flat else np.ones_like
    spectra = {name: fit_roughness(own, 1 / across, profile.blur_px, floor) for name, own in residuals.items()}

    features, widths = [], np.array([np.mean(right - left) for left, right in upright])
    for number, line in enumerate(lines):
        x, y = np.array([line.edges.mean(), line.rows.mean()])[order] + 0.5
        sizes = {
            "cd_px": widths[number],
            "length_px": line.span / across,
            "faulty_px": (line.span - len(line.rows)) / across,
        }
        for name in ("ler_left", "ler_right", "lwr"):
            bias = spectra[name].measured ** 2 - spectra[name].unbiased ** 2
            sizes[f"{name}_3sigma_px"] = 3 * np.sqrt(max(residuals[name][number].var() - bias, 0))
        features.append({"x_px": x, "y_px": y, **sizes})

    lengths = cd_figures(widths, spectra["lwr"].floor[0] * across / np.mean([len(line.rows) for line in lines]))
    pitch = _pitch(np.array([each.mean() for each in upright]))
    lengths |= {
        "pitch": pitch,
        "space": pitch and pitch - widths.mean(),
        "correlation_length": spectra["ler"].correlation_length,
    }
    for name, fit in spectra.items():
        lengths |= {f"{name}_3sigma": 3 * fit.unbiased, f"{name}_measured_3sigma": 3 * fit.measured}
        lengths[f"{name}_se"] = 3 * fit.uncertainty
    degrees = float(np.degrees(np.arctan(slope)))
    numbers: dict[str, float | None] = {"roughness_exponent": spectra["ler"].exponent}
    numbers["angle_degrees"] = 90 - degrees if is_flat else degrees
    traces = [trace[:, order] for line in lines for trace in line.traces]
    return Findings("lines", polarity, profile, lengths, numbers, features, traces, spectra)


def _guesses(mask: np.ndarray, slope: float) -> tuple[list[_Guess], float]:
    """From left to right, with a better slope."""
    height, width = mask.shape
    steps = np.diff(mask.view(np.int8), axis=1)
    rows, columns = np.nonzero(steps)
    signs, x = steps[rows, columns], columns + 0.5
    some = np.flatnonzero(signs == signs[0])[:: 1 + len(rows) // 8000] if len(rows) else rows
    if len(some) < MIN_ROWS:
        return [], slope
    for reach in (0.03, 0.002):
        slopes = slope + np.linspace(-reach, reach, 41)
        tallies = (np.bincount((x[some] - each * rows[some] + 2 * height).astype(int)).astype(float) for each in slopes)
        slope = slopes[np.argmax([np.square(ndimage.gaussian_filter1d(each, 1.5)).sum() for each in tallies])]
    places, guesses = x - slope * rows, []
    for sign in (1, -1):
        own = np.flatnonzero(signs == sign)
        counts = np.bincount((places[own] + 2 * height).astype(int), minlength=width + 4 * height)
        crowded = ndimage.gaussian_filter1d(counts.astype(float), 2)
        labels, count = ndimage.label(crowded > 0.04 * crowded.max())
        label_of = labels[(places[own] + 2 * height).astype(int)]
        for label in range(1, count + 1):
            if len(members := own[label_of == label]) >= MIN_ROWS:
                guesses.append(_guess(rows[members], places[members], sign, slope, mask.shape))
    return sorted((each for each in guesses if each), key=lambda each: each.place), float(slope)


def _guess(rows: np.ndarray, places: np.ndarray, sign: int, slope: float, shape: tuple[int, ...]) -> _Guess | None:
    place, every = float(np.median(places)), np.arange(shape[0])
    every = every[np.abs(place + slope * every - (shape[1] - 1) / 2) < shape[1] / 2 - BORDER_PX]
    near = np.abs(places - place) < 2 + 4 * 1.4826 * np.median(np.abs(places - place))
    sound = np.isin(every, rows[near])
    if sound.sum() < max(MIN_ROWS, 0.6 * len(every)):
        return None
    x = ndimage.gaussian_filter1d(np.interp(every, rows[near], places[near]), 10, mode="nearest") + slope * every
    return _Guess(every, x, ndimage.minimum_filter1d(sound, 13), sign, place)


def _band(frame: np.ndarray, twin: np.ndarray, guesses: list[_Guess], across: float) -> Band:
    """Each edge has the pixels up to halfway to its neighbours."""
    halves = np.minimum(np.diff([each.place for each in guesses], prepend=-np.inf, append=np.inf) / 2, BAND_PX / across)
    halves[[0, -1]] = halves[[min(2, len(halves) - 1), max(-3, -len(halves))]]
    parts, runs, start = [], [], 0
    for guess, (before, after) in zip(guesses, pairwise(halves), strict=True):
        columns = np.add.outer(np.rint(guess.x), np.arange(-int(before), int(after) + 1)).astype(np.int32)
        gauges, index = np.nonzero((columns >= 0) & (columns < frame.shape[1]) & guess.sound[:, None])
        at = guess.rows[gauges], columns[gauges, index]
        distances = (guess.sign * across * (at[1] - guess.x[gauges])).astype(np.float32)
        parts.append((frame[at], twin[at], distances, gauges + start))
        runs.append(slice(start, start := start + len(guess.rows)))
    values, noise, distances, gauges = map(np.concatenate, zip(*parts, strict=True))
    return Band(values, noise, distances, gauges, runs, closed=False)


def _common_slope(lines: list[_Line]) -> float:
    """A slope fitted to each edge alone would take some of its roughness away."""
    centred = [(line.rows - line.rows.mean(), line.edges.mean(axis=0)) for line in lines]
    return float(sum(rows @ x for rows, x in centred) / sum(rows @ rows for rows, _ in centred))


def _pitch(places: np.ndarray) -> float | None:
    """A line that is missing leaves a gap of two pitches."""
    if len(places) < 2:
        return None
    gaps = np.diff(places)
    return float(gaps.sum() / np.rint(gaps / np.quantile(gaps, 0.5, method="lower")).clip(1).sum())
