"""The published score maps: pixel by pixel, from a model's logits, or any patch metric over sliding windows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.golden.published.pairs import MIN_PATCH_PX, Pairs
from wafertool.io.artifacts import Artifact
from wafertool.io.raster import Raster
from wafertool.metrics.patches import METRICS, Pair, focal

PIXELWISE = {
    "l1": lambda pair: np.abs(pair.a - pair.b).mean(axis=0),
    "l2": lambda pair: np.square(pair.a - pair.b).mean(axis=0),
    "ce": lambda pair: pair.surprise,
    "focal": lambda pair: focal(pair.surprise),
}
WINDOW_PX = 32
L2_THRESHOLD = 0.1


@dataclass(frozen=True)
class MetricScorer:
    pairs: Pairs
    metric: str
    window_px: int | None

    @classmethod
    def of(cls, golden: Artifact, photo: Raster, metric: str, window_px: int | None) -> "MetricScorer":
        pairs = Pairs.of(golden.image, photo, golden, golden.record, Path(photo.name))
        (metric,) = pairs.check_metrics([metric])[:1]
        if window_px and (window_px < MIN_PATCH_PX or window_px % 2):
            raise WafertoolError(f"A window needs an even side of at least {MIN_PATCH_PX} px.")
        return cls(pairs, metric, window_px or (None if metric in PIXELWISE else WINDOW_PX))

    def score(self, block: Window) -> np.ndarray:
        """How far the metric falls short of its best value; NaN where nothing was compared."""
        assert self.pairs.valid
        valid = self.pairs.valid.read(block)[0] > 0
        if not valid.any():
            return np.full(block.shape, np.nan, np.float32)
        score = (
            self._sliding(block, self.window_px) if self.window_px else PIXELWISE[self.metric](self.pairs.pair(block))
        )
        return np.where(valid, score, np.nan).astype(np.float32)

    def _sliding(self, block: Window, side: int) -> np.ndarray:
        """Windows overlap by half, and a pixel takes the mean of those of its four that are wholly valid."""
        assert self.pairs.valid
        cells, metric = block.cells(side // 2).grown(1), METRICS[self.metric]
        whole, valid = self.pairs.pair(area := cells.scaled(side // 2)), self.pairs.valid.read(area)[0] > 0
        sums = np.zeros((2, *cells.shape))
        for row, column in np.ndindex(cells.shape[0] - 1, cells.shape[1] - 1):
            four = Window.of((2, 2), row, column)
            if valid[(here := four.scaled(side // 2).index)].all():
                sums[four.index] += np.reshape([abs(metric.best - metric.measure(_part(whole, here))), 1], (2, 1, 1))
        mean = np.divide(sums[0], sums[1], out=np.full(cells.shape, np.nan), where=sums[1] > 0)
        return mean.repeat(side // 2, axis=0).repeat(side // 2, axis=1)[block.within(area)]

    def to_record(self) -> dict[str, object]:
        return {"doubts": {}} | ({"threshold": L2_THRESHOLD} if (self.metric, self.window_px) == ("l2", None) else {})


def _part(pair: Pair, here: tuple) -> Pair:
    indices = pair.indices and (pair.indices[0][here], pair.indices[1][here])
    return Pair(
        pair.a[here], pair.b[here], indices, pair.colours, None if pair.surprise is None else pair.surprise[here]
    )
