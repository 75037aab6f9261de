"""The published golden-die methods beside ours, and layout-to-SEM synthesis."""

import os
import time
from dataclasses import replace

import numpy as np
import tifffile

from tests.benchmarks.accuracy import COLLAPSED
from tests.benchmarks.harness import header, row, simulated, timed
from tests.benchmarks.speed import WHOLE
from tests.benchmarks.wafers import VARIED
from tests.support import DATA, columns_of, rows_of, sample_data
from wafertool.golden.evaluation import evaluate
from wafertool.golden.steps import scoremap, simulate, train_sim
from wafertool.golden.training import TrainOptions
from wafertool.io.results import BOX_PX
from wafertool.io.tables import save_table
from wafertool.registration.aligned import AlignOptions, align
from wafertool.synth.wafer import PUBLISHED

BUDGET_S = float(os.environ.get("BENCH_BUDGET", 60))  # of each U-Net's training
METHODS = {
    "tree": TrainOptions(arch="tree"),
    **{
        f"U-Net, {loss}": TrainOptions(None, BUDGET_S, arch="unet", loss=loss)
        for loss in ("l2", "lpips", "ce", "focal")
    },
    "lean": TrainOptions(),
}


def _aligned_sem(folder, name):
    data = sample_data("siepic-sem")
    case = next(each for each in rows_of(data / "alignment.csv") if each["image"] == name)
    options = AlignOptions(
        float(case["pixel_size_um"]), ["1/0"], near_um=tuple(columns_of([case], "nominal_x_um", "nominal_y_um")[0])
    )
    output = folder / f"{name}.zarr"
    return output if output.exists() else align(data / case["layout"], data / name, output, options)


def _cases(folder):
    """Each with its alignment, its photo, and the folder of its truth."""
    for name, options in {
        "published": replace(PUBLISHED, width=2048, height=2048, seed=3),
        "plain": VARIED["plain"],
    }.items():
        wafer = simulated(folder / name, options)
        yield (
            name,
            align(wafer / "layout.gds", wafer / "photo.tif", folder / f"{name}.zarr"),
            wafer / "photo.tif",
            wafer,
        )
    if (DATA / "siepic-sem").exists():
        (truth := folder / "collapsed").mkdir(exist_ok=True)
        mask, boxes = np.zeros((1536, 2048), np.uint8), COLLAPSED[name := "CR_053.jpg"]
        for x0, y0, x1, y1 in boxes:
            mask[y0:y1, x0:x1] = 255
        tifffile.imwrite(truth / "mask.tif", mask)
        save_table(truth / "truth.csv", BOX_PX, [dict(zip(BOX_PX, box, strict=True)) for box in boxes])
        yield name, _aligned_sem(folder, name), DATA / "siepic-sem" / name, truth


def comparison(folder):
    scores = [
        f"{what}, {score}" for score in ("squared error", "our score") for what in ("AP", "found", "false alarms")
    ]
    header("image", "model", "PSNR", "SSIM", *scores, "training, s", "prediction, s")
    for name, aligned, photo, truth in _cases(folder):
        for number, (method, options) in enumerate(METHODS.items()):
            stem, start = folder / f"{name}-{number}", time.perf_counter()
            model = train_sim([aligned], folder / f"{stem.name}.safetensors", options)
            trained = time.perf_counter()
            golden = simulate(aligned, model, folder / f"{stem.name}.zarr")
            seconds = trained - start, time.perf_counter() - trained
            fidelity, grades = evaluate(golden, photo, metrics=["l2"]), []
            for metric in ("l2", None):
                score = scoremap(golden, folder / "score.zarr", metric=metric)
                found = evaluate(score, truth / "truth.csv")
                grades += (
                    evaluate(score, truth / "mask.tif")["average_precision"],
                    found["recall"],
                    found["false_alarms"],
                )
            row(name, method, fidelity["psnr"], fidelity["ssim"], *grades, *seconds)


def synthesis(folder):
    """Trained on four frames of pillars and holes, and drawn for the other two."""
    taught = [_aligned_sem(folder, f"CR_0{number}.jpg") for number in (49, 50, 51, 52)]
    options = TrainOptions(time_limit_s=240, arch="pix2pixhd", epochs=1000)
    model = train_sim(taught, folder / "pix2pixhd.safetensors", options, log=folder / "pix2pixhd-log")
    header("left out", "IoU", "Dice", "the real frame's IoU", "its Dice", "PSNR")
    for name in ("CR_053.jpg", "CR_054.jpg"):
        aligned, photo = _aligned_sem(folder, name), DATA / "siepic-sem" / name
        drawn = simulate(aligned, model, folder / f"{name}-drawn.zarr")
        row(
            name, *evaluate(drawn, aligned).values(), *evaluate(photo, aligned).values(), evaluate(drawn, photo)["psnr"]
        )


def preparation(folder):
    wafer, aligned = simulated(folder / "whole", WHOLE), folder / "whole.zarr"
    if not aligned.exists():
        align(wafer / "layout.gds", wafer / "photo.tif", aligned)
    header("400 MPx", "seconds", "peak GB")
    for name, *arguments in (
        ("quantize", wafer / "photo.tif"),
        ("tile", aligned),
        ("tile", aligned, "--min-variance", 10),
    ):
        cost = timed(name, *arguments, "-o", folder / "prepared.zarr")
        row(" ".join(map(str, [name, *arguments[1:]])), cost.seconds, cost.gigabytes)
