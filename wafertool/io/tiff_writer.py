"""Tiled TIFF, written a tile at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tifffile

from wafertool.compute import runtime
from wafertool.io.provenance import Record
from wafertool.io.raster import Raster

TILE_PX = 512
CLASSIC_TIFF_BYTES = 2**32 - 2**27  # less room for tags, and for noise that grows when compressed


def write_tiff(path: Path, images: Sequence[Raster], record: Record) -> None:
    """Write each image as a series; the first carries the record. Layers become pages, colours samples."""
    size = sum(np.prod(image.shape, dtype=float) * image.dtype.itemsize for image in images)
    with tifffile.TiffWriter(path, bigtiff=size > CLASSIC_TIFF_BYTES, ome=False, shaped=True) as file:
        for image in images:
            channels, height, width = image.shape
            is_stack = image is images[0] and "layers" in record and record["kind"] in ("raster", "aligned")
            is_rgb = channels == 3 and not is_stack
            scale = image.pixel_size
            file.write(
                _tiles(image, is_rgb),
                shape=(height, width, 3) if is_rgb else image.shape if is_stack or channels > 1 else (height, width),
                dtype=image.dtype,
                photometric="rgb" if is_rgb else "minisblack",
                tile=(TILE_PX, TILE_PX),
                compression="zlib",
                compressionargs={"level": 1},
                resolution=(1e4 / scale.x_um, 1e4 / scale.y_um) if scale else None,
                resolutionunit="CENTIMETER" if scale else None,
                metadata={
                    "wafertool": record if image is images[0] else None,
                    "pixel_size_um": [scale.x_um, scale.y_um] if scale else None,
                },
                maxworkers=runtime.current().threads,
                buffersize=32 << 20,
            )


def _tiles(image: Raster, is_rgb: bool) -> Iterator[np.ndarray]:
    for channel in range(1 if is_rgb else image.shape[0]):
        for tile in image.window.blocks(TILE_PX):
            yield image.read(tile).transpose(1, 2, 0) if is_rgb else image.read(tile)[channel]
