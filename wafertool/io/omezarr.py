"""OME-Zarr: 0.5 is written; 0.4, 0.5 and plain Zarr arrays are read."""

from dataclasses import replace
from pathlib import Path

import google_crc32c
import numpy as np
import zarr
from numcodecs import Blosc
from zarr.codecs import BloscCodec, Crc32cCodec

from wafertool.errors import WafertoolError, reading
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.io.axes import CHANNEL_AXES, Axes, StackMode, check_single_frame
from wafertool.io.ngff import ZarrImage, list_image_stores, open_zarr_image
from wafertool.io.raster import ChunkedRaster, Raster

CHUNK_PX = 512
MAIN = "0"  # the path of an artifact's image; its companions have names
CODECS = [BloscCodec, Crc32cCodec]


def open_zarr_frames(path: Path, mode: StackMode) -> list[Raster]:
    with reading(path, "a Zarr image"):
        images = [open_zarr_image(store) for store in list_image_stores(path)]
    if mode == "layers":
        images = [replace(image, axes=image.axes.relabel_pages_as_channels()) for image in images]
    frames = [(image, index) for image in images for index in image.axes.iterate_frames()]
    phrases = [f"{len(images)} series (positions)"] if len(images) > 1 else []
    check_single_frame(path, len(frames), phrases + images[0].axes.describe_stack(), mode)
    return [ZarrFrameRaster(image, index, str(path)) for image, index in frames]


class ZarrFrameRaster(ChunkedRaster):
    """The frame of `image` at `index`, which is one of `image.axes.iterate_frames()`."""

    def __init__(self, image: ZarrImage, index: tuple[int | slice, ...], name: str) -> None:
        self.image, self.index, self.name = image, index, name
        self.path, self.array, axes = image.path, image.array, image.axes
        self.pixel_size, self.picture_height = image.pixel_size, (image.record or {}).get("picture_rows")
        self.dtype = np.dtype(np.uint8 if self.array.dtype == bool else self.array.dtype).newbyteorder("=")
        # Other writers omit blank chunks. Ours stores them all, so that a missing chunk is an error.
        self.stores_every_chunk = image.record is not None
        self.has_our_codecs = (
            not (self.array.filters or self.array.shards) and list(map(type, self.array.compressors)) == CODECS
        )
        channel_count = 3 if axes.get_length("S") == 4 else axes.get_length(*CHANNEL_AXES)  # without alpha
        self.shape = (channel_count, axes.get_length("Y"), axes.get_length("X"))
        self.y_axis, self.x_axis = axes.names.index("Y"), axes.names.index("X")
        super().__init__((self.array.chunks[self.y_axis], self.array.chunks[self.x_axis]))

    def __reduce__(self) -> tuple:
        return _reopen_frame, (self.path.absolute(), self.array.path or None, self.image.axes, self.index, self.name)

    def _decode(self, row: int, column: int) -> np.ndarray:
        chunk = _chunk_path(self.path, self.array, row, column) if self.stores_every_chunk else None
        if chunk and not chunk.exists():
            raise WafertoolError(f"{chunk}: this chunk is lost. Copy {self.path.name} again, or make it anew.")
        with reading(self.path, f"a Zarr image, at the chunk in row {row} and column {column}"):
            if chunk and self.has_our_codecs:
                return _unpacked(chunk.read_bytes()).view(self.dtype).reshape(-1, *self.chunk_shape)
            window = Window.of(self.chunk_shape, row * self.chunk_shape[0], column * self.chunk_shape[1])
            index = list(self.index)
            index[self.y_axis], index[self.x_axis] = window.index[1:]
            pixels = self.image.axes.transpose_to_cyx(np.asarray(self.array[tuple(index)]))[: self.shape[0]]
        return pixels * np.uint8(255) if pixels.dtype == bool and not self.stores_every_chunk else pixels


class ZarrRaster(ZarrFrameRaster):
    """The image of an artifact, or its auxiliary array called `array`."""

    def __init__(self, path: Path, array: str | None = None) -> None:
        with reading(path, "a Zarr image"):
            image = open_zarr_image(path, array)
        super().__init__(image, next(image.axes.iterate_frames()), str(path))


def _reopen_frame(path: Path, array: str | None, axes: Axes, index: tuple[int | slice, ...], name: str) -> Raster:
    with reading(path, "a Zarr image"):
        return ZarrFrameRaster(replace(open_zarr_image(path, array), axes=axes), index, name)


def _chunk_path(store: Path, array: zarr.Array, row: int, column: int) -> Path:
    return store / array.path / array.metadata.encode_chunk_key((0, row, column)[-array.ndim :])


# zarr passes every chunk through one event loop, which many threads then wait for. So ours go straight to the codecs.
def _packed(pixels: np.ndarray) -> bytes:
    packed = Blosc("lz4", 5, Blosc.SHUFFLE).encode(pixels)
    return packed + google_crc32c.value(packed).to_bytes(4, "little")


def _unpacked(chunk: bytes) -> np.ndarray:
    if google_crc32c.value(packed := chunk[:-4]) != int.from_bytes(chunk[-4:], "little"):
        raise ValueError("its checksum is wrong")
    return np.frombuffer(Blosc().decode(packed), np.uint8)


def create_image(path: Path, shape: tuple[int, ...], dtype: np.dtype, pixel_size: PixelSize | None) -> zarr.Group:
    """An OME-Zarr group with one empty image, of shape (y, x) or (channel, y, x)."""
    unit = {"unit": "micrometer"} if pixel_size else {}
    axes = [{"name": "c", "type": "channel"}, *({"name": name, "type": "space", **unit} for name in "yx")]
    scale = [1.0, pixel_size.y_um, pixel_size.x_um] if pixel_size else [1.0, 1.0, 1.0]
    dataset = {"path": MAIN, "coordinateTransformations": [{"type": "scale", "scale": scale[-len(shape) :]}]}
    ome = {"version": "0.5", "multiscales": [{"axes": axes[-len(shape) :], "datasets": [dataset]}]}
    group = zarr.create_group(path, attributes={"ome": ome})
    create_array(group, MAIN, shape, dtype)
    return group


def create_array(group: zarr.Group, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    group.create_array(
        name,
        shape=shape,
        dtype=dtype,
        chunks=(*shape[:-2], CHUNK_PX, CHUNK_PX),
        compressors=[BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()],
        dimension_names=list("cyx")[-len(shape) :],
    )


class ZarrTarget:
    """An array being written. Threads and processes may write at once, each to whole chunks."""

    def __init__(self, store: Path, name: str) -> None:
        self.store, self.array = store.absolute(), zarr.open_array(store, path=name, mode="r")

    def write(self, window: Window, pixels: np.ndarray) -> None:
        pixels = pixels.reshape(*self.array.shape[:-2], *window.shape)
        for part in window.blocks(CHUNK_PX):
            assert part.top % CHUNK_PX == part.left % CHUNK_PX == 0
            chunk = np.zeros(self.array.chunks, self.array.dtype)
            chunk[Window.of(part.shape).index] = pixels[part.within(window)]
            path = _chunk_path(self.store, self.array, part.top // CHUNK_PX, part.left // CHUNK_PX)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_packed(chunk))
