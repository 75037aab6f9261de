"""The two tables of an inspection: defects and dies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from wafertool.detection.regions import Regions, find_regions
from wafertool.dies.coverage import find_excluded_dies
from wafertool.dies.duplicates import merge_duplicates
from wafertool.dies.exclusion_checks import check_exclusions
from wafertool.dies.floorplan import DieOptions, Floorplan, find_floorplan, open_all_layers
from wafertool.dies.inspected_area import FrameArea, measure_union_area
from wafertool.dies.membership import SAME_PLACE_PX, assign_dies, join_lost_layers, mark_repeaters
from wafertool.dies.recipe import Recipe
from wafertool.dies.result_state import ResultState, read_state
from wafertool.dies.review import KILLER_CLASSES, Review, Tables, apply_review
from wafertool.dies.rule_checks import check_rules
from wafertool.dies.rules import Rules, apply_rules, rule_layers
from wafertool.dies.verdicts import DieStatus, assess_dies, build_die_rows
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import centres, overlapping
from wafertool.geometry.lengths import PixelSize
from wafertool.golden.defects import Defect, Threshold, bare_defects, examine
from wafertool.golden.evidence import Evidence, open_result_frames
from wafertool.io.images import open_image, read_record
from wafertool.io.provenance import check_record
from wafertool.io.raster import Raster
from wafertool.io.results import (
    BOX_PX,
    BOX_UM,
    DEFECTS_NAME,
    Results,
    Row,
    is_result,
    parse_optional_numbers,
)
from wafertool.io.tables import Table
from wafertool.layout.design import Design

POINT_DEFECT_AREA_PX = 25  # assumed for an earlier defect whose table states no size
DEFAULT_MIN_CAPTURE_RATE = 0.8
DUPLICATE_TOLERANCE_PX = 4.0  # in binned pixels, between the views of one defect in two frames


@dataclass(frozen=True)
class Criteria:
    """All that decides the tables, once the wafer is scored."""

    sensitivity: float = 1.0  # twice this halves the threshold
    threshold: float | None = None  # instead of the detector's
    dies: DieOptions = field(default_factory=DieOptions)
    recipe: Recipe = field(default_factory=Recipe)
    fail_above: int | None = None  # the defect count above which the command line exits with status 3
    min_capture_rate: float = DEFAULT_MIN_CAPTURE_RATE  # a die with a lower one cannot pass

    def __post_init__(self) -> None:
        if not 0 <= self.min_capture_rate <= 1:
            raise WafertoolError(f"min_capture_rate is {self.min_capture_rate:g}. Give a fraction from 0 to 1.")


@dataclass(frozen=True)
class Findings:
    defects: list[Row]  # worst first
    dies: list[Row]
    plan: Floorplan
    threshold: Threshold
    compared_px: int  # summed over the frames
    compared_area_um2: float | None  # of the union of the frames
    ignored: int  # by the recipe
    warnings: list[str]

    @property
    def tables(self) -> Tables:
        return Tables(self.defects, self.dies)


def criteria_of(folder: Path) -> Criteria:
    """Those that a result was made with."""
    summary = Results.read_summary(folder)
    recorded, recipe = summary["criteria"], Recipe.parse(**summary["recipe"])
    # Older results have the limit only in the text of their recipe.
    fail_above = recorded.get("fail_above", recipe.options.get("fail-above"))
    dies = DieOptions(**recorded["dies"])
    return Criteria(
        recorded["sensitivity"],
        recorded["threshold"],
        dies,
        recipe,
        fail_above and int(fail_above),
        recorded.get("min_capture_rate", DEFAULT_MIN_CAPTURE_RATE),
    )


def read_inspection_state(directory: Path) -> ResultState:
    """Return the generated tables of the result in `directory`, and the user's edits to them."""
    return read_state(
        directory,
        Results.read_summary(directory),
        lambda: find(open_result_frames(directory), criteria_of(directory)).tables,
    )


