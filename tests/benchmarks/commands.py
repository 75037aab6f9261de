"""The commands that no other benchmark times, on a small input and on one at least ten times as large."""

import time

from tests.benchmarks.harness import header, row, simulated, timed
from tests.support import call
from wafertool.synth.sem import SemOptions, synth_sem
from wafertool.synth.wafer import WaferOptions


def _jobs(folder, scale):
    wafer = simulated(folder / f"timed-{scale}", WaferOptions(1000 * scale, 1000 * scale, seed=300))
    frame = synth_sem(folder / "timed-sem", SemOptions("holes", 1024 * scale, seed=300)) / "frame.tif"
    photo, out = wafer / "photo.tif", folder / "timed"
    return {
        "synth sem": ("synth", "sem", "-o", out / "sem", "--size", 512 * scale),
        "synth dicing": ("synth", "dicing", "-o", out / "diced", "--size", 1500 * scale, "--pitch", 250),
        "synth maps": ("synth", "maps", "-o", out / "maps", "--count", 20 * scale**2),
        "info": ("info", photo),
        "quantize": ("quantize", photo, "-o", out / "indices.zarr"),
        "evaluate": ("evaluate", out / "indices.zarr", photo),
        "restore": ("restore", frame, "-o", out / "restored.zarr"),
        "measure": ("measure", frame),
        "vtl --tile": ("vtl", photo, "--tile", 128),
    }


def every_command(folder):
    print(f"--help: {min(timed('--help').seconds for _ in range(5)):.2f} s.\n")
    header("command", "scale", "seconds", "peak GB", "in Python, seconds")
    for scale in (1, 4):  # of each side
        for name, arguments in _jobs(folder, scale).items():
            if scale == 1:
                call(*arguments)  # compiling and imports are not the function's cost
            cost, start = timed(*arguments), time.perf_counter()
            call(*arguments)
            row(name, scale**2, cost.seconds, cost.gigabytes, time.perf_counter() - start)
