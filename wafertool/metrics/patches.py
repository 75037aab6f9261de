"""The published measures of likeness, each a function of two patches."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from skimage import metrics  # which loads each of them on first use

from wafertool.metrics.haarpsi import haarpsi

K_OFF, FOCAL_POWER = 2, 2
BEST_PSNR = 100.0  # that of identical patches, which would else be infinite


@dataclass(frozen=True)
class Pair:
    """Pictures are (channel, y, x) in 0 to 1. The rest is (y, x), and there only when a palette is."""

    a: np.ndarray
    b: np.ndarray
    indices: tuple[np.ndarray, np.ndarray] | None = None
    colours: int = 0
    surprise: np.ndarray | None = None  # -ln of the probability that the model gave to the true index


def ssim_map(a: np.ndarray, b: np.ndarray) -> tuple[float, np.ndarray]:
    return metrics.structural_similarity(
        a, b, data_range=1, channel_axis=0, gaussian_weights=True, use_sample_covariance=False, full=True
    )


def focal(surprise: np.ndarray) -> np.ndarray:
    return (1 - np.exp(-surprise)) ** FOCAL_POWER * surprise


def _psnr(pair: Pair) -> float:
    return -10 * np.log10(max(metrics.mean_squared_error(pair.a, pair.b), 10 ** (-BEST_PSNR / 10)))


def _lpips(pair: Pair) -> float:
    import torch

    from wafertool.compute.devices import as_floats, current_device
    from wafertool.metrics.perceptual import lpips

    with torch.inference_mode():
        return lpips(*(as_floats(each[None], current_device()) for each in (pair.a, pair.b))).item()


def _k_off(pair: Pair) -> float:
    assert pair.indices is not None
    apart = np.abs(np.subtract(*pair.indices, dtype=int))
    return (np.minimum(apart, pair.colours - apart) <= K_OFF).mean()


def _dice(pair: Pair) -> float:
    assert pair.indices is not None
    a, b = (each.ravel() for each in pair.indices)
    in_a, in_b, in_both = (np.bincount(each, minlength=pair.colours) for each in (a, b, a[a == b]))
    present = in_a + in_b > 0
    return float(np.mean(2 * in_both[present] / (in_a + in_b)[present]))


@dataclass(frozen=True)
class Metric:
    measure: Callable[[Pair], float]
    best: float = 0.0  # the value for identical patches
    needs: str = "a"  # the field of `Pair` that it cannot do without


METRICS = {
    "l1": Metric(lambda pair: np.abs(pair.a - pair.b).mean()),
    "l2": Metric(lambda pair: metrics.mean_squared_error(pair.a, pair.b)),
    "psnr": Metric(_psnr, BEST_PSNR),
    "ssim": Metric(lambda pair: ssim_map(pair.a, pair.b)[0], 1.0),
    "haarpsi": Metric(lambda pair: haarpsi(pair.a, pair.b), 1.0),
    "lpips": Metric(_lpips),
    "k-off": Metric(_k_off, 1.0, "indices"),
    "dice": Metric(_dice, 1.0, "indices"),
    "ce": Metric(lambda pair: np.asarray(pair.surprise).mean(), needs="surprise"),
    "focal": Metric(lambda pair: focal(np.asarray(pair.surprise)).mean(), needs="surprise"),
}
