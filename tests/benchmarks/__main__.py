"""`make bench`: every figure in the docs. Name benchmarks to run only those."""

import os
import pkgutil
import platform
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from wafertool.compute import runtime

# By name, so that one runs where the peers of another are not installed.
BENCHMARKS = {
    "optical": "optical:measure_detection",
    "alignment": "optical:measure_alignment",
    "refusals": "optical:measure_refusals",
    "degraded": "degraded:measure_degraded_photos",
    "mosaics": "degraded:measure_mosaics",
    "wafers": "accuracy:wafers",
    "unseen": "accuracy:unseen",
    "sem": "accuracy:sem",
    "pcb": "accuracy:pcb",
    "whole-wafer": "speed:whole_wafer",
    "limits": "speed:limits",
    "scaling": "speed:scaling",
    "steps": "speed:steps",
    "report": "speed:large_report",
    "rasterize": "rasterizing:against_klayout",
    "published": "published:comparison",
    "synthesis": "published:synthesis",
    "preparation": "published:preparation",
    "dicing": "dicing:without_labels",
    "dicing-large": "dicing:large",
    "dicing-classifiers": "dicing:classifiers",
    "attention": "dicing:attention",
    "restore": "metrology:restoring",
    "restore-speed": "metrology:restoring_speed",
    "measure": "metrology:measuring",
    "maps": "vtl:maps",
    "vtl-baselines": "vtl:baselines",
    "vtl-studies": "vtl:studies",
    "monitor": "vtl:monitoring",
    "commands": "commands:every_command",
    "cuda": "speed:cuda",
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"There is no benchmark {min(unknown)!r}. Choose among: {' '.join(BENCHMARKS)}")
runtime.keep_freed_memory()
print(f"{platform.machine()}, {runtime.available_cores()} cores, Python {platform.python_version()}")
kept = os.environ.get("BENCH_DIR")  # keeps the simulated wafers and the results
with nullcontext(kept) if kept else tempfile.TemporaryDirectory() as folder:
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        try:
            pkgutil.resolve_name(f"tests.benchmarks.{BENCHMARKS[name]}")(Path(folder).resolve())
        except pytest.skip.Exception as reason:
            print(f"Skipped: {reason}.")
