"""Veiling glare and axial chromatic aberration around bright areas."""

from dataclasses import dataclass

import cv2
import numpy as np

MAX_RADIUS_PX = 32  # four times the largest halo sigma


@dataclass(frozen=True)
class Glow:
    threshold: float  # only the luminance above it spreads
    halo_sigma_px: float
    halo_gain: np.ndarray  # by channel
    fringe_sigma_px: float
    fringe_gain: np.ndarray

    @classmethod
    def sample(cls, rng: np.random.Generator, strength: float, substrate: np.ndarray, *, grey: bool) -> "Glow":
        halo_gain = 0.3 * strength * rng.uniform(0.8, 1.2, 3)
        # An achromat focuses green, so the defocused fringe is violet.
        fringe_gain = strength * np.array([rng.uniform(0.2, 0.6), 0.0, rng.uniform(0.6, 1.0)])
        if grey:
            halo_gain, fringe_gain = halo_gain.mean(keepdims=True), fringe_gain.mean(keepdims=True)
        return cls(float(substrate.mean()), rng.uniform(4, 8), halo_gain, rng.uniform(1.5, 3), fringe_gain)

    def apply(self, image: np.ndarray, samples_per_px: int = 1) -> np.ndarray:
        """Return the (y, x, channel) `image` with halos and fringes."""
        excess = (image.mean(axis=2) - self.threshold).clip(0)
        halo = cv2.GaussianBlur(excess, (0, 0), self.halo_sigma_px * samples_per_px)
        fringe = cv2.GaussianBlur(excess, (0, 0), self.fringe_sigma_px * samples_per_px) - excess
        return (image + halo[..., None] * self.halo_gain + fringe[..., None] * self.fringe_gain).astype(np.float32)
