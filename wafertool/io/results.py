"""A result folder's tables and summary, read back."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.geometry.grid import DieGrid
from wafertool.io.manifests import SUMMARY_NAME, read_manifest
from wafertool.io.tables import Table

DEFECTS_NAME, DIES_NAME, REPORT_NAME = "defects.csv", "dies.csv", "report.html"
EDITS_NAME = "edits.json"
KEPT = MODEL_NAME, GOLDEN_NAME, SCORE_NAME = "model.safetensors", "golden.zarr", "score.zarr"
FRAMES_NAME = "frames"  # with several photos, it holds a directory of artifacts for each
EXPORT_NAMES = {"klarf": "defects.klarf", "lyrdb": "defects.lyrdb", "g85": "dies.g85.xml", "sinf": "dies.sinf"}
DERIVED = (REPORT_NAME, *EXPORT_NAMES.values())  # what `report` and `export` may add to a folder
BOX_PX, BOX_UM = ("x0_px", "y0_px", "x1_px", "y1_px"), ("x0_um", "y0_um", "x1_um", "y1_um")
DEFECT_COLUMNS = (
    *("id", "x_px", "y_px", "x_um", "y_um", *BOX_PX, "area_um2", "score", "class", "layers", "die"),
    *("size_um", "area_px", "killer", "repeats", "dies", *BOX_UM),
)
DIE_COLUMNS = ("die", "cell", "x_um", "y_um", "defects", "inspected_fraction", "verdict", "killers", "unseen", *BOX_UM)
# Dicing results and those of earlier releases lack the additional columns.
INSPECTION_DEFECT_COLUMNS = (*DEFECT_COLUMNS, "image")
INSPECTION_DIE_COLUMNS = (*DIE_COLUMNS, "capture_rate", "image")
# Values of the column `unseen`. The detector and required layers add others.
OUTSIDE_PHOTO, OUTSIDE_VALID_AREA, NO_SCORE = "outside the photo", "outside the valid area", "no score"
LOW_CAPTURE_RATE, NO_CAPTURE_RATE = "low capture rate", "capture rate not measured"
EXCLUDED, EDGE_EXCLUSION = "excluded", "in the edge exclusion"
OUTSIDE_CARE_AREAS, IGNORED = "outside the care areas", "ignored by the recipe"
# These follow from the user's own choices, so --fail-above does not count them.
EXEMPT_CAUSES = (OUTSIDE_PHOTO, EXCLUDED, EDGE_EXCLUSION, OUTSIDE_CARE_AREAS, IGNORED)
CLASSES = ("particle", "scratch", "stain", "missing", "extra", "other")
PASS, FAIL, NOT_INSPECTED = VERDICTS = ("pass", "fail", "not-inspected")
NOTCH_LOCATIONS = ("down", "left", "up", "right")  # clockwise, in steps of 90 degrees
INTEGER_COLUMNS = {"id", *BOX_PX, "area_px", "killer", "repeats", "defects", "killers", "row", "col"}
FLOAT_COLUMNS = {"x_px", "y_px", "x_um", "y_um", *BOX_UM, "area_um2", "score", "size_um"}
FLOAT_COLUMNS |= {"inspected_fraction", "capture_rate"}
BOOLEAN_TEXTS = {"1": 1, "0": 0, "1.0": 1, "0.0": 0, "true": 1, "false": 0, "yes": 1, "no": 0, "": None}

Row = dict[str, Any]


def is_result(path: Path) -> bool:
    return (path / SUMMARY_NAME).is_file()


def list_frame_directories(directory: Path, frame_count: int) -> list[Path]:
    """Return the directory of each frame's golden image and score map, within the result `directory`."""
    if frame_count == 1:
        return [directory]
    return [directory / FRAMES_NAME / str(number) for number in range(1, frame_count + 1)]


def group_unjudged_dies(dies: Sequence[Row]) -> dict[str, list[str]]:
    """Return the names of the dies whose verdict is not-inspected, by cause."""
    names: dict[str, list[str]] = {}
    for row in dies:
        if row["verdict"] == NOT_INSPECTED:
            names.setdefault(row["unseen"] or "set in dies.csv", []).append(row["die"])
    return names


def yield_of(verdicts: Mapping[str, int]) -> float | None:
    """The share of the judged dies that pass."""
    passed, failed = verdicts.get(PASS, 0), verdicts.get(FAIL, 0)
    return passed / (passed + failed) if passed + failed else None


