"""Rectangles of whole pixels, and grids of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class Window:
    """Rows top to bottom and columns left to right, ends excluded. It may reach outside an image."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, shape: Sequence[int], top: float = 0, left: float = 0) -> "Window":
        """The window of an array whose last two axes are y and x."""
        top, left = math.floor(top), math.floor(left)
        return cls(top, left, top + int(shape[-2]), left + int(shape[-1]))

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @classmethod
    def around(cls, points_xy: np.ndarray) -> "Window":
        (left, top), (right, bottom) = np.floor(points_xy.min(axis=0)), np.ceil(points_xy.max(axis=0))
        return cls(int(top), int(left), int(bottom), int(right))

    @property
    def box(self) -> tuple[float, float, float, float]:
        return float(self.left), float(self.top), float(self.right), float(self.bottom)

    @property
    def transposed(self) -> "Window":
        return Window(self.left, self.top, self.right, self.bottom)

    @property
    def centre_xy(self) -> np.ndarray:
        return np.array([self.left + self.right, self.top + self.bottom]) / 2

    @property
    def corners_xy(self) -> np.ndarray:
        left, top, right, bottom = self.left, self.top, self.right, self.bottom
        return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)

    @property
    def index(self) -> tuple:
        """Selects this window from a whole image."""
        return ..., slice(self.top, self.bottom), slice(self.left, self.right)

    def within(self, outer: "Window") -> tuple:
        """Selects this window from an array that holds `outer`."""
        return Window.of(self.shape, self.top - outer.top, self.left - outer.left).index

    def grown(self, margin: int) -> "Window":
        return Window(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def scaled(self, factor: int) -> "Window":
        return Window(self.top * factor, self.left * factor, self.bottom * factor, self.right * factor)

    def cells(self, size: int) -> "Window":
        """The cells that this window touches, on a grid of `size` px that starts at the origin."""
        return Window(self.top // size, self.left // size, -(-self.bottom // size), -(-self.right // size))

    def blocks(self, height: int, width: int | None = None) -> list["Window"]:
        """The parts of this window on a grid that starts at the origin, row by row."""
        rows = range(self.top // height * height, self.bottom, height)
        columns = range(self.left // (width := width or height) * width, self.right, width)
        return [self & Window.of((height, width), top, left) for top in rows for left in columns]

    def cut(self, rows: Sequence[int], columns: Sequence[int]) -> Iterator["Window"]:
        """The parts of this window between the given rows and columns."""
        ys = [self.top, *(y for y in rows if self.top < y < self.bottom), self.bottom]
        xs = [self.left, *(x for x in columns if self.left < x < self.right), self.right]
        return (Window(top, left, bottom, right) for top, bottom in pairwise(ys) for left, right in pairwise(xs))

    def __and__(self, other: "Window") -> "Window":
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Window(top, left, max(top, min(self.bottom, other.bottom)), max(left, min(self.right, other.right)))

    def __bool__(self) -> bool:
        return self.bottom > self.top and self.right > self.left
