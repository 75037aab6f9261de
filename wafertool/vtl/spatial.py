"""Named features of a wafer map that depend neither on its count of dies nor on how it is turned or mirrored.

The map is first resampled by area onto one grid, on which the wafer is the unit disc. Lengths are in its radii.
"""

from functools import cache, lru_cache
from itertools import product

import cv2
import numpy as np
from scipy import fft

from wafertool.io.maps import FAIL, NO_DIE

GRID = 64
RINGS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.87, 0.93, 2)
ZONES = {"inner": (0.12, 0.4), "middle": (0.35, 0.72), "outer": (0.72, 0.9), "rim": (0.9, 2)}
ARCS = {"narrow": 9, "wide": 28}  # σ, in degrees
SCALES = {"fine": 1.3, "medium": 2.6, "coarse": 5.0}  # σ, in cells
LINES = {"short": 3.5, "long": 8.0}
BEARINGS, PADDED = 48, 80

_Y, _X = (np.indices((GRID, GRID), np.float32) + 0.5) / (GRID / 2) - 1
_RADIUS, _ANGLE = np.hypot(_X, _Y), np.arctan2(_Y, _X)
_IN_ZONE = np.array([(low <= _RADIUS) & (high > _RADIUS) for low, high in ZONES.values()])


def spatial(dies: np.ndarray) -> dict[str, float]:
    """For a map of NO_DIE, PASS and FAIL."""
    rows, columns = (np.flatnonzero((dies != NO_DIE).any(axis=axis)) for axis in (1, 0))
    dies = dies[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    present = (dies != NO_DIE).astype(np.uint8)
    outermost = present - cv2.erode(present, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)), borderValue=0)
    failed = dies == FAIL
    planes = np.stack([present, failed, outermost, failed * outermost]).astype(np.float32)
    wafer, fails, edge, edge_fails = _areas(len(dies)) @ planes @ _areas(dies.shape[1]).T
    rate = float(fails.sum() / wafer.sum())
    usual = float(np.median((_blurred(fails, 4) / (_blurred(wafer, 4) + 1e-6))[wafer > 0.5]))

    found = {"fail_rate": rate, "usual_rate": usual, "edge_rate": edge_fails.sum() / edge.sum()}
    found |= _radial(wafer, fails, usual)
    found |= _angular(np.vstack([wafer * _IN_ZONE, edge[None]]), np.vstack([fails * _IN_ZONE, edge_fails[None]]), usual)
    for name, sigma in SCALES.items():
        found |= _hot_spots(name, sigma, wafer, fails, usual, edge)
    # How failing dies lie among their own neighbours tells a thin scratch from a blot, however small the dies are.
    neighbours = cv2.boxFilter(planes[1], -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT) - 1
    found |= _contacts(failed, neighbours, outermost, rate)
    # Dies at the very edge often fail, and would pass for a curved scratch.
    inner, inner_fails = wafer - edge, fails - edge_fails
    for name, length in LINES.items():
        found |= _lines(name, length, inner, inner_fails)
    for name, (on, marked) in {"chain": (wafer, fails), "inner_chain": (inner, inner_fails)}.items():
        strong = marked > min(0.45, 0.45 * float(np.quantile(marked[marked > 1e-3], 0.9)) if marked.max() > 1e-3 else 1)
        found |= _clusters(name, strong, marked, on, edge)
    return found


@cache
def names() -> tuple[str, ...]:
    return tuple(spatial(np.full((9, 9), FAIL, np.uint8)))


@lru_cache(maxsize=256)
def _areas(count: int) -> np.ndarray:
    """(cell, die): the share of each cell that each die covers."""
    borders = np.arange(count + 1) * GRID / count
    return np.diff((borders - np.arange(GRID)[:, None]).clip(0, 1), axis=1).astype(np.float32)


