import shutil

import numpy as np
import pytest
from klarf_reader.klarf import Klarf

from tests.street_grading import matched, street_figures
from tests.support import call, json_of, pixels_of, rows_in, rows_of, sample_data, save_photo
from wafertool.dicing.attend import AttendOptions, attend, find_streets
from wafertool.dicing.singles import addresses
from wafertool.dicing.verdicts import classify_streets
from wafertool.errors import WafertoolError
from wafertool.synth.dicing import DicingOptions, synth_dicing


def graded(inputs, truth, folder):
    return street_figures(matched(classify_streets(attend(inputs, folder / "streets")).rows, rows_of(truth)))


def assert_meets_the_targets(figures):
    assert (figures["found"], figures["caught"]) == (1, 1)
    assert figures["error_px"] < 1
    assert figures["called_bad"] <= 0.01
    assert figures["class_mean"] >= 0.9


@pytest.mark.parametrize(
    "options", [DicingOptions(1800, 240, cut, seed=seed) for seed, cut in enumerate(["laser", "blade"] * 2, 30)]
)
def test_streets_are_found_and_judged_with_no_labels(tmp_path, options):
    wafer = synth_dicing(tmp_path / "wafer", options)
    assert_meets_the_targets(graded([wafer / "photo.tif"], wafer / "truth.csv", tmp_path))


def test_the_sample_wafer_is_judged_rightly_and_numbered_alike(tmp_path):
    folder = sample_data("simulated/diced")
    pairs = matched(
        classify_streets(attend([folder / "photo.tif"], tmp_path / "a")).rows, rows_of(folder / "truth.csv")
    )
    assert all(
        (true["class"], int(true["row"]), int(true["col"])) == (row["class"], row["row"], row["col"])
        for true, row, _ in pairs
    )


def test_chips_in_pictures_of_their_own(tmp_path):
    wafer = synth_dicing(tmp_path / "wafer", DicingOptions(1200, 200, faults=0.1, chips=True, seed=4))
    assert_meets_the_targets(graded([wafer / "chips"], wafer / "truth.csv", tmp_path))
    assert json_of(tmp_path / "streets/summary.json")["border_chips"] > 0
    name = rows_of(wafer / "truth.csv")[0]["image"]
    assert len(classify_streets(attend([wafer / "chips" / name], tmp_path / "one")).rows) == 4


def test_depth_colour_and_polarity_make_no_difference(diced, tmp_path):
    inverted = (255 - pixels_of(diced / "photo.tif").astype(np.uint16)) * 16
    assert_meets_the_targets(
        graded([save_photo(tmp_path / "a.tif", inverted.repeat(3, axis=0))], diced / "truth.csv", tmp_path)
    )


def test_the_attention_model_looks_at_all_four_streets(tmp_path):
    wafer = synth_dicing(tmp_path / "wafer", DicingOptions(1150, 250, "laser", chips=True, seed=9))
    truth = rows_of(wafer / "truth.csv")[:4]
    options = AttendOptions("attention", fixations=tmp_path / "fixations.png")
    streets = find_streets([wafer / "chips" / truth[0]["image"]], options)
    assert [error < 1 for *_, error in matched([streets.row(*each) for each in streets.found], truth)] == [True] * 4
    assert options.fixations.exists()


def test_a_street_that_is_hidden_leaves_its_chip_not_inspected(diced, tmp_path):
    pixels, truth = pixels_of(diced / "photo.tif"), rows_of(diced / "truth.csv")
    sound = [truth[start : start + 4] for start in range(0, len(truth), 4)]
    top = next(chip[0] for chip in sound[len(sound) // 2 :] if all(each["class"] == "good" for each in chip))
    x, y = int(float(top["x_px"])), int(float(top["y_px"]))
    pixels[:, y - 22 : y + 22, x - 85 : x + 85] = np.median(pixels[:, y + 12 : y + 16, x - 80 : x + 80])
    streets = call("attend", save_photo(tmp_path / "a.tif", pixels), "-o", tmp_path / "streets")
    call("classify-streets", "-", "-o", tmp_path / "result", stdin=streets)
    unseen = [row for row in rows_of(tmp_path / "result/dies.csv") if row["unseen"] == "street not found"]
    assert (len(unseen), "pass" in [row["verdict"] for row in unseen]) == (2, False)


def test_the_result_goes_through_report_and_export(diced, tmp_path):
    call("classify-streets", diced.parent / "streets", "-o", result := tmp_path / "result", "--wafer", "<b>W1")
    page, classes = (result / "report.html").read_text(), [row["class"] for row in rows_of(result / "streets.csv")]
    assert ("<b>W1" in page, page.count("<article")) == (False, len(classes) - classes.count("good"))
    call("report", result)
    assert (result / "report.html").read_text().count("<article") == page.count("<article")
    (wafer,) = Klarf.load_from_file(call("export", result).strip()).wafers
    assert len(wafer.defects) == len(classes) - classes.count("good")
    (row,) = rows_in(call("vtl", result, "--features", "spatial"))
    assert float(row["fail_rate"]) == pytest.approx(1 - json_of(result / "summary.json")["yield"], abs=1e-4)


@pytest.mark.parametrize("kind", ["blank", "noise", "stripes", "wafer"])
def test_a_picture_with_no_grid_is_refused(tmp_path, tiny, kind):
    noise = np.random.default_rng(0).integers(90, 110, (1, 700, 700), np.uint8)
    pictures = {"blank": 0 * noise, "noise": noise, "stripes": noise + (np.arange(700) % 90 < 9) * np.uint8(80)}
    photo = tiny / "photo.tif" if kind == "wafer" else save_photo(tmp_path / "a.tif", pictures[kind])
    with pytest.raises(WafertoolError, match="no grid"):
        attend([photo], tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("w7_r3_c12.png", None), ("X12 Y3.TIF", None), ("lot5-3-12.jpg", None), ("12.3 (1).png", "{col}.{row} *")],
)
def test_row_and_column_come_from_the_name(tmp_path, name, pattern):
    assert addresses([tmp_path / name], pattern) == [(3, 12)]


def test_sorted_crops_are_never_overwritten(diced, tmp_path):
    shutil.copy(diced / "truth.csv", tmp_path)
    with pytest.raises(WafertoolError, match="not empty"):
        attend([diced / "photo.tif"], tmp_path / "streets", crops=tmp_path)


def test_a_corrected_class_reaches_the_export_and_the_streets_alone_can_be_exported(diced, tmp_path):
    def failed(folder):
        call("export", folder, "--format", "g85", "-o", tmp_path / "map.xml")
        return (tmp_path / "map.xml").read_text().split("<Data>")[1].count("X")

    call("classify-streets", diced.parent / "streets", "-o", result := tmp_path / "result")
    assert failed(diced.parent / "streets") == failed(result) == json_of(result / "summary.json")["dies"]["fail"]
    header, *lines = (result / "streets.csv").read_text().replace(",good,", ",Bad,").splitlines()
    (result / "streets.csv").write_text("\n".join([header, *reversed(lines)]))
    assert failed(result) == len(lines) // 4
