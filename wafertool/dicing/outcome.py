"""Judged streets as a result like that of `inspect`: chips are its dies, and faults its defects."""

from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wafertool.dicing.chips import BAD, CLASSES, GOOD, SIDES, Chip
from wafertool.dicing.streets import CHIPS_NAME, STREETS_NAME, Streets
from wafertool.dicing.verdicts import COLUMNS, NOT_FOUND, Judged, Row, classify_streets, verdict_on
from wafertool.dies.result_state import ResultState, read_state
from wafertool.dies.review import KILLER_CLASSES, Review, Tables, match_defects
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.io import results
from wafertool.io.atomic import staged
from wafertool.io.manifests import read_manifest
from wafertool.io.provenance import new_record, source_path
from wafertool.io.results import BOX_PX, BOX_UM, Identity, Results
from wafertool.io.tables import Table, save_table
from wafertool.report.dicing_page import dicing_page
from wafertool.report.result_files import build_results, format_table, render_files, save_files, update_identity

DEFECT_CLASS = {"kerf": "missing", "chip-out": "missing", "crack": "scratch", "blemish": "particle"}


def write_judged(
    judged: Judged, output: Path, streets: Path, model: Path | None = None, identity: Identity | None = None
) -> Path:
    """Write the table of streets, dies.csv, defects.csv and a report. `streets` and `model` are what they came from."""
    summary, tables = _outcome(judged, identity or Identity(step="dicing"))
    sources = {"chips": streets / CHIPS_NAME} | ({"model": model} if model else {})
    contents = [STREETS_NAME, results.DIES_NAME, results.DEFECTS_NAME, *results.DERIVED]
    summary["wafertool"] = new_record("dicing", output, sources, {}) | {"contents": contents}
    with staged(output, [streets, *sources.values(), *judged.streets.paths], folder=True) as directory:
        directory.mkdir()
        save_table(directory / STREETS_NAME, COLUMNS, judged.rows)
        wafer = build_results(directory, summary, state := ResultState(tables))
        save_files(wafer, state, render_files(wafer, partial(dicing_page, judged)))
    return output


def open_dicing_result(
    directory: Path, *, discard_edits: bool = False, **identity: str | int
) -> tuple[Results, Callable[[Results], str]]:
    """Return what `write_judged` wrote and the renderer of its page, after updating its files for any edits.

    A directory from `attend` is classified now, and is not modified.
    """
    stored = read_manifest(directory, "dicing", "streets")
    if stored["wafertool"]["kind"] == "streets":
        judged = classify_streets(directory)
        summary, tables = _outcome(judged, Identity(step="dicing"))
        summary["wafertool"] = stored["wafertool"]
        return build_results(directory, summary, ResultState(tables)), partial(dicing_page, judged)
    update_identity(stored, identity)
    streets = Streets.open(source_path(stored["wafertool"], "chips", directory).parent)
    table = Table.read(directory / STREETS_NAME, COLUMNS)
    generate_tables = partial(_generate_tables, table, streets)
    previous = ResultState(generate_tables()) if discard_edits else read_state(directory, stored, generate_tables)
    review = _move_edits_to_streets(previous, table)
    judged = Judged(streets, _rows(table, streets))
    summary, tables = _outcome(judged, Identity(**stored["identity"]))
    summary |= {key: stored[key] for key in ("inspected_at", "wafertool", "outputs") if key in stored}
    wafer, render_page = (
        build_results(directory, summary, state := ResultState(tables, review)),
        partial(dicing_page, judged),
    )
    if identity or not previous.is_saved or tables != previous.generated:
        texts = {STREETS_NAME: format_table(table)} if review != previous.review else {}
        save_files(wafer, state, texts | render_files(wafer, render_page))
    return wafer, render_page


def _generate_tables(table: Table, streets: Streets) -> Tables:
    return _outcome(Judged(streets, _rows(table, streets)), Identity())[1]


def _move_edits_to_streets(state: ResultState, table: Table) -> Review:
    """Set the class in `table` of each street whose defect was deleted or had `killer` changed; return other edits."""
    addresses = zip(table.numbers("row", "col").astype(int).tolist(), table.choices("side", SIDES), strict=True)
    cells = {
        (f"r{row}c{col}", side): cells for ((row, col), side), cells in zip(addresses, table.rows.values(), strict=True)
    }
    edits = []
    for match in match_defects(state.generated.defects, state.review.defects):
        edit, street = match.edit, match.generated and cells.get((match.source["die"], match.source["side"]))
        if edit and street and (edit.is_deleted or "killer" in edit.values):
            street_class = GOOD if edit.is_deleted else BAD if edit.values["killer"] else "anomaly"
            street[table.columns.index("class")] = street_class
            values = {column: value for column, value in edit.values.items() if column != "killer"}
            edit = replace(edit, values=values) if values else None
        if edit:
            # Only streets.csv decides whether a street's defect is listed.
            edits.append(replace(edit, is_pinned=False) if match.generated else edit)
    return Review(edits, state.review.dies)


