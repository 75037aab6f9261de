from pathlib import Path
from typing import Annotated

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import path


def tile(
    aligned: Annotated[Path, opt.path_argument("ALIGNED", "What `align` wrote.")],
    output: opt.ImageOutput,
    size: Annotated[int, typer.Option("--size", min=16, max=4096, metavar="PX", help="A patch's side.")] = 64,
    min_variance: Annotated[
        float,
        typer.Option("--min-variance", min=0, metavar="V", help="Leave out patches whose palette indices vary less."),
    ] = 0,
    seed: opt.Seed = 0,
) -> None:
    """Split a wafer into patches for training and validation.

    \b
    Example:
      wafertool tile aligned.zarr -o tiles.zarr --min-variance 10
    """
    from wafertool.golden.published.tiles import tile

    print(tile(path(aligned), output, size=size, min_variance=min_variance, seed=seed))