def prepare_rules(
    criteria: Criteria, design: Design, layout: Path, cell: str | None, pixel_size: PixelSize | None
) -> tuple[Rules, dict[int, str], list[str]]:
    """Return the rules with their floorplan, the dies that they exclude, and warnings about them.

    `design` has all layers. No score map is needed, so faulty criteria can be refused early.
    """
    pixel_size_um = (pixel_size.x_um, pixel_size.y_um) if pixel_size else (1.0, 1.0)
    plan = find_floorplan(design, pixel_size_um[0], criteria.dies)
    rules = Rules(criteria.recipe, rule_layers(criteria.recipe, layout, cell, pixel_size), plan, pixel_size_um)
    warnings = check_rules(rules, design.bounds_um)
    return rules, find_excluded_dies(rules), warnings


def find(frames: Sequence[Evidence], criteria: Criteria) -> Findings:
    evidence = frames[0]  # all frames have one layout, one model and one scale
    exclusion_warnings = check_exclusions(criteria.recipe, evidence)
    threshold = Threshold.of(evidence.record, criteria.threshold, criteria.sensitivity, evidence.score.name)
    design, cell, size = evidence.design, evidence.record["cell"], evidence.alignment.pixel_size
    if evidence.record["options"].get("layers", "unknown"):  # only `inspect` records that no layers were selected
        design = open_all_layers(design, evidence.layout, cell)
    rules, excluded_dies, warnings = prepare_rules(criteria, design, evidence.layout, cell, size)
    plan = rules.plan
    found, frame_areas, compared_px = [], [], 0
    for frame_index, frame in enumerate(frames):
        regions = _regions(frame.score, threshold)
        frame_areas.append(FrameArea.from_evidence(frame, regions.compared_px))
        compared_px += regions.compared_px
        examined = examine(frame, regions, threshold.value)
        assign_dies(examined, plan)
        found += [replace(defect, frame_index=frame_index) for defect in join_lost_layers(examined, plan, frame)]
    area_um2 = compared_px * size.area_um2 if size else None
    if len(frames) > 1:
        found = merge_duplicates(found, DUPLICATE_TOLERANCE_PX * evidence.binning * evidence.pixel_um)
        area_um2 = measure_union_area(frame_areas) if size else None
    statuses = assess_dies(frames, frame_areas, plan.boxes, threshold.value, criteria.min_capture_rate, criteria.recipe)
    mark_repeaters(found, plan, np.array([status.inspected_fraction > 0.5 for status in statuses]), evidence.pixel_um)
    listed = apply_rules(found, rules)
    for die, reason in excluded_dies.items():
        statuses[die] = DieStatus(0.0, None, reason, statuses[die].images)

    names = [criteria.recipe.layer_name(layer) for layer in evidence.design.layers]
    defects, dies = _pixel_rows(listed, size), build_die_rows(plan, listed, statuses)
    for row, defect in zip(defects, listed, strict=True):
        row["class"], row["layers"] = defect.kind, " ".join(names[layer] for layer in defect.layers)
        row["die"] = "" if defect.die is None else plan.names[defect.die]
        row["dies"] = " ".join(plan.names[die] for die in defect.dies)
        row["killer"], row["repeats"] = int(defect.killer and bool(defect.dies)), defect.repeats
        row[KILLER_CLASSES], row["image"] = " ".join(defect.killer_classes), frames[defect.frame_index].name
        if size:
            half_pixel_um = np.linalg.norm(defect.to_layout[:2, :2], axis=1) / 2
            half_px = np.concatenate([-half_pixel_um, half_pixel_um])
            row |= _position(defect.centre_um, affine.bounds(defect.points_um) + half_px, size)
    for row, box in zip(dies, plan.boxes, strict=True):
        row |= _position(centres(box), box, size) if size else {}
    ignored_count = len(found) - len(listed)
    return Findings(defects, dies, plan, threshold, compared_px, area_um2, ignored_count, warnings + exclusion_warnings)


