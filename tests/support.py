"""Helpers that tests and benchmarks share."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from typer.testing import CliRunner

from wafertool.cli.main import app
from wafertool.io.images import open_image

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("WAFERTOOL_DATA", ROOT.parent / "shared" / "data"))
COMMAND = [sys.executable, "-m", "wafertool"]


def sample_data(name):
    if not (DATA / name).exists():
        pytest.skip(f"the sample data {name!r} is absent; WAFERTOOL_DATA names its folder")
    return DATA / name


def run(*arguments, stdin="", **settings):
    """Run wafertool as a real process."""
    return subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, text=True, **settings)


def call(*arguments, stdin=""):
    """Run a command in this process, which spares its imports. Return what it prints, or raise what it raises."""
    done = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert (done.exit_code, done.stderr) == (0, "")
    return done.stdout


def rows_in(text):
    return list(csv.DictReader(text.splitlines()))


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def columns_of(rows, *names):
    return np.array([[float(row[name]) for name in names] for row in rows]).reshape(-1, len(names))


def json_of(path):
    return json.loads(path.read_text())


def pixels_of(path):
    return open_image(path).read()


def save_photo(path, pixels, pixel_size_um=3.7, **options):
    """Save (channel, y, x) as a TIFF that states its scale."""
    pixels = pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)
    tifffile.imwrite(path, pixels, resolution=(1e4 / pixel_size_um,) * 2, resolutionunit="CENTIMETER", **options)
    return path
