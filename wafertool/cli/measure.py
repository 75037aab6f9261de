import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import Failures, paths


def measure(
    images: Annotated[list[Path], opt.path_argument("IMAGE...", "SEM frames of lines or holes, or their folder.")],
    pixel_size: opt.PhotoPixelSize = None,
    threshold: Annotated[
        float | None,
        typer.Option("--threshold", min=5, max=95, metavar="PERCENT", help="Put edges at this level of the profile."),
    ] = None,
    polarity: Annotated[
        Literal["bright", "dark"] | None, opt.choice_option("--polarity", "Of the features. Default: as found.")
    ] = None,
    features: Annotated[
        Path | None, typer.Option("--features", metavar="CSV", help="Write a row for each line or hole.")
    ] = None,
    psd: Annotated[Path | None, opt.plot_option("--psd", "The spectrum of the roughness.")] = None,
    overlay: Annotated[Path | None, opt.plot_option("--overlay", "The edges over the frame.")] = None,
) -> None:
    """Print as CSV the size and the roughness of lines or holes.

    \b
    Example:
      wafertool measure frame.tif --pixel-size 0.8nm --psd psd.png
    """
    from functools import partial

    from wafertool.compute.blocks import map_blocks
    from wafertool.errors import attempt
    from wafertool.io.atomic import staged
    from wafertool.io.images import image_files
    from wafertool.io.plots import check_plot_output
    from wafertool.io.tables import save_table, write_table
    from wafertool.sem import measurement, pictures
    from wafertool.sem.findings import Gauging

    for picture in (psd, overlay):
        check_plot_output(picture)
    files, failures = image_files(paths(images)), Failures()
    gauging = Gauging(threshold and threshold / 100, polarity)
    work = partial(attempt, partial(measurement.measure, pixel_size_um=pixel_size, gauging=gauging))
    done = list(failures.without(map_blocks(work, files, "Measuring")))
    if done:
        write_table(sys.stdout, measurement.COLUMNS, (each.row() for each in done))
        if features:
            with staged(features, files) as built:
                save_table(built, measurement.FEATURE_COLUMNS, (row for each in done for row in each.feature_rows()))
        if overlay:
            pictures.plot_edges(done, overlay)
        if psd:
            pictures.plot_spectra(done, psd)
    failures.exit()