def _rows(table: Table, streets: Streets) -> list[Row]:
    """In the streets' own order, however the table was sorted."""
    columns: dict[str, list] = {"class": table.choices("class", CLASSES), "side": table.choices("side", SIDES)}
    columns |= {name: table.numbers(name)[:, 0].astype(int).tolist() for name in ("row", "col")}
    columns |= {name: table.numbers(name)[:, 0].tolist() for name in ("confidence", "distance_px")}
    columns["cause"] = [text or "other" for text in table.texts("cause")]
    for axis in "xy":  # a street that was good has no fault's place
        columns[f"fault_{axis}_px"] = table.numbers(f"fault_{axis}_px", otherwise=f"{axis}_px")[:, 0].tolist()
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    by_place = {(row["row"], row["col"], row["side"]): row for row in rows}
    places = [(chip.row, chip.col, SIDES[side]) for chip, side in streets.found]
    if sorted(places) != sorted(by_place) or len(rows) != len(places):
        raise WafertoolError(f"{table.name}: rows were added or removed. Change only classes, or classify again.")
    return [by_place[place] for place in places]


def _outcome(judged: Judged, identity: Identity) -> tuple[dict[str, Any], Tables]:
    """Return the summary without the counts of the tables, and the tables."""
    streets, sides, plan = judged.streets, judged.by_chip(), _Plan(judged.streets)
    dies = [_die(plan, chip, sides[chip.row, chip.col]) for chip in streets.chips]
    faults = [(chip, row) for (chip, _), row in zip(streets.found, judged.rows, strict=True) if row["class"] != GOOD]
    faults.sort(key=lambda fault: (fault[1]["class"] != BAD, fault[1]["distance_px"]))
    scale = streets.pixel_size_um
    facts = {
        "identity": asdict(replace(identity, wafer=identity.wafer or streets.name)),
        "inspected_at": datetime.now().astimezone().isoformat(timespec="seconds"),
        "pixel_size_um": scale,
        "streets": {name: sum(row["class"] == name for row in judged.rows) for name in CLASSES}
        | {NOT_FOUND: 4 * len(streets.whole) - len(judged.rows)},
        "inspected_area_mm2": scale and len(streets.whole) * float(plan.pitch.prod()) / 1e6,
        "die_grid": {"pitch_um": plan.pitch.tolist(), "origin_um": plan.origin.tolist(), "centre_um": [0.0, 0.0]},
        "cell": "chip",
        "recipe": {"name": ""},
    }
    return facts, Tables([_defect(plan, number, *fault) for number, fault in enumerate(faults, 1)], dies)


class _Plan:
    """The chips on a nominal grid in µm, with y up and the origin in their middle."""

    def __init__(self, streets: Streets) -> None:
        self.scale, self.street_px = streets.pixel_size_um, streets.sections[0].width_px
        self.pitch = streets.pitch_px * (self.scale or 1)
        places = np.array([(chip.col, -chip.row - 1) for chip in streets.chips])
        self.origin = -(places.min(axis=0) + places.max(axis=0) + 1) / 2 * self.pitch

    def box(self, chip: Chip, low: np.ndarray, high: np.ndarray) -> Row:
        """The columns in µm for a box in shares of the chip, y down. With no scale there are none."""
        corners = self.origin + np.add([low, high], (chip.col, chip.row)) * (1, -1) * self.pitch
        box = affine.bounds(corners).round(3)
        figures = dict(
            zip(("x_um", "y_um", *BOX_UM), [*corners.mean(axis=0).round(3).tolist(), *box.tolist()], strict=True)
        )
        return figures if self.scale else {}


def _die(plan: _Plan, chip: Chip, sides: dict[str, Row]) -> Row:
    classes = [row["class"] for row in sides.values()]
    unseen = "border chip" if not chip.whole else "street not found" if len(sides) < len(SIDES) else ""
    return plan.box(chip, np.zeros(2), np.ones(2)) | {
        **{"die": f"r{chip.row}c{chip.col}", "cell": "chip", "row": chip.row, "col": chip.col},
        **{"defects": len(classes) - classes.count(GOOD), "killers": classes.count(BAD)},
        **{"inspected_fraction": len(sides) / len(SIDES), "verdict": verdict_on(sides), "unseen": unseen},
    }


def _defect(plan: _Plan, number: int, chip: Chip, street: Row) -> Row:
    """Its box is as wide as a street: only the depth of a fault is measured."""
    centre, die = np.array([street["fault_x_px"], street["fault_y_px"]]), f"r{chip.row}c{chip.col}"
    corners = centre + np.array([[-0.5], [0.5]]) * plan.street_px
    size_um = plan.scale and round(plan.street_px * plan.scale, 3)
    return plan.box(chip, *affine.apply(np.linalg.inv(chip.from_unit()), corners)) | {
        **dict(
            zip(
                ("x_px", "y_px", *BOX_PX),
                [*centre.tolist(), *corners.round().astype(int).ravel().tolist()],
                strict=True,
            )
        ),
        **{"id": number, "score": street["confidence"], "class": DEFECT_CLASS.get(street["cause"], "other")},
        **{"size_um": size_um, "area_um2": size_um and round(size_um**2, 3), "area_px": round(plan.street_px**2)},
        **{"die": die, "dies": die, "killer": int(street["class"] == BAD), "repeats": 0},
        **{"side": street["side"], "cause": street["cause"], "layers": ""},
        KILLER_CLASSES: " ".join(results.CLASSES) if street["class"] == BAD else "",
    }
