from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import paths, usage_errors


def train_sim(
    inputs: Annotated[
        list[Path], opt.path_argument("ALIGNED_OR_TILES...", "What `align` or `tile` wrote, for one process.")
    ],
    output: opt.ModelOutput,
    arch: Annotated[Literal["lean", "unet", "tree", "pix2pixhd"], opt.choice_option("--arch", "The model.")] = "lean",
    loss: Annotated[
        Literal["robust", "l2", "lpips", "ce", "focal"] | None,
        opt.choice_option("--loss", "robust for lean; the others for unet, whose default is l2."),
    ] = None,
    schedule: Annotated[
        Literal["brisk", "adam", "sgd"] | None,
        opt.choice_option("--schedule", "For unet and pix2pixhd. brisk is the default; the others are as published."),
    ] = None,
    size: Annotated[
        Literal["narrow", "published"] | None, opt.choice_option("--size", "Of pix2pixhd. Default: narrow.")
    ] = None,
    epochs: opt.Epochs = None,
    steps: opt.Steps = None,
    time_limit: opt.TimeLimit = None,
    log: Annotated[
        Path | None, typer.Option("--log", metavar="DIR", help="Keep loss curves, samples and the best models here.")
    ] = None,
    best: Annotated[Any, opt.list_option("--best", "l2,lpips", "The best models for --log to keep.")] = None,
    seed: opt.Seed = 0,
) -> None:
    """Train a model from layout to picture. Run it again to resume after an interruption.

    \b
    Example:
      wafertool train-sim aligned.zarr -o model.safetensors
    """
    from wafertool.golden.steps import train_sim
    from wafertool.golden.training import TrainOptions

    if best and not log:
        raise typer.BadParameter("--best needs --log, the folder to keep the models in.")
    with usage_errors():
        options = TrainOptions(steps, time_limit, seed, arch, loss, schedule, size, epochs)
    print(train_sim(paths(inputs), output, options, log=log, best_by=best))
