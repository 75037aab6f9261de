"""The report on one wafer: a single file that needs no network."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wafertool.dies.floorplan import DieOptions, find_floorplan
from wafertool.dies.recipe import Recipe
from wafertool.geometry import affine
from wafertool.golden.evidence import PICTURE_PX, Evidence, zoom_out
from wafertool.io.results import BOX_PX, BOX_UM, EXCLUDED, Results
from wafertool.report import drawing, gallery
from wafertool.report.sensitivity import describe_sensitivity


def wafer_page(results: Results, frames: Sequence[Evidence]) -> str:
    summary, defects, evidence = results.summary, results.defects, frames[0]
    to_layout = [np.linalg.inv(frame.alignment.um_to_px) for frame in frames]
    outline = np.vstack([affine.apply(to_layout[i], frame.alignment.outline_px) for i, frame in enumerate(frames)])
    indices_by_name = {frame.name: index for index, frame in enumerate(frames)}
    frame_indices = np.array([indices_by_name.get(name, 0) for name in defects.texts("image")], int)
    die_boxes = results.dies.numbers(*BOX_UM) if results.has_scale else _unscaled_boxes(results, evidence)
    wafer_map = drawing.Map(_view(affine.bounds(outline), die_boxes), results.has_scale)
    places = defects.numbers(*(("x_um", "y_um") if results.has_scale else ("x_px", "y_px")))
    for index, matrix in enumerate([] if results.has_scale else to_layout):
        places[frame_indices == index] = affine.apply(matrix, places[frame_indices == index])
    boxes = defects.numbers(*BOX_PX).astype(int)
    sizes = defects.numbers("size_um")[:, 0] if results.has_scale else (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    painters = [gallery.Painter(frame, summary["threshold"]) for frame in frames]
    recipe = Recipe.parse(**summary["recipe"])
    dies = _dies(results, wafer_map.rectangles(die_boxes))
    return drawing.render(
        "wafer.html",
        summary=summary,
        identity=results.identity,
        map=wafer_map,
        frames=[_describe_frame(painter, wafer_map, len(frames)) for painter in painters],
        doubt_causes=list(dict.fromkeys(cause for frame in frames for cause in frame.record["doubts"])),
        exclusion_label=EXCLUDED if any(len(frame.alignment.excluded_px) for frame in frames) else None,
        photo_px=sum(frame.alignment.photo.right * frame.alignment.photo.bottom for frame in frames),
        sensitivity=describe_sensitivity(summary, recipe.layer_name),
        dies=dies,
        unseen=_unseen(dies),
        count=len(defects),
        pareto=drawing.pareto(results.classes),
        histogram=drawing.histogram(sizes, results.has_scale),
        layers=[
            (recipe.layer_name(name), gallery.LAYER_COLOURS[index % len(gallery.LAYER_COLOURS)])
            for index, name in enumerate(evidence.design.layers)
        ],
        files={role: Path(source["path"]).name for role, source in summary["wafertool"]["sources"].items()},
        data={
            "key": f"wafertool:{summary['inspected_at']}:{results.identity.wafer}",
            "wafer": results.identity.wafer,
            "defects": _defects(results, boxes, sizes, wafer_map.points(places), evidence.pixel_um),
            "sheets": gallery.sheets(painters, boxes, frame_indices),
            "hasFrames": len(frames) > 1,
            "sheetRows": gallery.SHEET_ROWS,
            "pictured": min(len(defects), gallery.MAX_PICTURES),
        },
    )


def _describe_frame(painter: gallery.Painter, wafer_map: drawing.Map, frame_count: int) -> dict[str, Any]:
    frame, alignment = painter.evidence, painter.evidence.alignment
    to_map = wafer_map.from_layout @ np.linalg.inv(alignment.um_to_px)
    return alignment.describe() | {
        "name": frame.name,
        "photo": alignment.photo,
        "to_map": " ".join(f"{value:.8g}" for value in to_map[:2].T.flat),
        "backdrop": gallery.backdrop(painter, frame_count),
        "outline": " ".join(f"{x:.1f},{y:.1f}" for x, y in alignment.outline_px),
        "doubt_path": _format_box_path([box for boxes in frame.record["doubts"].values() for box in boxes]),
        "excluded_path": _format_box_path(alignment.excluded_px.tolist()),
    }


def _format_box_path(boxes: list[list[int]]) -> str:
    return "".join(f"M{x0} {y0}H{x1}V{y1}H{x0}z" for x0, y0, x1, y1 in boxes)


def _unscaled_boxes(results: Results, evidence: Evidence) -> np.ndarray:
    """With no scale dies.csv has no positions, and the design's own pixels serve."""
    plan = find_floorplan(evidence.design, 1.0, DieOptions(**results.summary["criteria"]["dies"]))
    boxes_by_name = dict(zip(plan.names, plan.boxes, strict=True))
    return np.array([boxes_by_name[name] for name in results.dies.texts("die")])


def _view(seen: np.ndarray, die_boxes: np.ndarray) -> np.ndarray:
    """All dies, unless the photo shows so little of them that it would be lost."""
    whole = affine.bounds(np.vstack([seen, die_boxes]).reshape(-1, 2))
    return whole if len(die_boxes) > 1 and (whole[2:] - whole[:2]).max() < 4 * (seen[2:] - seen[:2]).max() else seen


def _dies(results: Results, rectangles: list[list[float]]) -> list[dict[str, Any]]:
    table = results.dies
    columns: dict[str, list] = {name: table.texts(name) for name in ("die", "cell", "defects", "unseen")}
    columns |= {
        "verdict": results.verdicts,
        "box": rectangles,
        "capture_rate": [float(text) if text else None for text in table.texts("capture_rate")],
        "seen": table.numbers("inspected_fraction")[:, 0].tolist(),
    }
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _unseen(dies: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    by_reason = defaultdict(list)
    for die in sorted(dies, key=lambda die: -die["seen"]):
        if die["unseen"]:
            by_reason[die["unseen"]].append(die)
    return dict(by_reason)


def _defects(results: Results, boxes: np.ndarray, sizes: np.ndarray, places: list, pixel_um: float) -> dict[str, list]:
    """By column, which is the shortest."""
    table, has_scale = results.defects, results.has_scale
    zooms = [zoom_out(box) for box in boxes]
    bars = {zoom: drawing.round_length(0.45 * zoom * PICTURE_PX * pixel_um) for zoom in set(zooms)}
    labels = {size: drawing.length_label(size, has_scale) for size in {*sizes.tolist(), *bars.values()}}
    numbers = ("id", "score", "killer", "repeats", "x_px", "y_px", *(("x_um", "y_um") if has_scale else ()))
    return {
        **dict(zip(numbers, table.numbers(*numbers).T.tolist(), strict=True)),
        **{name: table.texts(name) for name in ("layers", "die", "dies", "image")},
        "class": results.classes,
        "size": sizes.tolist(),
        "sizeLabel": [labels[size] for size in sizes.tolist()],
        "bar": [round(bars[zoom] / (zoom * PICTURE_PX * pixel_um), 3) for zoom in zooms],
        "barLabel": [labels[bars[zoom]] for zoom in zooms],
        "place": places,
    }
