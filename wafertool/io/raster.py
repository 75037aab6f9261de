"""An image that is read a window at a time."""

import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window

MAX_PIXELS = 50e9  # a 300 mm wafer at 1.4 µm a pixel
MAX_DECODED_BYTES = 2 << 30  # what may be decoded in one piece


class Raster(ABC):
    """Pixels as (channel, y, x), upright, with greater values brighter."""

    shape: tuple[int, int, int]
    dtype: np.dtype
    pixel_size: PixelSize | None = None
    picture_height: int | None = None  # the row count above an SEM's data bar, if the metadata states it
    name: str = "the image"  # for messages

    @property
    def window(self) -> Window:
        return Window.of(self.shape)

    def read(self, window: Window | None = None) -> np.ndarray:
        """A new array of the window's pixels. Outside the image, the nearest pixel is repeated."""
        window = self.window if window is None else window
        height, width = self.shape[1:]
        top, left = min(max(window.top, 0), height - 1), min(max(window.left, 0), width - 1)
        inner = Window(top, left, min(max(window.bottom, top + 1), height), min(max(window.right, left + 1), width))
        pixels = self._read(inner)
        if inner == window:
            return pixels
        rows = np.arange(window.top, window.bottom) - top
        columns = np.arange(window.left, window.right) - left
        return pixels.take(rows, axis=1, mode="clip").take(columns, axis=2, mode="clip")

    @abstractmethod
    def _read(self, window: Window) -> np.ndarray:
        """The pixels of a window that lies inside the image."""


class Target(Protocol):
    """An image that is written a window at a time."""

    def write(self, window: Window, pixels: np.ndarray) -> None: ...


class ArrayRaster(Raster):
    """An array of shape (y, x) or (channel, y, x) that is already in memory."""

    def __init__(self, pixels: np.ndarray, pixel_size: PixelSize | None = None, name: str = "the image") -> None:
        self.pixels = pixels[None] if pixels.ndim == 2 else pixels
        self.shape, self.dtype, self.pixel_size, self.name = self.pixels.shape, pixels.dtype, pixel_size, name

    def _read(self, window: Window) -> np.ndarray:
        return self.pixels[window.index].copy()


class ChunkedRaster(Raster):
    """A file of tiles, strips or chunks. The latest stay decoded, since neighbouring blocks and halos share them."""

    def __init__(self, chunk_shape: tuple[int, int], cache_bytes: int | None = None) -> None:
        channels, height, width = self.shape
        check_size(self.name, height, width)
        self.chunk_shape = chunk_shape
        chunk_bytes = channels * chunk_shape[0] * chunk_shape[1] * self.dtype.itemsize
        if chunk_bytes > MAX_DECODED_BYTES:
            raise WafertoolError(
                f"{self.name}: stored in pieces of {chunk_bytes / 2**30:.1f} GiB, each of which must be decoded whole. "
                "Save it as a tiled TIFF, for example with `vips tiffsave IN OUT --tile --bigtiff`."
            )
        # Three rows of blocks let a pass decode each chunk once. A strip must be kept however wide it is.
        band_bytes = channels * width * 1536 * self.dtype.itemsize
        budget = band_bytes if chunk_shape[1] >= width else min(band_bytes, 128 << 20)
        self._capacity = max(2, -(-(cache_bytes or budget) // chunk_bytes))
        self._chunks: OrderedDict[tuple[int, int], Future] = OrderedDict()
        self._lock = threading.Lock()

    @abstractmethod
    def _decode(self, row: int, column: int) -> np.ndarray:
        """One chunk, as (channel, y, x)."""

    def _chunk(self, row: int, column: int) -> np.ndarray:
        mine: Future = Future()
        with self._lock:
            chunk = self._chunks.setdefault((row, column), mine)
            self._chunks.move_to_end((row, column))
            if len(self._chunks) > self._capacity:
                self._chunks.popitem(last=False)
        if chunk is mine:
            try:
                mine.set_result(self._decode(row, column))
            except BaseException as error:  # other threads are waiting for this chunk
                mine.set_exception(error)
        return chunk.result()

    def _read(self, window: Window) -> np.ndarray:
        height, width = self.chunk_shape
        pixels = np.empty((self.shape[0], *window.shape), self.dtype)
        for part in window.blocks(height, width):
            row, column = part.top // height, part.left // width
            chunk = Window.of(self.chunk_shape, row * height, column * width)
            pixels[part.within(window)] = self._chunk(row, column)[part.within(chunk)]
        return pixels


class OrientedRaster(Raster):
    """A raster as its TIFF or EXIF orientation, 2 to 8, says to show it."""

    def __init__(self, stored: Raster, orientation: int) -> None:
        self.stored, self.dtype, self.name = stored, stored.dtype, stored.name
        self.transposed = orientation >= 5
        self.flip_rows, self.flip_columns = orientation in (3, 4, 6, 7), orientation in (2, 3, 7, 8)
        channels, height, width = stored.shape
        self.shape = (channels, width, height) if self.transposed else stored.shape
        size = stored.pixel_size
        self.pixel_size = PixelSize(size.y_um, size.x_um, size.origin) if size and self.transposed else size
        self.picture_height = stored.picture_height if orientation == 2 else None

    def _read(self, window: Window) -> np.ndarray:
        window = window.transposed if self.transposed else window
        top = self.stored.shape[1] - window.bottom if self.flip_rows else window.top
        left = self.stored.shape[2] - window.right if self.flip_columns else window.left
        pixels = self.stored.read(Window.of(window.shape, top, left))
        pixels = pixels[:, :: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]
        return (pixels.swapaxes(1, 2) if self.transposed else pixels).copy()


def upright(stored: Raster, orientation: int) -> Raster:
    return OrientedRaster(stored, orientation) if 2 <= orientation <= 8 else stored


def check_size(name: str, height: float, width: float) -> None:
    if height * width > MAX_PIXELS:
        raise WafertoolError(
            f"{name}: {width:,.0f} × {height:,.0f} px is past the limit of {MAX_PIXELS / 1e9:.0f} gigapixels. "
            "Check the unit of the pixel size, or take a part."
        )


def check_decoded_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_DECODED_BYTES:
        raise WafertoolError(
            f"{path}: its {byte_count / 2**30:.1f} GiB must be decoded in one piece, and the limit is "
            f"{MAX_DECODED_BYTES >> 30} GiB. Save it as a tiled TIFF, for example with "
            "`vips tiffsave IN OUT --tile --bigtiff`."
        )
