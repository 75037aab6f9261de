import cv2
import numpy as np
import pytest

from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.imaging.binning import bin_raster, repeat_pixels, select_binning
from wafertool.imaging.blur import measure_edge_blur
from wafertool.io.raster import ArrayRaster


@pytest.mark.parametrize("sigma_px", [1.0, 2.0, 4.0])
def test_the_blur_of_a_step_edge_is_recovered(sigma_px):
    step = np.tile(np.repeat(np.float32([50, 200]), 80), (160, 1))
    assert measure_edge_blur(cv2.GaussianBlur(step, (0, 0), sigma_px)) == pytest.approx(sigma_px, rel=0.2)


@pytest.mark.parametrize(
    ("blur_px", "pixel_um", "side_px", "expected"),
    [(3.4, 0.37, 7000, 4), (0.9, 0.37, 7000, 1), (3.4, 3.7, 7000, 1), (3.4, 0.37, 1500, 1)],
    ids=["oversampled", "sharp", "defocused", "small"],
)
def test_only_a_large_oversampled_photo_is_binned(blur_px, pixel_um, side_px, expected):
    assert select_binning(blur_px, PixelSize.square(pixel_um), Window.of((side_px, side_px))) == expected


def test_binning_undoes_repetition():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 5, 7), np.uint8)
    np.testing.assert_array_equal(bin_raster(ArrayRaster(repeat_pixels(pixels, 3)), 3).read(), pixels)
