"""The contents of a layout file as flat arrays, independent of its format. Lengths are in database units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

# A repetition is a range of rows in `Library.lattices`. A row has the offset (x, y), the column step (x, y), the row
# step (x, y), the column count and the row count. Row 0 is a single copy.
SINGLE_COPY = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0)
NO_REPETITION = (0, 1)


@dataclass(frozen=True)
class Shapes:
    """Polygon outlines or path centre lines."""

    cell: np.ndarray  # index of the cell that holds each shape
    layer: np.ndarray  # see `encode_layer`
    repetition: np.ndarray  # (shapes, 2): start and stop row
    point_count: np.ndarray
    points: np.ndarray  # (vertices, 2), float64

    @property
    def point_start(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.point_count))

    def select(self, indices: np.ndarray) -> "Shapes":
        point_count = self.point_count[indices]
        points = self.points.take(expand_ranges(self.point_start[indices], point_count), axis=0)
        return Shapes(self.cell[indices], self.layer[indices], self.repetition[indices], point_count, points)

    def replace_points(self, point_count: np.ndarray, points: np.ndarray) -> "Shapes":
        return replace(self, point_count=point_count, points=points)

    @classmethod
    def concatenate(cls, parts: Sequence["Shapes"]) -> "Shapes":
        return cls(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class References:
    """Placements of cells in other cells."""

    cell: np.ndarray  # index of the parent
    child: np.ndarray
    matrix: np.ndarray  # (references, 6): xx, xy, x0, yx, yy, y0
    repetition: np.ndarray  # (references, 2): start and stop row


@dataclass(frozen=True)
class Library:
    database_unit_um: float
    cell_names: list[str]
    defined_count: int  # the cells from this index on are referenced but not defined
    polygons: Shapes  # paths included
    references: References
    lattices: np.ndarray  # (rows, 8)


def encode_layer[Number: (int, np.ndarray)](number: Number, datatype: Number) -> Number:
    """Return one integer that sorts as (number, datatype) does."""
    return number << 32 | datatype


def decode_layer(key: int) -> tuple[int, int]:
    return divmod(int(key), 1 << 32)


def expand_ranges(starts: np.ndarray, counts: np.ndarray, step: int = 1) -> np.ndarray:
    """Concatenate `start + step * arange(count)` over all ranges."""
    indices = np.repeat(starts - step * (np.cumsum(counts) - counts), counts)
    indices += np.arange(0, step * len(indices), step)
    return indices


def build_matrices(
    origin: np.ndarray, magnification: np.ndarray, angle_degrees: np.ndarray, is_mirrored: np.ndarray
) -> np.ndarray:
    """Return rows of `References.matrix`. The mirroring is about the x axis and precedes the rotation."""
    if (is_invalid := ~((magnification > 0) & np.isfinite(magnification) & np.isfinite(angle_degrees))).any():
        index = is_invalid.argmax()
        raise ValueError(f"a reference has magnification {magnification[index]:g} and angle {angle_degrees[index]:g}")
    angle = np.radians(angle_degrees % 360)
    cos, sin = magnification * np.cos(angle).round(15), magnification * np.sin(angle).round(15)
    flip = np.where(is_mirrored, -1, 1)
    return np.column_stack([cos, -sin * flip, origin[:, 0], sin, cos * flip, origin[:, 1]])


def index_cell_names(defined: Sequence[bytes], referenced: Sequence[bytes]) -> tuple[list[str], np.ndarray]:
    """Return all names, the defined ones first, and the index of each referenced name."""
    indices: dict[bytes, int] = {}
    for index, name in enumerate(defined):
        if indices.setdefault(name, index) != index:
            raise ValueError(f"the cell {decode_name(name)!r} is defined twice")
    children = np.array([indices.setdefault(name, len(indices)) for name in referenced], np.int64)
    return [decode_name(name) for name in indices], children


def decode_name(name: bytes) -> str:
    """Both formats specify ASCII, but editors write UTF-8 or Latin-1."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("latin-1")
