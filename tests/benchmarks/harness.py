"""Timing commands, and printing tables."""

import os
import subprocess
import sys
from dataclasses import dataclass

from tests.support import COMMAND, json_of
from wafertool.golden.evaluation import evaluate
from wafertool.synth.wafer import synth_wafer

# A child's peak memory starts at its parent's, so a small process stands between.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float  # the most that was in memory


def cost_of(command, **settings):
    line = subprocess.check_output([sys.executable, "-Sc", METER, *map(str, command)], **settings)
    seconds, kilobytes = map(float, line.split())
    return Cost(seconds, kilobytes * 1024 / 1e9)


def timed(*arguments):
    return cost_of([*COMMAND, *arguments])


def simulated(folder, options):
    return folder if (folder / "truth.json").exists() else synth_wafer(folder, options)


def select_cases(cases):
    """With BENCH_STRIDE=N, every Nth case."""
    return list(cases)[:: int(os.environ.get("BENCH_STRIDE", "1"))]


def detection(result, wafer):
    figures = evaluate(result / "defects.csv", wafer / "truth.csv")
    megapixels = json_of(result / "summary.json")["inspected_px"] / 1e6
    return figures | {"megapixels": megapixels, "per_mpx": figures["false_alarms"] / megapixels}


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells):
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