def list_defects(
    score: Path,
    criteria: Criteria | None = None,
    *,
    since: Path | None = None,
    on_warning: Callable[[str], None] = lambda _: None,
    on_dies: Callable[[list[Row]], None] = lambda _: None,
) -> list[Row]:
    """Return the defects of a score map, or of a result with its edits; with `since`, less those listed there.

    `on_dies` receives the table of dies, if the score map goes back to a layout.
    """
    earlier = _earlier_defects(since) if since else None
    if is_result(score):
        review, frames = read_inspection_state(score).review, open_result_frames(score)
        criteria, record = criteria or criteria_of(score), frames[0].record
        image: Raster = frames[0].score
    else:
        review, criteria, image, record = Review(), criteria or Criteria(), open_image(score), read_record(score) or {}
        if record:
            check_record(record, score, "score")
        frames = [Evidence.open(score)] if "alignment" in record else []
    if frames:
        findings = find(frames, criteria)
        tables = apply_review(findings.tables, review)
        rows = tables.defects
        on_dies(tables.dies)
        for warning in findings.warnings:
            on_warning(warning)
    elif since or criteria.recipe.text or criteria.dies != DieOptions():
        raise WafertoolError(f"{score}: it goes back to no alignment, so it has no layout positions, dies or layers.")
    else:
        threshold = Threshold.of(record, criteria.threshold, criteria.sensitivity, str(score))
        rows = _pixel_rows(bare_defects(_regions(image, threshold)), image.pixel_size)
    if earlier is None:
        return rows
    if image.pixel_size is None:
        raise WafertoolError(f"{score}: its scale is unknown, and --since compares µm. Inspect it with --pixel-size.")
    earlier[:, 2] = np.nan_to_num(earlier[:, 2], nan=POINT_DEFECT_AREA_PX * image.pixel_size.area_um2)
    return _added(rows, earlier, SAME_PLACE_PX * max(image.pixel_size.x_um, image.pixel_size.y_um))


def _regions(score: Raster, threshold: Threshold) -> Regions:
    regions = find_regions(score, threshold.value)
    if not regions.compared_px:
        raise WafertoolError(f"{score.name}: no pixel of it was compared, so nothing can be said of its defects.")
    return regions


def _pixel_rows(defects: list[Defect], size: PixelSize | None) -> list[Row]:
    rows = []
    for number, defect in enumerate(defects, 1):
        x, y = defect.centre_px.round(2).tolist()
        row = {"id": number, "x_px": x, "y_px": y, "area_px": defect.area_px, "score": round(defect.score, 2)}
        row |= dict(zip(BOX_PX, defect.box_px.tolist(), strict=True))
        if size:
            row["area_um2"] = float(f"{defect.area_px * size.area_um2:.5g}")
            row["size_um"] = float(f"{defect.measure_length((size.x_um, size.y_um)):.4g}")
        rows.append(row)
    return rows


def _position(centre_um: np.ndarray, box_um: np.ndarray, size: PixelSize) -> Row:
    decimals = max(0, 2 - int(np.floor(np.log10(size.x_um))))
    return dict(zip(("x_um", "y_um", *BOX_UM), np.round([*centre_um, *box_um], decimals).tolist(), strict=True))


def _earlier_defects(path: Path) -> np.ndarray:
    """Rows of x_um, y_um and area_um2, which is NaN where the table states no size."""
    if (path / "zarr.json").exists() or path.suffix.lower() in (".tif", ".tiff"):
        rows = list_defects(path)
        if not all("x_um" in row for row in rows):
            raise WafertoolError(f"{path}: it has no layout positions to compare. Name a result of `inspect`.")
        return np.array([[row["x_um"], row["y_um"], row["area_um2"]] for row in rows]).reshape(-1, 3)
    table = Table.read(path / DEFECTS_NAME if path.is_dir() else path, ("x_um", "y_um"))
    area_um2, size_um, x0, y0, x1, y1 = (
        np.array(parse_optional_numbers(table, name) if name in table.columns else [None] * len(table), float)
        for name in ("area_um2", "size_um", *BOX_UM)
    )
    for estimate_um2 in (np.abs((x1 - x0) * (y1 - y0)), size_um**2):
        area_um2 = np.where(np.isnan(area_um2), estimate_um2, area_um2)
    return np.column_stack([table.numbers("x_um", "y_um"), area_um2])


def _added(rows: list[Row], earlier: np.ndarray, slack_um: float) -> list[Row]:
    """A defect is old if an earlier one lay near its centre and it has not grown to several times that size."""
    x, y, size, area = (np.array([row[name] for row in rows]) for name in ("x_um", "y_um", "size_um", "area_um2"))
    reach = slack_um + size / 4
    now, then = overlapping(np.column_stack([x - reach, y - reach, x + reach, y + reach]), np.tile(earlier[:, :2], 2)).T
    old = set(now[area[now] <= 3 * earlier[then, 2] + 3 * slack_um**2].tolist())
    return [row for index, row in enumerate(rows) if index not in old]
