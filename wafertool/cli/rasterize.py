from pathlib import Path
from typing import Annotated, Any

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import path


def rasterize(
    layout: Annotated[Path, opt.path_argument("LAYOUT", "GDSII or OASIS, perhaps gzipped.")],
    output: opt.ImageOutput,
    pixel_size: opt.PixelSize,
    layers: opt.Layers = None,
    cell: opt.Cell = None,
    window: Annotated[
        Any, opt.lengths_option("--window", "X0,Y0,X1,Y1", "The part to draw. Default: all shapes.")
    ] = None,
    binary: Annotated[bool, typer.Option("--binary", help="Write 255 where half a pixel is covered, else 0.")] = False,
) -> None:
    """Draw each layer's area coverage, from 0 to 255.

    \b
    Example:
      wafertool rasterize wafer.gds -o layers.zarr --pixel-size 3.7um
    """
    from wafertool.layout.rasterize import rasterize

    print(rasterize(path(layout), output, pixel_size, layers=layers, cell=cell, window_um=window, binary=binary))
