"""Roughness and its spectrum, with and without the noise of the image. Lengths are in px."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

LENGTHS = np.geomspace(2, 300, 48)
EXPONENTS = np.arange(0.3, 1.21, 0.05)
USUAL_EXPONENT, EXPONENT_DOUBT = 0.7, 0.15  # at a low dose the spectrum's tail is lost in the floor
BINS = 48


@dataclass(frozen=True)
class Roughness:
    measured: float  # σ, with the noise
    unbiased: float  # σ, without it
    uncertainty: float  # of `unbiased`, one standard error
    noise_variance: float
    correlation_length: float
    exponent: float
    # The two-sided spectrum, in bins:
    frequencies: np.ndarray
    density: np.ndarray
    fitted: np.ndarray  # as seen, without the floor
    floor: np.ndarray


def fit_roughness(
    edges: Sequence[np.ndarray], step: float, blur: float, noise_shape: Callable[[np.ndarray], np.ndarray]
) -> Roughness:
    """`edges` are residuals, `step` apart. `noise_shape` is the floor's, by cycles a step.

    The model is Palasantzas's, PSD₀ / (1 + (2π f ξ)²) ** (H + ½), seen through the blur, over the floor.
    """
    count, samples = max(map(len, edges)), sum(map(len, edges))
    density = sum(np.abs(np.fft.rfft(edge, count)) ** 2 for edge in edges)[1:] * step / samples  # type: ignore[index]
    frequencies = np.fft.rfftfreq(count, step)[1:]
    bins = np.unique(
        np.rint(np.log(np.arange(1, len(density) + 1)) * BINS / np.log(len(density))), return_inverse=True
    )[1]
    average = np.eye(bins.max() + 1)[bins] / np.bincount(bins)
    seen, weights = density @ average + 1e-30, np.bincount(bins) * samples / count

    length, exponent = (each.reshape(-1, 1) for each in np.meshgrid(LENGTHS, EXPONENTS))
    centres, floor = frequencies @ average, noise_shape(frequencies * step)

    def shape(at: np.ndarray, index: slice | int = slice(None)) -> np.ndarray:
        return (1 + (2 * np.pi * at * length[index]) ** 2) ** -(exponent[index] + 0.5)

    def passed(at: np.ndarray) -> np.ndarray:
        return np.exp(-((2 * np.pi * at * blur) ** 2))

    terms = np.stack(np.broadcast_arrays(shape(centres) * passed(centres), floor @ average), axis=1)
    model = np.broadcast_to(seen, terms[:, 0].shape)
    for _ in range(3):  # Whittle's likelihood, by reweighted least squares
        weighted = terms * (weights / model**2)[:, None]
        amounts = (np.linalg.pinv(weighted @ terms.transpose(0, 2, 1)) @ (weighted @ seen)[..., None]).clip(0)
        model = (amounts * terms).sum(axis=1) + 1e-30
    cost = (np.log(model) + seen / model) @ weights + ((exponent[:, 0] - USUAL_EXPONENT) / EXPONENT_DOUBT) ** 2 / 2
    best = int(cost.argmin())
    (height,), (level,) = amounts[best]

    def variance(spectrum: np.ndarray) -> float:
        return float(2 * spectrum.sum() / (count * step))

    measured = float(sum(edge @ edge for edge in edges) / samples)
    true = height * shape(frequencies, best)
    unbiased = np.sqrt(max(measured - variance(level * floor) + variance(true * (1 - passed(frequencies))), 0))
    # Scatter comes from the bins that roughness holds; in the others, it is taken off again with the floor.
    scatter = (true * passed(frequencies) + level * floor) * (true * passed(frequencies) > 0.05 * level * floor)
    error = 2 * np.linalg.norm(scatter) / (count * step) / np.sqrt(samples / count)
    return Roughness(
        float(np.sqrt(measured)),
        float(unbiased),
        float(np.sqrt(unbiased**2 + error) - unbiased),
        variance(level * floor),
        float(length[best, 0]),
        float(exponent[best, 0]),
        centres,
        seen,
        height * terms[best, 0],
        level * terms[best, 1],
    )
