"""Gauges along the outlines of features of any shape."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from wafertool.sem.edges import REACH_PX, Band

PAD_PX = REACH_PX + 8  # an outline that the border cuts is closed this far outside it
SMOOTHINGS = 3.0, 12.0
MAX_WIGGLE_PX = 2.0  # more is a real corner


@dataclass(frozen=True)
class Outlines:
    points: np.ndarray  # x, y, a pixel apart, in array indices
    normals: np.ndarray  # toward the brighter material
    curvatures: np.ndarray  # positive where the brighter material is convex
    detail: np.ndarray  # how far each point lies from a far smoother curve, toward the brighter material
    runs: list[slice]

    @classmethod
    def of(cls, mask: np.ndarray) -> "Outlines | None":
        padded = cv2.copyMakeBorder(mask.astype(np.uint8), *[PAD_PX] * 4, cv2.BORDER_REPLICATE)
        parts = []
        for chain in cv2.findContours(padded, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
            if len(chain) >= 10:
                rough = ndimage.gaussian_filter1d(chain[:, 0].astype(float) - PAD_PX, 1.5, axis=0, mode="wrap")
                parts.append(_smooth_curve(rough))
        if not parts:
            return None
        stops = np.cumsum([len(part) for part in parts]).tolist()
        joined = np.vstack(parts)
        runs = [slice(stop - len(part), stop) for stop, part in zip(stops, parts, strict=True)]
        # The chain runs through the outermost bright pixels, half a pixel within the edge.
        return cls(joined[:, :2] - 0.5 * joined[:, 2:4], joined[:, 2:4], joined[:, 4], joined[:, 5], runs)

    def field(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each pixel, its signed distance from the outlines and its gauge."""
        wide = np.add(mask.shape, 2 * PAD_PX)
        x, y = (np.rint(self.points).astype(int) + PAD_PX).clip(0, wide[::-1] - 1).T
        bare = np.ones(wide, np.uint8)
        bare[y, x] = 0
        apart, labels = (
            each[PAD_PX:-PAD_PX, PAD_PX:-PAD_PX]
            for each in cv2.distanceTransformWithLabels(bare, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
        )
        gauge_of = np.unique(y * wide[1] + x, return_index=True)[1].astype(np.int32)  # labels count up row by row
        gauges = gauge_of[labels - 1]
        normal_x, normal_y = self.normals.astype(np.float32).T
        along_normal = normal_x[gauges] * np.arange(mask.shape[1], dtype=np.float32)
        along_normal += normal_y[gauges] * np.arange(len(mask), dtype=np.float32)[:, None]
        along_normal -= (self.points * self.normals).sum(axis=1).astype(np.float32)[gauges]
        # Far out, and around a corner, the nearest gauge's normal says little.
        plain = np.where(mask, apart, -apart)
        return np.where((apart < 4) | (np.abs(along_normal - plain) < 1.5), along_normal, plain), gauges

    def band(self, frame: np.ndarray, twin: np.ndarray, distances: np.ndarray, gauges: np.ndarray) -> Band:
        return Band(frame.ravel(), twin.ravel(), distances.ravel(), gauges.ravel(), self.runs, True, self.detail)


def _smooth_curve(points: np.ndarray) -> np.ndarray:
    """Rows of point, normal, curvature and detail, at even steps."""
    closed = np.vstack([points, points[:1]])
    length = np.append(0, np.cumsum(np.linalg.norm(np.diff(closed, axis=0), axis=1)))
    steps = np.linspace(0, length[-1], max(8, round(length[-1])), endpoint=False)
    even = np.interp(steps, length, closed[:, 0]) + 1j * np.interp(steps, length, closed[:, 1])
    turns = 2j * np.pi * np.fft.fftfreq(len(even))
    near, wide = (np.exp((turns * min(sigma, len(even) / 12)) ** 2 / 2) for sigma in SMOOTHINGS)
    filters = near, turns * near, turns * wide, turns**2 * wide, near - wide * (2 - wide)
    curve, tangent, wide_tangent, bend, wiggle = np.fft.ifft(np.fft.fft(even) * np.array(filters))
    normal = -1j * tangent / (np.abs(tangent) + 1e-12)
    curvature = ((bend * normal.conj()).real / (np.abs(wide_tangent) ** 2 + 1e-12)).clip(-0.2, 0.2)
    detail = (wiggle * normal.conj()).real.clip(-MAX_WIGGLE_PX, MAX_WIGGLE_PX)
    return np.column_stack([curve.real, curve.imag, normal.real, normal.imag, curvature, detail])
