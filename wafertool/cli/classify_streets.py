import sys
from pathlib import Path
from typing import Annotated

import typer

from wafertool.cli import options as opt
from wafertool.cli import recipes
from wafertool.cli.running import path


def classify_streets(
    streets: Annotated[Path, opt.path_argument("STREETS", "What `attend` wrote.")],
    model: Annotated[
        Path | None, typer.Option("--model", metavar="FILE", help="From `train-streets`. Default: needs no labels.")
    ] = None,
    output: Annotated[
        Path | None, opt.output_option("Write a folder with the table, chip verdicts and a report instead.")
    ] = None,
    lot: recipes.Lot = None,
    wafer: recipes.Wafer = None,
    slot: recipes.Slot = None,
    fail_above: recipes.FailAbove = None,
) -> None:
    """Print as CSV whether each street is good, an anomaly or bad.

    \b
    Example:
      wafertool classify-streets streets > streets.csv
    """
    from wafertool.dicing.outcome import write_judged
    from wafertool.dicing.verdicts import COLUMNS, classify_streets
    from wafertool.io.results import Identity
    from wafertool.io.tables import write_table

    judged = classify_streets(streets := path(streets), model)
    if output:
        identity = Identity(step="dicing", **recipes.given(lot=lot, wafer=wafer, slot=slot))
        print(write_judged(judged, output, streets, model, identity))
    else:
        write_table(sys.stdout, COLUMNS, judged.rows)
    recipes.check_count(sum(row["class"] == "bad" for row in judged.rows), fail_above)
