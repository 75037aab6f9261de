"""Parting a frame into its two materials: the features, and the ground between them."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from wafertool.sem.noise import Noise

SMOOTHINGS_PX = (1.2, 1.7, 2.3, 3.0, 4.0, 5.5)
CLEAR, FAINT = 5.0, 2.6  # from the threshold to either material, in spreads of the smoothed noise
SHADING_PX = 48
MIN_VALLEY = 1.6
MIN_SPOT = 0.6  # of the way from the threshold to its own material


@dataclass(frozen=True)
class Phases:
    smoothing_px: float
    dark: float
    bright: float
    mean: float | None = None  # of a pattern so even that its local mean tells the shading

    @classmethod
    def of(cls, frame: np.ndarray, noise: Noise) -> "Phases | None":
        """With the least smoothing that tells them apart. None if none does."""
        best, least = None, FAINT
        spread = np.sqrt(noise.variances.mean() * noise.spectrum(np.array([0.03]))[0])
        for sigma in SMOOTHINGS_PX:
            smooth, left = (
                cv2.GaussianBlur(frame, (0, 0), sigma)[1::3, 1::3].copy(),
                spread / (2 * np.sqrt(np.pi) * sigma),
            )
            mean = float(smooth.mean())
            plain, evened = (_two_peaks(each, left) for each in (smooth, smooth - _widely_blurred(smooth, 2) + mean))
            is_shaded = evened[0] > 1.5 * plain[0]
            depth, dark, bright = evened if is_shaded else plain
            if depth < MIN_VALLEY:
                dark, bright, scatter = _two_means(smooth.ravel())
                bright, is_shaded = bright if bright - dark > 2.9 * scatter else dark, False  # plain noise has 2.65
            # Levels from a deep valley are worth more than any from none.
            if (margin := (bright - dark) / 2 / left) > FAINT and margin + 100 * (depth >= MIN_VALLEY) > least:
                best, least = (
                    cls(sigma, dark, bright, mean if is_shaded else None),
                    margin + 100 * (depth >= MIN_VALLEY),
                )
                if margin >= CLEAR and depth >= MIN_VALLEY:
                    break
        return best

    def part(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the brighter material is; and the shading, which is to be taken off the frame."""
        smooth = cv2.GaussianBlur(frame, (0, 0), self.smoothing_px)
        coarse = np.ascontiguousarray(smooth[1::3, 1::3])
        shading = np.zeros_like(coarse) if self.mean is None else _widely_blurred(coarse, 2) - np.float32(self.mean)
        middle, contrast = (self.dark + self.bright) / 2, self.bright - self.dark
        for _ in range(3):
            left = coarse - np.where(coarse - shading > middle, np.float32(self.bright), np.float32(self.dark))
            # Bright fringes are no shading.
            weight = 1 / (1 + ((left - shading) / np.float32(0.4 * contrast)) ** 2)
            shading = _widely_blurred(left * weight) / _widely_blurred(weight)
        shading = cv2.resize(shading, frame.shape[::-1], interpolation=cv2.INTER_LINEAR)
        smooth -= shading
        mask = _without_specks((smooth - middle) * (2 / contrast), 6 * self.smoothing_px**2)
        return _with_rimmed_tops(mask, smooth, contrast), shading


def _two_peaks(values: np.ndarray, noise: float) -> tuple[float, float, float]:
    """The histogram's deepest valley, as the lower peak over it; and the brightness at the peak on either side."""
    low, high = np.quantile(values[::2, ::2], [0.002, 0.998])
    if high - low < 2 * noise:
        return 0.0, 0.0, 0.0
    counts, edges = np.histogram(values, 96, (low - noise, high + noise))
    counts = ndimage.gaussian_filter1d(counts.astype(float), np.clip(0.4 * noise / (edges[1] - edges[0]), 1.2, 6))
    below, above = np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1]
    share = np.cumsum(counts) / counts.sum()
    depths = np.minimum(below, above) / (counts + 0.01 * counts.mean() + 3) * (np.abs(share - 0.5) < 0.485)
    at, centres = int(depths.argmax()), (edges[1:] + edges[:-1]) / 2
    return float(depths[at]), float(centres[counts[: at + 1].argmax()]), float(centres[at + counts[at:].argmax()])


def _two_means(values: np.ndarray) -> tuple[float, float, float]:
    """Otsu's two classes: their means, and the spread within them."""
    counts, edges = np.histogram(values, 256)
    below, mass = np.cumsum(counts)[:-1], np.cumsum(counts * (edges[1:] + edges[:-1]) / 2)
    dark, bright = mass[:-1] / below.clip(1), (mass[-1] - mass[:-1]) / (len(values) - below).clip(1)
    between = below / len(values) * (1 - below / len(values)) * (bright - dark) ** 2
    at = between.argmax()
    if not between[at]:
        return 0.0, 0.0, 1.0
    return float(dark[at]), float(bright[at]), float(np.sqrt(max(values.var(dtype=float) - between[at], 0)))


def _widely_blurred(plane: np.ndarray, times: float = 1) -> np.ndarray:
    small = cv2.resize(plane, np.maximum(1, np.array(plane.shape[::-1]) // 4).tolist(), interpolation=cv2.INTER_AREA)
    return cv2.resize(
        cv2.GaussianBlur(small, (0, 0), times * SHADING_PX / 12, borderType=cv2.BORDER_REFLECT), plane.shape[::-1]
    )


def _without_specks(height: np.ndarray, least_px: float) -> np.ndarray:
    """Where `height`, which is -1 on one material and 1 on the other, is positive. Tiny or faint spots are noise."""
    plane = (height > 0).astype(np.uint8)
    for outline in cv2.findContours(plane, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        area = cv2.contourArea(outline, oriented=True)  # positive around a dark spot
        if abs(area) < 40 * least_px:
            left, top, width, rows = cv2.boundingRect(outline)
            box = height[top : top + rows, left : left + width]
            if abs(area) < least_px or (-box.min() if area > 0 else box.max()) < MIN_SPOT:
                cv2.drawContours(plane, [outline], 0, int(area > 0), cv2.FILLED)
    return plane > 0


def _with_rimmed_tops(mask: np.ndarray, smooth: np.ndarray, contrast: float) -> np.ndarray:
    """Where edges far outshine the features' tops, only rims pass the threshold. The tops are the paler gaps."""
    count, labels = cv2.connectedComponents((~mask).astype(np.uint8), connectivity=4)
    inner = cv2.erode((~mask).astype(np.uint8), np.ones((5, 5), np.uint8))[::2, ::2] > 0
    owner = labels[::2, ::2][inner]
    sizes = np.bincount(owner, minlength=count)
    means = np.bincount(owner, smooth[::2, ::2][inner], count) / sizes.clip(1)
    if (sizes > 10).sum() < 2:
        return mask
    low, high, scatter = _two_means(np.repeat(means[sizes > 10], np.sqrt(sizes[sizes > 10]).astype(int)))
    is_top = (means > (low + high) / 2) & (sizes > 0)
    is_common = 0.1 < sizes[is_top].sum() / sizes.sum() < 0.97
    if high - low < max((0.08 if is_common else 0.3) * contrast, 4 * scatter):
        return mask
    return mask | (is_top | (sizes <= 10))[labels]
