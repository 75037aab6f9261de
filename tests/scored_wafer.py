"""A result directory built from an exact golden image and score map, which needs no training."""

import gdstk
import numpy as np

from tests.support import json_of, rows_of, save_photo
from wafertool.dies.findings import Criteria
from wafertool.dies.judgement import CONTENTS, write_results
from wafertool.geometry import affine
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.golden.evidence import Evidence
from wafertool.io.artifacts import writing_artifact
from wafertool.io.provenance import new_record
from wafertool.io.results import Identity
from wafertool.io.tables import save_table
from wafertool.layout.vector import Layout
from wafertool.registration.alignment import Alignment, LocalShifts, Seams

# The dies X-1 to X2 by Y0 to Y1 are 400 µm square at a pitch of 500 µm. The photo ends within column X2.
PHOTO_BOX_UM = (-800, -300, 1000, 800)
# Rows of centre x, y, width and height in µm, and score.
DEFECTS = [
    (-500, 0, 16, 16, 40),  # X-1Y0
    (30, 530, 16, 16, 30),  # X0Y1
    (-760, 0, 16, 16, 25),  # left of all dies
    (250, 100, 16, 16, 22),  # in the street beside X0Y0
    (900, 500, 16, 200, 20),  # X2Y1, which is partly outside the photo
    (500, -100, 16, 16, 7),  # X1Y0; below the threshold of 10
]


def write_layout(path):
    """Layer 1 is each die's frame, layer 2 a pad near its centre, and layer 9 marks X1Y1 as a test die."""
    frame = gdstk.boolean(gdstk.rectangle((0, 0), (400, 400)), gdstk.rectangle((8, 8), (392, 392)), "not", layer=1)
    die = gdstk.Cell("DIE").add(*frame, gdstk.rectangle((280, 280), (360, 360), layer=2))
    top = gdstk.Cell("WAFER").add(gdstk.Reference(die, (-700, -200), columns=4, rows=2, spacing=(500, 500)))
    top.add(gdstk.rectangle((300, 300), (700, 700), layer=9))
    gdstk.Library().add(top, die).write_gds(path)
    return path


def build_result(directory, *, pixel_size=(4.0, 4.0), layers=("1/0", "2/0")):
    """Write layout.gds, photo.tif and result/ into `directory`, and return the result's path."""
    layout, result, size = write_layout(directory / "layout.gds"), directory / "result", PixelSize(*pixel_size)
    left, bottom, right, top = PHOTO_BOX_UM
    window = Window.of((round((top - bottom) / size.y_um), round((right - left) / size.x_um)))
    to_px = affine.scaling(1 / size.x_um, -1 / size.y_um) @ affine.translation(-left, -top)
    shifts = LocalShifts(np.array([0, window.bottom]), np.array([0, window.right]), np.zeros((1, 1, 2, 3)))
    alignment = Alignment(window, size, to_px, shifts, Seams(), window.corners_xy, 1.0, 0.0)
    golden = 120 + Layout.read(layout, layers=list(layers)).draw(to_px, window).max(axis=0, keepdims=True) // 3
    photo, score = golden.copy(), np.zeros(golden.shape, np.float32)
    for x, y, width, height, value in DEFECTS:
        corners = affine.apply(to_px, [(x - width / 2, y + height / 2), (x + width / 2, y - height / 2)])
        (x0, y0), (x1, y1) = np.floor(corners + 0.501).astype(int)
        photo[:, y0:y1, x0:x1], score[:, y0:y1, x0:x1] = 20, value
    sources = {"layout": layout, "photo": save_photo(directory / "photo.tif", photo)}
    metadata = {
        "layers": list(layers),
        "cell": None,
        "alignment": alignment.to_record(),
        "level": [120],
        "contrast": 40,
    }
    metadata |= {"threshold": 10.0, "edge_tolerance_px": 0.0, "doubts": {}}
    summary = {"identity": vars(Identity(wafer="W1")), "inspected_at": "2027-01-05T19:32:28+00:00", "timings_s": {}}
    summary["wafertool"] = new_record("inspection", result, sources, {}) | {"contents": CONTENTS}
    for kind, pixels in (("golden", golden), ("score", score)):
        path = result / f"{kind}.zarr"
        record = new_record(kind, path, sources, {}) | metadata
        with writing_artifact(path, record, window.shape, pixels.dtype, size) as targets:
            targets["image"].write(window, pixels[0])
        sources = sources | {kind: path}
    write_results(result, Evidence.open(result / "score.zarr"), Criteria(), summary, ["klarf", "lyrdb", "g85", "sinf"])
    return result


def edit_table(path, edit):
    """Rewrite the table at `path` with the rows that `edit(rows)` returns."""
    columns = list((rows := rows_of(path))[0])
    rows = edit(rows)
    save_table(path, list(dict.fromkeys([*columns, *(name for row in rows for name in row)])), rows)


def set_cells(path, die, **cells):
    edit_table(path, lambda rows: [row | cells if row["die"] == die else row for row in rows])


def read_verdicts(result):
    return {row["die"]: row["verdict"] for row in rows_of(result / "dies.csv")}


def read_summary(result):
    return json_of(result / "summary.json")
