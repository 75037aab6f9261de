"""Orientation fields: what a layout and its photo have in common, whatever the colours and the polarity.

A field is the structure tensor as a complex image: the edge strength times exp(2i·direction). Opposite gradients add,
and noise cancels under averaging.
"""

import cv2
import numpy as np
from scipy import ndimage

from wafertool.geometry import affine

FILTER_RADIUS_PX = 4
HISTOGRAM_BINS = 360  # over 90°


def compute_magnitude(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`cv2.magnitude` varies in its last digit with memory alignment, and training would amplify that."""
    return np.sqrt(x * x + y * y)


def compute_structure_tensor(channels: np.ndarray) -> np.ndarray:
    """Return Σ (gx + i·gy)² over `channels` (channel, y, x), as complex64 (y, x)."""
    real, imaginary = np.zeros((2, *channels.shape[1:]), np.float32)
    smooth, derivative = np.array([[1, 4, 6, 4, 1], [-2, -4, 0, 4, 2]], np.float32) / 16
    for channel in channels:
        if channel.any():
            gx = cv2.sepFilter2D(channel, cv2.CV_32F, derivative, smooth)
            gy = cv2.sepFilter2D(channel, cv2.CV_32F, smooth, derivative)
            cv2.accumulateProduct(gx + gy, gx - gy, real)
            cv2.accumulateProduct(gx, gy, imaginary)
    return real + 2j * imaginary


def compute_orientation_field(channels: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """The structure tensor with a strength of √gradient, so that bright metal does not dominate."""
    tensor = compute_structure_tensor(channels)
    if valid is not None:
        tensor *= valid
    energy = compute_magnitude(tensor.real, tensor.imag)
    noise, strong = np.quantile(
        (energy if valid is None or not valid.any() else energy[valid]).ravel()[::3], [0.3, 0.995]
    )
    root = np.sqrt(energy + np.float32(max(min(4 * noise, 0.05 * strong), 1e-3 * strong, 1e-20)))
    return tensor / (root * np.sqrt(root))


def to_channels(field: np.ndarray) -> np.ndarray:
    """View a complex64 (y, x) field as float32 (y, x, 2), for OpenCV."""
    return np.ascontiguousarray(field).view(np.float32).reshape(*field.shape, 2)


def to_complex(channels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(channels).view(np.complex64)[..., 0]


def normalize_locally(field: np.ndarray, side_px: int = 17) -> np.ndarray:
    """Subtract the local mean and divide by the local RMS, so that every patterned area has one vote."""
    channels = cv2.GaussianBlur(to_channels(field), (5, 5), 0.7)
    field = to_complex(channels - cv2.blur(channels, (side_px, side_px)))
    energy = cv2.blur(field.real**2 + field.imag**2, (side_px, side_px))
    return field / np.sqrt(energy + np.float32(0.3 * energy.mean() + 1e-20))


def warp_field(field: np.ndarray, matrix: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Move a field by the similarity transform `matrix`, and rotate its directions with it."""
    moved = to_complex(cv2.warpAffine(to_channels(field), affine.for_opencv(matrix), shape[::-1]))
    phase = np.complex64(np.exp(2j * np.arctan2(matrix[1, 0], matrix[0, 0])))
    return phase * (moved if np.linalg.det(matrix) > 0 else moved.conj())


def compute_direction_histogram(field: np.ndarray) -> np.ndarray:
    """The fraction of edge strength in each direction modulo 90°, smoothed over about 1°."""
    field = to_complex(cv2.blur(to_channels(field), (5, 5))).ravel()[::3]
    bins = np.rint(np.angle(field) * (HISTOGRAM_BINS / np.pi)).astype(int) % HISTOGRAM_BINS
    histogram = ndimage.gaussian_filter1d(np.bincount(bins, np.abs(field), HISTOGRAM_BINS), 3, mode="wrap")
    return histogram / (histogram.sum() + 1e-20)


def propose_rotations(layout_histogram: np.ndarray, photo_histogram: np.ndarray, count: int) -> list[float]:
    """Return up to `count` rotations from layout to photo in degrees modulo 90, the most probable first.

    They are the peaks of the circular cross-correlation of the histograms. A tray adds a peak of its own.
    """
    spectrum = np.fft.rfft(photo_histogram) * np.fft.rfft(layout_histogram).conj()
    correlation = np.fft.irfft(spectrum, HISTOGRAM_BINS)
    is_peak = correlation == ndimage.maximum_filter1d(correlation, 17, mode="wrap")
    peaks = np.flatnonzero(is_peak & (correlation >= correlation.min() + 0.05 * np.ptp(correlation)))
    return [
        float((90 * peak / HISTOGRAM_BINS + 45) % 90 - 45) for peak in peaks[np.argsort(-correlation[peaks])][:count]
    ]
