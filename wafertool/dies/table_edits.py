"""Detecting edits by comparing defects.csv and dies.csv with what was last written to them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wafertool.dies.review import (
    DieIndex,
    Edit,
    Match,
    Review,
    Tables,
    apply_review,
    build_defect_row,
    get_numbers,
    match_defects,
    match_dies,
)
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import contains
from wafertool.io.results import BOX_PX, BOX_UM, CLASSES, DIE_COLUMNS, VERDICTS, Row, parse_rows
from wafertool.io.tables import Table

NUISANCE = "nuisance"
POSITION_PX, POSITION_UM = ("x_px", "y_px"), ("x_um", "y_um")
POSITION_COLUMNS = (*POSITION_PX, *POSITION_UM)
COMPUTED_DIE_COLUMNS = (*(name for name in DIE_COLUMNS if name != "verdict"), "capture_rate", "row", "col")


def collect_edits(generated: Tables, review: Review, defects: Table, dies: Table, summary: dict[str, Any]) -> Review:
    """Return `review` updated with the differences between the files' tables and `apply_review(generated, review)`."""
    written = apply_review(generated, review)
    defects.choices("class", (*CLASSES, NUISANCE, ""))
    dies.choices("verdict", (*VERDICTS, ""))
    defect_edits = _collect_defect_edits(generated, review, written, defects, summary)
    recomputed = apply_review(generated, Review(defect_edits, review.dies))
    return Review(defect_edits, _collect_die_edits(generated, review, written, recomputed, dies))


def _collect_defect_edits(
    generated: Tables, review: Review, written: Tables, table: Table, summary: dict[str, Any]
) -> list[Edit]:
    die_index, die_names = DieIndex(written.dies), {row["die"] for row in generated.dies}
    matches = match_defects(generated.defects, review.defects)
    edits = [match.edit for match in matches if match.edit and not match.generated and not match.is_listed]
    # A deleted row is among the candidates, so that it can be restored.
    written_rows = iter(written.defects)
    candidates = [
        (match, next(written_rows) if match.is_listed else build_defect_row(match, die_index))
        for match in matches
        if match.generated or match.is_listed
    ]
    rows = {
        line: row
        for line, row in zip(table.rows, parse_rows(table), strict=True)
        if row["class"] != NUISANCE  # equivalent to deleting the row
    }
    for line, row in rows.items():
        if unknown := sorted({*row["die"].split(), *row["dies"].split()} - die_names):
            raise WafertoolError(f"{table.name}: line {line} names the die {unknown[0]!r}, which is not in dies.csv.")
        if row["size_um"] is not None and row["size_um"] <= 0:
            raise WafertoolError(f"{table.name}: line {line} has {row['size_um']:g} for size_um. Write a length.")
        for low, high in (BOX_PX[::2], BOX_PX[1::2], BOX_UM[::2], BOX_UM[1::2]):
            if None not in (row[low], row[high]) and row[low] > row[high]:
                raise WafertoolError(f"{table.name}: line {line} has {low} greater than {high}. Swap them.")
    lines = _pair_by_position([row for _, row in candidates], rows)
    for (match, expected), paired_line in zip(candidates, lines, strict=True):
        if paired_line is not None:
            edits += _update_edit(match, _find_changes(expected, rows.pop(paired_line), match.values))
        elif match.generated:
            edits.append(match.edit if match.edit and not match.is_listed else Edit(match.source, is_deleted=True))
        elif match.edit and not match.edit.is_distinct:
            edits.append(Edit(match.source, is_deleted=True))
    for line, row in rows.items():
        edit = _build_addition(row, [row for _, row in candidates], summary, f"{table.name}: line {line}")
        is_distinct = match_defects(generated.defects, [edit])[-1].generated is not None
        edits.append(replace(edit, is_distinct=is_distinct))
    return edits


