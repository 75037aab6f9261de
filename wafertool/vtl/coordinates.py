"""The fifteen VTL coordinates (Parrish, "Visual Topology of Light"), and its trackers."""

from functools import lru_cache

import cv2
import numpy as np
import scipy.fft

from wafertool.compute.jit import compiled
from wafertool.vtl.borders import borders

NAMES = (
    *("delta_x", "delta_y", "r_v", "mu", "sdi", "rho_r", "x_p", "theta"),
    *("d_s", "nils", "ler", "edge_density", "ds_low", "ds_mid", "ds_high"),
)
TRACKERS = ("mt_cx", "mt_cy", "mt_spread")
TINY = 1e-9


def normalised(picture: np.ndarray) -> np.ndarray:
    low, high = float(picture.min()), float(picture.max())
    return (picture - np.float64(low)) / (high - low + TINY)


def coordinates(picture: np.ndarray) -> np.ndarray:
    """For a grey picture, in the order of NAMES."""
    light = normalised(picture)
    edges = cv2.Canny((255 * light).astype(np.uint8), 30, 90)
    figures = np.empty(len(NAMES))
    _mass(light, figures)
    _slopes(light, edges, figures)
    _frequencies(scipy.fft.rfft2(light), _radii(*light.shape), light.shape[1], figures)
    figures[10] = _waviness(*borders(edges)) / np.hypot(*light.shape)
    return figures


@compiled
def _mass(light: np.ndarray, figures: np.ndarray) -> None:
    """delta_x to x_p."""
    height, width = light.shape
    total = sum_x = sum_y = 0.0
    counts = np.zeros(64)
    for y in range(height):
        for x in range(width):
            value = light[y, x]
            total, sum_x, sum_y = total + value, sum_x + value * x, sum_y + value * y
            counts[min(int(value * 64), 63)] += 1
    centre_x, centre_y, mean = sum_x / (total + TINY), sum_y / (total + TINY), total / light.size
    inertia = radii = squares = crossed = scatter = 0.0
    for y in range(height):
        for x in range(width):
            square, value = (x - centre_x) ** 2 + (y - centre_y) ** 2, light[y, x]
            radius = np.sqrt(square)
            inertia, radii, squares = inertia + value * square, radii + radius, squares + square
            crossed, scatter = crossed + radius * (value - mean), scatter + (value - mean) ** 2
    both = (squares - radii**2 / light.size) * scatter
    shares = counts[counts > 0] / light.size
    figures[0], figures[1] = (centre_x - width / 2) / width, (centre_y - height / 2) / height
    figures[2], figures[3] = inertia / (total * (max(width, height) / 2) ** 2 + TINY), mean
    figures[4], figures[5] = -(shares * np.log2(shares)).sum() / 6, crossed / np.sqrt(both) if both > 0 else 0.0
    figures[6] = (light.argmax() % width - centre_x) / width


@compiled
def _slopes(light: np.ndarray, edges: np.ndarray, figures: np.ndarray) -> None:
    """theta, nils and edge_density, from Sobel's gradient with a mirrored border."""
    height, width = light.shape
    sines = cosines = 0.0
    steepness, count = np.empty(light.size), 0
    for y in range(height):
        up, row, down = light[abs(y - 1)], light[y], light[y + 1 if y + 1 < height else y - 1]
        for x in range(width):
            left, right = abs(x - 1), x + 1 if x + 1 < width else x - 1
            along_x = (up[right] - up[left]) + 2 * (row[right] - row[left]) + (down[right] - down[left])
            along_y = (down[left] - up[left]) + 2 * (down[x] - up[x]) + (down[right] - up[right])
            size = np.sqrt(along_x**2 + along_y**2)
            if size > 0:
                sines, cosines = sines + 2 * along_x * along_y / size, cosines + (along_x**2 - along_y**2) / size
            if edges[y, x]:
                steepness[count] = size / max(row[x], 1e-6)
                count += 1
    figures[7], figures[11] = np.arctan2(sines, cosines) / (2 * np.pi), count / light.size
    figures[9] = min(np.median(steepness[:count]), 10.0) if count else 0.0


@lru_cache(maxsize=8)
def _radii(height: int, width: int) -> np.ndarray:
    """Of the half spectrum's bins, as shares of the greatest."""
    rows = np.minimum(np.arange(height), height - np.arange(height))
    return np.hypot(rows[:, None], np.arange(width // 2 + 1)) / np.hypot(height // 2, width // 2)


@compiled
def _frequencies(spectrum: np.ndarray, radii: np.ndarray, width: int, figures: np.ndarray) -> None:
    """d_s and the three bands."""
    bands, moment = np.zeros(3), 0.0
    for y in range(len(spectrum)):
        for x in range(spectrum.shape[1]):
            power = (spectrum[y, x].real ** 2 + spectrum[y, x].imag ** 2) * (2 if 0 < 2 * x < width else 1)
            bands[min(int(3 * radii[y, x]), 2)] += power
            moment += power * radii[y, x]
    figures[8], figures[12:] = moment / (bands.sum() + TINY), bands / (bands.sum() + TINY)


@compiled
def _waviness(points: np.ndarray, lengths: np.ndarray) -> float:
    """The spread of the outlines' distances from their own moving means."""
    sums = np.zeros((len(points) + 1, 2))
    for index in range(len(points)):
        sums[index + 1, 0], sums[index + 1, 1] = sums[index, 0] + points[index, 0], sums[index, 1] + points[index, 1]
    start, count, total, squares = 0, 0, 0.0, 0.0
    for length in lengths:
        window = max(3, length // 10)
        for index in range(start + window // 2, start + length - window // 2 if length >= 8 else 0):
            first = index - window // 2
            x = points[index, 0] - (sums[first + window, 0] - sums[first, 0]) / window
            y = points[index, 1] - (sums[first + window, 1] - sums[first, 1]) / window
            count, total, squares = count + 1, total + np.sqrt(x * x + y * y), squares + x * x + y * y
        start += length
    return np.sqrt(max(squares / count - (total / count) ** 2, 0.0)) if count >= 10 else 0.0


def trackers(picture: np.ndarray) -> np.ndarray:
    """The mean offset of the centroids of 4 × 4 tiles from their middles, in tiles, and the scatter of those."""
    tiles = [tile for band in np.array_split(normalised(picture), 4) for tile in np.array_split(band, 4, axis=1)]
    offsets = np.array(
        [
            [
                np.average(np.arange(len(sums)) + 0.5, weights=sums) / len(sums) - 0.5
                for sums in (tile.sum(0), tile.sum(1))
            ]
            for tile in tiles
            if tile.any()
        ]
        or [[0.0, 0.0]]
    )
    return np.append(offsets.mean(axis=0), np.sqrt(offsets.var(axis=0).sum()))


def perona_malik(picture: np.ndarray, iterations: int = 10, edge: float = 30.0) -> np.ndarray:
    """Smoothing that stops at edges, for a picture in 0 to 255."""
    picture = picture.astype(np.float32)
    for _ in range(iterations):
        steps = np.diff(picture, axis=0), np.diff(picture, axis=1)
        down, right = (0.2 * step * np.exp(-((step / edge) ** 2)) for step in steps)
        picture[:-1] += down
        picture[1:] -= down
        picture[:, :-1] += right
        picture[:, 1:] -= right
    return picture
