from dataclasses import replace

import gdstk
import numpy as np
import pytest
from scipy import ndimage

from tests.grading import class_accuracy, position_errors_px
from tests.support import columns_of, json_of, pixels_of, rows_of, sample_data, save_photo
from wafertool.compute import runtime
from wafertool.dies.findings import Criteria, list_defects
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.golden.evaluation import evaluate
from wafertool.golden.training import TrainOptions
from wafertool.inspection import InspectOptions, inspect
from wafertool.io.results import BOX_PX
from wafertool.metrics.detection import match_defects
from wafertool.registration.aligned import AlignOptions
from wafertool.synth.wafer import WaferOptions, synth_wafer


def inspected(wafer, output, photo=None, **options):
    inspect(wafer / "layout.gds", photo or wafer / "photo.tif", output, InspectOptions(**options))
    return output


def assert_finds_the_defects(result, wafer):
    figures = evaluate(result / "defects.csv", wafer / "truth.csv")
    assert figures["recall"] >= 0.9
    assert (figures["false_alarms"], figures["duplicates"]) == (0, 0)


def test_defects_are_found_once_each_and_outlined(result, wafer):
    assert_finds_the_defects(result, wafer)
    assert evaluate(result / "score.zarr", wafer / "mask.tif")["average_precision"] > 0.85
    assert evaluate(result / "golden.zarr", wafer / "photo.tif")["psnr"] > 25


def test_the_table_is_worst_first_and_the_threshold_is_recorded(result):
    scores, summary = columns_of(rows_of(result / "defects.csv"), "score")[:, 0], json_of(result / "summary.json")
    assert (np.diff(scores) <= 0).all()
    assert summary["defects"] == len(scores)
    assert "detector" in summary["threshold_origin"]
    assert scores[-1] >= summary["threshold"]


def test_sensitivity_moves_the_threshold(result):
    counts = [len(list_defects(result / "score.zarr", Criteria(each))) for each in (0.3, 1, 2.5)]
    assert counts[0] < counts[1] < counts[2]


def test_rim_seams_and_grain_of_a_clean_wafer_raise_no_alarm(tmp_path):
    wafer = synth_wafer(tmp_path / "wafer", WaferOptions(1200, 1200, defects_per_mpx=0, round=True, grey=True, seed=24))
    result = inspected(wafer, tmp_path / "result")
    assert rows_of(result / "defects.csv") == []
    assert np.isnan(pixels_of(result / "score.zarr")[0, :50, :50]).all()


def test_wide_defects_are_reported_at_their_full_extent(tmp_path):
    wafer = synth_wafer(tmp_path / "wafer", WaferOptions(1500, 1500, defects_per_mpx=0, wide_defects=True, seed=25))
    found = columns_of(rows_of(inspected(wafer, tmp_path / "result") / "defects.csv"), *BOX_PX)
    assert len(found) <= 4  # none is in pieces; this wafer has a junction whose score is near the threshold
    for row in rows_of(wafer / "truth.csv"):
        true = columns_of([row], *BOX_PX)[0]
        assert np.abs(found - true).max(axis=1).min() < 4 + 0.1 * (true[2:] - true[:2]).max(), row["class"]


def test_a_model_serves_the_next_wafer_at_another_exposure_and_depth(result, wafer_options, tmp_path):
    wafer = synth_wafer(tmp_path / "wafer", replace(wafer_options, wafer=1, bits=12))
    darker = save_photo(tmp_path / "darker.tif", (pixels_of(wafer / "photo.tif") * 0.7 + 90).astype(np.uint16))
    assert_finds_the_defects(inspected(wafer, tmp_path / "result", darker, model=result / "model.safetensors"), wafer)


@pytest.mark.parametrize(
    ("align", "cause"),
    [(AlignOptions(layers=["1/0", "2/0", "3/0", "4/0", "5/0", "6/0"]), "layers"), (AlignOptions(7.4), "pixel size")],
)
def test_a_model_of_other_layers_or_scale_is_refused(result, wafer, tmp_path, align, cause):
    photo = save_photo(tmp_path / "a.tif", pixels_of(wafer / "photo.tif")[:, ::2, ::2]) if align.pixel_size_um else None
    with pytest.raises(WafertoolError, match=cause):
        inspected(wafer, tmp_path / "result", photo, align=align, model=result / "model.safetensors")
    assert not (tmp_path / "result").exists()


