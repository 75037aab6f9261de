"""Inputs on which a detector could fail open: no defective die may pass, and the capture rate must be honest."""

from dataclasses import replace

import cv2
import numpy as np

from tests.benchmarks.harness import header, row, simulated
from tests.support import DATA, columns_of, pixels_of, rows_of, save_photo
from wafertool.errors import WafertoolError
from wafertool.geometry.boxes import contains
from wafertool.golden.training import TrainOptions
from wafertool.inspection import InspectOptions, inspect
from wafertool.io.results import BOX_PX, BOX_UM
from wafertool.metrics.detection import match_defects
from wafertool.synth.wafer import WaferOptions

WAFER = WaferOptions(1700, 1300, seed=71)
DEGRADATIONS = {
    "saturated": lambda part: part * 4,
    "defocused": lambda part: np.stack([cv2.GaussianBlur(channel, (0, 0), 4) for channel in part]),
    "black": lambda part: part * 0,
    "discoloured": lambda part: part * np.float32([1.35, 0.75, 0.5])[:, None, None] + 15,
}
MOSAIC_PARTICLES_UM = ((-210, 100), (-190, 300), (50, -270), (-1111, 888), (250, -250))


def measure_degraded_photos(directory):
    header("case", "defective dies that pass", "captured", "in the sound half", "reported", "false defects", "dies")
    wafer = simulated(directory / "sound", WAFER)
    grade_case("sound", wafer, directory)
    for name, degrade in DEGRADATIONS.items():
        pixels = pixels_of(wafer / "photo.tif").astype(np.float32)
        pixels[:, :, WAFER.width // 2 :] = degrade(pixels[:, :, WAFER.width // 2 :])
        photo = save_photo(directory / f"{name}.tif", pixels.clip(0, 255).astype(np.uint8))
        grade_case(f"half {name}", wafer, directory, photo)
    cv2.imwrite(directory / "q30.jpg", cv2.imread(wafer / "photo.tif"), [cv2.IMWRITE_JPEG_QUALITY, 30])
    grade_case("JPEG quality 30", wafer, directory, directory / "q30.jpg")
    grade_case("a time limit of 1 s", wafer, directory, train=TrainOptions(time_limit_s=1))
    for name, changes in (("500 defects a MPx", {"defects_per_mpx": 500}), ("undrawn structures", {"undrawn": True})):
        grade_case(name, simulated(directory / name, replace(WAFER, **changes)), directory)
    good = replace(WAFER, designs=1, round=True, height=WAFER.width, defects_per_mpx=3)
    grade_case("a good wafer", simulated(directory / "good", good), directory)
    masked = simulated(directory / "masked", replace(good, wafer=1, mask_defect=True))
    grade_case(
        "a mask defect, with its model", masked, directory, model=directory / "a good wafer-result/model.safetensors"
    )


def grade_case(name, wafer, directory, photo=None, **options):
    result = directory / f"{name}-result"
    try:
        summary = inspect(wafer / "layout.gds", photo or wafer / "photo.tif", result, InspectOptions(**options))
    except WafertoolError as error:
        row(name, f"refused: {error}")
        return
    truth = rows_of(wafer / "truth.csv")
    match = match_defects(columns_of(rows_of(result / "defects.csv"), "x_px", "y_px"), columns_of(truth, *BOX_PX))
    passing = columns_of([die for die in rows_of(result / "dies.csv") if die["verdict"] == "pass"], *BOX_UM)
    escape_count = sum(contains(box, columns_of(truth, "x_um", "y_um")).any() for box in passing)
    is_sound = columns_of(truth, "x_px")[:, 0] < WAFER.width / 2
    rates = match.found.mean(), match.found[is_sound].mean(), summary["capture_rate"]
    row(name, escape_count, *rates, match.figures()["false_alarms"], "/".join(map(str, summary["dies"].values())))


def measure_mosaics(directory):
    header("mosaic", "particles listed", "other rows", "pass/fail/not inspected")
    for photo in sorted((DATA / "cases").glob("mosaic_*.tif")):
        summary = inspect(photo.with_name("mosaic.gds"), photo, result := directory / photo.stem)
        listed_um = columns_of(rows_of(result / "defects.csv"), "x_um", "y_um")
        is_hit = np.linalg.norm(listed_um[:, None] - MOSAIC_PARTICLES_UM, axis=2) < 15
        row(
            photo.stem,
            is_hit.any(axis=0).sum(),
            (~is_hit.any(axis=1)).sum(),
            "/".join(map(str, summary["dies"].values())),
        )
