"""KLARF 1.2, for yield systems and review stations."""

from datetime import datetime

import numpy as np

from wafertool import __version__
from wafertool.io.identifiers import sanitize_identifier
from wafertool.io.klarf_reader import FAILED_DIES_KEY, DieIndices
from wafertool.io.results import BOX_UM, CLASSES, FAIL, PASS, Identity, Results
from wafertool.io.wafer_maps import BINS, compute_bins

COLUMNS = "DEFECTID XREL YREL XINDEX YINDEX XSIZE YSIZE DEFECTAREA DSIZE CLASSNUMBER TEST"


def klarf(results: Results, identity: Identity) -> str:
    grid, defects = results.grid, results.defects
    xy, box = defects.numbers("x_um", "y_um"), defects.numbers(*BOX_UM)
    index = grid.index(xy + 1e-7)  # the offset keeps a defect on a grid line from rounding up to a whole pitch
    classes = [1 + CLASSES.index(kind) for kind in results.classes]
    lengths = np.hstack([box[:, 2:] - box[:, :2], defects.numbers("area_um2", "size_um")])
    rows = [
        f"{number:.0f} {_numbers(*offset)} {x} {y} {_numbers(*sizes)} {kind} 1"
        for number, offset, (x, y), sizes, kind in zip(
            defects.numbers("id")[:, 0], (xy - grid.corner(index)).clip(0), index, lengths, classes, strict=True
        )
    ]
    passed, failed = _list_judged_dies(results)
    defective = set(map(tuple, index.tolist()))
    # Readers take a die in the test plan that has no defect for a good die.
    plan = sorted(passed | (failed & defective))
    failed_list = "/".join(f"{x}:{y}" for x, y in sorted(failed)) or "none"
    area_um2 = results.summary["inspected_area_mm2"] * 1e6
    time = datetime.fromisoformat(results.summary["inspected_at"]).strftime("%m-%d-%y %H:%M:%S")
    totals = f"1 {len(rows)} {_numbers(len(rows) / area_um2 * 1e8)} {len(plan)} {len(defective.intersection(plan))}"
    records = [
        "FileVersion 1 2",
        f"FileTimestamp {time}",
        f'InspectionStationID "wafertool" "cli" "{__version__}"',
        "SampleType WAFER",
        f"ResultTimestamp {time}",
        f'LotID "{sanitize_identifier(identity.lot)}"',
        f"SampleSize 1 {results.get_wafer_size_mm(identity)}",
        f'SetupID "{sanitize_identifier(results.summary["recipe"]["name"] or "default")}" {time}',
        f'StepID "{sanitize_identifier(identity.step)}"',
        "SampleOrientationMarkType NOTCH",
        f"OrientationMarkLocation {identity.notch.upper()}",
        f"DiePitch {_numbers(*grid.pitch_um)}",
        "DieOrigin 0.0 0.0",
        f'WaferID "{sanitize_identifier(identity.wafer)}"',
        f"Slot {identity.slot}",
        f"SampleCenterLocation {_numbers(*np.subtract(grid.centre_um, grid.origin_um))}",
        _list(f"ClassLookup {len(CLASSES)}", [f'{number} "{name}"' for number, name in enumerate(CLASSES, 1)]),
        "InspectionTest 1",
        _list(f"SampleTestPlan {len(plan)}", [f"{x} {y}" for x, y in plan]),
        f"AreaPerTest {_numbers(area_um2)}",
        _list("CustomWaferList 1", [f'{FAILED_DIES_KEY} "{failed_list}"']),
        f"DefectRecordSpec 11 {COLUMNS} ",  # one reader needs this space
        _list("DefectList", rows),
        "SummarySpec 5 TESTNO NDEFECT DEFDENSITY NDIE NDEFDIE ",
        _list("SummaryList", [totals]),
        "EndOfFile",
    ]
    return "".join(f"{record};\n" for record in records)


def _list_judged_dies(results: Results) -> tuple[DieIndices, DieIndices]:
    """Return the grid indices that pass and those that fail, as the wafer maps show them."""
    bins, (origin_column, origin_row) = compute_bins(results)
    passed, failed = (
        {
            (column - origin_column, origin_row - row)
            for row, column in np.argwhere(bins == BINS.index(verdict)).tolist()
        }
        for verdict in (PASS, FAIL)
    )
    return passed, failed


def _list(head: str, rows: list[str]) -> str:
    return "\n ".join([head, *rows])


def _numbers(*values: float) -> str:
    return " ".join(np.format_float_positional(value, 6, trim="0") for value in values)
