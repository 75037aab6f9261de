"""The golden image: what the photo would show if the wafer had no defects."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from wafertool.compute.blocks import run_blocks
from wafertool.compute.devices import block_px, current_device
from wafertool.geometry.windows import Window
from wafertool.golden.model import Model
from wafertool.golden.published.palette import nearest
from wafertool.imaging.binning import bin_raster, repeat_pixels
from wafertool.io.depth import as_type
from wafertool.io.provenance import Record
from wafertool.io.raster import Raster, Target
from wafertool.registration.alignment import Aligned


def predict(
    model: Model, coverage: Raster, window: Window, device: torch.device, photo: Raster | None = None
) -> dict[str, np.ndarray]:
    """The golden "image", in the type of the photo that was learned, and its "spread".

    Given the photo, a model with a palette also tells its "surprise" at each pixel of that.
    """
    if (factor := model.binning) > 1:
        cells = window.cells(factor)
        binned = _predict_binned(model, bin_raster(coverage, factor), cells, device, None)
        return {
            name: repeat_pixels(plane, factor)[window.within(cells.scaled(factor))] for name, plane in binned.items()
        }
    return _predict_binned(model, coverage, window, device, photo)


def _predict_binned(
    model: Model, coverage: Raster, window: Window, device: torch.device, photo: Raster | None
) -> dict[str, np.ndarray]:
    margin, grid, palette = model.network.margin_px, model.network.grid_px, model.palette
    whole = window.cells(grid).scaled(grid)
    layers = coverage.read(whole.grown(margin))
    planes = {"image": np.empty((len(model.level), *whole.shape), model.dtype)}
    planes |= {name: np.empty(whole.shape, np.float32) for name in _companions(model, photo)}
    for tile in whole.blocks(model.network.tile_px) if device.type == "cpu" else [whole]:
        seen, here = tile.grown(margin), tile.within(whole)
        drawing = model.predict(own := layers[seen.within(whole.grown(margin))], device)
        if model.network.arch == "lean" and (known := seen & coverage.window) != seen:
            # The layout beyond the border is a guess. Where another guess changes the picture, that is in doubt.
            pads = (
                (0, 0),
                (known.top - seen.top, seen.bottom - known.bottom),
                (known.left - seen.left, seen.right - known.right),
            )
            other = model.predict(np.pad(own[known.within(seen)], pads, "symmetric"), device)
            drawing = replace(drawing, spread=drawing.spread.hypot((other.colour - drawing.colour).abs().amax(dim=0)))
        planes["image"][here] = as_type(drawing.colour.cpu().numpy(), np.dtype(model.dtype))
        planes["spread"][here] = drawing.spread.cpu().numpy()
        if photo and drawing.surprise and palette is not None:
            indices = torch.from_numpy(nearest(photo.read(tile), palette)).to(device)
            planes["surprise"][here] = drawing.surprise(indices).cpu().numpy()
    return {name: plane[window.within(whole)] for name, plane in planes.items()}


def _companions(model: Model, photo: Raster | None) -> list[str]:
    return ["spread", "surprise"] if photo and model.palette is not None else ["spread"]


def write_golden(output: Path, record: Record, model: Model, design: Aligned | Raster) -> None:
    """Write the picture and its companions, all zero outside the valid area."""
    from wafertool.io.artifacts import writing_artifact  # `predict` should work where zarr is absent

    coverage, photo, valid = (
        (design.coverage, design.photo, design.alignment.valid) if isinstance(design, Aligned) else (design, None, None)
    )
    shape = coverage.shape[1:] if len(model.level) == 1 else (len(model.level), *coverage.shape[1:])
    record |= {"level": model.level, "contrast": model.contrast, "binning": model.binning}
    record["invisible_layers"] = model.invisible_layers
    if model.palette is not None:
        record["palette"] = model.palette.tolist()
    companions = dict.fromkeys(_companions(model, photo), np.float32)
    with writing_artifact(output, record, shape, model.dtype, coverage.pixel_size, companions) as targets:
        write = partial(_write_block, model, coverage, photo, valid, current_device(), targets)
        side = max(block_px(current_device()), model.network.tile_px, 1024 * (model.binning > 1))
        run_blocks(write, coverage.window.blocks(side), "Simulating")


def _write_block(
    model: Model,
    coverage: Raster,
    photo: Raster | None,
    valid: Callable[[Window], np.ndarray] | None,
    device: torch.device,
    targets: Mapping[str, Target],
    block: Window,
) -> None:
    inside, factor = valid(block) if valid else np.ones(block.shape, bool), model.binning
    if valid and factor > 1:  # whole bins, since one that was zeroed in part would be too dark
        bins = block.cells(factor)
        is_valid_bin = valid(bins.scaled(factor)).reshape(bins.shape[0], factor, -1, factor).any(axis=(1, 3))
        inside = repeat_pixels(is_valid_bin, factor)[block.within(bins.scaled(factor))]
    if inside.any():
        planes = predict(model, coverage, block, device, photo)
    else:
        planes = {name: np.zeros(block.shape, np.float32) for name in targets}
        planes["image"] = np.zeros((len(model.level), *block.shape), model.dtype)
    for name, plane in planes.items():
        plane = plane if inside.all() else plane * inside
        targets[name].write(block, plane if name == "image" else truncate_to_bfloat16(plane))


def truncate_to_bfloat16(values: np.ndarray) -> np.ndarray:
    """float32 with its lower two bytes cleared: right to 1%, and far smaller once compressed."""
    return (values.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
