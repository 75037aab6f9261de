"""KLayout as an independent judge of rasters. `python -m tests.klayout_peer` does the same job as `rasterize`."""

import sys

import klayout.db as db
import numpy as np


def klayout_coverage(path, cell, layer, pixel_um, corner_um, shape):
    """The merged area's share of each pixel, first row on top. `corner_um` is the raster's top left."""
    layout = db.Layout()
    layout.read(str(path))
    region = db.Region(layout.cell(cell).begin_shapes_rec(layout.layer(*map(int, layer.split("/"))))).merged()
    # KLayout's pixels are whole database units, so the units are made as much finer as the grid needs.
    lengths = np.array([pixel_um, corner_um[0], corner_um[1] - shape[0] * pixel_um]) / layout.dbu
    finer = next((factor for factor in (1, 2, 10) if np.allclose(factor * lengths % 1, 0, atol=1e-4)), 100)
    finer = 1 if np.abs(lengths - lengths.round()).max() < 1e-4 * min(lengths[0], 100) else finer
    pixel, x, y = (finer * lengths).round().astype(int).tolist()
    region = region.transformed(db.ICplxTrans(float(finer))) if finer > 1 else region
    areas = region.rasterize(db.Point(x, y), db.Vector(pixel, pixel), shape[1], shape[0])
    return np.array(areas, np.float32)[::-1] / pixel**2


if __name__ == "__main__":
    path, cell, layer, pixel, left, top, height, width, output = sys.argv[1:]
    np.save(
        output, klayout_coverage(path, cell, layer, float(pixel), (float(left), float(top)), (int(height), int(width)))
    )
