from functools import partial

import typer

from wafertool.cli import options as opt
from wafertool.cli import recipes
from wafertool.cli.running import path
from wafertool.cli.summary import note_summary


def judge(
    result: opt.Result,
    recipe: recipes.RecipeFile = None,
    sensitivity: opt.Sensitivity = None,
    threshold: opt.Threshold = None,
    min_capture_rate: opt.MinCaptureRate = None,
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
) -> None:
    """Apply other rules to a result, without inspecting again.

    The tables, the report and the exports are regenerated. Your edits, and what is not given, stay as they were.

    \b
    Example:
      wafertool judge result --recipe photonics.toml
    """
    from wafertool.io.manifests import read_manifest

    directory, limits = path(result), {"sensitivity": sensitivity, "threshold": threshold, "fail_above": fail_above}
    limits["min_capture_rate"] = min_capture_rate
    identity = recipes.collect_identity(wafer_size, lot=lot, wafer=wafer, slot=slot, step=step, notch=notch)
    if read_manifest(directory, "inspection", "dicing")["wafertool"]["kind"] == "dicing":
        from wafertool.dicing.outcome import open_dicing_result

        if any((recipe, sensitivity, threshold, die_cells, die_pitch, die_origin, min_capture_rate is not None)):
            raise typer.BadParameter(f"{directory} is a dicing result, which has no recipe, threshold or die options.")
        summary = open_dicing_result(directory, discard_edits=discard_edits, **identity)[0].summary
        check_limit = partial(recipes.check_count, summary["streets"]["bad"], fail_above)
    else:
        from wafertool.dies.findings import criteria_of
        from wafertool.dies.judgement import judge

        criteria = recipes.criteria(criteria_of(directory), recipe, die_cells, die_pitch, die_origin, **limits)
        summary = judge(directory, criteria, discard_edits=discard_edits, **identity)
        check_limit = partial(recipes.check_summary, summary, criteria.fail_above)
    note_summary(summary)
    print(directory)
    check_limit()
