"""Polygons, as rows of x, y."""

import numpy as np


def area_of(polygon: np.ndarray) -> float:
    x, y = (polygon - polygon[:1]).T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)


def clipped(polygon: np.ndarray, convex: np.ndarray) -> np.ndarray:
    """The part of a polygon within a convex one (Sutherland and Hodgman)."""
    for start, end in zip(convex, np.roll(convex, -1, axis=0), strict=True):
        normal = np.array([start[1] - end[1], end[0] - start[0]])
        side = (polygon - start) @ normal * np.sign((convex.mean(axis=0) - start) @ normal)
        if (side >= 0).all():
            continue
        before, previous = np.roll(side, 1), np.roll(polygon, 1, axis=0)
        crosses = before * side < 0
        crossing = previous + (polygon - previous) * (before / np.where(crosses, before - side, 1))[:, None]
        polygon = np.stack([crossing, polygon], axis=1)[np.column_stack([crosses, side >= 0])]
    return polygon
