"""Write a simulated photo and its defect mask from tiles in row-major order."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from wafertool.compute import runtime
from wafertool.geometry.windows import Window
from wafertool.io.tiff_writer import CLASSIC_TIFF_BYTES
from wafertool.synth.wafer_options import WaferOptions

TILE_PX = 640  # not a multiple of the inspection's blocks, so that defects straddle those


def write_photo(directory: Path, tiles: Iterator[np.ndarray], options: WaferOptions) -> None:
    shape = options.height, options.width
    if options.jpeg_quality is not None:
        photo = Image.new("L" if options.grey else "RGB", shape[::-1])
        for window, pixels in zip(Window.of(shape).blocks(TILE_PX), tiles, strict=True):
            photo.paste(Image.fromarray(pixels[..., 0] if options.grey else pixels), (window.left, window.top))
        photo.save(directory / "photo.jpg", quality=options.jpeg_quality)
        return
    dtype = np.dtype(np.uint8 if options.bits == 8 else np.uint16)
    tifffile.imwrite(
        directory / "photo.tif",
        tiles,
        shape=shape if options.grey else (*shape, 3),
        dtype=dtype,
        bigtiff=3 * dtype.itemsize * options.height * options.width > CLASSIC_TIFF_BYTES,
        compressionargs={"level": 1},
        maxworkers=runtime.current().threads,
        buffersize=16 << 20,
        **_get_tiff_options(options),
    )


def write_mask(directory: Path, compressed_tiles: Iterator[bytes], options: WaferOptions) -> None:
    shape = options.height, options.width
    tifffile.imwrite(directory / "mask.tif", compressed_tiles, shape=shape, dtype="u1", **_get_tiff_options(options))


def _get_tiff_options(options: WaferOptions) -> dict[str, Any]:
    resolution = (1e4 / options.pixel_size_um,) * 2
    return {"tile": (TILE_PX, TILE_PX), "compression": "zlib", "resolution": resolution, "resolutionunit": "CENTIMETER"}
