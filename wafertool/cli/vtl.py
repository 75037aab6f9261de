import sys
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import Failures, paths, usage_errors


def vtl(
    images: Annotated[
        list[Path], opt.path_argument("IMAGE_OR_FOLDER...", "Images, .npz stacks, results, dies.csv, KLARF or G85.")
    ],
    features: Annotated[
        Any, opt.list_option("--features", "NAME,…", "Among vtl, trackers, spatial, haralick, hog, lbp, hu, zernike.")
    ] = "vtl",
    kind: Annotated[
        Literal["auto", "image", "map"], opt.choice_option("--kind", "Whether pictures are wafer maps.")
    ] = "auto",
    perona_malik: Annotated[bool, typer.Option("--perona-malik", help="First smooth, sparing the edges.")] = False,
    tile: Annotated[
        int | None, typer.Option("--tile", min=8, max=8192, metavar="PX", help="A row for each tile of this side.")
    ] = None,
    plot: Annotated[Path | None, opt.plot_option("--plot", "With --tile, each feature across the image.")] = None,
) -> None:
    """Print as CSV a row of named features for each image or wafer map.

    \b
    Example:
      wafertool vtl maps --features vtl,spatial > features.csv
    """
    from wafertool.io.plots import check_plot_output
    from wafertool.io.tables import write_table
    from wafertool.vtl.description import Description, describe_images

    if plot and not tile:
        raise typer.BadParameter("--plot goes with --tile.")
    with usage_errors():
        description = Description(tuple(dict.fromkeys(name.lower() for name in features)), kind, perona_malik, tile)
    check_plot_output(plot)
    inputs, failures = paths(images), Failures()
    rows = failures.without(describe_images(inputs, description))
    first = list(rows if plot else islice(rows, 1))
    if first:
        write_table(sys.stdout, description.columns, chain(first, rows))
    if plot and tile and first:
        from wafertool.vtl.charts import plot_tiles

        plot_tiles(plot, first, description.features, tile, inputs)
    failures.exit()
