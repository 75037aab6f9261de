from dataclasses import replace

import cv2
import gdstk
import numpy as np
import pytest
from PIL import Image

from tests.support import columns_of, json_of, pixels_of, rows_of
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.layout.vector import Layout
from wafertool.synth.wafer import WaferOptions, sample_microscope_options, synth_wafer

BASE = WaferOptions(630, 600, defects_per_mpx=0, stitched=False, seed=2)


def simulate(directory, **overrides):
    return synth_wafer(directory, replace(BASE, **overrides))


def read_luminance(wafer):
    return pixels_of(wafer / "photo.tif").mean(axis=0)


def rasterize_layer(wafer, layer):
    um_to_px = affine.from_rows(json_of(wafer / "truth.json")["layout_um_to_photo_px"])
    window = Window.of(pixels_of(wafer / "mask.tif").shape)
    return Layout.read(wafer / "layout.gds", layers=[layer]).draw(um_to_px, window)[0] > 127


def compute_depth_px(mask):
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def metal(plain):
    return rasterize_layer(plain, "3/0")


def test_grain_roughens_metal_only(plain, metal, tmp_path):
    change = read_luminance(simulate(tmp_path, grain=1.0)) - read_luminance(plain)
    assert change[compute_depth_px(metal) > 3].std() > 10
    assert np.median(np.abs(change[~metal])) == 0


def test_saturation_clips_metal(metal, tmp_path):
    photo = pixels_of(simulate(tmp_path, saturation=1.0) / "photo.tif")
    assert (photo[0][compute_depth_px(metal) > 3] == 255).mean() > 0.99


def test_glow_adds_a_violet_halo_beside_metal(plain, metal, tmp_path):
    change = pixels_of(simulate(tmp_path, glow=1.0) / "photo.tif") - pixels_of(plain / "photo.tif").astype(float)
    distance_px = compute_depth_px(~metal)
    _, green, blue = change[:, (distance_px > 1) & (distance_px < 4)].mean(axis=1)
    assert green > 2
    assert blue > green + 2


def test_jpeg_photo_is_the_same_image_without_a_pixel_size(plain, tmp_path):
    with Image.open(simulate(tmp_path, jpeg_quality=95) / "photo.jpg") as photo:
        assert "dpi" not in photo.info
        assert np.abs(np.asarray(photo).mean(axis=2) - read_luminance(plain)).mean() < 4


@pytest.mark.parametrize("distortion", [-0.04, 0.04])
def test_control_points_follow_the_distortion(plain, distortion, tmp_path):
    truth = json_of(simulate(tmp_path, distortion=distortion) / "truth.json")
    points = np.array(truth["control_points_px_um"])
    ideal_px = affine.apply(affine.from_rows(truth["layout_um_to_photo_px"]), points[:, 2:])
    distorted, undistorted = (read_luminance(wafer).astype(np.float32) for wafer in (tmp_path, plain))
    errors_px = []
    for photo_xy, ideal_xy in zip(points[:, :2], ideal_px, strict=True):
        patch = cv2.getRectSubPix(distorted, (31, 31), tuple(photo_xy - 0.5))
        search_area = cv2.getRectSubPix(undistorted, (51, 51), tuple(ideal_xy - 0.5))
        if patch.std() > 20 and np.linalg.norm(photo_xy - ideal_xy) > 3:
            peak_xy = cv2.minMaxLoc(cv2.matchTemplate(search_area, patch, cv2.TM_CCOEFF_NORMED))[3]
            errors_px.append(np.hypot(*np.subtract(peak_xy, 10)))
    assert np.median(errors_px) <= 1


def test_mask_defects_repeat_at_one_position_in_every_die(tmp_path):
    options = {"tray": True, "designs": 1, "width": 700, "height": 700}
    wafer, reference = simulate(tmp_path / "a", mask_defect=True, **options), simulate(tmp_path / "b", **options)
    assert (wafer / "layout.gds").read_bytes() == (reference / "layout.gds").read_bytes()
    (top,) = gdstk.read_gds(wafer / "layout.gds").top_level()
    origins_um = np.array([instance.origin for instance in top.references])
    change = np.abs(read_luminance(wafer) - read_luminance(reference))
    for defect_class in ("mask-extra", "mask-missing"):
        rows = [row for row in rows_of(wafer / "truth.csv") if row["class"] == defect_class]
        positions_um = columns_of(rows, "x_um", "y_um")
        assert len(rows) == len(origins_um) > 1
        offsets_um = np.sort(positions_um, axis=0) - np.sort(origins_um, axis=0)
        assert np.ptp(offsets_um, axis=0).max() < 1.5 * BASE.pixel_size_um
    assert change[pixels_of(wafer / "mask.tif")[0] > 0].mean() > 20


def test_undrawn_structures_are_in_the_photo_but_not_in_the_layout_or_the_truth_table(tmp_path):
    wafer = simulate(tmp_path, undrawn=True, saturation=1.0)
    structures = json_of(wafer / "truth.json")["undrawn"]
    assert {item["class"] for item in structures} == {"edge-die", "test-die", "scribe-structure", "dummy-fill"}
    assert rows_of(wafer / "truth.csv") == []
    is_drawn = rasterize_layer(wafer, "3/0") | rasterize_layer(wafer, "5/0")
    is_unexplained = (pixels_of(wafer / "photo.tif")[0] == 255) & (compute_depth_px(~is_drawn) > 3)
    assert is_unexplained.sum() > 2000
    for left, top, right, bottom in np.array([item["box_px"] for item in structures], int):
        is_unexplained[max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2] = False
    assert not is_unexplained.any()


def test_tray_keeps_defects_on_the_piece_and_burns_in_annotations(tmp_path):
    wafer = simulate(tmp_path, tray=True, defects_per_mpx=200)
    truth, positions_um = json_of(wafer / "truth.json"), columns_of(rows_of(wafer / "truth.csv"), "x_um", "y_um")
    assert (positions_um > truth["piece_box_um"][:2]).all()
    assert (positions_um < truth["piece_box_um"][2:]).all()
    for left, top, right, bottom in np.array([item["box_px"] for item in truth["annotations"]], int):
        assert np.median(read_luminance(wafer)[top:bottom, left:right]) > 240


def test_microscope_preset_follows_the_seed():
    assert sample_microscope_options(1) == sample_microscope_options(1)
    assert sample_microscope_options(1).glow != sample_microscope_options(2).glow


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"tray": True, "round": True, "width": 640, "height": 640}, "--tray"),
        ({"jpeg_quality": 90, "bits": 12}, "12 bits"),
        ({"jpeg_quality": 90, "width": 20_000, "height": 20_000}, "100 megapixels"),
        ({"glow": float("nan")}, "--glow is nan"),
        ({"distortion": 0.5}, "--distortion is 0.5"),
    ],
)
def test_invalid_options_are_refused(overrides, message, tmp_path):
    with pytest.raises(WafertoolError, match=message):
        simulate(tmp_path, **overrides)
