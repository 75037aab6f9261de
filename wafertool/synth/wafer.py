"""A simulated multi-project wafer: layout, photo, defect mask and truth table."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from wafertool.compute.blocks import FEW, map_blocks
from wafertool.geometry.windows import Window
from wafertool.io.atomic import staged
from wafertool.io.provenance import new_record
from wafertool.io.tables import save_table
from wafertool.synth.photo_writer import TILE_PX, write_mask, write_photo
from wafertool.synth.rendering import render_tile
from wafertool.synth.truth import TRUTH_COLUMNS, describe_defect, describe_geometry
from wafertool.synth.wafer_model import WaferModel, sample_wafer_model
from wafertool.synth.wafer_options import PUBLISHED, WaferOptions, sample_microscope_options, validate_options

__all__ = ["PUBLISHED", "WaferOptions", "sample_microscope_options", "synth_wafer"]


def synth_wafer(output: Path, options: WaferOptions | None = None) -> Path:
    """Write layout.gds, photo.tif or photo.jpg, mask.tif, truth.csv and truth.json into the directory `output`."""
    options = options or WaferOptions()
    validate_options(options)
    with staged(output, folder=True) as directory:
        directory.mkdir()
        wafer = sample_wafer_model(options, directory / "layout.gds")
        save_table(directory / "truth.csv", TRUTH_COLUMNS, _write_images(wafer, directory))
        record = new_record("synth", output, {}, asdict(options))
        record["contents"] = sorted(path.name for path in directory.iterdir())
        (directory / "truth.json").write_text(json.dumps(describe_geometry(wafer) | {"wafertool": record}, indent=1))
    return output


def _write_images(wafer: WaferModel, directory: Path) -> list[dict]:
    """Write the photo and the mask, and return the rows of the truth table."""
    tiles = Window.of((wafer.options.height, wafer.options.width)).blocks(TILE_PX)
    compressed_masks: list[bytes] = []  # nearly empty, so they take little memory
    defect_pixels: dict[tuple, list[np.ndarray]] = {}

    def generate_photo_tiles() -> Iterator[np.ndarray]:
        rendered = map_blocks(partial(render_tile, wafer), tiles, "Simulating", threads_help=FEW)
        for tile, (pixels, labels, defect_keys) in zip(tiles, rendered, strict=True):
            mask = np.zeros((TILE_PX, TILE_PX), np.uint8)
            mask[Window.of(tile.shape).index] = (labels > 0) * 255
            compressed_masks.append(zlib.compress(mask.tobytes(), 1))
            y, x = np.nonzero(labels)
            for label in np.unique(labels[y, x]):
                xy = np.column_stack([x + tile.left, y + tile.top])[labels[y, x] == label]
                defect_pixels.setdefault(defect_keys[label - 1], []).append(xy)
            yield pixels

    write_photo(directory, generate_photo_tiles(), wafer.options)
    write_mask(directory, iter(compressed_masks), wafer.options)
    return [describe_defect(wafer, key[0], np.concatenate(parts)) for key, parts in defect_pixels.items()]
