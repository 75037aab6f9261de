import cv2
import numpy as np
import pytest
import torch

from wafertool.detection.capture import LADDER, Injections, compute_excess_blur, list_sites
from wafertool.detection.image_pair import build_image_pair
from wafertool.detection.injection import draw_blob, draw_scratch
from wafertool.detection.reference import StoredReference
from wafertool.detection.scoring import THRESHOLD, Scorer
from wafertool.geometry.windows import Window
from wafertool.io.raster import ArrayRaster
from wafertool.registration.alignment import Seams

SIDE_PX, NOISE = 640, 3.0
LEFT, RIGHT = np.s_[..., :240], np.s_[..., 400:]


@pytest.fixture(scope="module")
def golden():
    rng, image = np.random.default_rng(0), np.full((SIDE_PX, SIDE_PX), 90, np.float32)
    for x, y, width, height in rng.integers((0, 0, 6, 6), (SIDE_PX, SIDE_PX, 40, 40), (260, 4)):
        image[y : y + height, x : x + width] = rng.choice([140, 190])
    image[90:130, 90:130] = 90
    return cv2.GaussianBlur(image, (0, 0), 0.8)


def build_pair(golden, scene, seams=None):
    photo = np.rint(scene + np.random.default_rng(1).normal(0, NOISE, scene.shape)).clip(0, 255).astype(np.uint8)
    reference = StoredReference(ArrayRaster(golden), ArrayRaster(np.full_like(golden, NOISE)))
    return build_image_pair(ArrayRaster(photo), reference, seams or Seams(), 0.8)


def score_scene(golden, scene, window=None):
    pair = build_pair(golden, scene)
    return Scorer(pair, 0.0, torch.device("cpu")).score_block(window or pair.photo.window)


def add_particle(scene):
    return cv2.circle(scene.copy(), (110, 110), 3, 30, -1)


def test_vignetting_and_a_step_at_a_seam_are_corrected(golden):
    x = np.arange(SIDE_PX)
    gain = np.where(x < 300, 1.0, 1.12) * (1 - 0.1 * (x / SIDE_PX) ** 2)
    block = build_pair(golden, golden * gain, Seams(columns=(300,))).read(Window.of(golden.shape))
    assert np.abs((block.photo - block.expected).mean(axis=1)).max() < 1.5


def test_a_crosshair_is_found_and_inpainted(golden):
    scene = golden.copy()
    scene[200], scene[:, 333] = 255, 0
    pair = build_pair(golden, scene)
    block = pair.read(pair.photo.window)
    assert pair.line_rows.tolist() == [199, 200, 201]
    assert pair.line_columns.tolist() == [332, 333, 334]
    assert np.abs(block.photo - block.expected).max() < 6 * NOISE


DEGRADATIONS = {
    "too dark": lambda part: part * 0,
    "saturated": lambda part: part * 4,
    "out of focus": lambda part: cv2.GaussianBlur(part, (0, 0), 4),
    "unaligned": lambda part: np.roll(part, (12, 12), axis=(0, 1)),
}


@pytest.mark.parametrize("cause", DEGRADATIONS)
def test_a_degraded_half_is_excluded_with_its_cause_and_changes_no_score_elsewhere(golden, cause):
    scene = add_particle(golden)
    degraded = np.hstack([scene[:, :320], DEGRADATIONS[cause](scene[:, 320:].copy())])
    score, baseline = (score_scene(golden, each).score for each in (degraded, scene))
    assert cause in build_pair(golden, degraded).exclusions.list_boxes()
    assert np.isnan(score[RIGHT]).all()
    np.testing.assert_allclose(score[:, :160], baseline[:, :160], rtol=0.1, atol=0.1)


def test_a_particle_alone_reaches_the_threshold(golden):
    y, x = np.nonzero(score_scene(golden, add_particle(golden)).score >= THRESHOLD)
    assert len(x) > 10
    assert np.hypot(x - 110, y - 110).max() < 7


def test_scores_do_not_depend_on_the_block(golden):
    window = Window(72, 100, 200, 231)
    part, full = (score_scene(golden, add_particle(golden), each).score for each in (window, None))
    np.testing.assert_allclose(part, full[window.index], rtol=0.03, atol=0.01)


def test_a_faint_wide_stain_is_outlined(golden):
    stain = cv2.circle(np.zeros_like(golden), (320, 320), 110, 1, -1)
    is_listed = score_scene(golden, golden * (1 + 0.06 * cv2.GaussianBlur(stain, (0, 0), 5))).score >= 0.6 * THRESHOLD
    assert (is_listed & (stain > 0)).sum() / (is_listed | (stain > 0)).sum() > 0.8


@pytest.mark.parametrize(("right_gain", "expected_rate"), [(1, 1.0), (0, 0.48)])
def test_the_capture_rate_counts_an_excluded_area_as_missed(golden, right_gain, expected_rate):
    scene = golden * np.where(np.arange(SIDE_PX) < 320, 1, right_gain)
    injections = Injections.from_rows(score_scene(golden, scene).injections)
    assert injections.compute_rate(THRESHOLD) == pytest.approx(expected_rate, abs=0.06)


def test_the_limits_are_the_last_rungs_that_are_captured():
    sizes = [[0, 0, LADDER, size, 0.32, 20 * (size > 2)] for size in (2, 3, 4, 6, 10)]
    contrasts = [[0, 0, LADDER, 10, contrast, 20 * (contrast > 0.05)] for contrast in (0.02, 0.04, 0.08, 0.16)]
    assert Injections.from_rows(np.array(sizes + contrasts)).compute_limits(10) == (3, 0.08)


def test_sites_do_not_depend_on_the_blocks():
    photo = Window.of((700, 900))
    assert {site for block in photo.blocks(200) for site in list_sites(block, 630e3)} == set(list_sites(photo, 630e3))


@pytest.mark.parametrize(("blur_px", "pixel_um", "expected"), [(0.8, 3.7, 0), (1.9, 0.5, 0), (3, 3.7, 8**0.5)])
def test_only_blur_beyond_a_focused_microscope_fades_reference_defects(blur_px, pixel_um, expected):
    assert compute_excess_blur(blur_px, pixel_um) == pytest.approx(expected)


def test_synthetic_shapes_have_their_nominal_area():
    rng, centre = np.random.default_rng(0), np.array([32.0, 32.0])
    assert draw_blob(rng, 64, centre, 8, 0.0).sum() == pytest.approx(np.pi * 64, rel=0.05)
    assert draw_scratch(rng, 64, centre, 40, 2).sum() == pytest.approx(80, rel=0.2)


def test_a_particle_beside_a_missing_tile_is_scored(golden):
    scene = add_particle(golden)
    scene[120:320, :250] = 0
    score = score_scene(golden, scene).score
    assert score[110, 110] >= THRESHOLD
    assert np.isnan(score[120:320, :250]).all()
