"""Finding edges to a fraction of a pixel, by fitting the frame's own mean edge profile at every gauge.

No pixel is interpolated and each serves one gauge, so the gauges' noise is as white as the frame's.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from wafertool.sem.noise import Noise

STEP_PX, REACH_PX = 0.25, 40
DISTANCES = np.arange(-REACH_PX, REACH_PX + STEP_PX / 2, STEP_PX)
SMOOTHINGS = (1.0, 1.5, 2.2, 3.2, 4.5, 6.5, 9.0, 13.0)  # along an edge, in gauges


@dataclass(frozen=True)
class Band:
    """The pixels along a first guess of the edges. A run is the gauges of one edge, in order."""

    values: np.ndarray
    twin: np.ndarray  # noise of the frame's kind, one value a pixel
    distances: np.ndarray  # from the guess, positive toward the brighter material
    gauges: np.ndarray
    runs: list[slice]
    closed: bool
    detail: np.ndarray | float = 0.0  # at each gauge, the guess's own wiggle, which is mostly noise

    def near(self, reach_px: float) -> "Band":
        kept = np.flatnonzero(np.abs(self.distances) < reach_px)
        return replace(self, **{name: getattr(self, name)[kept] for name in ("values", "twin", "distances", "gauges")})

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.gauges, values, self.runs[-1].stop)

    def smoothed(self, values: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
        """Of (..., gauge), along each run."""
        terms = np.vstack([np.atleast_2d(values) * weights, weights])
        for run in self.runs:
            terms[:, run] = ndimage.gaussian_filter1d(terms[:, run], sigma, mode="wrap" if self.closed else "constant")
        return (terms[:-1] / (terms[-1] + 1e-3 * weights.mean() + 1e-30)).reshape(values.shape)


@dataclass(frozen=True)
class Edges:
    """For each gauge, how far the edge lies from the guess, toward the brighter material."""

    raw: np.ndarray  # as its own pixels have it: unbiased, and noisy
    smooth: np.ndarray  # the best estimate
    noise: np.ndarray  # what `raw` makes of noise alone
    weights: np.ndarray
    smoothing: float
    error_px: float  # of `smooth`
    profile: np.ndarray  # the mean brightness at DISTANCES from `smooth`
    counts: np.ndarray  # of the pixels behind each of those


def fit_edges(band: Band, noise: Noise, smoothing: float | None = None, known: np.ndarray | None = None) -> Edges:
    """`smoothing` and the profile are learned unless they are given."""
    smooth = np.zeros(band.runs[-1].stop)
    slope = np.abs(np.gradient(_eased(*_binned(band, smooth))))
    steep = DISTANCES[(slope > 0.15 * slope.max()) & (np.abs(DISTANCES) < 14)]
    near = band.near(np.abs(steep).max(initial=2) + 2)
    sigma, shared = smoothing or 3.2, 0.0
    for number in range(4):
        profile = _eased(*_binned(near, smooth)) if known is None else known
        slope, spread = np.gradient(profile, STEP_PX), noise.spread(profile)
        position = (near.distances - smooth[near.gauges].astype(np.float32) + REACH_PX) / STEP_PX
        at = (position + 0.5).astype(np.int32).clip(0, len(DISTANCES) - 1)
        pull = (slope / spread**2)[at]
        expected = profile[at] + (position - at) * STEP_PX * slope[at]
        weights = near.sums(pull * slope[at])
        raw = smooth - near.sums(pull * (near.values - expected)) / (weights + 1e-30)
        if number >= 2:
            twin = near.sums(pull * spread[at] * near.twin) / (weights + 1e-30)
        if number == 2:
            sigma, shared = _best_smoothing(
                near, raw + band.detail, twin, weights, SMOOTHINGS if smoothing is None else [smoothing]
            )
        smooth = (near.smoothed(raw + band.detail, weights, sigma) - band.detail).clip(-6, 6)
    sums, counts = _binned(band, smooth)
    return Edges(raw, smooth, twin, weights, sigma, float(np.sqrt(shared)), sums / counts.clip(1), counts)


def _binned(band: Band, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    at = ((band.distances - shifts.astype(np.float32)[band.gauges] + REACH_PX) / STEP_PX + 0.5).astype(np.int32)
    at = at.clip(0, len(DISTANCES) - 1)
    return np.bincount(at, band.values, len(DISTANCES)), np.bincount(at, minlength=len(DISTANCES))


def _eased(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The profile without its noise. Smoothing twice and taking back the difference keeps the edge as steep."""
    once = filled(sums, counts, 0.7)
    return once + filled(sums - once * counts, counts, 0.7)


def filled(sums: np.ndarray, counts: np.ndarray, sigma_px: float) -> np.ndarray:
    """A smooth mean at DISTANCES, which stays level where there are too few pixels."""
    total, weight = (
        ndimage.gaussian_filter1d(each.astype(float), sigma_px / STEP_PX, mode="constant") for each in (sums, counts)
    )
    known = weight >= 0.05 * weight[np.abs(DISTANCES) < 2].mean()
    return np.interp(DISTANCES, DISTANCES[known], total[known] / (weight[known] + 1e-30))


def _best_smoothing(
    band: Band, raw: np.ndarray, twin: np.ndarray, weights: np.ndarray, choices: "tuple[float, ...] | list[float]"
) -> tuple[float, float]:
    """By Stein's estimate of the error. At the best, that error's square equals the noise that is let through."""
    risks = []
    for sigma in choices:
        smooth, smooth_twin = band.smoothed(np.stack([raw, twin]), weights, sigma)
        shared = np.average(twin * smooth_twin, weights=weights + 1e-30)
        risks.append((np.average((raw - smooth) ** 2, weights=weights + 1e-30) + 2 * shared, sigma, max(shared, 0.0)))
        if len(risks) > 2 and risks[-1] > risks[-2] > risks[-3]:
            break
    return min(risks)[1:]
