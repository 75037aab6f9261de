"""Writing the tables, summary, pages and exports of a result directory together, so that they agree."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from wafertool.dies.result_state import ResultState
from wafertool.dies.review import apply_review, match_dies
from wafertool.io.atomic import staged
from wafertool.io.results import (
    DEFECT_COLUMNS,
    DEFECTS_NAME,
    DIE_COLUMNS,
    DIES_NAME,
    EDITS_NAME,
    EXPORT_NAMES,
    INSPECTION_DEFECT_COLUMNS,
    INSPECTION_DIE_COLUMNS,
    REPORT_NAME,
    SUMMARY_NAME,
    Results,
    Row,
    count_results,
    group_unjudged_dies,
    list_columns,
)
from wafertool.io.tables import Table
from wafertool.report.formats import format_export

PAGE_FORMAT = "html"


def build_results(directory: Path, summary: dict[str, Any], state: ResultState) -> Results:
    """Return the edited tables, with `summary` updated to their counts."""
    tables, review = apply_review(state.generated, state.review), state.review
    counts, area_mm2 = count_results(tables.defects, tables.dies), summary["inspected_area_mm2"]
    die_matches = match_dies(state.generated.dies, review.dies)
    counts["defects_per_cm2"] = 100 * len(tables.defects) / area_mm2 if area_mm2 else None
    counts["edits"] = {
        "defects": len(review.defects),
        "verdicts": [match.source["die"] for match in die_matches if match.generated and "verdict" in match.values],
        "unmatched_dies": [match.source["die"] for match in die_matches if not match.generated],
    }
    is_diced = summary["wafertool"]["kind"] != "inspection"
    if not is_diced:
        counts |= {"capture_rate": summary.get("capture_rate"), "not_inspected": group_unjudged_dies(tables.dies)}
    return Results(
        directory,
        counts | {key: value for key, value in summary.items() if key not in counts},
        _build_table((*DEFECT_COLUMNS, "side", "cause") if is_diced else INSPECTION_DEFECT_COLUMNS, tables.defects),
        _build_table((*DIE_COLUMNS, "row", "col") if is_diced else INSPECTION_DIE_COLUMNS, tables.dies),
    )


def render_files(
    results: Results, render_page: Callable[[Results], str], formats: Iterable[str] = ()
) -> dict[str, str]:
    """Return, by file name, the tables, the page, the exports in `formats`, and every export that already exists."""
    directory, page = results.folder, render_page(results)
    outputs = {name: {"format": format} for format, name in EXPORT_NAMES.items()} | results.summary.get("outputs", {})
    new_names = [EXPORT_NAMES[format] for format in formats]
    texts = {DEFECTS_NAME: format_table(results.defects), DIES_NAME: format_table(results.dies), REPORT_NAME: page}
    for name, output in outputs.items():
        if name in new_names or (is_inside(directory / name, directory) and (directory / name).is_file()):
            is_page = output["format"] == PAGE_FORMAT
            texts[name] = page if is_page else format_export(results, output["format"], output.get("identity", {}))
    return texts


def save_files(results: Results, state: ResultState, texts: dict[str, str]) -> None:
    """Replace the files in `texts`, the summary and edits.json. Other files in the directory are not touched."""
    record = results.summary["wafertool"]
    record["contents"] = list(dict.fromkeys([*record["contents"], EDITS_NAME]))
    texts = texts | {SUMMARY_NAME: _format_summary(results.summary)}
    with ExitStack() as stack:
        # Every file is staged before the first rename. The stack renames in reverse order of entry.
        for name, text in reversed(texts.items()):
            stack.enter_context(staged(results.folder / name)).write_text(text, encoding="utf-8", newline="")
        _save_text(results.folder / EDITS_NAME, state.to_json(is_pending=True))
    _save_text(results.folder / EDITS_NAME, state.to_json(is_pending=False))


def register_output(results: Results, output: Path, format: str, identity: dict[str, Any]) -> None:
    """Record `output` in the summary if it is inside the result directory, so that later edits update it."""
    directory = results.folder
    if not is_inside(output, directory) or results.summary["wafertool"]["kind"] == "streets":
        return
    name = output.resolve().relative_to(directory.resolve()).as_posix()
    summary = json.loads((directory / SUMMARY_NAME).read_bytes())
    entry = {"format": format} | ({"identity": identity} if identity else {})
    default_entry = {"format": format} if name == EXPORT_NAMES.get(format, REPORT_NAME) else None
    if summary.get("outputs", {}).get(name, default_entry) != entry:
        summary.setdefault("outputs", {})[name] = entry
        if "/" not in name and name not in summary["wafertool"]["contents"]:
            summary["wafertool"]["contents"].append(name)
        _save_text(directory / SUMMARY_NAME, _format_summary(summary))


def update_identity(summary: dict[str, Any], identity: dict[str, Any]) -> None:
    """Set fields of the summary's identity, also in the exports that were written with other values for them."""
    summary["identity"] |= identity
    for output in summary.get("outputs", {}).values():
        for name in identity:
            output.get("identity", {}).pop(name, None)


def is_inside(path: Path, directory: Path) -> bool:
    return path.resolve().is_relative_to(directory.resolve())


def format_table(table: Table) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([table.columns, *table.rows.values()])
    return text.getvalue()


def _save_text(path: Path, text: str) -> None:
    with staged(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _format_summary(summary: dict[str, Any]) -> str:
    return json.dumps(summary, indent=1) + "\n"


def _build_table(columns: Sequence[str], rows: list[Row]) -> Table:
    return Table.of(list_columns(columns, rows), rows)
