"""How alike two images are."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import rankdata

from wafertool.compute.blocks import blocks_of, map_blocks
from wafertool.geometry.windows import Window
from wafertool.io.depth import white_of
from wafertool.io.raster import Raster
from wafertool.metrics.patches import METRICS, Pair, ssim_map

SSIM_HALO_PX = 5
PATCH_PX = 256

PairReader = Callable[[Window], Pair | None]  # None where the window is not wholly valid


def similarity(a: Raster, b: Raster, valid: Raster | None = None) -> dict[str, float | None]:
    """L1, L2, PSNR and SSIM on a scale of 0 to 1, where `valid` is not zero. Identical images have no PSNR."""
    whites = white_of(a), white_of(b)
    count, *sums = np.sum(
        list(map_blocks(partial(_sums, a, b, whites, valid), blocks_of(a.window), "Comparing")), axis=0
    )
    l1, l2, ssim = (float(total / count) for total in sums)
    return {"l1": l1, "l2": l2, "psnr": float(-10 * np.log10(l2)) if l2 else None, "ssim": ssim}


def _sums(a: Raster, b: Raster, whites: tuple[float, float], valid: Raster | None, block: Window) -> np.ndarray:
    window = block.grown(SSIM_HALO_PX)
    first, second = (image.read(window) / np.float32(white) for image, white in zip((a, b), whites, strict=True))
    counted = valid.read(block)[0] > 0 if valid else np.ones(block.shape, bool)
    difference, ssim = (
        each[block.within(window)][:, counted].astype(float) for each in (first - second, ssim_map(first, second)[1])
    )
    return np.array([difference.size, np.abs(difference).sum(), np.square(difference).sum(), ssim.sum()])


def patch_statistics(read: PairReader, patches: Sequence[Window], names: Sequence[str]) -> dict[str, Any]:
    """Each metric's mean and spread over the valid patches, and how well the metrics agree from patch to patch."""
    rows = [row for row in map_blocks(partial(measure, read, names), patches, "Measuring") if row]
    if not rows:
        return {"count": 0, "mean": dict.fromkeys(names)}
    values = np.array(rows)

    def named(figures: np.ndarray) -> dict[str, float | None]:
        return {name: float(each) if np.isfinite(each) else None for name, each in zip(names, figures, strict=True)}

    statistics: dict[str, Any] = {
        "count": len(rows),
        "mean": named(values.mean(axis=0)),
        "sd": named(values.std(axis=0)),
    }
    if len(rows) > 2:
        for method, table in ("pearson", values), ("spearman", rankdata(values, axis=0)):
            with np.errstate(all="ignore"):  # a metric that is the same everywhere correlates with nothing
                matrix = np.atleast_2d(np.corrcoef(table.T)).round(4)
            statistics[method] = dict(zip(names, map(named, matrix), strict=True))
    return statistics


def measure(read: PairReader, names: Sequence[str], patch: Window) -> list[float] | None:
    pair = read(patch)
    return [float(METRICS[name].measure(pair)) for name in names] if pair else None
