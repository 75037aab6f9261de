from dataclasses import replace

import numpy as np
import pytest
import tifffile
from skimage import data

from tests.support import json_of, pixels_of, rows_in, run, sample_data
from wafertool.errors import WafertoolError
from wafertool.sem.findings import Gauging
from wafertool.sem.measurement import measure
from wafertool.synth.sem import SemOptions, synth_sem

LINES, HOLES = SemOptions(size=768, pitch=64, cd=28), SemOptions("holes", 768, 64, 30)


def measured(options, folder, change=None, **settings):
    sem = synth_sem(folder / "sem", options)
    path = sem / "frame.tif"
    if change:
        tifffile.imwrite(path := folder / "changed.tif", change(pixels_of(sem / "frame.tif")[0]))
    return measure(path, pixel_size_um=0.001, **settings).row(), json_of(sem / "truth.json")


@pytest.mark.parametrize(
    "changes",
    [{"dose": 4}, {"dose": 60}, {"degrees": 33}, {"degrees": 90, "scan_noise": 0.5}, {"bloom": 5}, {"flaws": True}],
    ids=str,
)
def test_lines_are_measured_without_bias(tmp_path, changes):
    row, truth = measured(replace(LINES, **changes), tmp_path)
    assert (row["pattern"], row["pitch_nm"], row["cd_nm"]) == (
        "lines",
        pytest.approx(64, abs=0.2),
        pytest.approx(truth["cd_nm"], abs=0.5),
    )
    for name in ("ler_3sigma_nm", "lwr_3sigma_nm"):
        assert row[name] == pytest.approx(truth[name], rel=0.06)
    assert row["angle_degrees"] == pytest.approx(changes.get("degrees", 0), abs=0.1)


@pytest.mark.parametrize("changes", [{"dose": 5}, {"degrees": 15, "bloom": 4}], ids=str)
def test_holes_are_measured_without_bias(tmp_path, changes):
    row, truth = measured(replace(HOLES, **changes), tmp_path)
    assert (row["pattern"], row["pitch_nm"], row["cd_nm"]) == (
        "holes",
        pytest.approx(64, abs=0.2),
        pytest.approx(truth["cd_nm"], abs=0.5),
    )
    assert row["lcdu_3sigma_nm"] == pytest.approx(truth["lcdu_3sigma_nm"], rel=0.06)


@pytest.mark.parametrize("options", [LINES, HOLES], ids=lambda each: each.pattern)
@pytest.mark.parametrize(
    "change",
    [
        np.invert,
        lambda frame: frame.astype(np.uint16) * 16,
        lambda frame: (frame * np.linspace(0.8, 1.2, 768)).astype(np.float32),
    ],
    ids=["inverted", "12 bits", "shaded"],
)
def test_polarity_depth_and_shading_make_no_difference(tmp_path, options, change):
    row, truth = measured(options, tmp_path, change)
    assert (row["pattern"], row["cd_nm"]) == (options.pattern, pytest.approx(truth["cd_nm"], abs=0.5))


def test_a_lower_threshold_widens_bright_lines(tmp_path):
    low, high = (measured(LINES, tmp_path, gauging=Gauging(share))[0] for share in (0.25, 0.75))
    assert low["cd_nm"] - high["cd_nm"] == pytest.approx(2 * low["sharpness_nm"], abs=0.01)


@pytest.mark.parametrize(
    "picture",
    [
        np.zeros((99, 99)),
        np.random.default_rng(0).poisson(50, (500, 500)),
        data.camera(),
        np.indices((300, 300))[1] // 2,
    ],
    ids=["blank", "noise", "photo", "ramp"],
)
def test_a_picture_with_no_pattern_gives_no_numbers(tmp_path, picture):
    tifffile.imwrite(tmp_path / "a.tif", picture.astype(np.uint8))
    with pytest.raises(WafertoolError, match="no straight lines and no holes"):
        measure(tmp_path / "a.tif", pixel_size_um=0.001)


def test_a_frame_of_unknown_scale_is_named_and_the_rest_are_done(tmp_path):
    sem = synth_sem(tmp_path / "sem", SemOptions(size=300))
    tifffile.imwrite(tmp_path / "bare.tif", pixels_of(sem / "frame.tif")[0])
    done = run("measure", tmp_path / "bare.tif", sem / "frame.tif")
    assert (done.returncode, "bare.tif" in done.stderr, "--pixel-size" in done.stderr) == (1, True, True)
    assert [row["pixel_size_nm"] for row in rows_in(done.stdout)] == ["1.0"]


@pytest.mark.parametrize(
    ("name", "length", "px", "within"),
    [("Test01", "pitch", 30.8, 0.3), ("Ctest1", "cd", 30, 1), ("Ctest4", "cd", 32.75, 1)],
)
def test_real_frames_have_their_stated_sizes(name, length, px, within):
    row = measure(sample_data("smile") / f"{name}.tif").row()
    assert row[f"{length}_nm"] / row["pixel_size_nm"] == pytest.approx(px, abs=within)
