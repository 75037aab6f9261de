"""Reading a large image twice, at the same few places, for the price of once."""

import numpy as np

from wafertool.geometry.windows import Window
from wafertool.io.raster import Raster

MAX_PIXELS = 25e6
CELL_PX = 128


class RecallingRaster(Raster):
    """Keeps the windows that it is told to, and serves any read that lies within one from memory."""

    def __init__(self, image: Raster) -> None:
        self.image, self.shape, self.dtype = image, image.shape, image.dtype
        self.pixel_size, self.name = image.pixel_size, image.name
        self._kept: dict[Window, list[tuple[Window, np.ndarray]]] = {}
        self._pixels = 0

    def __reduce__(self) -> tuple:
        return RecallingRaster, (self.image,)

    def keep(self, window: Window) -> None:
        if (window := window & self.window) and max(window.shape) <= CELL_PX and self._pixels < MAX_PIXELS:
            self._pixels += window.shape[0] * window.shape[1]
            kept = window, self.image.read(window)
            for cell in window.cells(CELL_PX).blocks(1):
                self._kept.setdefault(cell, []).append(kept)

    def _read(self, window: Window) -> np.ndarray:
        for kept, pixels in self._kept.get(Window.of((1, 1), window.top // CELL_PX, window.left // CELL_PX), ()):
            if kept & window == window:
                return pixels[window.within(kept)].copy()
        return self.image.read(window)
