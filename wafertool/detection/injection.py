"""Synthetic defects, drawn into a crop of a photo: to train the detector, and to measure its capture rate."""

from dataclasses import dataclass

import cv2
import numpy as np

SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class SyntheticDefect:
    """It replaces the photo by `colour` with the opacity `alpha`."""

    alpha: np.ndarray  # float32 (y, x)
    colour: np.ndarray  # (channel, 1, 1) or (channel, y, x)

    def compute_change(self, photo: np.ndarray, blur_px: float = 0.0) -> np.ndarray:
        """Return what to add to `photo`, (channel, y, x), when the defect is seen through a Gaussian blur."""
        change = (self.alpha * (self.colour - photo)).astype(np.float32)
        return np.stack([cv2.GaussianBlur(channel, (0, 0), blur_px) for channel in change]) if blur_px > 0.2 else change


def draw_blob(
    rng: np.random.Generator, side: int, centre: np.ndarray, radius_px: float, raggedness: float
) -> np.ndarray:
    """Return the coverage of a disc whose radius varies with direction, as float32 (side, side)."""
    angle, harmonics = np.linspace(0, 2 * np.pi, 32, endpoint=False), np.arange(2, 7)[:, None]
    waves = rng.normal(size=(5, 1)) / harmonics * np.sin(harmonics * angle + rng.uniform(0, 2 * np.pi, (5, 1)))
    radius = radius_px * np.clip(1 + raggedness * waves.sum(axis=0), 0.4, 1.6)
    return draw_polygon(side, centre + np.column_stack([np.cos(angle), np.sin(angle)]) * radius[:, None])


def draw_scratch(
    rng: np.random.Generator, side: int, centre: np.ndarray, length_px: float, width_px: float
) -> np.ndarray:
    """Return the coverage of a slightly curved line, as float32 (side, side)."""
    heading = rng.uniform(0, 2 * np.pi) + np.linspace(0, rng.normal(0, 0.5), 9)
    direction = np.column_stack([np.cos(heading), np.sin(heading)])
    path = np.cumsum(direction, axis=0) * length_px / 8
    path += centre - path[4]
    normal = direction[:, ::-1] * (-width_px / 2, width_px / 2)
    return draw_polygon(side, np.concatenate([path + normal, (path - normal)[::-1]]))


def draw_polygon(side: int, points_xy: np.ndarray) -> np.ndarray:
    canvas = np.zeros((4 * side, 4 * side), np.uint8)  # OpenCV's own antialiasing widens a shape by a pixel
    cv2.fillPoly(canvas, [np.rint((4 * points_xy - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)], 255, shift=SUBPIXEL_BITS)
    return cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA) * np.float32(1 / 255)


def measure_contrast(change: np.ndarray, alpha: np.ndarray) -> float:
    """The mean absolute change over the channels and over the defect's core."""
    return float(np.abs(change[:, alpha >= 0.6 * alpha.max()]).mean())


def shift_crop(rng: np.random.Generator, crop: np.ndarray, min_px: int, max_px: int) -> np.ndarray:
    """The crop moved by a random offset: as a defect's colour, it removes or adds material."""
    angle = rng.uniform(0, 2 * np.pi)
    offset = np.rint(rng.uniform(min_px, max_px) * np.array([np.sin(angle), np.cos(angle)])).astype(int)
    return np.roll(crop, tuple(offset), axis=(1, 2))
