"""The classic descriptors that the VTL report compares itself with. Each takes a grey picture."""

from functools import cache
from math import comb

import cv2
import numpy as np
from skimage import feature, measure

from wafertool.vtl.coordinates import normalised

_TEXTURES = ("contrast", "dissimilarity", "homogeneity", "energy", "correlation", "ASM")
_DISTANCES, _DEGREES = (1, 3), (0, 45, 90, 135)
_ORDERS = [(n, m, part) for n in range(9) for m in range(n % 2, n + 1, 2) for part in ("cos", "sin")[: 1 + (m > 0)]]

HARALICK = tuple(f"haralick_{name.lower()}_{far}_{way}" for name in _TEXTURES for far in _DISTANCES for way in _DEGREES)
ZERNIKE = tuple(f"zernike_{n}_{m}_{part}" for n, m, part in _ORDERS)
LBP, HOG, HU = (
    tuple(f"{name}_{index}" for index in range(count)) for name, count in (("lbp", 26), ("hog", 1764), ("hu", 7))
)


def _sized(picture: np.ndarray, side: int) -> np.ndarray:
    shrinks = min(picture.shape) > side
    return cv2.resize(normalised(picture), (side, side), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def _bytes(light: np.ndarray) -> np.ndarray:
    return np.rint(255 * light).astype(np.uint8)


def haralick(picture: np.ndarray) -> np.ndarray:
    pairs = feature.graycomatrix(
        _bytes(normalised(picture)), _DISTANCES, np.radians(_DEGREES), symmetric=True, normed=True
    )
    return np.ravel([feature.graycoprops(pairs, name) for name in _TEXTURES])


def lbp(picture: np.ndarray) -> np.ndarray:
    patterns = feature.local_binary_pattern(_bytes(_sized(picture, 128)), 24, 3, "uniform")
    return np.bincount(patterns.astype(int).ravel(), minlength=len(LBP)) / patterns.size


def hog(picture: np.ndarray) -> np.ndarray:
    return feature.hog(_sized(picture, 64), orientations=9, pixels_per_cell=(8, 8), cells_per_block=(2, 2))


def hu(picture: np.ndarray) -> np.ndarray:
    light = normalised(picture)
    if not light.any():
        return np.zeros(len(HU))
    moments = measure.moments_hu(measure.moments_normalized(measure.moments_central(light)))
    return -np.sign(moments) * np.log10(np.abs(moments) + 1e-10)


def zernike(picture: np.ndarray) -> np.ndarray:
    return np.abs(_zernike_basis() @ _sized(picture, 128).ravel())


@cache
def _zernike_basis() -> np.ndarray:
    y, x = (np.indices((128, 128)).reshape(2, -1) + 0.5) / 64 - 1
    radius, angle, rows = np.hypot(x, y), np.arctan2(y, x), []
    for n, m, part in _ORDERS:
        half = (n - m) // 2
        radial = sum(
            (-1) ** k * comb(n - k, k) * comb(n - 2 * k, half - k) * radius ** (n - 2 * k) for k in range(half + 1)
        )
        rows.append((n + 1) / np.pi / 64**2 * radial * getattr(np, part)(m * angle) * (radius <= 1))
    return np.array(rows)
