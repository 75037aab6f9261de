"""A classifier on a table of features: trained, kept, and applied to new rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import softmax

from wafertool.errors import reading
from wafertool.io.models import read_model, write_model
from wafertool.io.provenance import Record
from wafertool.vtl import estimators
from wafertool.vtl.features import Features

COLUMNS = ("image", "class", "confidence", "decided_by", "novel", "novelty")
KEPT_ROWS, NEIGHBOURS = 4000, 3
CANDIDATES, REASONS = 10, 3


@dataclass(frozen=True)
class Probe:
    kind: str
    features: list[str]
    classes: list[str]
    arrays: dict[str, np.ndarray]

    @classmethod
    def fit(
        cls, kind: str, features: list[str], values: np.ndarray, labels: np.ndarray, sharpness: float, seed: int
    ) -> "Probe":
        """`sharpness` turns scores into honest probabilities."""
        classes, numbers = np.unique(labels, return_inverse=True)
        arrays = estimators.fit(kind, values, numbers, seed)
        standard = estimators.standardised(arrays, values)
        known = np.random.default_rng(seed).permutation(np.unique(standard, axis=0))[:KEPT_ROWS].astype(np.float32)
        arrays |= {"sharpness": np.array([sharpness]), "known": known}
        arrays["farthest"] = 1.25 * np.quantile(_remoteness(known, known, NEIGHBOURS + 1), [0.995]) + 1e-6
        arrays["class_means"] = np.array([standard[numbers == number].mean(axis=0) for number in range(len(classes))])
        return cls(kind, features, classes.tolist(), arrays)

    def apply(self, table: Features) -> list[dict[str, object]]:
        values = table.values(self.features)
        scores, standard = (
            estimators.scores(self.kind, self.arrays, values),
            estimators.standardised(self.arrays, values),
        )
        chances = softmax(scores * self.arrays["sharpness"], axis=1)
        novelty = _remoteness(standard, self.arrays["known"], NEIGHBOURS) / self.arrays["farthest"]
        columns = table.images, scores.argmax(axis=1), chances.max(axis=1), self._reasons(values, scores), novelty
        return [
            dict(
                zip(
                    COLUMNS,
                    (image, self.classes[best], round(float(chance), 3), reasons, int(far > 1), round(float(far), 2)),
                    strict=True,
                )
            )
            for image, best, chance, reasons, far in zip(*columns, strict=True)
        ]

    def _reasons(self, values: np.ndarray, scores: np.ndarray) -> list[str]:
        """The features that, set to what the runner-up class usually has, cost the winner most of its lead."""
        rows, (second, first) = np.arange(len(values)), np.argsort(scores, axis=1)[:, -2:].T
        means, standard = self.arrays["class_means"], estimators.standardised(self.arrays, values)
        suspects = np.argsort((means[second] - standard) * (means[first] - means[second]), axis=1)[:, :CANDIDATES]
        leads = []
        for feature in suspects.T:
            changed = values.copy()
            changed[rows, feature] = (
                self.arrays["mean"][feature] + means[second, feature] * self.arrays["spread"][feature]
            )
            without = estimators.scores(self.kind, self.arrays, changed)
            leads.append(without[rows, first] - without[rows, second])
        chosen = np.take_along_axis(suspects, np.argsort(np.transpose(leads), axis=1)[:, :REASONS], axis=1)
        return [
            "; ".join(
                f"{self.features[each]} {'high' if standard[row, each] > means[second[row], each] else 'low'}"
                for each in own
            )
            for row, own in enumerate(chosen)
        ]

    def save(self, output: Path, record: Record) -> None:
        write_model(
            output, self.arrays, record | {"classifier": self.kind, "features": self.features, "classes": self.classes}
        )

    @classmethod
    def load(cls, path: Path) -> "Probe":
        arrays, record = read_model(path, "probe")
        with reading(path, "a probe"):
            return cls(record["classifier"], record["features"], record["classes"], arrays)


def _remoteness(rows: np.ndarray, known: np.ndarray, rank: int) -> np.ndarray:
    """The distance to the `rank`th nearest known row."""
    rank, lengths, distances = min(rank, len(known)), (known**2).sum(axis=1), []
    for part in np.array_split(rows, 1 + len(rows) // 1000):
        squares = np.partition(lengths - 2 * part @ known.T, rank - 1, axis=1)[:, rank - 1] + (part**2).sum(axis=1)
        distances.append(np.sqrt(squares.clip(0)))
    return np.concatenate(distances)
