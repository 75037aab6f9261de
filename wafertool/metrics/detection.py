"""How well a defect list or a score map agrees with the truth."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

SCORE_BINS = 1 << 16


@dataclass(frozen=True)
class DefectMatch:
    found: np.ndarray  # for each true defect, whether it was reported
    owner: np.ndarray  # for each reported defect, the index of the true one that it hits, or -1

    def figures(self) -> dict[str, float | int | None]:
        true, found, reported = len(self.found), int(self.found.sum()), len(self.owner)
        false_alarms = int((self.owner < 0).sum())
        return {
            "true_defects": true,
            "reported": reported,
            "found": found,
            "false_alarms": false_alarms,
            "duplicates": reported - false_alarms - len(np.unique(self.owner[self.owner >= 0])),
            "recall": found / true if true else None,
            "precision": found / (found + false_alarms) if reported else None,
            "f1": 2 * found / (found + false_alarms + true) if true or reported else None,
        }


def match_defects(centres: np.ndarray, true_boxes: np.ndarray, *, tolerance_px: float = 2.0) -> DefectMatch:
    """A hit is a reported centre (x, y) within a true box (x0, y0, x1, y1), or within the tolerance of it."""
    found, owner, best = np.zeros(len(true_boxes), bool), np.full(len(centres), -1), np.full(len(centres), np.inf)
    middle, half = (
        (true_boxes[:, :2] + true_boxes[:, 2:]) / 2,
        (true_boxes[:, 2:] - true_boxes[:, :2]) / 2 + tolerance_px,
    )
    for index, near in enumerate(KDTree(centres).query_ball_point(middle, half.max(axis=1), p=np.inf)):
        hits = np.array(near, int)[(np.abs(centres[near] - middle[index]) <= half[index]).all(axis=1)]
        smaller = hits[half[index].prod() < best[hits]]  # a speck on a stain counts for the speck
        owner[smaller], best[smaller] = index, half[index].prod()
    found[owner[owner >= 0]] = True
    return DefectMatch(found, owner)


def score_histograms(score: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Counts of sound and of defective pixels, (2, bins), in order of score. Those of several blocks add up.

    The bins are a float's leading 16 bits, so they are 0.8% wide at any scale. NaN ranks lowest.
    """
    bits = np.nan_to_num(score.astype(np.float32), nan=-np.inf, neginf=-np.inf).view(np.uint32) >> 16
    rank = np.where(bits >> 15, 0xFFFF - bits, bits + 0x8000)
    return np.bincount((rank + SCORE_BINS * truth.astype(np.int64)).ravel(), minlength=2 * SCORE_BINS).reshape(2, -1)


def precision_and_recall(histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each score that occurs, from the highest down."""
    sound, defective = np.cumsum(histograms[:, histograms.any(axis=0)][:, ::-1], axis=1)
    return defective / (defective + sound), defective / max(defective[-1], 1)


def average_precision(histograms: np.ndarray) -> float | None:
    precision, recall = precision_and_recall(histograms)
    return float(precision @ np.diff(recall, prepend=0)) if recall.any() else None
