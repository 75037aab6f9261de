"""Affine transforms as 3 × 3 matrices over (x, y, 1), so that `@` composes them."""

import numpy as np
from numpy.typing import ArrayLike


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def scaling(x: float, y: float | None = None) -> np.ndarray:
    return np.diag([x, x if y is None else y, 1.0])


def rotation(degrees: float) -> np.ndarray:
    """Turns the x axis toward the y axis."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def from_rows(rows: ArrayLike) -> np.ndarray:
    """Completes a 2 × 3 matrix."""
    return np.vstack([np.asarray(rows, float), [0, 0, 1]])


def apply(matrix: np.ndarray, points_xy: ArrayLike) -> np.ndarray:
    return np.asarray(points_xy, float) @ matrix[:2, :2].T + matrix[:2, 2]


def box_corners(box: ArrayLike) -> np.ndarray:
    x0, y0, x1, y1 = np.asarray(box, float)
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])


def bounds(points_xy: np.ndarray) -> np.ndarray:
    """The box x0, y0, x1, y1 around the points."""
    return np.concatenate([points_xy.min(axis=0), points_xy.max(axis=0)])


def for_opencv(matrix: np.ndarray) -> np.ndarray:
    """The same pixel-to-pixel transform for OpenCV, whose first pixel's centre is (0, 0) and not (0.5, 0.5)."""
    return (translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5))[:2]


def is_mirrored(layout_to_photo: np.ndarray) -> bool:
    # An upright photo already flips y, which points up in a layout.
    return bool(np.linalg.det(layout_to_photo) > 0)


def rotation_degrees(layout_to_photo: np.ndarray) -> float:
    """How far the layout appears turned anticlockwise, after any mirroring of its x axis."""
    up_x, up_y = layout_to_photo[:2, 1]
    return float(np.degrees(np.arctan2(-up_x, -up_y)))


def get_scale(matrix: np.ndarray) -> float:
    """The factor by which lengths grow, as the geometric mean over both axes."""
    return float(np.sqrt(abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0])))
