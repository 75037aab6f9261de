import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from wafertool.io.raster import ArrayRaster
from wafertool.metrics.haarpsi import haarpsi
from wafertool.metrics.patches import METRICS, Pair
from wafertool.metrics.similarity import similarity


def test_blockwise_figures_agree_with_scikit_image():
    rng = np.random.default_rng(0)
    a = rng.integers(40, 200, (700, 600), np.uint8)
    b = a + rng.integers(0, 30, a.shape, np.uint8)
    figures = similarity(ArrayRaster(a), ArrayRaster(b))
    ssim = structural_similarity(a, b, gaussian_weights=True, use_sample_covariance=False)
    assert figures["psnr"] == pytest.approx(peak_signal_noise_ratio(a, b), abs=1e-3)
    assert figures["ssim"] == pytest.approx(ssim, abs=1e-3)


def test_bit_depth_makes_no_difference():
    picture = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    assert similarity(ArrayRaster(picture), ArrayRaster(picture.astype(np.uint16) * 257))["l1"] < 1e-6


def test_haarpsi_is_one_for_the_same_picture_and_falls_with_noise():
    rng = np.random.default_rng(0)
    picture = rng.random((3, 8, 8)).repeat(8, axis=1).repeat(8, axis=2)
    same, near, far = (
        haarpsi(picture, picture + amount * rng.standard_normal(picture.shape)) for amount in (0, 0.03, 0.3)
    )
    assert (same, 0 < far < near < 1) == (pytest.approx(1), True)


def test_palette_metrics_by_hand():
    pair = Pair(None, None, (np.array([0, 0, 10, 63]), np.array([0, 63, 13, 63])), 64, np.log([2.0, 2.0]))
    figures = [METRICS[name].measure(pair) for name in ("k-off", "dice", "ce", "focal")]
    assert figures == pytest.approx([0.75, (2 / 3 + 2 / 3) / 4, np.log(2), np.log(2) / 4])
