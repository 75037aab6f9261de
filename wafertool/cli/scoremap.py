from pathlib import Path
from typing import Annotated, Literal

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import path


def scoremap(
    golden: Annotated[Path, opt.path_argument("GOLDEN", "What `simulate` wrote.")],
    output: opt.ImageOutput,
    photo: Annotated[Path | None, opt.path_argument("[PHOTO]", "Default: the photo that was aligned.")] = None,
    metric: Annotated[
        Literal["default", "l1", "l2", "psnr", "ssim", "haarpsi", "lpips", "k-off", "dice", "ce", "focal"],
        opt.choice_option("--metric", "Our score, in units of the noise, or a published one."),
    ] = "default",
    window: Annotated[
        int | None,
        typer.Option("--window", min=16, max=512, metavar="PX", help="Slide the metric in windows of this side."),
    ] = None,
) -> None:
    """Score each pixel of the photo; higher is more anomalous.

    \b
    Example:
      wafertool scoremap golden.zarr -o score.zarr
    """
    from wafertool.golden.steps import scoremap

    if window and metric == "default":
        raise typer.BadParameter("--window goes with a published --metric.")
    published = None if metric == "default" else metric
    print(scoremap(path(golden), output, photo=photo and path(photo), metric=published, window_px=window))
