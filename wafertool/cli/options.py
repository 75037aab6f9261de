"""Options and arguments, each declared once so that it means the same in every command."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from wafertool.geometry.lengths import parse_length


def _lengths(text: str, count: int) -> list[float]:
    try:
        lengths = [parse_length(part) for part in text.split(",")]
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if len(lengths) != count:
        expected = "one length, with a decimal point" if count == 1 else f"{count} lengths with commas between them"
        raise typer.BadParameter(f"{text!r} should be {expected}.")
    return lengths


def _size(text: str) -> float:
    return _positive(_lengths(text, 1)[0])


def _positive(text: str | float) -> float:
    if not 0 < float(text) < math.inf:
        raise typer.BadParameter("it must be greater than zero.")
    return float(text)


def _parse_margin(text: str) -> float:
    if not 0 <= (length_um := _lengths(text, 1)[0]) < math.inf:
        raise typer.BadParameter("it must be zero or greater.")
    return length_um


def _parse_fraction(text: str) -> float:
    try:
        fraction = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        fraction = math.nan
    if not 0 <= fraction <= 1:
        raise typer.BadParameter(f"{text!r} should be a fraction from 0 to 1, like 0.8, or a percentage, like 80%.")
    return fraction


def positive_option(name: str, help: str, metavar: str = "NUMBER") -> Any:
    return typer.Option(name, parser=_positive, metavar=metavar, help=help)


def length_option(name: str, help: str) -> Any:
    return typer.Option(name, parser=_size, metavar="LENGTH", help=help)


def lengths_option(name: str, metavar: str, help: str) -> Any:
    """Takes as many lengths as `metavar` has parts."""
    return typer.Option(
        name, parser=lambda text: tuple(_lengths(text, metavar.count(",") + 1)), metavar=metavar, help=help
    )


def list_option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(
        name, parser=lambda text: [part.strip() for part in text.split(",") if part.strip()], metavar=metavar, help=help
    )


def choice_option(name: str, help: str) -> Any:
    return typer.Option(name, case_sensitive=False, help=help)


def plot_option(name: str, help: str) -> Any:
    return typer.Option(name, metavar="FILE", help=f"{help} A .png, .svg or .pdf to write.")


def output_option(help: str) -> Any:
    return typer.Option("-o", "--output", metavar="PATH", help=help)


def path_argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


Design = Annotated[Path, path_argument("LAYOUT", "GDSII or OASIS, perhaps gzipped; or a raster design.")]
Photo = Annotated[Path, path_argument("PHOTO", "TIFF, Zarr, PNG or JPEG; grey or RGB.")]
Photos = Annotated[
    list[Path], path_argument("PHOTO...", "Frames of one sample, or their directory: TIFF, Zarr, PNG or JPEG.")
]
Result = Annotated[Path, path_argument("DIR", "What `inspect` wrote.")]
ImageOutput = Annotated[Path, output_option("The image to write: .zarr or .tif.")]
ModelOutput = Annotated[Path, output_option("The model to write, as .safetensors.")]
FolderOutput = Annotated[Path, output_option("The folder to write. An earlier result there is replaced.")]

PixelSize = Annotated[float, length_option("--pixel-size", "Like 3.7um or 0.8nm; a bare number is µm.")]
PhotoPixelSize = Annotated[
    float | None, length_option("--pixel-size", "Like 3.7um; it narrows the search. Default: fitted.")
]
Layers = Annotated[Any, list_option("--layers", "1/0,2/0", "Default: all.")]
Cell = Annotated[str | None, typer.Option("--cell", metavar="NAME", help="Default: the dominant top cell.")]
Near = Annotated[Any, lengths_option("--near", "X,Y", "The rough layout position of the photo's centre.")]
Points = Annotated[
    Path | None,
    typer.Option("--points", metavar="CSV", help="Three or more rows of x_px,y_px,x_um,y_um, instead of a search."),
]
EdgeExclusion = Annotated[
    float | None,
    typer.Option(
        "--edge-exclusion", parser=_parse_margin, metavar="LENGTH", help="Leave out this much of the sample's rim."
    ),
]
Seed = Annotated[
    int, typer.Option("--seed", min=0, max=2**32, metavar="N", help="The same seed gives the same result.")
]
Steps = Annotated[
    int | None, typer.Option("--steps", min=1, metavar="N", help="Training steps. Default: by the photo's size.")
]
Epochs = Annotated[int | None, typer.Option("--epochs", min=1, metavar="N", help="Default: by the schedule.")]
TimeLimit = Annotated[float | None, positive_option("--time-limit", "Finish training within this time.", "SECONDS")]
Sensitivity = Annotated[
    float | None, positive_option("--sensitivity", "Above 1 finds fainter defects, with more false alarms.")
]
Threshold = Annotated[float | None, positive_option("--threshold", "The least score. Default: the detector's.")]
MinCaptureRate = Annotated[
    float | None,
    typer.Option(
        "--min-capture-rate", parser=_parse_fraction, metavar="RATE", help="What a die needs to pass. Default: 80%."
    ),
]
DiscardEdits = Annotated[bool, typer.Option("--discard-edits", help="Undo all edits to defects.csv and dies.csv.")]

Device = Annotated[str, typer.Option("--device", metavar="NAME", help="auto, cpu, cuda[:N] or mps.")]
Threads = Annotated[
    int | None,
    typer.Option("--threads", min=1, max=1024, metavar="N", help="Default: every core within the CPU quota."),
]
Scheduler = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Map blocks over a Dask cluster.")
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log each stage to standard error.")]
