"""--recipe, whose [options] stand in for those that the command line leaves out; and the options of judging."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from wafertool.cli.options import choice_option, length_option, lengths_option, list_option
from wafertool.errors import WafertoolError

if TYPE_CHECKING:
    from wafertool.dies.findings import Criteria

_PATHS = ("model", "points")  # these are relative to the recipe


def _use_options(context: typer.Context, path: Path | None) -> Path | None:
    if path is None or context.resilient_parsing:
        return None
    from wafertool.dies.recipe import Recipe

    inspect = context.find_root().command.commands["inspect"]  # type: ignore[attr-defined]
    known = {name[2:]: param.name for param in inspect.params for name in param.opts if name.startswith("--")}
    known = {name: param for name, param in known.items() if name not in ("recipe", "output", "discard-edits")}
    defaults = {}
    for name, value in Recipe.read(path).options.items():
        if name not in known:
            raise WafertoolError(
                f"{path}: [options] has {name!r}, which is none of {', '.join(known)}. Correct the recipe."
            )
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        defaults[known[name]] = str(path.parent / text) if name in _PATHS else text
    context.default_map = defaults
    return path


RecipeFile = Annotated[
    Path | None,
    typer.Option(
        "--recipe", metavar="TOML", callback=_use_options, is_eager=True, help="A process's options and rules."
    ),
]
DieCells = Annotated[Any, list_option("--die-cells", "NAME,…", "The cells that are dies; * matches any text.")]
DiePitch = Annotated[Any, lengths_option("--die-pitch", "X,Y", "Lay a grid of dies over the layout instead.")]
DieOrigin = Annotated[Any, lengths_option("--die-origin", "X,Y", "A corner of that grid. Default: the layout's.")]
FailAbove = Annotated[
    int | None,
    typer.Option("--fail-above", min=0, metavar="N", help="Exit 3 on more than N defects, or on an unjudged die."),
]
Lot = Annotated[str | None, typer.Option("--lot", metavar="ID", help="For the report and the exports.")]
Wafer = Annotated[str | None, typer.Option("--wafer", metavar="ID", help="Default: the photo's name.")]
Slot = Annotated[int | None, typer.Option("--slot", min=0, metavar="N", help="The wafer's slot in its cassette.")]
Step = Annotated[str | None, typer.Option("--step", metavar="ID", help="The process step.")]
Notch = Annotated[
    Literal["down", "left", "up", "right"] | None,
    choice_option("--notch", "The side of the layout that has the notch. Default: down."),
]
WaferSize = Annotated[
    float | None, length_option("--wafer-size", "The diameter, like 100mm. Default: the least that holds the dies.")
]
MIN_WAFER_SIZE_UM = 1000


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def collect_identity(wafer_size_um: float | None, **fields: Any) -> dict[str, Any]:
    """Return the fields of `Identity` that the user set."""
    if wafer_size_um is not None and wafer_size_um < MIN_WAFER_SIZE_UM:
        raise typer.BadParameter(f"--wafer-size is {wafer_size_um:g} µm. Give its unit, like {wafer_size_um:g}mm.")
    return given(wafer_size_mm=wafer_size_um and round(wafer_size_um / 1e3), **fields)


def criteria(
    base: "Criteria", recipe: Path | None, cells: Any, pitch: Any, origin: Any, **levels: float | None
) -> "Criteria":
    """`base`, with what the user gave."""
    from dataclasses import replace

    from wafertool.dies.floorplan import DieOptions
    from wafertool.dies.recipe import Recipe

    if (pitch and min(pitch) <= 0) or (origin and not pitch):
        raise typer.BadParameter("--die-pitch must be greater than zero, and --die-origin needs it.")
    dies = DieOptions(cells, pitch, origin) if cells or pitch else None
    base = replace(base, threshold=None) if levels.get("sensitivity") else base
    return replace(base, **given(recipe=recipe and Recipe.read(recipe), dies=dies, **levels))


def check_count(
    defects: int, limit: int | None, unjudged_dies: dict[str, list[str]] | None = None, judged_count: int = 0
) -> None:
    """Exit 3 on over `limit` defects, or on dies that could not be judged. `unjudged_dies` has their names by cause."""
    if limit is None:
        return
    messages = [f"{defects} defects are more than the {limit} that --fail-above allows."] if defects > limit else []
    if unjudged_dies:
        from wafertool.io.results import EXEMPT_CAUSES
        from wafertool.report.sensitivity import format_dies

        if causes := [cause for cause in unjudged_dies if cause not in EXEMPT_CAUSES or not judged_count]:
            subject = "dies in the photo could not be judged" if judged_count else "no die could be judged"
            details = "; ".join(f"{cause}: {format_dies(unjudged_dies[cause])}" for cause in causes)
            messages.append(f"{subject}, which --fail-above does not allow ({details}).")
    for message in messages:
        typer.echo(f"wafertool: {message}", err=True)
    if messages:
        raise typer.Exit(3)


def check_summary(summary: dict[str, Any], limit: int | None) -> None:
    judged_count = summary["dies"]["pass"] + summary["dies"]["fail"]
    check_count(summary["defects"], limit, summary["not_inspected"], judged_count)
