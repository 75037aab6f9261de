import sys
from pathlib import Path
from typing import Annotated

import typer

from wafertool.cli import options as opt
from wafertool.cli import recipes
from wafertool.cli.running import path
from wafertool.cli.summary import print_warning


def defects(
    score: Annotated[Path, opt.path_argument("SCORE", "What `scoremap` or `inspect` wrote.")],
    threshold: opt.Threshold = None,
    sensitivity: opt.Sensitivity = None,
    min_capture_rate: opt.MinCaptureRate = None,
    since: Annotated[
        Path | None, typer.Option("--since", metavar="EARLIER", help="Leave out what this result or table lists.")
    ] = None,
    recipe: recipes.RecipeFile = None,
    die_cells: recipes.DieCells = None,
    die_pitch: recipes.DiePitch = None,
    die_origin: recipes.DieOrigin = None,
    fail_above: recipes.FailAbove = None,
) -> None:
    """Print the defects of a score map as CSV, worst first.

    \b
    Example:
      wafertool defects score.zarr > defects.csv
    """
    from wafertool.dies.findings import Criteria, criteria_of, list_defects
    from wafertool.io.results import (
        INSPECTION_DEFECT_COLUMNS,
        NOT_INSPECTED,
        Row,
        group_unjudged_dies,
        is_result,
        list_columns,
    )
    from wafertool.io.tables import write_table

    score, levels = path(score), {"sensitivity": sensitivity, "threshold": threshold}
    base = criteria_of(score) if is_result(score) else Criteria()
    dies: list[Row] = []
    rows = list_defects(
        score,
        recipes.criteria(base, recipe, die_cells, die_pitch, die_origin, min_capture_rate=min_capture_rate, **levels),
        since=since,
        on_warning=print_warning,
        on_dies=dies.extend,
    )
    write_table(sys.stdout, list_columns(INSPECTION_DEFECT_COLUMNS, rows), rows)
    judged_count = sum(row["verdict"] != NOT_INSPECTED for row in dies)
    recipes.check_count(len(rows), fail_above, group_unjudged_dies(dies), judged_count)
