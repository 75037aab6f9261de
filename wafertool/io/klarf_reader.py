"""Reading the dies of each wafer in a KLARF file of version 1.1, 1.2 or 1.8."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from wafertool.io.results import NOTCH_LOCATIONS

DieIndices = set[tuple[int, int]]
FAILED_DIES_KEY = "WAFERTOOL_FAILED_DIES"
_TOKEN = re.compile(r'"[^"\n]*"|[;{}]|[^\s;,{}"]+')


@dataclass
class KlarfWafer:
    name: str
    header: dict[str, list[str]]  # the single-valued records that apply to it; lengths in µm, SampleSize in mm
    test_plan: DieIndices = field(default_factory=set)
    defective_dies: DieIndices = field(default_factory=set)
    failed_dies: DieIndices | None = None  # the verdicts, which only wafertool's own files state
    summary_die_count: int = 0
    has_test_plan: bool = False

    def get_dies(self) -> tuple[DieIndices, DieIndices]:
        """Return the inspected dies and the failed dies. Without verdicts, a die fails if it has a defect."""
        if self.failed_dies is not None:
            return self.test_plan | self.failed_dies, self.failed_dies
        plan = self.test_plan if self.has_test_plan else self._estimate_test_plan()
        return plan | self.defective_dies, self.defective_dies

    def get_notch_turns(self) -> int:
        """Return the number of clockwise quarter turns from the bottom to the orientation mark."""
        location = self.header.get("OrientationMarkLocation", ["down"])[0].lower()
        location = {"bottom": "down", "top": "up"}.get(location, location)
        return NOTCH_LOCATIONS.index(location) if location in NOTCH_LOCATIONS else count_quarter_turns(location)

    def _estimate_test_plan(self) -> DieIndices:
        """Return the NDIE dies nearest to the wafer's centre, provided that they about fill the wafer."""
        pitch_x, pitch_y = map(float, self.header.get("DiePitch", ["0", "0"]))
        radius_um = max(map(float, self.header.get("SampleSize", ["0"]))) * 500
        capacity = math.pi * radius_um**2 / (pitch_x * pitch_y) if pitch_x > 0 < pitch_y else 0
        if not (0 < capacity < 1e7 and 0.6 * capacity <= self.summary_die_count <= 1.3 * capacity):
            raise ValueError(
                f"wafer {self.name!r} has no SampleTestPlan, and its summary's NDIE of {self.summary_die_count} "
                "is not that of a full wafer of its SampleSize and DiePitch, so the inspected dies are unknown"
            )
        centre_x, centre_y = map(float, self.header.get("SampleCenterLocation", [pitch_x / 2, pitch_y / 2]))
        columns, rows = (
            range(math.floor((centre - radius_um) / pitch) - 1, math.ceil((centre + radius_um) / pitch) + 1)
            for centre, pitch in ((centre_x, pitch_x), (centre_y, pitch_y))
        )
        by_distance = sorted(
            (math.hypot((x + 0.5) * pitch_x - centre_x, (y + 0.5) * pitch_y - centre_y), (x, y))
            for x in columns
            for y in rows
            if (x, y) not in self.defective_dies
        )
        return {die for _, die in by_distance[: max(0, self.summary_die_count - len(self.defective_dies))]}


def count_quarter_turns(degrees: str) -> int:
    if float(degrees) % 90:
        raise ValueError(f"the orientation mark is at {degrees} degrees, which is not a multiple of 90")
    return int(float(degrees)) // 90 % 4


def read_klarf(text: str) -> list[KlarfWafer]:
    """Return the wafers in `text`, each with the union of its test plans and of its defect lists."""
    tokens = _TOKEN.findall(text)
    if "EndOfFile" not in tokens[-3:]:
        raise ValueError("it does not end with EndOfFile, so it is truncated")
    return _read_nested(tokens) if tokens[0] == "Record" else _read_flat(tokens)


