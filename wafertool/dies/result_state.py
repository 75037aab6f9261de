"""edits.json: the generated tables and the user's edits, from which all tables of a result directory follow."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wafertool.dies.review import Edit, Review, Tables, apply_review
from wafertool.dies.table_edits import collect_edits
from wafertool.errors import reading
from wafertool.io.results import BOX_UM, EDITS_NAME, count_results, parse_rows, read_tables
from wafertool.io.tables import Table


@dataclass(frozen=True)
class ResultState:
    generated: Tables
    review: Review = field(default_factory=Review)
    is_saved: bool = False  # whether the files of the result directory reflect it

    def to_json(self, *, is_pending: bool) -> str:
        """`is_pending` marks that the tables are being replaced, so their differences are not edits."""
        edits = {name: [vars(edit) for edit in table_edits] for name, table_edits in vars(self.review).items()}
        return json.dumps({"is_pending": is_pending, "edits": edits, "generated": vars(self.generated)}) + "\n"


def read_state(directory: Path, summary: dict[str, Any], regenerate: Callable[[], Tables]) -> ResultState:
    """Return the state of a result, including the edits made to its tables since they were written.

    `regenerate` is called only for a result that has no edits.json and whose tables disagree with `summary`.
    """
    if (path := directory / EDITS_NAME).exists():
        # Read before the tables, which a concurrent writer replaces after this file.
        with reading(path, "a record of edits"):
            content = json.loads(path.read_bytes())
            generated = Tables(**content["generated"])
            review = Review(**{name: [Edit(**edit) for edit in edits] for name, edits in content["edits"].items()})
            if content["is_pending"]:
                return ResultState(generated, review)
        defects, dies = read_tables(directory)
    else:
        defects, dies = read_tables(directory)
        generated, review = _recover_generated(defects, dies, summary, regenerate), Review()
    updated = collect_edits(generated, review, defects, dies, summary)
    is_saved = updated == review and _has_computed_values(generated, review, defects, dies)
    return ResultState(generated, updated, is_saved)


def _has_computed_values(generated: Tables, review: Review, defects: Table, dies: Table) -> bool:
    """An emptied cell or an out-of-date row is no edit, but the table must be rewritten."""
    written = apply_review(generated, review)
    return all(
        sorted(zip(*map(table.texts, columns), strict=True))
        == sorted(tuple(str(row[c]) for c in columns) for row in rows)
        for table, rows, columns in (
            (defects, written.defects, ("id", "class", "killer")),
            (dies, written.dies, ("die", "verdict", "defects", "killers")),
        )
    )


def _recover_generated(
    defects: Table, dies: Table, summary: dict[str, Any], regenerate: Callable[[], Tables]
) -> Tables:
    """Return the unedited tables of a result from a release that did not store them."""
    tables = Tables(parse_rows(defects, only_known_columns=True), parse_rows(dies, only_known_columns=True))
    is_complete = all(row[name] is not None for row in tables.defects for name in ("id", "killer", "x_px", "area_px"))
    counts = count_results(tables.defects, tables.dies) if is_complete else {}
    if not counts or any(
        counts[key] != summary.get(key, counts[key]) for key in ("defects", "killers", "classes", "dies")
    ):
        regenerated = regenerate()
        has_same_dies = {row["die"] for row in tables.dies} <= {row["die"] for row in regenerated.dies}
        # Another release may round a die's position differently, which is no edit.
        positions = {row["die"]: {name: row[name] for name in ("x_um", "y_um", *BOX_UM)} for row in tables.dies}
        regenerated_dies = [row | positions.get(row["die"], {}) for row in regenerated.dies]
        tables = Tables(regenerated.defects, regenerated_dies if has_same_dies else tables.dies)
    return Tables(tables.defects, apply_review(tables, Review()).dies)
