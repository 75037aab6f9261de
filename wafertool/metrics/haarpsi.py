"""HaarPSI, the Haar wavelet perceptual similarity index (Reisenhofer et al., 2018)."""

import cv2
import numpy as np
from scipy.special import expit, logit

C, ALPHA = 30.0, 4.2
YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]], np.float32)


def haarpsi(a: np.ndarray, b: np.ndarray) -> float:
    """For pictures (channel, y, x), grey or RGB, in 0 to 1. Identical ones give 1."""
    first, second = _responses(a), _responses(b)
    similarities = [_agreement(x[:2], y[:2]) for x, y in zip(first, second, strict=True)]
    weights = [np.maximum(x[2], y[2]) for x, y in zip(first[:2], second[:2], strict=True)]
    if len(similarities) == 3:
        weights.append((weights[0] + weights[1]) / 2)
    pooled = np.average(expit(ALPHA * np.array(similarities, float)), weights=np.array(weights, float) + 1e-12)
    return float((logit(pooled) / ALPHA) ** 2)


def _responses(picture: np.ndarray) -> list[np.ndarray]:
    """Three scales of horizontal edges, three of vertical ones, and for a colour picture its two hues."""
    planes = np.tensordot(YIQ, picture, 1) if len(picture) == 3 else picture[:1]
    mean = np.full((2, 2), 0.25)
    light, *hues = (_filtered(255 * plane, mean)[::2, ::2] for plane in planes)
    wavelets = [np.outer(np.repeat([-1, 1], size // 2), np.ones(size)) / size for size in (2, 4, 8)]
    responses = [[_filtered(light, turn(wavelet)) for wavelet in wavelets] for turn in (np.asarray, np.transpose)]
    return [np.abs(each) for each in (*responses, [_filtered(hue, mean) for hue in hues]) if each]


def _filtered(plane: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    anchor = (len(kernel) // 2 - 1,) * 2
    return cv2.filter2D(plane.astype(np.float32), -1, kernel, anchor=anchor, borderType=cv2.BORDER_CONSTANT)


def _agreement(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ((2 * a * b + C) / (a * a + b * b + C)).mean(axis=0)
