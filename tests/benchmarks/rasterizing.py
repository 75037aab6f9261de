"""`rasterize` against KLayout's read, merge and rasterize, each as a whole command."""

import sys

import numpy as np

from tests.benchmarks.harness import cost_of, header, row, timed
from tests.support import ROOT, rows_of, sample_data
from wafertool.io.artifacts import open_artifact


def against_klayout(folder):
    data, output = sample_data("layouts"), folder / "raster.zarr"
    header("layout", "seconds", "KLayout, seconds", "ratio", "mean error", "area error, %")
    for number, case in enumerate(rows_of(data / "index.csv")):
        path, cell, layer, pixel_um = data / case["file"], case["top_cell"], case["layer"], case["suggested_pixel_um"]
        for _ in range(1 if number else 2):  # the first run of all compiles
            cost = timed("rasterize", path, "-o", output, "--cell", cell, "--layers", layer, "--pixel-size", pixel_um)
        raster = open_artifact(output)
        ours, (scale_x, _, left), (_, scale_y, top) = raster.image.read()[0] / 255, *raster.record["layout_um_to_px"]
        grid = pixel_um, -left / scale_x, -top / scale_y, *ours.shape
        peer = cost_of(
            [sys.executable, "-m", "tests.klayout_peer", path, cell, layer, *grid, folder / "peer.npy"], cwd=ROOT
        )
        theirs = np.load(folder / "peer.npy")
        error, area = (
            np.abs(ours - theirs)[(ours > 0) | (theirs > 0)].mean(),
            100 * (ours.sum() / theirs.sum(dtype=float) - 1),
        )
        row(case["file"], cost.seconds, peer.seconds, peer.seconds / cost.seconds, round(error, 4), round(area, 3))
