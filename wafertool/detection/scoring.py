"""One score a pixel, from the detector's log odds. It depends on the pixel's neighbourhood alone."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from wafertool.detection.capture import CROP_PX, inject_reference_defect, list_sites
from wafertool.detection.cell_statistics import CELL_PX
from wafertool.detection.image_pair import ImagePair, ImagePairBlock
from wafertool.detection.network import GRID_PX, HALO_PX, predict_logits
from wafertool.geometry.windows import Window

THRESHOLD = 10.0
THRESHOLD_LOGIT = 2.2
LOGITS_PER_DOUBLING = 4.0
MAX_COVERED_FRACTION = 0.5  # a defect that lies this far within another region is not a row of its own


@dataclass(frozen=True)
class ScoredBlock:
    score: np.ndarray  # float32 (y, x), and NaN where nothing was compared
    injections: np.ndarray  # rows for `Injections.from_rows`


def convert_to_score(logits: np.ndarray) -> np.ndarray:
    """Exponential in the log odds, so that dividing the threshold by a sensitivity shifts them by a constant."""
    return THRESHOLD * np.exp2((logits.clip(-40, 40) - THRESHOLD_LOGIT) / LOGITS_PER_DOUBLING, dtype=np.float32)


@dataclass(frozen=True)
class Scorer:
    pair: ImagePair
    excess_blur_px: float
    device: torch.device

    def score_block(self, block: Window) -> ScoredBlock:
        window = block.cells(GRID_PX).scaled(GRID_PX).grown(HALO_PX)
        pixels = self.pair.read(window)
        score = np.full(window.shape, np.nan, np.float32)
        if pixels.valid[block.within(window)].any():
            batch = ImagePairBlock(*(each[None] for each in vars(pixels).values()))
            score = convert_to_score(predict_logits(batch, self.pair.intensity, self.device)[0])
            score = np.where(pixels.valid, np.maximum(score, self._score_stains(window)), np.float32("nan"))
        return ScoredBlock(score[block.within(window)], self._score_injections(block, window, pixels, score))

    def _score_stains(self, window: Window) -> np.ndarray:
        cells, strength = window.cells(CELL_PX).grown(1), self.pair.stains.strength
        local, part = np.zeros(cells.shape, np.float32), cells & Window.of(strength.shape)
        local[part.within(cells)] = strength[part.index]
        fine = cv2.resize(local * THRESHOLD, cells.scaled(CELL_PX).shape[::-1], interpolation=cv2.INTER_LINEAR)
        return fine[window.within(cells.scaled(CELL_PX))]

    def _score_injections(self, block: Window, window: Window, pixels: ImagePairBlock, score: np.ndarray) -> np.ndarray:
        """Sites in an excluded area count as misses. Those beyond the reference's valid area do not count."""
        rows, crops, masks, centre = [], [], [], (CROP_PX // 2,) * 2
        for site in list_sites(block, self.pair.valid_area_px):
            index = site.crop.within(window)
            crop = ImagePairBlock(*(each[index] for each in vars(pixels).values()))
            if crop.sigma[centre] == 0:
                continue
            photo, mask, defect_class = inject_reference_defect(site, crop, self.pair.intensity, self.excess_blur_px)
            rows.append([*site.crop.centre_xy, defect_class, site.diameter_px, site.contrast, 0.0])
            is_listed = score[index] >= THRESHOLD
            is_covered = is_listed[mask].mean() > MAX_COVERED_FRACTION and is_listed.mean() > 0.25
            if crop.valid[centre] and not is_covered:
                crops.append((photo, crop.expected, crop.sigma, crop.valid))
                masks.append((len(rows) - 1, mask & crop.valid))
        if crops:
            batch = ImagePairBlock(*map(np.stack, zip(*crops, strict=True)))
            for (row, mask), logits in zip(masks, predict_logits(batch, self.pair.intensity, self.device), strict=True):
                rows[row][-1] = float(convert_to_score(logits[mask].max(initial=-np.inf)))
        return np.reshape(rows, (-1, 6))