def test_twelve_bits_in_a_stripped_file_give_the_same_defects(result, wafer, tmp_path):
    photo = save_photo(tmp_path / "a.tif", pixels_of(wafer / "photo.tif").astype(np.uint16) * 16, rowsperstrip=9)
    deep = inspected(wafer, tmp_path / "result", photo)
    assert evaluate(deep / "defects.csv", result / "defects.csv")["f1"] > 0.95


def test_block_size_and_threads_change_nothing(wafer, tmp_path):
    results = []
    for threads, block_px in ((1, 512), (3, 1024)):
        with runtime.using(threads=threads, block_px=block_px):
            results.append(inspected(wafer, tmp_path / str(threads), train=TrainOptions(steps=80)))
    one, other = results
    np.testing.assert_array_equal(pixels_of(one / "golden.zarr"), pixels_of(other / "golden.zarr"))
    np.testing.assert_allclose(pixels_of(one / "score.zarr"), pixels_of(other / "score.zarr"), rtol=0.02, atol=0.02)
    assert rows_of(one / "defects.csv") == rows_of(other / "defects.csv") != []


def test_classes_and_layout_positions_are_right(result, wafer):
    assert class_accuracy(result, wafer) >= 0.8
    assert np.quantile(position_errors_px(result, wafer), 0.9) < 1


def test_a_die_that_is_blurred_moved_or_unlit_is_never_a_pass(tmp_path):
    wafer = synth_wafer(tmp_path / "wafer", WaferOptions(1500, 1500, defects_per_mpx=0, stitched=False, seed=26))
    inspected(wafer, before := tmp_path / "before", train=TrainOptions(steps=400))
    to_px = affine.from_rows(json_of(before / "summary.json")["layout_um_to_photo_px"])
    passing = [row for row in rows_of(before / "dies.csv") if row["verdict"] == "pass"]
    spoilers = {
        "out of focus": lambda part: ndimage.gaussian_filter(part, (0, 3, 3)),
        "unaligned": lambda part: np.roll(part, (19, 19), axis=(1, 2)),
        "too dark": lambda part: part // 30,
    }
    pixels, expected = pixels_of(wafer / "photo.tif"), {}
    for row, (reason, spoil) in zip(passing, spoilers.items(), strict=False):
        x, y = affine.apply(to_px, columns_of([row], "x_um", "y_um")[0]).astype(int)
        part = np.s_[:, y - 130 : y + 130, x - 130 : x + 130]
        pixels[part], expected[row["die"]] = spoil(pixels[part]), reason
    photo = save_photo(tmp_path / "spoilt.tif", pixels)
    after = inspected(wafer, tmp_path / "after", photo, model=before / "model.safetensors")
    dies = {row["die"]: row for row in rows_of(after / "dies.csv")}
    assert len(expected) == 3
    assert all(dies[die]["verdict"] != "pass" for die in expected)
    assert [dies[die]["unseen"] for die in expected][:2] == list(spoilers)[:2]


def test_a_mask_fault_is_marked_as_a_repeater(tmp_path):
    options = WaferOptions(1500, 1500, defects_per_mpx=4, designs=4, seed=27)
    wafer = synth_wafer(tmp_path / "wafer", options)
    library = gdstk.read_gds(wafer / "layout.gds")
    library["DIE01"].add(gdstk.rectangle((300, 170), (330, 200), layer=3))  # drawn, and on none of the dies
    library.write_gds(wafer / "layout.gds")
    result = inspected(wafer, tmp_path / "result", train=TrainOptions(steps=400))
    cell_of = {row["die"]: row["cell"] for row in rows_of(result / "dies.csv")}
    repeaters = [row for row in rows_of(result / "defects.csv") if row["repeats"] != "0"]
    assert len(repeaters) >= 2
    assert {cell_of[row["die"]] for row in repeaters} == {"DIE01"}


def test_a_template_of_unknown_scale_serves_as_the_design(tmp_path):
    folder = sample_data("deeppcb")
    summary = inspect(folder / "00041006_temp.jpg", folder / "00041006_test.jpg", tmp_path)
    boxes = columns_of(
        [row for row in rows_of(folder / "boxes.csv") if "00041006" in row["image"]], "x0", "y0", "x1", "y1"
    )
    assert match_defects(columns_of(rows_of(tmp_path / "defects.csv"), "x_px", "y_px"), boxes).figures()["f1"] >= 0.85
    assert (summary["pixel_size_um"], (tmp_path / "defects.klarf").exists()) == (None, False)