def _pair_by_position(expected_rows: Sequence[Row], rows_by_line: dict[int, Row]) -> list[int | None]:
    """Return the line of each of `expected_rows`. Among rows at one position, equal `id` and `die` decide."""
    lines: list[int | None] = [None] * len(expected_rows)
    unpaired = dict(rows_by_line)
    for key_columns in (("id", "die"), ("id",), ("die",), ()):
        columns = (*key_columns, *POSITION_COLUMNS)
        lines_by_key = defaultdict(list)
        for line, row in unpaired.items():
            lines_by_key[tuple(map(row.get, columns))].append(line)
        for index, row in enumerate(expected_rows if unpaired else ()):
            if lines[index] is None and (found := lines_by_key.get(tuple(map(row.get, columns)))):
                lines[index] = found[0]
                del unpaired[found.pop(0)]
    return lines


def _find_changes(expected: Row, row: Row, earlier_values: Row) -> Row:
    """Return `earlier_values` updated with the cells of `row` that differ. An emptied cell reverts to automatic."""
    values = dict(earlier_values)
    for column, value in row.items():
        is_read_only = column == "id" or (column == "image" and expected.get(column))
        if is_read_only or _is_equal(value, expected.get(column, "")):
            continue
        if value is None or (value == "" and column not in ("die", "dies", "layers")):
            values.pop(column, None)
        else:
            values[column] = value
    return values


def _is_equal(value: Any, expected: Any) -> bool:
    if isinstance(value, int | float) and isinstance(expected, int | float):
        return math.isclose(value, expected, rel_tol=1e-9)
    return value == expected or (value in (None, "") and expected in (None, ""))


def _update_edit(match: Match, values: Row) -> list[Edit]:
    is_confirmed = "class" in values or bool(values.get("killer"))
    if match.edit and not match.edit.is_deleted and (values or match.edit.is_pinned):
        return [replace(match.edit, values=values, is_pinned=match.edit.is_pinned or is_confirmed)]
    return [Edit(match.source, values, is_pinned=is_confirmed)] if values else []


def _build_addition(row: Row, known_rows: Sequence[Row], summary: dict[str, Any], location: str) -> Edit:
    """Complete a row that was typed in, or copied from one of `known_rows` and then moved."""
    row = {column: value for column, value in row.items() if value not in (None, "")}
    has_transform = "layout_um_to_photo_px" in summary or "frames" in summary
    for columns, other_columns in ((POSITION_PX, POSITION_UM), (POSITION_UM, POSITION_PX)):
        position = tuple(map(row.get, columns))
        originals = [known for known in known_rows if tuple(map(known.get, columns)) == position]
        if None not in position and originals and not _shares_cells(row, originals[0], other_columns):
            # Only the other coordinates were updated in the copy, so these and its dies are out of date.
            stale = [name for name in (*columns, "die", "dies") if _shares_cells(row, originals[0], (name,))]
            if has_transform and all(name in row for name in other_columns):
                row = {column: value for column, value in row.items() if column not in stale}
            break
    pixel_size_um = summary["pixel_size_um"]
    frame = _select_frame(row, summary["frames"], location) if "frames" in summary else summary
    row |= {"image": frame["image"]} if "frames" in summary else {}
    if pixel_size_um and has_transform:
        to_px = affine.from_rows(frame["layout_um_to_photo_px"])
        for source, target, matrix in (
            (POSITION_UM, POSITION_PX, to_px),
            (POSITION_PX, POSITION_UM, np.linalg.inv(to_px)),
        ):
            if set(source) <= set(row) and not set(target) <= set(row):
                row |= zip(target, affine.apply(matrix, get_numbers([row], source)[0]).round(3).tolist(), strict=True)
    if missing := [name for name in (POSITION_COLUMNS if pixel_size_um else POSITION_PX) if name not in row]:
        raise WafertoolError(f"{location} is a new defect with no {missing[0]}. Write its position.")
    if not pixel_size_um and "die" not in row and "dies" not in row:
        raise WafertoolError(f"{location} is a new defect with no die, and the scale is unknown. Write its die.")
    defaults: Row = {"id": 0, "score": 0.0, "class": "other", "layers": "", "die": "", "dies": "", "killer": 1}
    defaults |= {"repeats": 0, "area_px": 1}
    row |= _complete_box(row, POSITION_PX, BOX_PX, 1.0)
    row |= {name: math.floor(row[name]) for name in BOX_PX[:2]} | {name: math.ceil(row[name]) for name in BOX_PX[2:]}
    if pixel_size_um:
        row |= _complete_box(row, POSITION_UM, BOX_UM, row.get("size_um", pixel_size_um))
        defaults |= {"size_um": pixel_size_um, "area_um2": round(row.get("size_um", pixel_size_um) ** 2, 6)}
    measured = {*defaults, *POSITION_COLUMNS, *BOX_PX, *BOX_UM, *(["image"] if "frames" in summary else [])} - {
        "class",
        "killer",
        "die",
        "dies",
    }
    values = {column: value for column, value in row.items() if column not in measured}
    return Edit(defaults | row | {"killer": 1}, values, is_pinned=True)


