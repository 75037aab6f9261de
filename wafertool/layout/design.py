"""A design is whatever can be drawn, layer by layer, through any affine transform."""

from pathlib import Path
from typing import Protocol

import numpy as np

from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window


class Design(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def layers(self) -> list[str]: ...

    @property
    def bounds_um(self) -> np.ndarray:
        """x0, y0, x1, y1."""

    @property
    def known_outside(self) -> bool:
        """Whether all beyond the bounds is known to be bare."""

    def draw(self, um_to_px: np.ndarray, window: Window) -> np.ndarray:
        """The share of each pixel that each layer covers, 0 to 255, as uint8 (layer, y, x)."""


def open_design(
    path: Path, *, cell: str | None = None, layers: list[str] | None = None, pixel_size: PixelSize | None = None
) -> Design:
    """Open a layout or a raster design. A raster that states no scale is taken to have `pixel_size`."""
    from wafertool.layout.library import is_layout

    if is_layout(path):
        from wafertool.layout.vector import Layout

        return Layout.read(path, cell=cell, layers=layers)
    from wafertool.layout.bitmap import BitmapDesign

    return BitmapDesign.read(path, layers=layers, pixel_size=pixel_size)
