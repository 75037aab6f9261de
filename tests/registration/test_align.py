from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.support import columns_of, json_of, pixels_of, rows_of, sample_data, save_photo
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.layout.rasterize import rasterize
from wafertool.registration.aligned import AlignOptions, align_photo
from wafertool.synth.wafer import WaferOptions, synth_wafer


def error_px(alignment, wafer, to_px=None):
    """The greatest distance of the true defects' layout positions from where the alignment puts them."""
    rows = rows_of(wafer / "truth.csv")
    xy = affine.apply(np.eye(3) if to_px is None else to_px, columns_of(rows, "x_px", "y_px"))
    seen = (xy > 0).all(axis=1) & (xy < alignment.photo.shape[::-1]).all(axis=1)
    found = np.array([alignment.to_layout(*each) for each in xy[seen]])
    return np.linalg.norm(found - columns_of(rows, "x_um", "y_um")[seen], axis=1).max() / 3.7


def aligned(wafer, photo=None, **options):
    return align_photo(wafer / "layout.gds", photo or wafer / "photo.tif", AlignOptions(**options)).alignment


@pytest.mark.parametrize("seed", range(30, 36))
def test_any_pose_and_colours_are_found(tmp_path, seed):
    wafer = synth_wafer(tmp_path, WaferOptions(1000, 900, seed=seed, grey=seed % 2, stitched=False))
    assert error_px(aligned(wafer), wafer) < 1


def test_shifts_step_at_stitch_seams(wafer):
    assert error_px(aligned(wafer), wafer) < 1


@pytest.mark.parametrize(
    ("options", "rows", "columns"),
    [
        (WaferOptions(2180, 1564, layers=16, seed=509), [554, 1108], [622, 1244, 1866]),
        (WaferOptions(1534, 1700, layers=16, wide_defects=True, seed=510), [737, 1474], [1088]),
    ],
    ids=["through dense arrays", "along the dies' frames"],
)
def test_seams_that_cross_little_bare_ground_are_found(tmp_path, options, rows, columns):
    seams = aligned(synth_wafer(tmp_path, options)).seams
    assert [*seams.rows, *seams.columns] == pytest.approx(rows + columns, abs=1)


def test_an_inverted_mirrored_and_defocused_photo_is_found(wafer, tmp_path):
    pixels = np.stack([cv2.GaussianBlur(255 - plane[:, ::-1], (0, 0), 2) for plane in pixels_of(wafer / "photo.tif")])
    alignment = aligned(wafer, save_photo(tmp_path / "a.tif", pixels))
    assert error_px(alignment, wafer, affine.translation(pixels.shape[2], 0) @ affine.scaling(-1, 1)) < 1.5
    assert alignment.describe()["mirrored"] != aligned(wafer).describe()["mirrored"]


def test_points_replace_the_search(wafer, tmp_path):
    to_um = np.linalg.inv(affine.from_rows(json_of(wafer / "truth.json")["layout_um_to_photo_px"]))
    picked = np.array([[100, 100], [900, 150], [500, 700]])
    rows = np.hstack([picked + np.array([[3, -2], [-3, 1], [0, 4]]), affine.apply(to_um, picked)])
    np.savetxt(tmp_path / "points.csv", rows, delimiter=";", header="X_px;Y_px;x_um;y_um", comments="")
    assert error_px(aligned(wafer, points=tmp_path / "points.csv"), wafer) < 1


def test_a_raster_serves_as_the_design(wafer, tmp_path):
    design = rasterize(wafer / "layout.gds", tmp_path / "design.zarr", 1.9)
    assert error_px(align_photo(design, wafer / "photo.tif").alignment, wafer) < 1


def test_identical_dies_are_settled_by_the_outline_or_by_near_and_else_refused(tmp_path):
    wafer = synth_wafer(tmp_path / "wafer", WaferOptions(2400, 2400, seed=40, round=True, designs=1))
    whole = aligned(wafer)
    assert error_px(whole, wafer) < 5  # in bare fields at the rim, the stage's error is unknown
    assert not whole.valid(Window(0, 0, 200, 200)).any()

    part = save_photo(tmp_path / "part.tif", pixels_of(wafer / "photo.tif")[:, 900:1500, 900:1500])
    with pytest.raises(WafertoolError, match="ambiguous"):
        aligned(wafer, part)
    near = tuple(whole.to_layout(1230, 1180))
    assert error_px(aligned(wafer, part, near_um=near), wafer, affine.translation(-900, -900)) < 1.5


@pytest.mark.parametrize("seed", [22, 23])
def test_another_wafers_layout_is_refused(wafer, wafer_options, tmp_path, seed):
    with pytest.raises(WafertoolError, match="does not match"):
        aligned(synth_wafer(tmp_path, replace(wafer_options, seed=seed)), wafer / "photo.tif")


@pytest.mark.parametrize(("noise", "cause"), [(0, "blank"), (4, "does not match")])
def test_a_blank_photo_is_refused(wafer, tmp_path, noise, cause):
    pixels = np.random.default_rng(0).normal(120, noise, (3, 800, 800)).astype(np.uint8)
    with pytest.raises(WafertoolError, match=cause):
        aligned(wafer, save_photo(tmp_path / "a.tif", pixels))


def test_the_scale_of_a_wafer_is_estimated(wafer, tmp_path):
    cv2.imwrite(tmp_path / "a.png", pixels_of(wafer / "photo.tif")[1])
    assert error_px(aligned(wafer, tmp_path / "a.png"), wafer) < 1


@pytest.mark.parametrize("number", [1, 7, 8, 11])
def test_real_sem_images_align_above_their_data_bar(number):
    folder = sample_data("siepic-sem")
    row = rows_of(folder / "alignment.csv")[number]
    near, centre = columns_of([row], "nominal_x_um", "nominal_y_um", "centre_x_um", "centre_y_um").reshape(2, 2)
    options = AlignOptions(float(row["pixel_size_um"]), near_um=tuple(near))
    alignment = align_photo(folder / row["layout"], folder / row["image"], options).alignment
    assert np.linalg.norm(affine.apply(alignment.um_to_px, centre) - (1024, 676)) < 5
    assert not alignment.valid(Window(1371, 0, 1536, 2048)).any()


def test_a_photo_wider_than_opencv_can_warp_is_aligned_to_its_far_end(tmp_path):
    wafer = synth_wafer(tmp_path, WaferOptions(33_000, 256, layers=4, stitched=False, seed=44))
    assert max(float(row["x_px"]) for row in rows_of(wafer / "truth.csv")) > 32_000
    assert error_px(aligned(wafer), wafer) < 1.5
