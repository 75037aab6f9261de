"""Image pyramids of a photo and of a layout, for the pose search."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np

from wafertool.compute.blocks import map_blocks
from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.layout.design import Design
from wafertool.registration.orientation_field import (
    FILTER_RADIUS_PX,
    compute_orientation_field,
    normalize_locally,
    to_channels,
    to_complex,
)


@dataclass(frozen=True)
class OrientationField:
    values: np.ndarray  # complex64 (y, x)
    to_px: np.ndarray  # from the pyramid's units to pixels of `values`


@dataclass(frozen=True)
class Pyramid:
    """An image at resolutions that halve. Its units are photo px for a photo, and µm for a layout."""

    base: np.ndarray  # (channel, y, x)
    to_base: np.ndarray  # from units to pixels of `base`
    valid: np.ndarray  # bool (y, x)

    @property
    def base_pixel(self) -> float:
        """The side of a pixel of `base`, in units."""
        return 1 / affine.get_scale(self.to_base)

    @cached_property
    def levels(self) -> list["Pyramid"]:
        if min(self.valid.shape) < 48:
            return [self]
        rows, columns = (side // 2 for side in self.valid.shape)

        def halve(channel: np.ndarray) -> np.ndarray:
            return cv2.resize(channel[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)

        base, valid = np.stack([halve(channel) for channel in self.base]), halve(self.valid * np.uint8(255)) == 255
        return [self, *Pyramid(base, affine.scaling(0.5) @ self.to_base, valid).levels]

    @cached_property
    def orientation_field(self) -> np.ndarray:
        kernel = np.ones((FILTER_RADIUS_PX + 1,) * 2, np.uint8)
        return compute_orientation_field(self.base, cv2.erode(self.valid.view(np.uint8), kernel) > 0)

    def select_level(self, max_pixel: float) -> "Pyramid":
        """The coarsest level whose pixels are at most `max_pixel` units wide, or else the base."""
        index = math.floor(math.log2(max_pixel / self.base_pixel) + 1e-6)
        return self.levels[min(max(index, 0), len(self.levels) - 1)]

    def sample_field(self, pixel: float, box: np.ndarray) -> OrientationField:
        """The normalized field over `box`, at about `pixel` units a pixel. Finer edges are averaged as texture."""
        level = self.select_level(pixel / 2)
        window = Window.around(affine.apply(level.to_base, affine.box_corners(box))) & Window.of(level.valid.shape)
        rows, columns = (max(1, round(side * level.base_pixel / pixel)) for side in window.shape)
        resized = cv2.resize(
            to_channels(level.orientation_field[window.index]), (columns, rows), interpolation=cv2.INTER_AREA
        )
        scaling = affine.scaling(columns / window.shape[1], rows / window.shape[0])
        to_px = scaling @ affine.translation(-window.left, -window.top) @ level.to_base
        return OrientationField(normalize_locally(to_complex(resized)), to_px)

    def warp(self, to_px: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Resample all channels through `to_px`, which maps units to pixels of the (channel, y, x) result."""
        level = self.select_level(1.3 / affine.get_scale(to_px))
        matrix = affine.for_opencv(to_px @ np.linalg.inv(level.to_base))
        return np.stack([cv2.warpAffine(channel, matrix, shape[::-1]) for channel in level.base])

    def warp_valid(self, to_px: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        level = self.select_level(1.3 / affine.get_scale(to_px))
        matrix = affine.for_opencv(to_px @ np.linalg.inv(level.to_base))
        return cv2.warpAffine(level.valid * np.uint8(255), matrix, shape[::-1]) == 255


def build_layout_pyramid(design: Design, box_um: np.ndarray, pixel_um: float) -> Pyramid:
    """Rasterize `box_um` of the design upright, with a margin, at `pixel_um` a pixel."""
    margin_px, (x0, y0, x1, y1) = 16, box_um
    to_base = affine.translation(margin_px - x0 / pixel_um, margin_px + y1 / pixel_um) @ affine.scaling(
        1 / pixel_um, -1 / pixel_um
    )
    window = Window.of([math.ceil(side / pixel_um) + 2 * margin_px for side in (y1 - y0, x1 - x0)])
    coverage, blocks = np.empty((len(design.layers), *window.shape), np.uint8), window.blocks(512)
    for block, pixels in zip(blocks, map_blocks(partial(design.draw, to_base), blocks, "Rasterizing"), strict=True):
        coverage[block.index] = pixels
    valid = np.full(window.shape, design.known_outside)  # the border of a raster design is not an edge
    valid[window.grown(-margin_px).index] = True
    return Pyramid(coverage, to_base, valid)
