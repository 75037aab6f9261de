"""The report on a diced wafer."""

import base64
from collections import Counter
from functools import partial
from typing import Any

import imagecodecs
import numpy as np

from wafertool.compute.blocks import map_blocks
from wafertool.dicing.chips import BAD, ENDS, GOOD, SIDES, Chip
from wafertool.dicing.streets import Streets
from wafertool.dicing.verdicts import NOT_FOUND, Judged
from wafertool.geometry import affine
from wafertool.io.results import NOT_INSPECTED, Results, yield_of
from wafertool.report import drawing

MAX_PICTURES, PICTURE_WIDTH = 1500, 400
INSET = 0.09  # of a chip on the map, so that both views of a street show


def dicing_page(judged: Judged, results: Results) -> str:
    streets, sides, scale = judged.streets, judged.by_chip(), judged.streets.pixel_size_um
    pitch = streets.pitch_px * (scale or 1) * (1, -1)
    places = np.array([(chip.col, chip.row) for chip in streets.chips])
    wafer_map = drawing.Map(affine.bounds(np.vstack([places, places + 1]) * pitch), scale is not None)
    unit = affine.box_corners([INSET, INSET, 1 - INSET, 1 - INSET])
    chips: list[dict[str, Any]] = []
    lines, faults = dict.fromkeys((GOOD, NOT_FOUND, "anomaly", BAD), ""), []
    verdicts_by_die = dict(zip(results.dies.texts("die"), results.verdicts, strict=True))
    for chip, place in zip(streets.chips, places, strict=True):
        if (verdict := verdicts_by_die.get(f"r{chip.row}c{chip.col}")) is None:
            continue  # deleted from dies.csv
        own, corners = sides[chip.row, chip.col], wafer_map.points((unit + place) * pitch)
        box = wafer_map.rectangles(affine.bounds((unit + place) * pitch)[None])[0]
        is_judged = chip.whole or verdict != NOT_INSPECTED
        chips.append({"row": chip.row, "col": chip.col, "box": box, "verdict": verdict, "whole": is_judged})
        for side, name in enumerate(SIDES if chip.whole else ()):
            kind = own[name]["class"] if name in own else NOT_FOUND
            lines[kind] += "M{} {}L{} {}".format(*corners[ENDS[side][0]], *corners[ENDS[side][1]])
            if kind != GOOD:
                faults.append((chip, side, own.get(name, {"class": kind, "distance_px": 0})))
    order = {BAD: 0, NOT_FOUND: 1}
    faults.sort(key=lambda fault: (order.get(fault[2]["class"], 2), fault[2]["distance_px"]))
    verdicts = Counter(chip["verdict"] for chip in chips if chip["whole"])
    distances = np.array([row["distance_px"] for row in judged.rows])
    return drawing.render(
        "dicing.html",
        identity=results.identity,
        summary=results.summary,
        verdicts=verdicts,
        share=yield_of(verdicts),
        border=sum(not chip["whole"] for chip in chips),
        counts=Counter(row["class"] for row in judged.rows),
        map=wafer_map,
        chips=chips,
        lines=lines,
        stroke=round(0.9 * INSET * min(chips[0]["box"][2:]), 2),
        causes=drawing.pareto([row.get("cause") or row["class"] for *_, row in faults]),
        facts={
            "Pitch": " × ".join(_length(each, scale) for each in streets.pitch_px),
            "Street width": " and ".join(dict.fromkeys(_length(each.width_px, scale) for each in streets.sections)),
            "Usual distance of cut from chip": _length(float(np.median(distances)), scale),
            "Streets judged": f"{len(judged.rows):,} of {4 * len(streets.whole):,}",
        },
        faults=list(map_blocks(partial(_card, streets.light()), faults[:MAX_PICTURES], "Picturing")),
        unpictured=max(0, len(faults) - MAX_PICTURES),
    )


def _length(px: float, scale: float | None) -> str:
    return drawing.length_label(abs(px) * (scale or 1), scale is not None)


def _card(streets: Streets, fault: tuple[Chip, int, dict[str, Any]]) -> dict[str, Any]:
    """The street with the chip on top; of a long one, the part around the fault."""
    chip, side, row = fault
    width, frame = streets.sections[side // 2].width_px, chip.frame(side)
    half, mark = min(chip.length(side) / 2 + width, 9 * width), None
    middle = 0.0
    if row.get("fault_x_px") is not None:
        along = affine.apply(np.linalg.inv(frame), (row["fault_x_px"], row["fault_y_px"]))[0]
        middle = float(np.clip(along, *np.array([-1, 1]) * (chip.length(side) / 2 + width - half)))
        mark = round(50 + 50 * (along - middle) / half, 1)
    shape = round(PICTURE_WIDTH * 2 * width / half), PICTURE_WIDTH
    picture = streets.around(chip).cut(frame, (middle - half, -2.4 * width, middle + half, 1.6 * width), shape)
    white = max(1.3 * max(streets.sections[0].chip, streets.sections[0].street), float(picture.max()))
    jpeg = imagecodecs.jpeg8_encode((picture * 255 / white).clip(0, 255).astype(np.uint8), level=85)
    distance = _length(row["distance_px"], streets.pixel_size_um)
    return {
        **{"row": chip.row, "col": chip.col, "side": SIDES[side], "kind": row["class"], "cause": row.get("cause")},
        "confidence": row.get("confidence"),
        "distance": f"enters the chip by {distance}" if row["distance_px"] < 0 else f"keeps {distance} from the chip",
        "mark": mark,
        "jpeg": base64.b64encode(jpeg).decode(),
    }