def _select_frame(row: Row, frames: Sequence[dict[str, Any]], location: str) -> dict[str, Any]:
    """Return the frame that an added row's pixel position refers to, or else one that shows its layout position."""
    named = [frame for frame in frames if len(frames) == 1 or frame["image"] == row.get("image")]
    if set(POSITION_PX) <= set(row) or not set(POSITION_UM) <= set(row):
        if not named:
            raise WafertoolError(f"{location} is a new defect with no image, and there are several. Write its image.")
        return named[0]
    for frame in (*named, *frames):
        position_px = affine.apply(affine.from_rows(frame["layout_um_to_photo_px"]), get_numbers([row], POSITION_UM)[0])
        if contains(np.array([0, 0, *frame["shape_px"][::-1]]), position_px):
            return frame
    return frames[0]


def _shares_cells(row: Row, other: Row, columns: Sequence[str]) -> bool:
    return all(row.get(column) == other.get(column) for column in columns)


def _complete_box(row: Row, position_columns: Sequence[str], box_columns: Sequence[str], side: float) -> Row:
    """Return the row's box, moved to its position if it is elsewhere, or a square of `side` if it has none."""
    centre, box = get_numbers([row], position_columns)[0], get_numbers([row], box_columns)[0]
    if not contains(box, centre):
        size = np.nan_to_num(np.abs(box[2:] - box[:2]), nan=side)
        box = np.concatenate([centre - size / 2, centre + size / 2])
    return dict(zip(box_columns, box.round(6).tolist(), strict=True))


def _collect_die_edits(
    generated: Tables, review: Review, written: Tables, recomputed: Tables, table: Table
) -> list[Edit]:
    """`recomputed` is `written` with the new edits to defects applied."""
    rows: dict[str, tuple[int, Row]] = {}
    known_names = {row["die"] for row in generated.dies}
    for line, row in zip(table.rows, parse_rows(table), strict=True):
        if row["die"] in rows or row["die"] not in known_names:
            cause = "repeats the die" if row["die"] in rows else "has the unknown die"
            raise WafertoolError(f"{table.name}: line {line} {cause} {row['die']!r}. Remove that row.")
        rows[row["die"]] = line, row
    written_rows, recomputed_rows = ({row["die"]: row for row in tables.dies} for tables in (written, recomputed))
    edits = []
    for match in match_dies(generated.dies, review.dies):
        name = match.source["die"]
        if match.generated is None:
            edits += [match.edit] if match.edit else []
        elif name not in rows:
            edits.append(Edit(match.source, is_deleted=True))
        else:
            line, row = rows[name]
            expected, updated = written_rows.get(name, match.source), recomputed_rows.get(name, match.source)
            if values := _find_die_changes(row, match, expected, updated, f"{table.name}: line {line}"):
                edits.append(Edit(match.source, values))
    return edits


def _find_die_changes(row: Row, match: Match, expected: Row, updated: Row, location: str) -> Row:
    values = _find_changes(expected, {k: v for k, v in row.items() if k not in COMPUTED_DIE_COLUMNS}, match.values)
    if row["verdict"] != expected["verdict"]:
        # An editor that saves an out-of-date copy of the file must not override the verdicts computed since.
        counted = ("verdict", "defects", "killers")
        if _shares_cells(row, match.source, counted) or _shares_cells(row, updated, counted):
            values.pop("verdict", None)
        return values
    for column in COMPUTED_DIE_COLUMNS:
        versions = (expected, updated, match.source)
        if column in row and not any(_is_equal(row[column], version.get(column, row[column])) for version in versions):
            raise WafertoolError(
                f"{location} has {row[column]!r} for {column}, which is computed. "
                f"Restore {expected[column]!r}, and edit the verdict or defects.csv instead."
            )
    return values
