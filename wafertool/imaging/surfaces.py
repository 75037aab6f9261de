"""Smooth surfaces through weighted samples on a grid: local linear regression."""

import cv2
import numpy as np


def fit_robust_surface(values: np.ndarray, weight: np.ndarray, sigma: float) -> np.ndarray:
    """A robust, smooth fit to (channel, y, x) that keeps its slope up to the border and across gaps."""
    if not (known := weight > 0).any():
        return np.ones_like(values)
    fitted = fit_local_planes(values, weight, sigma)
    for _ in range(2):
        error = ((values - fitted) ** 2).mean(axis=0)
        tolerance = 12 * np.median(error[known]) + 1e-6
        fitted = fit_local_planes(values, weight / (1 + error / tolerance) ** 2, sigma)
    return fitted


def fit_local_planes(values: np.ndarray, weight: np.ndarray, sigma: float) -> np.ndarray:
    """At each point, the value there of the plane that best fits its Gaussian neighbourhood."""
    offset = np.arange(-int(3.5 * sigma) - 1, int(3.5 * sigma) + 2) / sigma
    kernels = [np.exp(-(offset**2) / 2) * offset**power for power in range(3)]

    def compute_moment(plane: np.ndarray, x_power: int, y_power: int) -> np.ndarray:
        return cv2.sepFilter2D(plane, -1, kernels[x_power], kernels[y_power], borderType=cv2.BORDER_CONSTANT)

    weight = weight.astype(np.float32)
    total = compute_moment(weight, 0, 0) + np.float32(1e-4)  # far from any data, the overall mean takes over
    x, y = compute_moment(weight, 1, 0) / total, compute_moment(weight, 0, 1) / total
    xx, yy = compute_moment(weight, 2, 0) / total - x * x + 0.02, compute_moment(weight, 0, 2) / total - y * y + 0.02
    xy = compute_moment(weight, 1, 1) / total - x * y
    along_x, along_y = (x * yy - y * xy) / (xx * yy - xy * xy), (y * xx - x * xy) / (xx * yy - xy * xy)
    fitted = np.empty_like(values)
    for channel, plane in enumerate(values):
        overall = (plane * weight).sum() / (weight.sum() + 1e-20)
        weighted = (plane - overall) * weight
        mean, with_x, with_y = (compute_moment(weighted, *powers) / total for powers in ((0, 0), (1, 0), (0, 1)))
        fitted[channel] = overall + mean - along_x * (with_x - mean * x) - along_y * (with_y - mean * y)
    return fitted
