from pathlib import Path
from typing import Annotated, Literal

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import note, paths, usage_errors


def train_streets(
    streets: Annotated[list[Path], opt.path_argument("STREETS...", "What `attend` wrote, for one wafer or several.")],
    output: opt.ModelOutput,
    labels: Annotated[
        list[Path] | None,
        typer.Option(
            "--labels", metavar="PATH", help="A table, or a folder of sorted crops. Repeat it for each wafer."
        ),
    ] = None,
    arch: Annotated[
        Literal["traced", "cnn", "knn", "svm", "mlp"] | None,
        opt.choice_option(
            "--arch", "traced, the default, fits the limits of the tracer; cnn is the published network."
        ),
    ] = None,
    subject: Annotated[
        Literal["streets", "chips", "border"],
        opt.choice_option("--on", "Judge streets, or whole chips; or tell border chips from the others."),
    ] = "streets",
    confusion: Annotated[Path | None, opt.plot_option("--confusion", "The confusion matrix.")] = None,
    time_limit: opt.TimeLimit = None,
    seed: opt.Seed = 0,
) -> None:
    """Train a classifier on labelled streets. `info` prints its validation.

    \b
    Example:
      wafertool train-streets streets --labels labels.csv -o streets.safetensors
    """
    from wafertool.dicing.training import StreetTrainOptions, train_streets

    with usage_errors():
        options = StreetTrainOptions(arch, subject, time_limit or StreetTrainOptions.time_limit_s, seed)
    figures = train_streets(paths(streets), labels or [], output, options, confusion=confusion)
    note(f"Validated by {figures['validated_by']}; a row for each true class, in the same order as the columns:")
    for name, row in zip(figures["classes"], figures["confusion"], strict=True):
        note(f"  {name:<8}" + "".join(f"{count:>7}" for count in row))
    print(output)
