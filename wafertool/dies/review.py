"""A user's edits to defects and dies, and how they apply to automatically generated tables.

Edits are matched by position with a tolerance, so they outlast a change of threshold, recipe or die options.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from wafertool.geometry.boxes import contains, overlapping
from wafertool.io.results import BOX_PX, BOX_UM, CLASSES, FAIL, NOT_INSPECTED, PASS, Row

POSITION_TOLERANCE_PX = 3.0
# A column of generated rows only: the classes with which the recipe's kill rules would match the defect.
KILLER_CLASSES = "killer_classes"


@dataclass(frozen=True)
class Edit:
    """A change to the generated row at the position of `row`. For a defect, `row` needs only x_px and y_px."""

    row: Row  # the row before the edit, or the added row
    values: Row = field(default_factory=dict)  # the cells that the user wrote
    is_deleted: bool = False
    is_pinned: bool = False  # list `row` even if no generated row matches
    is_distinct: bool = False  # added beside a generated row, which it must not match


@dataclass(frozen=True)
class Review:
    defects: list[Edit] = field(default_factory=list)
    dies: list[Edit] = field(default_factory=list)


@dataclass(frozen=True)
class Tables:
    defects: list[Row]
    dies: list[Row]


@dataclass(frozen=True)
class Match:
    """A generated row, the edit that applies to it, or both."""

    generated: Row | None
    edit: Edit | None

    @property
    def source(self) -> Row:
        return self.generated or (self.edit.row if self.edit else {})

    @property
    def values(self) -> Row:
        return self.edit.values if self.edit else {}

    @property
    def is_listed(self) -> bool:
        if self.edit is None:
            return True
        return not self.edit.is_deleted and (self.generated is not None or self.edit.is_pinned)


def apply_review(generated: Tables, review: Review) -> Tables:
    """Return the tables with the edits applied, and with the dies' counts and verdicts recomputed."""
    die_matches = [match for match in match_dies(generated.dies, review.dies) if match.is_listed]
    die_index = DieIndex([match.source for match in die_matches])
    matches = [match for match in match_defects(generated.defects, review.defects) if match.is_listed]
    defects = [build_defect_row(match, die_index) for match in matches]
    used_ids = {match.generated["id"] for match in matches if match.generated}
    last_id = max([row["id"] for row in (*generated.defects, *defects)], default=0)
    for match, row in zip(matches, defects, strict=True):
        if match.generated is None:
            if row["id"] <= 0 or row["id"] in used_ids:
                row["id"] = last_id = last_id + 1
            used_ids.add(row["id"])
    counts = Counter(name for row in defects for name in row["dies"].split())
    killer_counts = Counter(name for row in defects if row["killer"] for name in row["dies"].split())
    dies = []
    for match in die_matches:
        name = match.source["die"]
        is_inspected = not match.source["unseen"] and match.source["inspected_fraction"] >= 1
        verdict = FAIL if killer_counts[name] else PASS if is_inspected else NOT_INSPECTED
        computed = {"defects": counts[name], "killers": killer_counts[name], "verdict": verdict}
        dies.append(match.source | computed | match.values)
    return Tables(defects, dies)


class DieIndex:
    """Looks dies up by name and by layout position."""

    def __init__(self, dies: Sequence[Row]) -> None:
        self.names = [row["die"] for row in dies]
        self.known_names = set(self.names)
        self.boxes_um = get_numbers(dies, BOX_UM)

    def find_at(self, defect: Row) -> list[str]:
        """Return the dies that contain the centre of `defect`; none if the scale is unknown."""
        centre_um = get_numbers([defect], ("x_um", "y_um"))[0]
        return [self.names[index] for index in np.flatnonzero(contains(self.boxes_um, centre_um))]

    def find_overlapping(self, defect: Row) -> list[str]:
        box_um = get_numbers([defect], BOX_UM)[0]
        overlaps = (self.boxes_um[:, :2] < box_um[2:]) & (box_um[:2] < self.boxes_um[:, 2:])
        return [self.names[index] for index in np.flatnonzero(overlaps.all(axis=1))]


def build_defect_row(match: Match, die_index: DieIndex) -> Row:
    """Return the row of `match` with its edit applied, and with `die`, `dies` and `killer` consistent with it."""
    source, values = match.source, match.values
    row = source | values
    die_names = row["dies"].split()
    if match.generated is None:
        # The names in the stored row may be those of other die options.
        has_position = row.get("x_um") is not None
        overlapped = die_index.find_overlapping(row) if has_position else die_names
        written = [*values.get("die", "").split(), *values.get("dies", "").split()]
        die_names = [*written, *die_index.find_at(row), *(name for name in die_names if name in overlapped)]
    elif "die" in values:
        die_names = [*values["die"].split(), *values.get("dies", "").split()]
    die_names = [name for name in dict.fromkeys(die_names) if name in die_index.known_names]
    row["dies"] = " ".join(die_names)
    row["die"] = row["die"] if row["die"] in die_names else next(iter(die_names), "")
    if "killer" not in values:
        default_classes = " ".join(CLASSES) if source["killer"] or not source["dies"] else ""
        row["killer"] = int(bool(die_names) and row["class"] in source.get(KILLER_CLASSES, default_classes).split())
    row.pop(KILLER_CLASSES, None)
    return row


