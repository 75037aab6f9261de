"""What `inspect` finds with its default settings."""

from collections import Counter

import numpy as np

from tests.benchmarks.harness import detection, header, row, select_cases, simulated
from tests.benchmarks.wafers import CLEAN, UNSEEN, VARIED, WIDE
from tests.grading import class_accuracy, position_errors_px
from tests.support import DATA, columns_of, pixels_of, rows_of, sample_data, save_photo
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import areas, overlapping
from wafertool.golden.evaluation import evaluate
from wafertool.inspection import InspectOptions, inspect
from wafertool.io.results import BOX_PX
from wafertool.metrics.detection import match_defects
from wafertool.registration.aligned import AlignOptions

# Around the fallen pillars of each test pattern, in px. Model-labelled from the pictures.
COLLAPSED = {
    name: [(330, 740, 590, 1030), (1100, 720, 1400, 1030)] for name in ("CR_049.jpg", "CR_051.jpg", "CR_053.jpg")
}


def wafers(folder):
    cases = {name: simulated(folder / name, options) for name, options in (VARIED | WIDE | CLEAN).items()}
    if (DATA / "simulated/wafer").exists():
        cases = {"sample": DATA / "simulated/wafer"} | cases
    _grade(folder, cases)
    _refusals(folder, cases["plain"], cases["grey"])


def unseen(folder):
    _grade(folder, {name: simulated(folder / name, options) for name, options in select_cases(UNSEEN.items())})


def _grade(folder, cases):
    header(
        "wafer",
        "MPx",
        "found",
        "false alarms",
        "duplicates",
        "AP",
        "classes right",
        "position, 95%",
        "seconds",
        "wide: box IoU",
    )
    total = Counter()
    for name, wafer in cases.items():
        summary = inspect(wafer / "layout.gds", wafer / "photo.tif", result := folder / f"{name}-result")
        figures = detection(result, wafer)
        total.update({key: figures[key] for key in ("found", "true_defects", "false_alarms", "megapixels")})
        counts = f"{figures['found']}/{figures['true_defects']}", figures["false_alarms"], figures["duplicates"]
        grades = ["-"] * 3
        if name not in CLEAN:
            precision = evaluate(result / "score.zarr", wafer / "mask.tif")["average_precision"]
            grades = precision, class_accuracy(result, wafer), np.quantile(position_errors_px(result, wafer), 0.95)
        row(name, figures["megapixels"], *counts, *grades, sum(summary["timings_s"].values()), _extents(result, wafer))
    print(f"\nFound {total['found'] / total['true_defects']:.1%} of {total['true_defects']}; ", end="")
    print(f"{total['false_alarms']} false alarms, {total['false_alarms'] / total['megapixels']:.3f} a MPx.")


def _extents(result, wafer):
    found, extents = columns_of(rows_of(result / "defects.csv"), *BOX_PX), []
    for true in rows_of(wafer / "truth.csv"):
        if true["class"] in ("stain", "missing-pad", "missing-layer"):
            box = columns_of([true], *BOX_PX)[0]
            both = (np.minimum(found[:, 2:], box[2:]) - np.maximum(found[:, :2], box[:2])).clip(0).prod(axis=1)
            extents.append(f"{true['class']} {(both / (areas(found) + areas(box) - both)).max(initial=0):.2f}")
    return ", ".join(sorted(extents))


def _refusals(folder, wafer, other):
    noise = np.random.default_rng(0).normal(120, 4, pixels_of(wafer / "photo.tif").shape).astype(np.uint8)
    for name, photo in (
        ("The wrong layout", other / "photo.tif"),
        ("A blank photo", save_photo(folder / "blank.tif", noise)),
    ):
        try:
            inspect(wafer / "layout.gds", photo, folder / "refused")
            print(f"{name} was NOT refused.")
        except WafertoolError as error:
            print(f"{name} was refused: {str(error).split('(')[1].split(')')[0]}.")


def sem(folder):
    data = sample_data("siepic-sem")
    header("image", "alignment error, px", "rows", "rows that touch each collapsed patch", "seconds")
    for case in select_cases(rows_of(data / "alignment.csv")):
        near, centre = columns_of([case], "nominal_x_um", "nominal_y_um", "centre_x_um", "centre_y_um").reshape(2, 2)
        options = InspectOptions(AlignOptions(float(case["pixel_size_um"]), near_um=tuple(near)))
        summary = inspect(data / case["layout"], data / case["image"], result := folder / case["image"], options)
        error = np.linalg.norm(affine.apply(affine.from_rows(summary["layout_um_to_photo_px"]), centre) - (1024, 676))
        found = columns_of(rows_of(result / "defects.csv"), *BOX_PX)
        patches = [str(len(overlapping(np.array([box]), found))) for box in COLLAPSED.get(case["image"], [])]
        row(case["image"], error, len(found), ", ".join(patches), sum(summary["timings_s"].values()))


def pcb(folder):
    data, total, seconds = sample_data("deeppcb"), Counter(), []
    for photo in select_cases(sorted(data.glob("*_test.jpg"))):
        summary = inspect(data / photo.name.replace("_test", "_temp"), photo, result := folder / photo.name)
        boxes = columns_of(
            [each for each in rows_of(data / "boxes.csv") if each["image"] == photo.name], "x0", "y0", "x1", "y1"
        )
        figures = match_defects(
            columns_of(rows_of(result / "defects.csv"), "x_px", "y_px"), boxes, tolerance_px=0
        ).figures()
        total.update({key: figures[key] for key in ("found", "true_defects", "false_alarms", "duplicates")})
        seconds.append(sum(summary["timings_s"].values()))
    f1 = 2 * total["found"] / (total["found"] + total["false_alarms"] + total["true_defects"])
    header("pairs", "found", "false alarms", "duplicates", "F1", "seconds each")
    row(
        len(seconds),
        f"{total['found']}/{total['true_defects']}",
        total["false_alarms"],
        total["duplicates"],
        f1,
        np.median(seconds),
    )
