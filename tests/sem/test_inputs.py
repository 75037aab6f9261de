"""`measure`, `restore` and `vtl` on files as instruments and converters write them."""

import shutil

import cv2
import numpy as np
import pytest
import tifffile

from tests.support import pixels_of, sample_data, save_photo
from wafertool.errors import WafertoolError
from wafertool.io.images import open_image
from wafertool.metrics.similarity import similarity
from wafertool.sem.frames import Frame, averaged
from wafertool.sem.measurement import SMOOTHED, measure
from wafertool.synth.sem import SemOptions, synth_sem
from wafertool.vtl.description import Description, describe_images
from wafertool.vtl.subjects import read_stack

NOISE = np.random.default_rng(0).integers(0, 256, (3, 64, 64), np.uint8)


@pytest.fixture
def cases():
    return sample_data("cases")


@pytest.fixture(scope="module")
def raw_frame(tmp_path_factory):
    directory = synth_sem(tmp_path_factory.mktemp("sem") / "sem", SemOptions(size=384, pitch=64, cd=28, dose=8))
    return pixels_of(directory / "frame.tif")[0]


@pytest.mark.parametrize(
    ("name", "cd_nm"),
    [
        ("lines_reference.tif", 32),
        ("position0.ome.tif", 32),
        ("position1.ome.tif", 96),
        ("thumbnail_first.tif", 32),
        ("lut_jet.tif", 32),
        ("miniswhite_float32.tif", 32),
        ("bioformats2raw.zarr", 32),
        ("phenom.tif", 32),
    ],
)
def test_measure_gives_the_expected_cd(cases, name, cd_nm):
    assert measure(cases / name).row()["cd_nm"] == pytest.approx(cd_nm, rel=0.01)


def test_bmp_is_measured_given_the_pixel_size(cases):
    assert measure(cases / "lines.bmp", pixel_size_um=0.002).row()["cd_nm"] == pytest.approx(32, rel=0.01)


def test_ome_file_opens_without_the_rest_of_its_set(cases, tmp_path, caplog):
    shutil.copy(cases / "position1.ome.tif", tmp_path)
    assert open_image(tmp_path / "position1.ome.tif").pixel_size.x_um == pytest.approx(0.004)
    assert not caplog.records


def test_first_page_preview_is_skipped(cases):
    assert open_image(cases / "thumbnail_first.tif").shape == (1, 192, 320)


def test_measure_names_the_time_axis(cases):
    with pytest.raises(WafertoolError, match=r"2 time points \(axis T\)"):
        measure(cases / "two_frames.tif")


def test_ycbcr_matches_its_reference(cases):
    assert similarity(open_image(cases / "ycbcr.tif"), open_image(cases / "ycbcr_reference.tif"))["psnr"] > 40


def test_grey_data_bar_does_not_change_the_row(cases):
    actual, expected = (measure(cases / f"gray_data_bar{suffix}.tif").row() for suffix in ("", "_reference"))
    assert actual | {"image": ""} == expected | {"image": ""}


def test_vtl_sees_the_pattern_in_float_min_is_white(cases):
    (row,) = describe_images([cases / "miniswhite_float32.tif"])
    assert row["edge_density"] > 0


def test_vtl_tiles_exclude_the_data_bar(cases):
    rows = describe_images([cases / "gray_data_bar.tif"], Description(("hu",), tile_px=96))
    assert {row["y_px"] for row in rows} == {48, 144}


def test_vtl_describes_each_frame_of_a_stack(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", NOISE, photometric="minisblack")
    assert [row["image"] for row in describe_images([path], Description(("hu",)))] == [f"{path}[{i}]" for i in range(3)]


def test_measure_rejects_two_channels(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", NOISE[:2], imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(WafertoolError, match="2 channels"):
        measure(tmp_path / "a.tif", pixel_size_um=0.001)


def test_average_rejects_different_pixel_sizes(tmp_path):
    frames = [Frame.open(save_photo(tmp_path / f"{size}.tif", NOISE[:1], size)) for size in (0.001, 0.002)]
    with pytest.raises(WafertoolError, match="one magnification"):
        averaged(frames)


@pytest.mark.parametrize(
    "apply_filter",
    [
        lambda frame: cv2.GaussianBlur(frame, (0, 0), 0.7),
        lambda frame: cv2.GaussianBlur(frame, (0, 0), 2),
        lambda frame: cv2.medianBlur(frame, 3),
        lambda frame: cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 30])[1], 0),
    ],
    ids=["gaussian 0.7", "gaussian 2", "median", "jpeg 30"],
)
def test_filtered_frame_has_no_unbiased_roughness(tmp_path, raw_frame, apply_filter):
    row = measure(save_photo(tmp_path / "a.tif", apply_filter(raw_frame)[None], 0.001)).row()
    assert row["note"] == SMOOTHED
    assert "ler_3sigma_nm" not in row


def test_real_raw_frame_has_unbiased_roughness():
    assert "ler_3sigma_nm" in measure(sample_data("smile") / "Test01.tif").row()


@pytest.mark.parametrize(
    "stack",
    [NOISE[None], np.dstack([*NOISE, NOISE[0]])[None], NOISE.mean(axis=0)[None].astype(">f8")],
    ids=["channels first", "alpha", "big-endian"],
)
def test_read_stack_returns_native_intensities(tmp_path, stack):
    np.save(tmp_path / "a.npy", stack)
    np.testing.assert_array_equal(next(read_stack(tmp_path / "a.npy"))[2], NOISE.mean(axis=0), strict=True)


def test_read_stack_rejects_a_label_outside_its_classes(tmp_path):
    np.savez(tmp_path / "a.npz", images=NOISE, labels=[1, 2, 3], classes=["a", "b", "c"])
    with pytest.raises(WafertoolError, match=r"label \[3\]"):
        list(read_stack(tmp_path / "a.npz"))
