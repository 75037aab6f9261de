"""A layout to a stack of coverage images."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from wafertool.compute.blocks import blocks_of, run_blocks
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.io.artifacts import check_image_output, writing_artifact
from wafertool.io.omezarr import ZarrTarget
from wafertool.io.provenance import new_record
from wafertool.io.raster import check_size
from wafertool.layout.vector import Layout


def raster_grid(box_um: Sequence[float], pixel_size_um: float) -> tuple[np.ndarray, Window]:
    """The transform and extent of a raster whose top left corner is that of the box."""
    x0, y0, x1, y1 = box_um
    # The tolerance keeps a side of exactly n pixels from rounding up to n + 1.
    shape = [max(1, math.ceil(side / pixel_size_um - 1e-6)) for side in (y1 - y0, x1 - x0)]
    return affine.scaling(1 / pixel_size_um, -1 / pixel_size_um) @ affine.translation(-x0, -y1), Window.of(shape)


def rasterize(
    layout: Path,
    output: Path,
    pixel_size_um: float,
    *,
    layers: list[str] | None = None,
    cell: str | None = None,
    window_um: Sequence[float] | None = None,
    binary: bool = False,
) -> Path:
    """Write each layer's area coverage, 0 to 255. `binary` gives 255 where half a pixel or more is covered."""
    check_image_output(output)
    if window_um and (window_um[0] >= window_um[2] or window_um[1] >= window_um[3]):
        raise WafertoolError("The window is empty. Write it as X0,Y0,X1,Y1, the lower left corner first.")
    design = Layout.read(layout, cell=cell, layers=layers)
    um_to_px, extent = raster_grid(window_um or design.bounds_um.tolist(), pixel_size_um)
    check_size(f"{layout} at {pixel_size_um:g} µm a pixel", *extent.shape)
    options = {"pixel_size_um": pixel_size_um, "cell": design.cell_names[-1], "window_um": window_um, "binary": binary}
    record = new_record("raster", output, {"layout": layout}, options)
    record |= {"layers": design.layers, "layout_um_to_px": um_to_px[:2].tolist()}
    shape = (len(design.layers), *extent.shape)
    with writing_artifact(output, record, shape, np.uint8, PixelSize.square(pixel_size_um)) as targets:
        run_blocks(partial(_draw_block, design, um_to_px, binary, targets["image"]), blocks_of(extent), "Drawing")
    return output


def _draw_block(design: Layout, um_to_px: np.ndarray, binary: bool, target: ZarrTarget, block: Window) -> None:
    coverage = design.draw(um_to_px, block)
    target.write(block, (coverage >= 128) * np.uint8(255) if binary else coverage)
