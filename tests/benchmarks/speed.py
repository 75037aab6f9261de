"""Time and memory of whole commands."""

import shlex
import shutil
import time
from functools import partial
from timeit import repeat, timeit

import numpy as np
import pytest
import torch

from tests.benchmarks.harness import cost_of, detection, header, row, simulated, timed
from tests.benchmarks.unet import seconds_per_megapixel
from tests.grading import class_accuracy
from tests.support import COMMAND, json_of, pixels_of, rows_of, save_photo
from wafertool.compute.blocks import blocks_of, run_blocks
from wafertool.compute.devices import quick_dtype
from wafertool.golden.evidence import Evidence
from wafertool.io.tables import save_table
from wafertool.synth.wafer import WaferOptions

WHOLE = WaferOptions(20_000, 20_000, layers=24, round=True, seed=41)
SMALL = WaferOptions(2000, 2000, layers=24, round=True, seed=43)
COLUMNS = ("photo", "seconds", "peak GB", "found", "false alarms a MPx", "classes right")


def _inspect(name, wafer, result, *options, photo=None):
    cost = timed("inspect", wafer / "layout.gds", photo or wafer / "photo.tif", "-o", result, *options)
    figures = detection(result, wafer)
    row(name, cost.seconds, cost.gigabytes, figures["recall"], figures["per_mpx"], class_accuracy(result, wafer))
    return cost


def whole_wafer(folder):
    wafer, formats = simulated(folder / "whole", WHOLE), (torch.contiguous_format, torch.channels_last)
    before = [seconds_per_megapixel(each) for each in formats]
    header(*COLUMNS)
    cost = _inspect("400 MPx", wafer, result := folder / "whole-result", "--device", "cpu")
    print("\nStages, in seconds:", json_of(result / "summary.json")["timings_s"])
    for memory_format, earlier in zip(formats, before, strict=True):
        seconds = 400 * (earlier + seconds_per_megapixel(memory_format)) / 2
        print(f"The U-Net's prediction, {memory_format}: {seconds:.0f} s, {seconds / cost.seconds:.1f} times as long.")


def limits(folder):
    """What the stages of `whole_wafer` cannot do without, each alone. Run that first."""
    evidence = Evidence.open(folder / "whole-result/score.zarr")
    blocks = [block for block in blocks_of(evidence.photo.window) if evidence.alignment.valid(block).any()]
    header("one pass over the wafer", "seconds")
    for name, work in {
        "decoding the photo": evidence.photo.read,
        "decoding the golden image": evidence.golden.read,
        "drawing the layers": partial(evidence.alignment.draw, evidence.design),
    }.items():
        row(name, timeit(partial(run_blocks, work, blocks, name), number=1))
    matrix, planes = torch.randn(2048, 2048).to(quick_dtype(torch.device("cpu"))), torch.ones(2, 2**26)
    product, copy = (
        min(repeat(work, number=1)) for work in (lambda: matrix @ matrix, lambda: planes[0].copy_(planes[1]))
    )
    print(f"\n{2 * 2048**3 / product / 1e9:.0f} GFLOP/s in {matrix.dtype}; copying {2**28 / copy / 1e9:.0f} GB/s.")


def cuda(folder):
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    wafer, stages = simulated(folder / "whole", WHOLE), {}
    timed("inspect", simulated(folder / "4", SMALL) / "layout.gds", folder / "4/photo.tif", "-o", folder / "4-result")
    header(*COLUMNS)  # numba's cache is filled now
    for device, name in ("cuda", torch.cuda.get_device_name()), ("cpu", "this machine's cores alone"):
        _inspect(name, wafer, result := folder / f"{device}-result", "--device", device)
        stages[device] = json_of(result / "summary.json")["timings_s"]
    print("\nStages, in seconds:", stages)


def scaling(folder):
    header(*COLUMNS)
    _inspect("4 MPx", simulated(folder / "4", SMALL), folder / "4-result")
    wafer = simulated(folder / "40", WaferOptions(6320, 6320, layers=24, round=True, seed=42))
    _inspect("40 MPx", wafer, folder / "40-result")
    stripped = save_photo(folder / "stripped.tif", pixels_of(wafer / "photo.tif"), rowsperstrip=16, compression="lzw")
    _inspect("the same in LZW strips", wafer, folder / "stripped-result", photo=stripped)
    _inspect(
        "34,000 × 1,200 px", simulated(folder / "strip", WaferOptions(34_000, 1200, seed=44)), folder / "strip-result"
    )


def steps(folder):
    wafer = simulated(folder / "4", SMALL)
    together = timed("inspect", wafer / "layout.gds", wafer / "photo.tif", "-o", folder / "4-result")
    script = """wafertool align 4/layout.gds 4/photo.tif -o aligned.zarr | wafertool train-sim - -o model.safetensors
    wafertool simulate aligned.zarr --model model.safetensors -o golden.zarr |
      wafertool scoremap - -o score.zarr | wafertool defects - > piped.csv"""
    piped = cost_of(["bash", "-eo", "pipefail", "-c", script.replace("wafertool", shlex.join(COMMAND))], cwd=folder)
    header("inspect, seconds", "piped, seconds", "ratio", "same table")
    same = rows_of(folder / "piped.csv") == rows_of(folder / "4-result/defects.csv")
    row(together.seconds, piped.seconds, piped.seconds / together.seconds, same)


def large_report(folder):
    """A result's own defects, copied to 10,000 places."""
    from tests.browser import chromium

    wafer, rng = simulated(folder / "4", SMALL), np.random.default_rng(0)
    if not (folder / "4-result").exists():
        timed("inspect", wafer / "layout.gds", wafer / "photo.tif", "-o", folder / "4-result")
    result = shutil.copytree(folder / "4-result", folder / "many-result", dirs_exist_ok=True)
    rows, many = rows_of(result / "defects.csv"), []
    for number, (x, y) in enumerate(rng.integers(400, 1600, (10_000, 2)).tolist(), 1):
        place = {"x_px": x, "y_px": y, "x0_px": x, "y0_px": y, "x1_px": x + 8, "y1_px": y + 8}
        many.append(
            rows[number % len(rows)] | place | {"id": number, "x_um": 3.7 * (x - 1000), "y_um": 3.7 * (y - 1000)}
        )
    numeric = [
        {key: float(value) if str(value).startswith("-") else value for key, value in each.items()} for each in many
    ]
    save_table(result / "defects.csv", rows[0], numeric)
    cost = timed("report", result)
    with chromium() as browser:
        page, start = browser.new_page(), time.perf_counter()
        page.goto((result / "report.html").as_uri())
        page.wait_for_selector("article")
        opening = time.perf_counter() - start
    header("defects", "seconds to write", "MB", "seconds to open")
    row(len(many), cost.seconds, (result / "report.html").stat().st_size / 1e6, opening)
