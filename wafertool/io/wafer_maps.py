"""Maps of die verdicts for a picker: SEMI G85 and SINF."""

from datetime import datetime
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.io.identifiers import sanitize_identifier
from wafertool.io.results import BOX_UM, FAIL, NOT_INSPECTED, NOTCH_LOCATIONS, PASS, Identity, Results
from wafertool.io.xml_text import xml_text

BINS = (None, PASS, NOT_INSPECTED, FAIL)  # where dies share a place on the grid, the later one here prevails
MAX_PLACES = 10_000_000


def g85(results: Results, identity: Identity) -> str:
    bins, _ = compute_bins(results)
    codes, (width, height) = ".1UX", results.grid.pitch_um
    root = Element("Maps")
    names = {"SubstrateType": "Wafer", "SubstrateId": identity.wafer, "FormatRevision": "SEMI G85 0703"}
    wafer_map = SubElement(root, "Map", {"xmlns": "http://www.semi.org", **names})
    attributes = {
        "ProductId": results.summary["cell"],
        "LotId": identity.lot,
        "Rows": len(bins),
        "Columns": bins.shape[1],
        "BinType": "ASCII",
        "NullBin": codes[0],
        "Orientation": 90 * NOTCH_LOCATIONS.index(identity.notch),
        "OriginLocation": 2,
        **(
            {"WaferSize": results.get_wafer_size_mm(identity), "DeviceSizeX": width, "DeviceSizeY": height}
            if results.has_scale
            else {}
        ),
        "CreateDate": datetime.fromisoformat(results.summary["inspected_at"]).strftime("%Y%m%d%H%M%S000"),
    }
    device = SubElement(wafer_map, "Device", {key: str(value) for key, value in attributes.items()})
    for number, verdict in enumerate(BINS[1:], 1):
        quality, count = "Pass" if verdict == PASS else "Fail", str((bins == number).sum())
        SubElement(
            device, "Bin", BinCode=codes[number], BinQuality=quality, BinDescription=str(verdict), BinCount=count
        )
    data = SubElement(device, "Data")
    for row in bins:
        SubElement(data, "Row").text = "".join(codes[each] for each in row)
    return xml_text(root)


def sinf(results: Results, identity: Identity) -> str:
    bins, (column, row) = compute_bins(results)
    # By convention, bins 00 to 0A are good dies.
    codes, (width, height) = ("__", "01", "@@", "0B"), results.grid.pitch_um
    header = {
        "DEVICE": sanitize_identifier(results.summary["cell"]),
        "LOT": sanitize_identifier(identity.lot),
        "WAFER": sanitize_identifier(identity.wafer),
        "FNLOC": (180 + 90 * NOTCH_LOCATIONS.index(identity.notch)) % 360,
        "ROWCT": len(bins),
        "COLCT": bins.shape[1],
        "BCEQU": codes[1],
        "REFPX": column,
        "REFPY": row,
        "DUTMS": "mm",
        "XDIES": f"{width / 1e3:.6f}",
        "YDIES": f"{height / 1e3:.6f}",
    }
    lines = [f"{key}:{value}" for key, value in header.items()]
    lines += ["RowData:" + " ".join(codes[each] for each in row) for row in bins]
    return "\n".join(lines) + "\n"


def _places(results: Results) -> tuple[np.ndarray, np.ndarray]:
    """Each die's first and last place on the grid. One larger than the pitch takes all whose middles it covers."""
    if "row" in results.dies.columns:
        return (results.dies.numbers("col", "row").astype(int) * (1, -1) - (0, 1),) * 2
    grid, boxes = results.grid, results.dies.numbers(*BOX_UM)
    own, half = grid.index(results.dies.numbers("x_um", "y_um")), np.array(grid.pitch_um) / 2
    return np.minimum(grid.index(boxes[:, :2] + half), own), np.maximum(grid.index(boxes[:, 2:] - half), own)


def compute_bins(results: Results) -> tuple[np.ndarray, tuple[int, int]]:
    """Indices into BINS, the top row first; and the column and row there of die 0, 0."""
    low, high = _places(results)
    (left, bottom), (right, top) = low.min(axis=0), high.max(axis=0)
    if float(right - left + 1) * (top - bottom + 1) > MAX_PLACES:
        raise WafertoolError(f"{results.folder}: its dies lie too far apart for a wafer map. Check --die-cells.")
    bins = np.zeros((top - bottom + 1, right - left + 1), np.uint8)
    for (x0, y0), (x1, y1), verdict in zip(low, high, results.verdicts, strict=True):
        places = bins[top - y1 : top - y0 + 1, x0 - left : x1 - left + 1]
        np.maximum(places, BINS.index(verdict), out=places)
    return bins, (int(-left), int(top))
