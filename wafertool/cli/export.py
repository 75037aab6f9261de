from pathlib import Path
from typing import Annotated, Literal

import typer

from wafertool.cli import options as opt
from wafertool.cli import recipes
from wafertool.cli.running import path


def export(
    result: Annotated[Path, opt.path_argument("DIR", "What `inspect`, `attend` or `classify-streets` wrote.")],
    format: Annotated[
        Literal["klarf", "lyrdb", "g85", "sinf"],
        typer.Option("--format", case_sensitive=False, help="Defects (klarf, lyrdb) or a map of dies (g85, sinf)."),
    ] = "klarf",
    output: Annotated[Path | None, opt.output_option("The file to write. Default: one in DIR.")] = None,
    recipe: recipes.RecipeFile = None,
    lot: recipes.Lot = None,
    wafer: recipes.Wafer = None,
    slot: recipes.Slot = None,
    step: recipes.Step = None,
    notch: recipes.Notch = None,
    wafer_size: recipes.WaferSize = None,
) -> None:
    """Write a result for a yield system, KLayout or a die picker.

    \b
    Example:
      wafertool export result --format g85 --lot L7 -o W01.xml
    """
    from wafertool.report.export import export

    identity = recipes.collect_identity(wafer_size, lot=lot, wafer=wafer, slot=slot, step=step, notch=notch)
    print(export(path(result), format, output, protected=[recipe] if recipe else [], **identity))