def _read_flat(tokens: list[str]) -> list[KlarfWafer]:
    """Read version 1.1 or 1.2, where a WaferID record starts a wafer that inherits the header records."""
    wafers = [KlarfWafer("", {})]
    for key, *values in _split_records(tokens):
        wafer = wafers[-1]
        if key == "WaferID":
            name = " ".join(values)
            if "WaferID" in wafer.header and name != wafer.name:
                wafers.append(wafer := KlarfWafer(name, dict(wafer.header)))
            wafer.name, wafer.header[key] = name, values
        elif key == "SampleTestPlan":
            if len(values) != 1 + 2 * int(values[0]):
                raise ValueError(f"SampleTestPlan announces {values[0]} dies and has {len(values) - 1} indices")
            wafer.test_plan |= set(zip(map(int, values[1::2]), map(int, values[2::2]), strict=True))
            wafer.has_test_plan = True
        elif key == "DefectList":
            columns = _get_columns(wafer, "DefectRecordSpec")
            wafer.defective_dies |= _get_indices(list(_split_defects(values, columns)), columns)
        elif key == "SummaryList" and "NDIE" in (columns := _get_columns(wafer, "SummarySpec")):
            wafer.summary_die_count = max(map(int, values[columns.index("NDIE") :: len(columns)]), default=0)
        elif key == "CustomWaferList" and FAILED_DIES_KEY in values:
            indices = list(map(int, re.findall(r"-?\d+", values[values.index(FAILED_DIES_KEY) + 1])))
            wafer.failed_dies = set(zip(indices[::2], indices[1::2], strict=True))
        else:
            wafer.header[key] = values
    for previous, wafer in pairwise(wafers):  # a test plan that is stated once applies to later wafers of its size
        if not wafer.has_test_plan and previous.has_test_plan and wafer.summary_die_count == len(previous.test_plan):
            wafer.test_plan, wafer.has_test_plan = previous.test_plan, True
    return wafers


def _get_columns(wafer: KlarfWafer, key: str) -> list[str]:
    if key not in wafer.header:
        raise ValueError(f"the record {key} is missing")
    return wafer.header[key][1:]


def _split_records(tokens: list[str]) -> Iterator[list[str]]:
    record: list[str] = []
    for token in tokens:
        if token != ";":
            record.append(token.strip('"'))
        elif record:
            yield record
            record = []


def _split_defects(values: list[str], columns: list[str]) -> Iterator[list[str]]:
    """Yield each defect's values. Line breaks mean nothing, and IMAGELIST is a count followed by as many pairs."""
    start = 0
    while start < len(values):
        row = []
        for column in columns:
            if start >= len(values):
                raise ValueError(f"a DefectList ends within a defect of {len(columns)} values")
            row.append(values[start])
            start += 1 + (2 * abs(int(values[start])) if column == "IMAGELIST" else 0)
        yield row


def _get_indices(rows: list[list[str]], columns: list[str]) -> DieIndices:
    if rows and not {"XINDEX", "YINDEX"} <= set(columns):
        raise ValueError("a list of defects or dies lacks the columns XINDEX and YINDEX")
    return {(int(row[columns.index("XINDEX")]), int(row[columns.index("YINDEX")])) for row in rows}


def _read_nested(tokens: list[str]) -> list[KlarfWafer]:
    """Read version 1.8, whose lengths are nm. The fields of a lot may follow its wafers."""
    wafers: list[KlarfWafer] = []
    fields: dict[int | None, dict[str, list[str]]] = defaultdict(dict)  # by wafer index; None is the lot
    wafer_depth: int | None = None
    depth, list_name, columns, position = 0, "", [], 0
    while position < len(tokens):
        token = tokens[position]
        if token in ("Field", "Columns", "Data"):
            start = tokens.index("{", position) + 1
            end, nesting = start, 1
            while nesting := nesting + (tokens[end] == "{") - (tokens[end] == "}"):
                end += 1
            values = tokens[start:end]
            if token == "Field":
                owner = None if wafer_depth is None else len(wafers) - 1
                fields[owner][tokens[position + 1]] = [value.strip('"') for value in values]
            elif token == "Columns":
                columns = values[1::2]
            elif wafer_depth is not None:
                _add_list(wafers[-1], list_name, columns, list(_split_records(values)))
            position = end
        elif token == "List":
            list_name = tokens[position + 1]
        elif token == "WaferRecord":
            wafers.append(KlarfWafer(tokens[position + 1].strip('"'), {}))
            wafer_depth = depth
        elif token in ("{", "}"):
            depth += 1 if token == "{" else -1
            wafer_depth = None if depth == wafer_depth else wafer_depth
        position += 1
    for index, wafer in enumerate(wafers):
        wafer.header = fields[None] | fields[index]
        for key, nm_per_unit in (("DiePitch", 1e3), ("SampleCenterLocation", 1e3), ("SampleSize", 1e6)):
            if key in wafer.header:
                wafer.header[key] = [str(float(value) / nm_per_unit) for value in wafer.header[key]]
    return wafers


def _add_list(wafer: KlarfWafer, name: str, columns: list[str], rows: list[list[str]]) -> None:
    if name == "DefectList":
        wafer.defective_dies |= _get_indices(rows, columns)
    elif name == "SampleTestPlanList":
        wafer.test_plan |= _get_indices(rows, columns)
        wafer.has_test_plan = True
    elif name == "TestSummaryList" and "NDIE" in columns:
        wafer.summary_die_count = max((int(row[columns.index("NDIE")]) for row in rows), default=0)
