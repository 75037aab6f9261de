from pathlib import Path
from typing import Annotated, Literal

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import paths


def attend(
    photos: Annotated[
        list[Path], opt.path_argument("PHOTO...", "A wafer's photo; or pictures of chips, or their folder.")
    ],
    output: opt.FolderOutput,
    method: Annotated[
        Literal["profile", "attention"], opt.choice_option("--method", "Ours, or the published model of attention.")
    ] = "profile",
    pixel_size: opt.PhotoPixelSize = None,
    street_px: Annotated[
        float | None, opt.positive_option("--street-px", "The streets' width. Default: as found.", "PX")
    ] = None,
    pattern: Annotated[
        str | None, typer.Option("--pattern", metavar="TEXT", help="Of chips' file names, like 'die_{row}_{col}'.")
    ] = None,
    crops: Annotated[
        Path | None, typer.Option("--crops", metavar="DIR", help="Also write each street as a PNG, to be sorted.")
    ] = None,
    border_model: Annotated[
        Path | None, typer.Option("--border-model", metavar="FILE", help="From `train-streets --on border`.")
    ] = None,
    sketches: Annotated[
        Path | None, typer.Option("--sketches", metavar="DIR", help="For attention: pictures of streets to look for.")
    ] = None,
    suppression: Annotated[
        Path | None, typer.Option("--suppression", metavar="IMAGE", help="For attention: black where not to look.")
    ] = None,
    fixations: Annotated[Path | None, opt.plot_option("--fixations", "For attention: where it looked.")] = None,
) -> None:
    """Find the chips of a diced wafer, and the four streets of each.

    \b
    Example:
      wafertool attend diced.tif -o streets
    """
    from wafertool.dicing.attend import AttendOptions, attend

    if method != "attention" and (sketches or suppression or fixations):
        raise typer.BadParameter("--sketches, --suppression and --fixations go with --method attention.")
    options = AttendOptions(method, pixel_size, street_px, pattern, border_model, sketches, suppression, fixations)
    print(attend(paths(photos), output, options, crops=crops))
