from typing import Annotated

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import path


def quantize(
    photo: opt.Photo,
    output: opt.ImageOutput,
    colors: Annotated[int, typer.Option("--colors", min=2, max=256, metavar="N", help="The palette's length.")] = 64,
    seed: opt.Seed = 0,
) -> None:
    """Reduce a photo to indices into an ordered palette.

    \b
    Example:
      wafertool quantize photo.tif -o indices.zarr
    """
    from wafertool.golden.published.palette import quantize

    print(quantize(path(photo), output, colours=colors, seed=seed))
