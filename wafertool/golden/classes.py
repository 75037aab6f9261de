"""What kind of defect it is, from its shape and its colour beside the layout. Nothing is trained."""

from dataclasses import dataclass

import cv2
import numpy as np

MARGIN_PX = 10  # of surroundings to look at
TOUCH = 26  # the coverage, out of 255, from which a layer counts as there
MAX_PARTICLE_PX = 150
_NEAR = np.ones((7, 7), np.uint8)


@dataclass(frozen=True)
class Closeup:
    """Pictures are (channel, y, x), and coverage is (layer, y, x)."""

    photo: np.ndarray
    golden: np.ndarray
    coverage: np.ndarray
    mask: np.ndarray
    sound: np.ndarray  # compared, and no part of any defect


@dataclass(frozen=True)
class Finding:
    kind: str
    layers: list[int]  # those that it touches
    lost_layer: int | None = None


def classify(closeup: Closeup, length_px: float, area_px: int) -> Finding:
    """`length_px` and `area_px` are of the whole defect, of which the closeup may show a part."""
    mask = closeup.mask
    golden = closeup.golden.astype(np.float32)
    golden *= _exposure(closeup)
    change = closeup.photo[:, mask] - golden[:, mask]
    size = np.sqrt((change * change).sum(axis=0))
    core = size >= 0.5 * np.sort(size)[int(0.9 * len(size))]
    coverage = closeup.coverage[:, mask]
    layers = np.flatnonzero(coverage.max(axis=1) >= TOUCH).tolist()
    change, expected, weight = change[:, core], golden[:, mask][:, core], size[core] / (size[core].sum() + 1e-9)
    drawn = coverage[:, core] @ weight / 255

    is_thin = length_px >= 16 and area_px < length_px * min(7, 0.25 * length_px)
    if swapped := _swapped_material(closeup, golden, change, expected, drawn, is_thin):
        return Finding(swapped[0], layers, swapped[1] if swapped[0] == "missing" else None)
    if is_thin:
        return Finding("scratch", layers)
    dimming, misfit = _fit(change, -expected)
    if core.mean() * area_px <= MAX_PARTICLE_PX:
        # Dust takes light of every colour alike. A small speck takes less, since the lens blurs it.
        opaque = dimming > min(0.45, 0.14 + 0.005 * core.sum()) and misfit < 0.1
        if opaque or dimming < -0.6:
            return Finding("particle", layers)
    return Finding("other" if abs(dimming) > 0.45 and misfit < 0.3 else "stain", layers)


def _exposure(closeup: Closeup) -> np.ndarray:
    if closeup.sound.sum() < 30:
        return np.ones(1, np.float32)
    photo, golden = (each[:, closeup.sound].sum(axis=1, dtype=np.float32) for each in (closeup.photo, closeup.golden))
    return ((photo + 1) / (golden + 1)).clip(0.5, 2)[:, None, None]


def _fit(change: np.ndarray, direction: np.ndarray) -> tuple[float, float]:
    """How far the change goes along `direction`, and the share of its mean colour that this leaves unexplained."""
    seen, wanted = change.mean(axis=1), direction.mean(axis=1)
    along = float(seen @ wanted / (wanted @ wanted + 1e-9))
    return along, float(((seen - along * wanted) ** 2).sum() / (seen @ seen + 1e-9))


def _swapped_material(
    closeup: Closeup, golden: np.ndarray, change: np.ndarray, expected: np.ndarray, drawn: np.ndarray, is_thin: bool
) -> tuple[str, int] | None:
    """The layer, if any, whose loss or gain gives the defect the colour that is seen across that layer's edge."""
    near = cv2.dilate(closeup.mask.view(np.uint8), _NEAR) > 0
    coverage, colours = closeup.coverage[:, near], golden[:, near]
    best, found = 1.0, None
    for layer in np.flatnonzero(np.ptp(coverage, axis=1) > 100).tolist():
        share, top = coverage[layer], int(coverage[layer].max())
        on_it = drawn[layer] * 255 / top
        lost = on_it > 0.42
        across = share < TOUCH if lost else share > 0.9 * top
        if not across.any() or (is_thin and not lost):
            continue
        # That colour is taken from where the other layers are most as they are at the defect.
        unlike = np.abs(np.delete(coverage[:, across] / 255 - drawn[:, None], layer, axis=0)).sum(axis=0)
        across[across] = unlike <= unlike.min() + 0.4
        along, misfit = _fit(change, colours[:, across].mean(axis=1, keepdims=True) - expected)
        cost = misfit / 0.13 + (max(along - 1, 0) / (0.7 if lost else 1.0)) ** 2 + (max(0.75 - along, 0) / 0.45) ** 2
        cost += (max(0.8 - on_it, 0) / (0.2 if is_thin else 0.5)) ** 2 if lost else 0
        if cost < best:
            best, found = cost, ("missing" if lost else "extra", layer)
    return found
