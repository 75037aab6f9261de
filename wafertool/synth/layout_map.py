"""The layout position of every sample of a tile, which places shapes exactly under stage errors and distortion."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.synth.microscope import Microscope
from wafertool.synth.process import SUPERSAMPLING


@dataclass(frozen=True)
class LayoutMap:
    microscope: Microscope
    window: Window  # in photo pixels; the arrays are supersampled
    pixel_size_um: float

    @cached_property
    def xy_um(self) -> np.ndarray:
        """The positions, shaped (2, y, x)."""
        fine_window = self.window.scaled(SUPERSAMPLING)
        xy_um = np.zeros((2, *fine_window.shape), np.float32)  # a halo may reach beyond the last field
        for field, part in self.microscope.parts(self.window, extend=True):
            ideal_px = self.microscope.undistort(field, get_sample_positions(part))
            positions = affine.apply(np.linalg.inv(field.um_to_px), ideal_px)
            xy_um[part.scaled(SUPERSAMPLING).within(fine_window)] = np.moveaxis(positions, 2, 0)
        return xy_um

    @cached_property
    def bounds_um(self) -> np.ndarray:
        return np.concatenate([self.xy_um.min(axis=(1, 2)), self.xy_um.max(axis=(1, 2))])

    def intersects(self, box_um: np.ndarray) -> bool:
        return bool((box_um[:2] < self.bounds_um[2:]).all() and (box_um[2:] > self.bounds_um[:2]).all())

    def compute_depth_px(self, box_um: np.ndarray) -> np.ndarray:
        """Return the signed distance to the nearest side of `box_um`, positive inside."""
        (x, y), (x0, y0, x1, y1) = self.xy_um, box_um.tolist()
        return np.minimum(np.minimum(x - x0, x1 - x), np.minimum(y - y0, y1 - y)) / self.pixel_size_um

    def rasterize_polygon(self, outline_um: np.ndarray) -> np.ndarray:
        """Return a uint8 mask that is 1 inside the polygon."""
        origin_um, scale = outline_um.min(axis=0), SUPERSAMPLING / self.pixel_size_um
        outline = np.rint((outline_um - origin_um) * scale).astype(np.int32)
        mask = cv2.fillPoly(np.zeros(outline.max(axis=0)[::-1] + 1, np.uint8), [outline], 1)
        x, y = ((self.xy_um - origin_um[:, None, None]) * scale).clip(-2, 30_000).astype(np.float32)
        return cv2.remap(mask, x, y, cv2.INTER_NEAREST)


def get_sample_positions(window: Window) -> np.ndarray:
    """Return the photo position of each supersampled point of `window`, shaped (y, x, 2)."""
    fine = window.scaled(SUPERSAMPLING)
    x, y = np.meshgrid(np.arange(fine.left, fine.right), np.arange(fine.top, fine.bottom))
    return (np.stack([x, y], axis=-1) + 0.5) / SUPERSAMPLING
