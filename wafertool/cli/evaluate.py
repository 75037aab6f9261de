import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import path, print_json


def evaluate(
    result: Annotated[Path, opt.path_argument("A", "An image, a score map or a defect table.")],
    truth: Annotated[Path, opt.path_argument("B", "An image, a layout raster, a defect mask or a table of boxes.")],
    metrics: Annotated[
        Any, opt.list_option("--metrics", "NAME,…", "Like ssim,lpips; or all. Default: all that apply but lpips.")
    ] = None,
    patch: Annotated[int, typer.Option("--patch", min=16, metavar="PX", help="The side of the patches.")] = 256,
    plot: Annotated[Path | None, opt.plot_option("--plot", "A score map's precision and recall.")] = None,
) -> None:
    """Print as JSON how alike two images are, or how well a result agrees with its truth.

    \b
    Example:
      wafertool evaluate result/defects.csv wafer/truth.csv
    """
    from wafertool.golden.evaluation import evaluate, evaluate_table
    from wafertool.io.tables import Table, decode_text

    piped = decode_text(sys.stdin.buffer.read(), "standard input") if str(result) == "-" else ""
    if "x_px" in piped.lower():
        print_json(evaluate_table(Table(piped.lstrip("\ufeff"), ("x_px", "y_px"), "standard input"), truth))
    else:
        names = metrics and [name.lower() for name in metrics]
        print_json(evaluate(path(Path(piped.strip() or result)), path(truth), metrics=names, patch_px=patch, plot=plot))
