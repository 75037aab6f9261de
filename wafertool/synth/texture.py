"""Smooth random textures that continue across tile borders."""

from dataclasses import dataclass

import cv2
import numpy as np

from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.synth.process import SUPERSAMPLING

PERIOD = 509  # texels


@dataclass(frozen=True)
class Texture:
    """Periodic value noise with a standard deviation near 1, at a random angle."""

    texels: np.ndarray
    px_to_texel: np.ndarray

    @classmethod
    def sample(cls, rng: np.random.Generator, texel_size_px: tuple[float, float]) -> "Texture":
        px_to_texel = affine.scaling(*1 / np.array(texel_size_px)) @ affine.rotation(rng.uniform(0, 180))
        return cls(1.5 * rng.standard_normal((PERIOD, PERIOD), np.float32), px_to_texel)

    def render(self, window: Window) -> np.ndarray:
        """Return the supersampled texture over `window` of the photo."""
        matrix = self.px_to_texel @ affine.translation(window.left, window.top) @ affine.scaling(1 / SUPERSAMPLING)
        matrix[:2, 2] %= PERIOD  # OpenCV's source coordinates are limited to 16 bits
        size, flags = window.scaled(SUPERSAMPLING).shape[::-1], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self.texels, matrix[:2], size, flags=flags, borderMode=cv2.BORDER_WRAP)
