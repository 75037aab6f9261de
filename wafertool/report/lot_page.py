"""The report on several wafers."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.io.results import BOX_UM, FAIL, NOT_INSPECTED, PASS, REPORT_NAME, Results, yield_of
from wafertool.report import drawing


def lot_page(wafers: Sequence[Results], folder: Path) -> str:
    """`folder` is where the page will lie, for its links."""
    if unscaled := [wafer.folder for wafer in wafers if not wafer.has_scale]:
        raise WafertoolError(
            f"{unscaled[0]}: its scale is unknown, so it cannot be stacked. Inspect it with --pixel-size."
        )
    stacked: dict[tuple, Counter[str]] = {}
    for wafer in wafers:
        for name, box, verdict in zip(
            wafer.dies.texts("die"), wafer.dies.numbers(*BOX_UM).tolist(), wafer.verdicts, strict=True
        ):
            stacked.setdefault((name, *box), Counter())[verdict] += 1
    boxes = np.array([key[1:] for key in stacked])
    places = np.concatenate([wafer.defects.numbers("x_um", "y_um") for wafer in wafers])
    classes = [name for wafer in wafers for name in wafer.classes]
    wafer_map = drawing.Map(affine.bounds(np.vstack([boxes.reshape(-1, 2), places])))
    rows = [_row(wafer, folder) for wafer in wafers]
    return drawing.render(
        "lot.html",
        lots=list(dict.fromkeys(wafer.identity.lot for wafer in wafers)),
        wafers=rows,
        total=_totals(sum(stacked.values(), Counter()), len(places), sum(row["area_mm2"] for row in rows)),
        densest=max(row["density"] for row in rows) or 1,
        map=wafer_map,
        dies=[
            {"die": key[0], "box": box, **_totals(verdicts, 0, 1)}
            for (key, verdicts), box in zip(stacked.items(), wafer_map.rectangles(boxes), strict=True)
        ],
        dots=wafer_map.dots(places, classes),
        pareto=drawing.pareto(classes),
        histogram=drawing.histogram(np.concatenate([wafer.defects.numbers("size_um")[:, 0] for wafer in wafers]), True),
    )


def _row(wafer: Results, folder: Path) -> dict:
    link = quote(os.fsencode(os.path.relpath(wafer.folder.resolve() / REPORT_NAME, folder)))
    totals = _totals(Counter(wafer.verdicts), len(wafer.defects), wafer.summary["inspected_area_mm2"])
    return {"identity": wafer.identity, "folder": wafer.folder.resolve().name, "link": link, **totals}


def _totals(verdicts: Counter[str], defects: int, area_mm2: float) -> dict:
    return {
        "passed": verdicts[PASS],
        "failed": verdicts[FAIL],
        "unseen": verdicts[NOT_INSPECTED],
        "yield": yield_of(verdicts),
        "defects": defects,
        "area_mm2": area_mm2,
        "density": 100 * defects / area_mm2,
    }
