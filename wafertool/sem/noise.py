"""A frame's noise. The beam scans row by row, so noise is correlated along rows and not from one to the next."""

from dataclasses import dataclass

import cv2
import numpy as np

LAGS = 32


@dataclass(frozen=True)
class Noise:
    levels: np.ndarray  # of brightness, rising
    variances: np.ndarray  # at each: shot noise grows with the signal
    correlation: np.ndarray  # along a row, at distances from 0 up

    @classmethod
    def of(cls, frame: np.ndarray) -> "Noise":
        """From the fourth difference down the columns, in which no blurred picture leaves a trace."""
        part = frame[: max(64, 2**19 // frame.shape[1])] if frame.size > 2**21 else frame
        fine = np.diff(part, 4, axis=0)[::2] / np.float32(np.sqrt(70))
        level = cv2.blur(part, (5, 5))[2:-2:2]
        steps = np.unique(np.quantile(level[:, ::5], [0.03, 0.2, 0.4, 0.6, 0.8, 0.95]))
        kind = np.searchsorted(steps, level).ravel()
        counts = np.bincount(kind)
        levels, sizes = (
            np.bincount(kind, each.ravel())[counts > 0] / counts[counts > 0] for each in (level, np.abs(fine))
        )
        variances = np.maximum(
            np.pi / 2 * sizes**2, max(1e-3 * float(np.ptp(level)), 1e-6 * abs(levels[0]), 1e-12) ** 2
        )
        lags = min(LAGS, frame.shape[1] // 2)
        sums = np.array([np.einsum("ij,ij->", fine[:, lag:], fine[:, : fine.shape[1] - lag]) for lag in range(lags)])
        return cls(levels, variances, sums / sums[0] if sums[0] else np.eye(lags)[0])

    def spread(self, brightness: np.ndarray) -> np.ndarray:
        return np.interp(brightness, self.levels, np.sqrt(self.variances)).astype(np.float32)

    def spectrum(self, frequencies: np.ndarray) -> np.ndarray:
        """Along a row, in cycles a pixel. It is 1 throughout for white noise."""
        lags = np.arange(1, len(self.correlation))
        tapered = self.correlation[1:] * np.cos(np.pi / 2 * lags / len(self.correlation))
        return (1 + 2 * np.cos(2 * np.pi * np.outer(frequencies, lags)) @ tapered).clip(0.02)

    def twin(self, shape: tuple[int, ...]) -> np.ndarray:
        """Fresh noise of this kind with a variance of 1, to learn what an estimate makes of noise alone."""
        white = np.random.default_rng(0).standard_normal((min(shape[0], 512), shape[1]), np.float32)
        kernel = np.fft.fftshift(np.fft.irfft(np.sqrt(self.spectrum(np.fft.rfftfreq(2 * LAGS)))))
        return np.resize(cv2.filter2D(white, -1, kernel[None].astype(np.float32)), shape)
