"""Trained classifiers of streets or chips, as plain arrays."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from wafertool.dicing.limits import Limits, fit_limits
from wafertool.errors import WafertoolError
from wafertool.io.models import read_model, write_model
from wafertool.io.provenance import Record

ARCHES = ("traced", "cnn", "knn", "svm", "mlp")
SUBJECTS = ("streets", "chips", "border")
MAX_A_CLASS = 600  # for the baselines, whose time grows with the square of it


@dataclass(frozen=True)
class Classifier:
    arch: str
    subject: str
    classes: list[str]
    arrays: dict[str, np.ndarray]

    def decide(self, samples: Any) -> tuple[list[str], np.ndarray]:
        """The class and the confidence, for traces or for uint8 pictures."""
        if self.arch == "traced":
            return Limits(*self.arrays["limits"].tolist()).decide(samples)
        chances = self._network(samples) if self.arch == "cnn" else self._baseline(samples)
        return [self.classes[index] for index in chances.argmax(axis=1)], chances.max(axis=1)

    def _network(self, pictures: np.ndarray) -> np.ndarray:
        import torch

        from wafertool.dicing.networks import build, chances

        network = build(self.subject, len(self.classes))
        network.load_state_dict({name: torch.from_numpy(array) for name, array in self.arrays.items()})
        return chances(network, pictures)

    def _baseline(self, pictures: np.ndarray) -> np.ndarray:
        arrays, parts = self.arrays, np.array_split(pictures, 1 + len(pictures) // 1000)
        if self.arch == "mlp":
            hidden = np.vstack([_flat(part) @ arrays["weights_0"] for part in parts]) + arrays["biases_0"]
            scores = hidden.clip(0) @ arrays["weights_1"] + arrays["biases_1"]
        else:
            # These two are their examples, so those are what is kept.
            fitted = _estimator(self.arch).fit(_flat(arrays["pictures"]), arrays["labels"])
            if self.arch == "knn":
                return np.vstack([fitted.predict_proba(_flat(part)) for part in parts])
            scores = 2 * np.concatenate([fitted.decision_function(_flat(part)) for part in parts]).reshape(
                len(pictures), -1
            )
        return softmax(scores if scores.shape[1] > 1 else np.hstack([0 * scores, scores]), axis=1)

    def save(self, output: Path, record: Record) -> None:
        write_model(output, self.arrays, record | {"arch": self.arch, "subject": self.subject, "classes": self.classes})


def load_classifier(path: Path, *subjects: str) -> Classifier:
    arrays, record = read_model(path, "street-model")
    if record["subject"] not in subjects:
        raise WafertoolError(f"{path}: was trained --on {record['subject']}. This needs one --on {subjects[0]}.")
    return Classifier(record["arch"], record["subject"], record["classes"], arrays)


def fit_classifier(
    arch: str, subject: str, samples: Any, labels: Sequence[str], seconds: float, seed: int
) -> Classifier:
    names, numbers = np.unique(labels, return_inverse=True)
    if arch == "traced":
        arrays = {"limits": np.array(list(vars(fit_limits(samples, labels)).values()))}
    elif arch == "cnn":
        from wafertool.dicing.networks import fit_network

        weights = fit_network(subject, samples, numbers, seconds, seed).state_dict()
        arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    else:
        # Rare classes are duplicated until all are as large.
        rng, size = np.random.default_rng(seed), min(np.bincount(numbers).max(), MAX_A_CLASS)
        chosen = np.concatenate(
            [np.resize(rng.permutation(np.flatnonzero(numbers == n)), size) for n in range(len(names))]
        )
        arrays = {"pictures": samples[chosen], "labels": numbers[chosen]}
        if arch == "mlp":
            with warnings.catch_warnings(action="ignore"):  # that its default 200 epochs have not converged
                fitted = _estimator(arch, seed).fit(_flat(arrays["pictures"]), arrays["labels"])
            arrays = {f"weights_{n}": each for n, each in enumerate(fitted.coefs_)}
            arrays |= {f"biases_{n}": each for n, each in enumerate(fitted.intercepts_)}
    return Classifier(arch, subject, names.tolist(), arrays)


def _estimator(arch: str, seed: int = 0) -> Any:
    from sklearn import neighbors, neural_network, svm

    if arch == "knn":
        return neighbors.KNeighborsClassifier()
    return svm.SVC() if arch == "svm" else neural_network.MLPClassifier(random_state=seed)


def _flat(pictures: np.ndarray) -> np.ndarray:
    rows = pictures.reshape(len(pictures), -1).astype(np.float32)
    return (rows - rows.mean(axis=1, keepdims=True)) / (rows.std(axis=1, keepdims=True) + 1e-6)
