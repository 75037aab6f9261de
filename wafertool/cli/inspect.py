from pathlib import Path
from typing import Annotated

import typer

from wafertool.cli import options as opt
from wafertool.cli import recipes
from wafertool.cli.running import path, paths
from wafertool.cli.summary import note_summary


def inspect(
    layout: opt.Design,
    photos: opt.Photos,
    output: opt.FolderOutput,
    pixel_size: opt.PhotoPixelSize = None,
    layers: opt.Layers = None,
    cell: opt.Cell = None,
    near: opt.Near = None,
    points: opt.Points = None,
    edge_exclusion: opt.EdgeExclusion = None,
    model: Annotated[
        Path | None, typer.Option("--model", metavar="FILE", help="Reuse an earlier wafer's model.")
    ] = None,
    sensitivity: opt.Sensitivity = None,
    min_capture_rate: opt.MinCaptureRate = None,
    recipe: recipes.RecipeFile = None,
    die_cells: recipes.DieCells = None,
    die_pitch: recipes.DiePitch = None,
    die_origin: recipes.DieOrigin = None,
    lot: recipes.Lot = None,
    wafer: recipes.Wafer = None,
    slot: recipes.Slot = None,
    step: recipes.Step = None,
    notch: recipes.Notch = None,
    wafer_size: recipes.WaferSize = None,
    fail_above: recipes.FailAbove = None,
    discard_edits: opt.DiscardEdits = False,
    steps: opt.Steps = None,
    time_limit: opt.TimeLimit = None,
    seed: opt.Seed = 0,
) -> None:
    """Learn what the wafer should look like, and list its defects.

    Several photos are frames of one sample. They share one model and one result.

    \b
    Example:
      wafertool inspect wafer.gds photo.tif -o result
    """
    from wafertool.dies.findings import Criteria
    from wafertool.golden.training import TrainOptions
    from wafertool.inspection import InspectOptions, inspect
    from wafertool.io.results import Identity
    from wafertool.registration.aligned import AlignOptions

    options = InspectOptions(
        AlignOptions(pixel_size, layers, cell, near, points, edge_exclusion or 0.0),
        TrainOptions(steps, time_limit, seed),
        model,
        recipes.criteria(
            Criteria(),
            recipe,
            die_cells,
            die_pitch,
            die_origin,
            sensitivity=sensitivity,
            fail_above=fail_above,
            min_capture_rate=min_capture_rate,
        ),
        Identity(**recipes.collect_identity(wafer_size, lot=lot, wafer=wafer, slot=slot, step=step, notch=notch)),
        discard_edits,
    )
    summary = inspect(path(layout), paths(photos), output, options)
    note_summary(summary)
    print(output)
    recipes.check_summary(summary, fail_above)
