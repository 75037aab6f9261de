from pathlib import Path
from typing import Annotated

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import path


def simulate(
    design: Annotated[Path, opt.path_argument("ALIGNED_OR_RASTER", "What `align` or `rasterize` wrote.")],
    model: Annotated[Path, typer.Option("--model", metavar="FILE", help="What `train-sim` or `inspect` wrote.")],
    output: opt.ImageOutput,
    seed: opt.Seed = 0,
) -> None:
    """Draw the golden image and its expected spread.

    \b
    Example:
      wafertool simulate aligned.zarr --model model.safetensors -o golden.zarr
    """
    from wafertool.golden.steps import simulate

    print(simulate(path(design), path(model), output, seed=seed))