def count_results(defects: Sequence[Row], dies: Sequence[Row]) -> dict[str, Any]:
    """Return the fields of summary.json that follow from the two tables."""
    verdicts, classes = Counter(row["verdict"] for row in dies), Counter(row["class"] for row in defects)
    return {
        "yield": yield_of(verdicts),
        "dies": {verdict: verdicts[verdict] for verdict in VERDICTS},
        "defects": len(defects),
        "killers": sum(row["killer"] for row in defects),
        "repeaters": sum(bool(row["repeats"]) for row in defects),
        "classes": {name: classes[name] for name in CLASSES},
    }


def read_tables(directory: Path) -> tuple[Table, Table]:
    """Return defects.csv and dies.csv as they are on disk."""
    defects, dies = Table.read(directory / DEFECTS_NAME, DEFECT_COLUMNS), Table.read(directory / DIES_NAME, DIE_COLUMNS)
    if not len(dies):
        raise WafertoolError(f"{dies.name}: has a header and no dies. Restore its rows, or regenerate the result.")
    return defects, dies


def parse_rows(table: Table, *, only_known_columns: bool = False) -> list[Row]:
    """Return the rows of a table of defects or dies, with numbers parsed and None for an empty numeric cell."""
    columns: dict[str, list] = {}
    for name in filter(None, table.columns):
        if name == "killer":
            columns[name] = [BOOLEAN_TEXTS[text] for text in table.choices(name, list(BOOLEAN_TEXTS))]
        elif name in INTEGER_COLUMNS or name in FLOAT_COLUMNS:
            columns[name] = parse_optional_numbers(table, name)
        elif name in ("class", "verdict"):
            columns[name] = [text.lower() for text in table.texts(name)]
        elif not only_known_columns or name in (*DEFECT_COLUMNS, *INSPECTION_DIE_COLUMNS, "side", "cause"):
            columns[name] = table.texts(name)
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def parse_optional_numbers(table: Table, column: str) -> list[float | None]:
    filled = copy(table)
    filled.rows = {line: row for (line, row), text in zip(table.rows.items(), table.texts(column), strict=True) if text}
    numbers = filled.numbers(column)[:, 0]
    values = (numbers.round().astype(int) if column in INTEGER_COLUMNS else numbers).tolist()
    return list(map(dict(zip(filled.rows, values, strict=True)).get, table.rows))


def list_columns(columns: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """Return `columns`, followed by those that the user added to `rows`."""
    return list(dict.fromkeys([*columns, *(name for row in rows for name in row)]))


@dataclass(frozen=True)
class Identity:
    """What a fab calls the wafer."""

    lot: str = "unknown"
    wafer: str = ""  # by default, the photo's name
    slot: int = 1
    step: str = "inspection"
    notch: str = "down"  # one of NOTCH_LOCATIONS, in the layout
    wafer_size_mm: int | None = None  # by default, the smallest standard size that holds every die


@dataclass(frozen=True)
class Results:
    folder: Path
    summary: dict[str, Any]
    defects: Table
    dies: Table

    @staticmethod
    def read_summary(folder: Path) -> dict[str, Any]:
        return read_manifest(folder, "inspection")

    @property
    def inputs(self) -> list[Path]:
        """What nothing that is made from this result may overwrite."""
        record = self.summary["wafertool"]
        own = {SUMMARY_NAME, *record["contents"]} - {*DERIVED, *self.summary.get("outputs", ())} | {EDITS_NAME}
        return [self.folder.resolve() / name for name in (*own, *(each["path"] for each in record["sources"].values()))]

    @property
    def identity(self) -> Identity:
        return Identity(**self.summary["identity"])

    @property
    def classes(self) -> list[str]:
        return self.defects.choices("class", CLASSES)

    @property
    def verdicts(self) -> list[str]:
        return self.dies.choices("verdict", VERDICTS)

    @property
    def has_scale(self) -> bool:
        return self.summary["pixel_size_um"] is not None

    @property
    def grid(self) -> DieGrid:
        return DieGrid(**self.summary["die_grid"])

    def get_wafer_size_mm(self, identity: Identity) -> int:
        """Return the stated diameter, or else that of the smallest standard wafer that holds every die."""
        if identity.wafer_size_mm:
            return identity.wafer_size_mm
        corners = np.abs(self.dies.numbers(*BOX_UM).reshape(-1, 2, 2) - self.grid.centre_um).max(axis=1)
        needed = 2 * np.linalg.norm(corners, axis=1).max(initial=0) / 1e3
        return next(
            (size for size in (25, 50, 76, 100, 125, 150, 200, 300, 450) if size >= 0.98 * needed), int(needed) + 1
        )