def match_defects(generated: Sequence[Row], edits: Sequence[Edit]) -> list[Match]:
    """Pair each edit with the nearest generated defect within the tolerance, at most one edit for each."""
    candidates = []
    if generated and edits:
        edit_rows = [edit.row for edit in edits]
        rows = [*generated, *edit_rows]
        has_several_frames = len({row["image"] for row in rows if row.get("image")}) > 1
        # Another threshold may list a defect from another frame, so several frames are compared in the layout.
        uses_layout = has_several_frames and all(row.get("x_um") is not None for row in rows)
        position_columns, pixel_size = ("x_px", "y_px"), 1.0
        if uses_layout:
            position_columns = ("x_um", "y_um")
            pixel_size = float(np.sqrt(generated[0]["area_um2"] / generated[0]["area_px"]))
        edit_px, generated_px = (get_numbers(each, position_columns) / pixel_size for each in (edit_rows, generated))
        boxes_px = get_numbers(generated, BOX_PX)
        # The centroid of a large defect moves with the threshold.
        radii_px = POSITION_TOLERANCE_PX + (boxes_px[:, 2:] - boxes_px[:, :2]).max(axis=1, keepdims=True) / 4
        search_boxes = np.hstack([generated_px - radii_px, generated_px + radii_px])
        for index, edit_index in overlapping(search_boxes, np.tile(edit_px, 2)).tolist():
            row, edit = generated[index], edits[edit_index]
            is_comparable = uses_layout or not has_several_frames or edit.row.get("image") == row.get("image")
            if is_comparable and not edit.is_distinct and not _has_grown(edit.row, row):
                distance_px = float(np.linalg.norm(edit_px[edit_index] - generated_px[index]))
                # The two chips along a street each have a row for one fault.
                candidates.append((distance_px + (edit.row.get("die", row["die"]) != row["die"]), index, edit_index))
    return _pair_nearest(generated, edits, candidates)


def match_dies(generated: Sequence[Row], edits: Sequence[Edit]) -> list[Match]:
    """Pair each edit with the die whose box agrees within 5% of its sides, or by name if the scale is unknown."""
    boxes_um, candidates = get_numbers(generated, BOX_UM), []
    indices_by_name = {row["die"]: index for index, row in enumerate(generated)}
    for edit_index, edit in enumerate(edits):
        box_um, index = get_numbers([edit.row], BOX_UM)[0], indices_by_name.get(edit.row["die"])
        if index is not None and np.array_equal(boxes_um[index], box_um, equal_nan=True):
            candidates.append((0.0, index, edit_index))
        else:
            errors = (np.abs(boxes_um - box_um) / np.tile(box_um[2:] - box_um[:2], 2)).max(axis=1)
            candidates += [(float(errors[near]), int(near), edit_index) for near in np.flatnonzero(errors < 0.05)]
    return _pair_nearest(generated, edits, candidates)


def get_numbers(rows: Sequence[Row], columns: Sequence[str]) -> np.ndarray:
    """Return `columns` of `rows` as a float array, with NaN for empty cells."""
    return np.array([[row.get(column) for column in columns] for row in rows], float).reshape(-1, len(columns))


def _has_grown(edited: Row, generated: Row) -> bool:
    """Deleting a point defect must not delete the scratch that a lower threshold finds through it."""
    return "area_px" in edited and generated["area_px"] > 4 * (edited["area_px"] + POSITION_TOLERANCE_PX**2)


def _pair_nearest(
    generated: Sequence[Row], edits: Sequence[Edit], candidates: list[tuple[float, int, int]]
) -> list[Match]:
    """Greedily assign `candidates` of (distance, row index, edit index). Unmatched edits come last."""
    edits_by_row: dict[int, Edit] = {}
    unmatched = dict(enumerate(edits))
    for _, index, edit_index in sorted(candidates):
        if index not in edits_by_row and edit_index in unmatched:
            edits_by_row[index] = unmatched.pop(edit_index)
    matches = [Match(row, edits_by_row.get(index)) for index, row in enumerate(generated)]
    return matches + [Match(None, edit) for edit in unmatched.values()]
