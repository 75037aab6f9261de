import base64
import json
import re

import cv2
import numpy as np
import pytest

from tests.dies.synthetic_frames import Frame, read_dies
from tests.scored_wafer import edit_table, read_summary, read_verdicts, set_cells
from tests.support import call, columns_of, rows_in, rows_of
from wafertool.dies.findings import Criteria
from wafertool.dies.judgement import judge
from wafertool.errors import WafertoolError
from wafertool.inspection import InspectOptions, inspect
from wafertool.report.pages import report

# They overlap within the dies X0Y0 and X0Y1, and neither shows those whole.
LEFT_UM, RIGHT_UM = (-800, -300, 100, 800), (-100, -300, 1300, 800)
SHARED = (0, 0, 16, 16)


@pytest.fixture
def two_frames(run_inspect, output):
    left = Frame(LEFT_UM, defects=[(SHARED, 30), ((-8, -8, 24, 24), 7), (SHARED, 30), ((-500, 0, -484, 16), 40)])
    run_inspect(left, Frame(RIGHT_UM, defects=[((0, 0, 20, 20), 25), ((1000, 500, 1016, 516), 20)]))
    return output


def test_a_defect_in_two_frames_is_one_row(two_frames):
    rows = rows_of(two_frames / "defects.csv")
    assert [(row["die"], row["image"]) for row in rows] == [("X-1Y0", "a.tif"), ("X0Y0", "a.tif"), ("X2Y1", "b.tif")]
    assert rows_in(call("defects", two_frames)) == rows


def test_frames_share_one_model_and_have_their_own_scores(two_frames):
    assert (two_frames / "model.safetensors").read_text() == "2 frames"
    directory = read_summary(two_frames)["frames"][1]["directory"]
    assert len(rows_in(call("defects", two_frames / directory / "score.zarr"))) == 2


def test_a_die_is_judged_on_the_union_of_the_frames(two_frames):
    assert read_verdicts(two_frames)["X0Y1"] == "pass"
    assert read_dies(two_frames)["X0Y1"]["image"] == "a.tif; b.tif"
    assert read_summary(two_frames)["inspected_area_mm2"] == pytest.approx(2.1 * 1.1, rel=0.01)


def test_a_gap_between_frames_is_not_inspected(run_inspect, output):
    run_inspect(Frame(LEFT_UM), Frame((140, -300, 1300, 800)))
    assert float(read_dies(output)["X0Y0"]["inspected_fraction"]) == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize(("box_um", "verdict"), [((0, 0, 4, 4), "pass"), ((-160, 0, -156, 4), "not-inspected")])
def test_one_frame_covers_what_another_lacks(run_inspect, output, box_um, verdict):
    run_inspect(Frame(LEFT_UM, nan_boxes=[box_um]), Frame(RIGHT_UM))
    assert read_verdicts(output)["X0Y0"] == verdict


def test_the_capture_rate_pools_the_frames(run_inspect, output):
    run_inspect(Frame(weak_boxes=[(-200, -200, 200, 200)]), Frame())
    assert float(read_dies(output)["X0Y0"]["capture_rate"]) == 0.5


def test_a_scratch_across_frames_has_its_full_extent(run_inspect, output):
    defects = [((-400, 0, 600, 8), 30)]
    run_inspect(Frame(LEFT_UM, defects=defects), Frame(RIGHT_UM, defects=defects))
    (row,) = rows_of(output / "defects.csv")
    assert columns_of([row], "x0_um", "x1_um", "size_um")[0] == pytest.approx([-400, 600, 1000], abs=10)
    assert row["dies"] == "X-1Y0 X0Y0 X1Y0"


def test_the_page_shows_every_frame_and_takes_thumbnails_from_the_right_one(two_frames):
    page = report([two_frames]).read_text()
    assert page.count("<image ") == 2
    sheet = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["sheets"][0].split(",")[1]
    pixels = cv2.imdecode(np.frombuffer(base64.b64decode(sheet), np.uint8), cv2.IMREAD_GRAYSCALE)
    assert pixels[24 : 3 * 48 : 48, 24].max() < 40


def test_a_deletion_survives_a_change_of_the_listing_frame(two_frames):
    edit_table(two_frames / "defects.csv", lambda rows: [row for row in rows if row["die"] != "X0Y0"])
    assert judge(two_frames, Criteria(threshold=15))["defects"] == 2


@pytest.mark.parametrize("cells", [{"x_um": 500, "y_um": 0}, {"x_px": 150, "y_px": 200, "image": "b.tif"}])
def test_an_added_row_is_located_in_its_frame(two_frames, cells):
    edit_table(two_frames / "defects.csv", lambda rows: [*rows, cells])
    call("export", two_frames, "--format", "sinf")
    row = rows_of(two_frames / "defects.csv")[-1]
    assert (row["die"], row["image"], float(row["x_px"]), float(row["x_um"])) == ("X1Y0", "b.tif", 150, 500)


def test_an_added_pixel_position_needs_its_image(two_frames):
    edit_table(two_frames / "defects.csv", lambda rows: [*rows, {"x_px": 150, "y_px": 200}])
    with pytest.raises(WafertoolError, match="Write its image"):
        judge(two_frames)


def test_another_magnification_is_refused(run_inspect):
    with pytest.raises(WafertoolError, match=r"b\.tif: its magnification is 2 times"):
        run_inspect(Frame(), Frame(pixel_um=2.0))


def test_a_new_inspection_refuses_to_discard_edits(two_frames, tmp_path):
    inputs = tmp_path / "layout.gds", sorted((tmp_path / "photos").iterdir())
    inspect(*inputs, two_frames)
    set_cells(two_frames / "dies.csv", "X0Y1", verdict="fail")
    with pytest.raises(WafertoolError, match="--discard-edits"):
        inspect(*inputs, two_frames)
    inspect(*inputs, two_frames, InspectOptions(discard_edits=True))
    assert read_verdicts(two_frames)["X0Y1"] == "pass"
