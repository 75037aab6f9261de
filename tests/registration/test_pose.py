import cv2
import gdstk
import numpy as np
import pytest

from tests.benchmarks.optical import get_px_to_um, read_poses
from tests.support import sample_data
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import list_mask_boxes, rasterize_boxes
from wafertool.geometry.windows import Window
from wafertool.layout.vector import Layout
from wafertool.registration.aligned import AlignOptions, align, align_photo
from wafertool.registration.alignment import Seams
from wafertool.registration.block_matching import Matches
from wafertool.registration.displacement_field import fit_displacement_field, fit_radial_distortion
from wafertool.registration.orientation_field import (
    compute_direction_histogram,
    compute_orientation_field,
    propose_rotations,
)
from wafertool.registration.valid_area import Exclusion

PHOTO = Window.of((600, 800))


def write_die(path, seed=0, core_count=260):
    """A die of 1,000 µm with a symmetric pad ring on layer 2, around random wires."""
    rng, cell = np.random.default_rng(seed), gdstk.Cell("DIE")
    for turn in range(4):
        for x in range(-400, 401, 100):
            cell.add(gdstk.rectangle((x - 30, 440), (x + 30, 500), layer=2).rotate(turn * np.pi / 2))
    for x, y, length in rng.uniform((-400, -400, 20), (300, 300, 100), (core_count, 3)):
        width, height = rng.permutation([length, rng.uniform(5, 14)])
        cell.add(gdstk.rectangle((x, y), (x + width, y + height), layer=1))
    gdstk.Library().add(cell).write_gds(path)
    return path


def write_photo(layout, pixel_um, degrees=0.0, mirrored=False):
    """Photograph the die on a dark tray. Return the path and the true transform."""
    um_to_px = (
        affine.translation(410, 290)
        @ affine.rotation(degrees)
        @ affine.scaling((-1 if mirrored else 1) / pixel_um, -1 / pixel_um)
    )
    coverage = Layout.read(layout).draw(um_to_px, PHOTO)
    die = affine.apply(um_to_px, affine.box_corners([-510, -510, 510, 510])).astype(np.int32)
    image = cv2.fillConvexPoly(np.full(PHOTO.shape, 45.0), die, 100) + 0.4 * coverage.max(axis=0)
    image = cv2.GaussianBlur(image, (0, 0), 0.8) + np.random.default_rng(0).normal(0, 3, PHOTO.shape)
    cv2.imwrite(path := layout.with_name("photo.png"), image.clip(0, 255).astype(np.uint8))
    return path, um_to_px


def compute_error_px(alignment, um_to_px):
    corners = alignment.outline_px
    return np.abs(affine.apply(alignment.um_to_px @ np.linalg.inv(um_to_px), corners) - corners).max()


@pytest.fixture
def layout(tmp_path):
    return write_die(tmp_path / "die.gds")


@pytest.mark.parametrize(("pixel_um", "degrees", "mirrored"), [(0.35, 121, False), (1.6, -33, True), (6.5, 200, False)])
def test_any_scale_and_rotation_are_found_with_no_hint(layout, pixel_um, degrees, mirrored):
    photo, um_to_px = write_photo(layout, pixel_um, degrees, mirrored)
    alignment = align_photo(layout, photo).alignment
    assert compute_error_px(alignment, um_to_px) < 1
    assert alignment.pixel_size.x_um == pytest.approx(pixel_um, rel=0.005)
    assert alignment.seams == Seams()


def test_the_fitted_pixel_size_replaces_a_given_one_that_is_slightly_off(layout):
    alignment = align_photo(layout, write_photo(layout, 2.0)[0], AlignOptions(2.05)).alignment
    assert alignment.pixel_size.x_um == pytest.approx(2.0, rel=0.003)


def test_a_wrong_pixel_size_is_named_as_the_cause(layout):
    with pytest.raises(WafertoolError, match=r"at (2|1\.99\d*|2\.00\d*) µm a pixel, not at --pixel-size 1"):
        align_photo(layout, write_photo(layout, 2.0)[0], AlignOptions(1.0))


def test_points_give_the_scale(layout, tmp_path):
    photo, um_to_px = write_photo(layout, 2.0, 10)
    layout_xy = np.array([[-400, -400], [400, -300], [0, 450]])
    rows = np.hstack([affine.apply(um_to_px, layout_xy) + np.array([[2, 0], [-2, 1], [0, -2]]), layout_xy])
    np.savetxt(points := tmp_path / "points.csv", rows, delimiter=",", header="x_px,y_px,x_um,y_um", comments="")
    assert compute_error_px(align_photo(layout, photo, AlignOptions(points=points)).alignment, um_to_px) < 1


