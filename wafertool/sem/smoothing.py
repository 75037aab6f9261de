"""Detection of frames that were low-pass filtered after the scan, which invalidates the noise floor of the PSD."""

import cv2
import numpy as np

MAX_SIDE_PX = 768
NORMAL_ABS_QUANTILE = 0.385  # the 30% quantile of |x| for a standard normal x
# Raw frames, simulated and real, have a fine-to-coarse ratio of 0.82 to 1.07; a 3 × 3 median gives about 0.75.
MAX_FILTERED_RATIO, MAX_BLURRED_RATIO = 0.8, 0.5
# Fractions of the contrast. Less noise than this does not bias the roughness, filtered or not.
MIN_FILTERED_NOISE, MIN_BLURRED_NOISE = 0.03, 0.015


def is_smoothed(frame: np.ndarray) -> bool:
    """Whether the noise of `frame` is correlated between rows, as it is not in a raw scan.

    White noise has the same σ at every lag. A filter or strong JPEG compression lowers it at short lags.
    """
    crop = frame[tuple(slice(max(0, side - MAX_SIDE_PX) // 2, (side + MAX_SIDE_PX) // 2) for side in frame.shape)]
    contrast = np.ptp(np.quantile(cv2.blur(crop, (5, 5)), [0.05, 0.95]))
    sigma = _estimate_sigma(crop, 2, 2)
    if sigma > MIN_FILTERED_NOISE * contrast:
        return _estimate_sigma(crop, 1, 2) < MAX_FILTERED_RATIO * sigma
    # A wide blur leaves only quantization noise at lags 1 and 2, and that is white again.
    coarse_sigma = _estimate_sigma(crop, 4, 4)
    has_coarse_noise = bool(coarse_sigma > MIN_BLURRED_NOISE * contrast)
    return has_coarse_noise and _estimate_sigma(crop, 2, 4) < MAX_BLURRED_RATIO * coarse_sigma


def _estimate_sigma(frame: np.ndarray, row_lag: int, column_lag: int) -> float:
    """Estimate the noise from the fourth difference in y of the second in x. A low quantile excludes the edges."""
    for _ in range(4):
        frame = frame[row_lag:] - frame[:-row_lag]
    for _ in range(2):
        frame = frame[:, column_lag:] - frame[:, :-column_lag]
    return float(np.quantile(np.abs(frame[::2, ::2]), 0.3) / np.sqrt(70 * 6) / NORMAL_ABS_QUANTILE)
