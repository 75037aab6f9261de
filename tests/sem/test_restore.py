from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
from skimage import data

from tests.support import call, json_of, pixels_of, rows_in, sample_data
from wafertool.errors import WafertoolError
from wafertool.io.images import open_image, read_record
from wafertool.metrics.similarity import similarity
from wafertool.sem import restoration
from wafertool.sem.measurement import measure
from wafertool.sem.restoration import RestoreOptions, restore
from wafertool.synth.sem import SemOptions, synth_sem

SMALL = SemOptions(size=400, seed=3)


def psnr(a, b):
    return similarity(open_image(a), open_image(b))["psnr"]


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    return synth_sem(tmp_path_factory.mktemp("lines"), replace(SMALL, frames=4))


@pytest.mark.parametrize(
    "changes", [{}, {"pattern": "holes", "bits": 16}, {"degrees": 70, "scan_noise": 0.4, "dose": 20}]
)
def test_the_result_is_sharper_than_a_noiseless_frame_and_keeps_its_edges(tmp_path, changes):
    sem = synth_sem(tmp_path / "sem", replace(SMALL, **changes))
    restored = restore([sem / "frame.tif"], tmp_path / "a.tif")
    assert psnr(restored, sem / "sharp.tif") > psnr(sem / "blurred.tif", sem / "sharp.tif") + 2.5
    assert read_record(restored)["blur_px"] == pytest.approx(SMALL.blur, abs=0.2)
    assert measure(restored).row()["cd_nm"] == pytest.approx(json_of(sem / "truth.json")["cd_nm"], abs=0.5)
    assert pixels_of(restored).dtype == pixels_of(sem / "frame.tif").dtype


@pytest.mark.parametrize("seed", range(3))
def test_a_bridge_and_a_break_stay_and_none_is_added(tmp_path, seed):
    sem = synth_sem(tmp_path / "sem", replace(SMALL, flaws=True, dose=6, seed=seed))
    ours, sharp = (
        pixels_of(each)[0, 8:-8, 8:-8] for each in (restore([sem / "frame.tif"], tmp_path / "a.tif"), sem / "sharp.tif")
    )
    wrong = ((ours > 61) != (sharp > 61)).astype(np.uint8)
    assert not cv2.erode(wrong, np.ones((7, 7), np.uint8)).any()
    for name, is_bright in ("bridge_xy", True), ("break_xy", False):
        x, y = json_of(sem / "truth.json")[name]
        assert (ours[y - 8, x - 8] > 61) == is_bright


def test_no_deblur_only_denoises(lines, tmp_path):
    call("restore", lines / "frame.tif", "-o", tmp_path / "a.zarr", "--no-deblur")
    assert psnr(tmp_path / "a.zarr", lines / "blurred.tif") > 42


def test_a_model_is_reused_and_repeats_are_averaged(lines, tmp_path):
    first, *repeats = lines / "frame.tif", *sorted(lines.glob("frame-*.tif"))
    restore([repeats[0]], tmp_path / "a.tif", save_model=tmp_path / "model", save_kernel=tmp_path / "kernel.tif")
    reused = restore([first], tmp_path / "b.tif", RestoreOptions(model=tmp_path / "model"))
    own, mean = restore([first], tmp_path / "c.tif"), restore([first, *repeats], tmp_path / "d.tif")
    reused, own, mean = (psnr(each, lines / "sharp.tif") for each in (reused, own, mean))
    assert (reused > own - 0.5, mean > own + 1) == (True, True)
    assert pixels_of(tmp_path / "kernel.tif").sum() == pytest.approx(1)


def test_another_scene_is_no_repeat(lines, tmp_path):
    holes = synth_sem(tmp_path / "holes", replace(SMALL, pattern="holes", degrees=30, pitch=50, cd=24))
    with pytest.raises(WafertoolError, match="no repeat"):
        restore([lines / "frame.tif", holes / "frame.tif"], tmp_path / "a.tif")


def test_blocks_join_without_a_seam(tmp_path, monkeypatch):
    sem = synth_sem(tmp_path / "sem", replace(SMALL, size=700, degrees=20))
    whole = restore([sem / "frame.tif"], tmp_path / "a.tif")
    monkeypatch.setattr(restoration, "BLOCK_PX", 512)
    assert psnr(restore([sem / "frame.tif"], tmp_path / "b.tif"), whole) > 48


@pytest.mark.parametrize(
    "clean", [data.camera()[::2, ::2], np.full((40, 33), 90), np.zeros((64, 64))], ids=["photo", "flat", "black"]
)
def test_a_picture_that_is_no_pattern_is_only_denoised(tmp_path, clean):
    noisy = (clean + np.random.default_rng(0).normal(0, 15, clean.shape) * clean.any()).clip(0, 255).astype(np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", noisy)
    restored = pixels_of(restore([tmp_path / "a.tif"], tmp_path / "b.tif", RestoreOptions(deblur=False)))[0]
    assert np.std(restored - clean.astype(float)) <= 0.7 * np.std(noisy - clean.astype(float))


def test_a_real_frame_keeps_its_data_bar_its_scale_and_its_size(tmp_path):
    frame = sample_data("smile") / "Test01.tif"
    restored = restore([frame], tmp_path / "a.tif")
    np.testing.assert_array_equal(pixels_of(restored)[:, 896:], pixels_of(frame)[:, 896:])
    raw, row = rows_in(call("measure", frame, restored))
    assert float(row["cd_nm"]) == pytest.approx(float(raw["cd_nm"]), abs=0.15)
    assert (row["ler_3sigma_nm"], "restored" in row["note"], raw["note"]) == ("", True, "")


def test_the_published_method_fits_the_frame_and_is_seeded(tmp_path):
    sem = synth_sem(tmp_path / "sem", SemOptions(size=72, pitch=36, cd=16, dose=20))
    for name in "ab":
        options = "--method", "dip", "--preset", "lines", "--image-tv", 0.01, "--save-kernel", tmp_path / "kernel.tif"
        call("restore", sem / "frame.tif", "-o", tmp_path / f"{name}.tif", *options)
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.tif"), pixels_of(tmp_path / "b.tif"))
    assert np.corrcoef(pixels_of(tmp_path / "a.tif").ravel(), pixels_of(sem / "blurred.tif").ravel())[0, 1] > 0.5
    assert pixels_of(tmp_path / "kernel.tif").shape == (1, 21, 21)