def test_a_small_asymmetric_core_settles_a_symmetric_frame(tmp_path):
    layout = write_die(tmp_path / "die.gds", core_count=6)
    photo, um_to_px = write_photo(layout, 2.0, 90, True)
    assert compute_error_px(align_photo(layout, photo).alignment, um_to_px) < 1


def test_a_symmetric_layout_is_refused_with_an_overlay(tmp_path):
    layout = write_die(tmp_path / "die.gds", core_count=0)
    with pytest.raises(WafertoolError, match="symmetric"):
        align(layout, write_photo(layout, 2.0)[0], tmp_path / "aligned.zarr")
    assert cv2.imread(tmp_path / "aligned.zarr.refused.png").shape == (*PHOTO.shape, 3)


def test_another_design_in_the_same_frame_is_refused(layout, tmp_path):
    with pytest.raises(WafertoolError, match=r"does not match|ambiguous"):
        align_photo(write_die(tmp_path / "other.gds", seed=1), write_photo(layout, 2.0)[0])


@pytest.mark.parametrize(
    ("options", "expected_area_px"),
    [
        (AlignOptions(2.0), 500**2),
        (AlignOptions(2.0, edge_exclusion_um=50), 450**2),
        (AlignOptions(2.0, exclusions=(Exclusion(box_um=(0, 0, 200, 200)),)), 500**2 - 100**2),
        (AlignOptions(2.0, exclusions=(Exclusion(box_px=(0, 0, 400, 600)),)), 260 * 500),
        (AlignOptions(2.0, exclusions=(Exclusion(layers=("2/0",)),)), 500**2 - 36 * 33 * 32),
    ],
    ids=["the tray", "the edge", "a layout box", "a pixel box", "a layer"],
)
def test_exclusions_leave_the_valid_area(layout, options, expected_area_px):
    alignment = align_photo(layout, write_photo(layout, 2.0)[0], options).alignment
    assert alignment.valid(PHOTO).sum() == pytest.approx(expected_area_px, rel=0.015)


def test_the_rotation_is_read_from_the_direction_histograms(layout):
    design = Layout.read(layout)
    transforms = (affine.translation(400, 300) @ affine.rotation(degrees) @ affine.scaling(0.5) for degrees in (0, 113))
    histograms = [
        compute_direction_histogram(compute_orientation_field(design.draw(each, PHOTO))) for each in transforms
    ]
    assert propose_rotations(*histograms, 1) == pytest.approx([23], abs=0.5)


@pytest.mark.parametrize("distortion_px", [0.0, -6.0])
def test_lens_distortion_is_fitted_only_where_it_shows(distortion_px):
    position = np.argwhere(np.ones((9, 12)))[:, ::-1] * 64.0 + 40
    offset, count = (position - PHOTO.centre_xy) / 500, len(position)
    shift = distortion_px * offset * (offset**2).sum(axis=1, keepdims=True)
    noisy = shift + np.random.default_rng(0).normal(0, 0.1, shift.shape)
    matches = Matches(position, noisy, np.tile(50 * np.eye(2), (count, 1, 1)), np.ones(count), np.ones(count))
    fitted_px = fit_radial_distortion(matches, PHOTO)
    local = fit_displacement_field(matches, Seams(), PHOTO, fitted_px)[0]
    moved = np.array([affine.apply(local.correction(*xy), xy - each) for xy, each in zip(position, shift, strict=True)])
    assert fitted_px == pytest.approx(distortion_px, abs=0.3)
    assert np.abs(moved - position).max() < 0.4


@pytest.mark.parametrize("seed", range(5))
def test_a_mask_survives_its_conversion_to_boxes(seed):
    mask = np.random.default_rng(seed).random((9, 11)) < 0.2 * seed
    np.testing.assert_array_equal(rasterize_boxes(list_mask_boxes(mask), Window.of(mask.shape)), mask)


@pytest.mark.parametrize("name", ["ptc06-2/still024", "tr10-2/File_130"])
def test_real_photos_align_with_no_option(name):
    data, pose = sample_data("optical"), read_poses()[name]
    alignment = align_photo(data / pose["layout"], data / pose["photo"]).alignment
    assert compute_error_px(alignment, np.linalg.inv(get_px_to_um(pose))) < 3
    assert alignment.seams == Seams()
