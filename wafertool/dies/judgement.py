"""Writing all that follows from a score map: the tables, the summary, the exports and the report."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path

from wafertool.compute.stopwatch import Stopwatch
from wafertool.dies.capture_rates import summarize_capture
from wafertool.dies.findings import Criteria, Findings, criteria_of, find, read_inspection_state
from wafertool.dies.result_state import ResultState
from wafertool.dies.review import Review
from wafertool.errors import WafertoolError
from wafertool.golden.evidence import Evidence, open_result_frames
from wafertool.io.manifests import read_manifest
from wafertool.io.provenance import Record
from wafertool.io.results import DEFECTS_NAME, DERIVED, DIES_NAME, EDITS_NAME, KEPT, Results, list_frame_directories
from wafertool.layout.vector import Layout
from wafertool.report.result_files import build_results, render_files, save_files, update_identity
from wafertool.report.wafer_page import wafer_page

CONTENTS = [*KEPT, DEFECTS_NAME, DIES_NAME, EDITS_NAME, *DERIVED]


def judge(
    folder: Path, criteria: Criteria | None = None, *, discard_edits: bool = False, **identity: str | int
) -> Record:
    """Regenerate the results in `folder` from its score map and the user's edits, and return the new summary."""
    summary, frames = Results.read_summary(folder), open_result_frames(folder)
    summary.pop("edge_tolerance_px", None)  # written by earlier releases
    review = None if discard_edits else read_inspection_state(folder).review
    update_identity(summary, identity)
    return write_results(folder, frames, criteria or criteria_of(folder), summary, [], review)


def check_unedited(directory: Path) -> None:
    """Raise if `directory` holds an inspection with edits to its tables, which replacing it would lose."""
    try:
        summary = read_manifest(directory, "inspection")
    except WafertoolError:
        return  # whether anything else may be replaced is decided when the output is staged
    remedy = "Choose another -o, or pass --discard-edits."
    if all((directory / name).is_file() for name in (DEFECTS_NAME, DIES_NAME)):
        try:
            is_edited = read_inspection_state(directory).review != Review()
        except WafertoolError as error:
            raise WafertoolError(
                f"{directory}: its tables may have edits ({str(error).rstrip('.')}). {remedy}"
            ) from None
    else:
        is_edited = any(summary.get("edits", {}).values())
    if is_edited:
        raise WafertoolError(f"{directory}: its tables have edits, which a new inspection would discard. {remedy}")


def open_inspection(directory: Path) -> tuple[Results, Callable[[Results], str]]:
    """Return the result and the renderer of its page. If its tables were edited, first update all its files."""
    open_evidence = cache(lambda: open_result_frames(directory))

    def render_page(results: Results) -> str:
        return wafer_page(results, open_evidence())

    state = read_inspection_state(directory)
    results = build_results(directory, Results.read_summary(directory), state)
    if not state.is_saved:
        save_files(results, state, render_files(results, render_page))
    return results, render_page


def write_results(
    folder: Path,
    evidence: Evidence | Sequence[Evidence],
    criteria: Criteria,
    facts: Record,
    exports: list[str],
    review: Review | None = None,
) -> Record:
    """Return the summary: `facts`, which describe the inspection itself, and what is found now.

    `evidence` is one frame or several. `exports` are the formats to write besides those that `folder` already has.
    """
    clock, frames = Stopwatch(facts["timings_s"]), [evidence] if isinstance(evidence, Evidence) else evidence
    with clock("list"):
        findings = find(frames, criteria)
    figures = _figures(findings, frames, criteria)
    state = ResultState(findings.tables, review or Review())
    results = build_results(folder, figures | {key: value for key, value in facts.items() if key not in figures}, state)
    with clock("report"):
        texts = render_files(results, lambda edited: wafer_page(edited, frames), exports if results.has_scale else ())
    save_files(results, state, texts)
    return results.summary


def _figures(findings: Findings, frames: Sequence[Evidence], criteria: Criteria) -> Record:
    evidence, directories = frames[0], list_frame_directories(Path(), len(frames))
    size, design, recipe = evidence.alignment.pixel_size, evidence.design, criteria.recipe
    return {
        **summarize_capture(frames, findings.threshold.value),
        "ignored": findings.ignored,
        "warnings": findings.warnings,
        "threshold": findings.threshold.value,
        "threshold_origin": findings.threshold.origin,
        "inspected_px": findings.compared_px,
        "inspected_area_mm2": findings.compared_area_um2 and findings.compared_area_um2 / 1e6,
        "pixel_size_um": size and size.x_um,
        **(evidence.alignment.describe() if len(frames) == 1 else {}),
        "frames": [
            {
                "image": frame.name,
                "directory": directory.as_posix(),
                "shape_px": list(frame.alignment.photo.shape),
                "capture_rate": summarize_capture([frame], findings.threshold.value)["capture_rate"],
                **frame.alignment.describe(),
            }
            for frame, directory in zip(frames, directories, strict=True)
        ],
        "cell": design.cell_names[-1] if isinstance(design, Layout) else evidence.layout.stem,
        "die_grid": asdict(findings.plan.grid),
        "criteria": {
            "sensitivity": criteria.sensitivity,
            "threshold": criteria.threshold,
            "dies": asdict(criteria.dies),
            "fail_above": criteria.fail_above,
            "min_capture_rate": criteria.min_capture_rate,
        },
        "recipe": {"name": Path(recipe.name).name if recipe.text else "", "text": recipe.text},
    }