def _blurred(plane: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(plane, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)


def _excess(rate: np.ndarray | float, usual: float) -> np.ndarray:
    """Over the usual rate, on a scale on which chance scatters alike at any rate."""
    return np.arcsin(np.sqrt(np.clip(rate, 0, 1))) - np.arcsin(np.sqrt(min(usual, 1)))


@cache
def _ring_of() -> np.ndarray:
    return np.digitize(_RADIUS, RINGS).ravel() - 1


def _radial(wafer: np.ndarray, fails: np.ndarray, usual: float) -> dict[str, float]:
    failing, area = (np.bincount(_ring_of(), each.ravel()) for each in (fails, wafer))
    excess = _excess((failing + 0.01 * usual) / (area + 0.01), usual)
    found = {f"ring_{round(100 * inner):02d}": value for inner, value in zip(RINGS, excess, strict=False)}
    return found | {"ring_peak": excess[:-2].max(), "ring_peak_over_centre": excess[2:-3].max() - excess[:2].mean()}


@cache
def _arc_weights() -> np.ndarray:
    apart = np.cos(_ANGLE.ravel() - np.arange(BEARINGS)[:, None] * (2 * np.pi / BEARINGS)) - 1
    weights = np.exp(apart / np.radians(list(ARCS.values()))[:, None, None] ** 2).reshape(-1, GRID**2)
    return np.where(weights > 1e-6, weights, 0).astype(np.float32)


def _angular(wafer: np.ndarray, fails: np.ndarray, usual: float) -> dict[str, float]:
    """The rate around each zone, and last around the outermost dies: where it is worst, typical and best."""
    failing, area = (np.vstack([fails, wafer]).reshape(-1, GRID**2) @ _arc_weights().T).reshape(2, -1, BEARINGS)
    excess = np.sort(_excess((failing + 0.01 * usual) / (area + 0.01), usual))
    ranks = {"worst": -1, "upper": 3 * BEARINGS // 4, "median": BEARINGS // 2, "lower": BEARINGS // 6}
    labels = map("_".join, product([*ZONES, "edge"], ARCS, ranks))
    return dict(zip(labels, excess[:, list(ranks.values())].ravel().tolist(), strict=True))


def _hot_spots(
    scale: str, sigma: float, wafer: np.ndarray, fails: np.ndarray, usual: float, edge: np.ndarray
) -> dict[str, float]:
    near = _blurred(wafer, sigma)
    # At the rim fewer dies are in view, and chance goes further.
    excess = _excess(_blurred(fails, sigma) / (near + 1e-6), usual) * np.sqrt(near) * (wafer > 0.3)
    scatter = float(np.median(np.abs(excess[wafer > 0.3]))) + 0.01
    peak = float(excess.max())
    top = (excess - 0.9 * peak).clip(0) + 1e-12
    found = {"peak": peak, "scatter": scatter, "clarity": np.log1p(max(peak, 0) / scatter)}
    found |= {"peak_radius": np.average(_RADIUS, weights=top), "centre": excess[_RADIUS < 0.12].mean()}
    found |= {
        "inner_peak": excess[(_RADIUS > 0.25) & (_RADIUS < 0.75)].max(),
        "outer_peak": excess[_RADIUS > 0.88].max(),
    }
    spots = _clusters(scale, excess > max(0.62 * peak, 1e-3), excess, wafer, edge)
    return {f"{scale}_{name}": value for name, value in found.items()} | spots


def _contacts(failed: np.ndarray, neighbours: np.ndarray, outermost: np.ndarray, rate: float) -> dict[str, float]:
    """The failing dies that touch others: over the whole map, and in the largest group of them."""
    found = dict.fromkeys(
        ("clumping", "group_share", "group_neighbours", "group_on_edge", "group_slimness", "group_lead"), 0.0
    )
    if failed.any():
        labels = cv2.connectedComponents(failed.astype(np.uint8))[1]
        sizes = np.bincount(labels.ravel())[1:]
        own = np.isin(labels, np.flatnonzero(sizes == sizes.max()) + 1)  # all that tie, as no order is the right one
        width = max(
            cv2.minEnclosingCircle(cv2.findNonZero((labels == each + 1).astype(np.uint8)))[1]
            for each in np.flatnonzero(sizes == sizes.max())[:16]
        )
        figures = (
            neighbours[failed].mean() / 8 - rate,
            np.sqrt(sizes.max() / sizes.sum()),
            neighbours[own].mean() / 8,
            outermost[own].mean(),
            np.log((2 * width + 1) ** 2 / sizes.max()),
            np.log(sizes.max() / np.sort(np.append(sizes, [1] * 5))[-5:-1].mean()),
        )
        found = dict(zip(found, figures, strict=True))
    return found


_SHAPE = ("area", "radius", "nearest", "farthest", "offset", "length", "width", "thickness", "edge_contact", "rate")


def _clusters(
    prefix: str, marked: np.ndarray, strength: np.ndarray, wafer: np.ndarray, edge: np.ndarray
) -> dict[str, float]:
    """The strongest group of marked cells, and how it compares with the others."""
    count, labels = cv2.connectedComponents(marked.astype(np.uint8))
    if count == 1:
        return dict.fromkeys((f"{prefix}_{name}" for name in (*_SHAPE, "share", "second", "total_area")), 0.0)
    masses = np.bincount(labels.ravel(), strength.ravel())[1:]
    # Of groups that are as strong, the one nearest the centre counts, wherever it lies in the picture.
    ranks = masses * (1 - 1e-3 * np.bincount(labels.ravel(), _RADIUS.ravel())[1:] / np.bincount(labels.ravel())[1:])
    own = labels == ranks.argmax() + 1
    x, y, radius = _X[own], _Y[own], _RADIUS[own]
    centre_x, centre_y = x.mean(), y.mean()
    x, y = x - centre_x, y - centre_y
    mean, apart = (x @ x + y @ y) / (2 * len(x)), np.hypot(x @ x - y @ y, 2 * x @ y) / (2 * len(x))
    shape = (
        np.sqrt(len(x) / wafer.sum().clip(1)),
        *(radius.mean(), radius.min(), radius.max(), np.hypot(centre_x, centre_y)),
        *(4 * np.sqrt(max(mean + way * apart, 0)) for way in (1, -1)),
        cv2.blur(own.astype(np.float32), (5, 5), borderType=cv2.BORDER_CONSTANT)[own].mean(),
        np.sqrt(edge[own].sum() / edge.sum()),
        strength[own].mean(),
    )
    found = dict(zip(_SHAPE, shape, strict=True)) | {"share": masses.max() / masses.sum()}
    found |= {"second": np.sort(masses)[-2] / masses.max() if count > 2 else 0.0}
    found["total_area"] = np.sqrt(marked.sum() / wafer.sum().clip(1))
    return {f"{prefix}_{name}": value for name, value in found.items()}


@cache
def _line_filters(length: float) -> np.ndarray:
    """For each direction, the spectra of a thin bar less the mean of its flanks, and of half their difference."""
    y, x = np.meshgrid(*[np.fft.fftfreq(PADDED, 1 / PADDED)] * 2, indexing="ij")
    count = 8 if length < 5 else 16
    turns = np.arange(count)[:, None, None] * np.pi / count
    along, across = x * np.cos(turns) + y * np.sin(turns), y * np.cos(turns) - x * np.sin(turns)
    bars = (
        np.exp(-((along / length) ** 2 + ((across - at) / width) ** 2) / 2)
        for at, width in ((0, 0.8), (4, 1.5), (-4, 1.5))
    )
    bar, left, right = (each / each.sum((1, 2), keepdims=True) for each in bars)
    return fft.rfft2([bar - (left + right) / 2, (left - right) / 2]).astype(np.complex64)


def _lines(name: str, length: float, wafer: np.ndarray, fails: np.ndarray) -> dict[str, float]:
    """How far the best straight bar stands above the higher of its two flanks."""
    centred = fails - wafer * (fails.sum() / max(wafer.sum(), 1e-6))
    ridge, step = fft.irfft2(fft.rfft2(centred, (PADDED, PADDED)) * _line_filters(length))[..., :GRID, :GRID]
    ridges = (ridge - np.abs(step)) * (wafer > 0.3)
    best, scatter = (
        ridges.max(axis=0),
        float(np.sqrt(np.square(ridges).sum() / len(ridges) / max(wafer.sum(), 1))) + 2e-3,
    )
    peak = float(best.max())
    top = (best - 0.9 * peak).clip(0) + 1e-12
    found = {"peak": np.sqrt(max(peak, 0)), "clarity": peak / scatter, "radius": np.average(_RADIUS, weights=top)}
    found["sharpness"] = np.average(best - ridges.mean(axis=0), weights=top) / (peak + 1e-3)
    track = _clusters("track", best > max(0.6 * peak, 1e-3), best, wafer, wafer + 1e-6)
    found |= {key: track[f"track_{key}"] for key in ("length", "width", "share")}
    return {f"{name}_line_{key}": value for key, value in found.items()}
