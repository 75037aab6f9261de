"""The published protocol of `probe`: how well the features tell the classes apart, and which of them do."""

import warnings
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from wafertool.compute.blocks import map_blocks
from wafertool.errors import WafertoolError
from wafertool.io.atomic import check_replaceable
from wafertool.io.plots import check_plot_output
from wafertool.io.provenance import new_record
from wafertool.metrics.classification import confusion_figures
from wafertool.vtl import estimators
from wafertool.vtl.features import Features
from wafertool.vtl.probe import Probe

FOLDS, RESAMPLES = 5, 2000
ENOUGH_FOR_ENSEMBLE = 1000  # rows


@dataclass(frozen=True)
class ProbeOptions:
    classifier: str = "auto"  # or one of estimators.KINDS
    refits: int = 0  # resamples that are each cross-validated anew; with none, the predictions are resampled
    seed: int = 0


def probe(
    table: Path, options: ProbeOptions | None = None, *, output: Path | None = None, plot: Path | None = None
) -> dict[str, Any]:
    """Cross-validate a classifier on the labelled rows. `output` keeps one that is trained on them all."""
    options, sources = options or ProbeOptions(), {} if str(table) == "-" else {"table": table}
    check_plot_output(plot)
    if output:
        check_replaceable(output.resolve(), sources.values(), folder=False)
    features = Features.read(table)
    labels = features.labels()
    values, labels = features.values()[labels != ""], labels[labels != ""]
    classes, numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    copies = np.unique(values, axis=0, return_inverse=True)[1]
    distinct = [len(set(copies[numbers == number])) for number in range(len(classes))]
    if len(classes) < 2 or min(distinct) < 2:
        problem = (
            f"only one example of {classes[np.argmin(distinct)]!s}" if len(classes) > 1 else "fewer than two labels"
        )
        raise WafertoolError(
            f"{features.table.name}: has {problem}. A probe needs two classes or more, with two different rows each."
        )
    kind = options.classifier
    if kind == "auto":
        kind = "ensemble" if len(labels) >= ENOUGH_FOR_ENSEMBLE else "svm"

    scores, folds = cross_validate(kind, values, numbers, copies, options.seed)
    right = scores.argmax(axis=1) == numbers
    figures = confusion_figures(labels, classes[scores.argmax(axis=1)])
    rng = np.random.default_rng(options.seed)
    if options.refits:
        resampled = np.array([_refitted(kind, values, numbers, copies, rng) for _ in range(options.refits)])
    else:
        hits = rng.binomial(counts, list(figures["recall"].values()), (RESAMPLES, len(counts)))
        resampled = np.mean(hits / counts, axis=1)
    figures |= {
        "interval_95": np.quantile(resampled, [0.025, 0.975]).tolist(),
        "fold_sd": float(
            np.std([_balanced(numbers[folds == fold], right[folds == fold]) for fold in np.unique(folds)])
        ),
        "lift": figures["balanced_accuracy"] * len(classes),
        **{"classifier": kind, "rows": len(labels), "features": len(features.names)},
        "anova_f": _ranking(features.names, values, numbers),
    }
    if output:
        fitted = Probe.fit(kind, features.names, values, labels, _sharpness(scores, numbers), options.seed)
        record = new_record("probe", output, sources, asdict(options))
        fitted.save(output, record | {"balanced_accuracy": figures["balanced_accuracy"]})
    if plot:
        from wafertool.vtl.charts import plot_probe

        plot_probe(plot, figures, features.names, values, labels, sources.values())
    return figures


def cross_validate(
    kind: str, values: np.ndarray, labels: np.ndarray, copies: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's scores from a classifier that never saw it or a copy of it, and its fold."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import StratifiedKFold

    _, firsts, copies = np.unique(copies, return_index=True, return_inverse=True)
    count, folds = min(FOLDS, int(np.bincount(labels[firsts]).max())), np.empty(len(firsts), int)
    splitter = StratifiedKFold(count, shuffle=True, random_state=(estimators.PUBLISHED_SEED + seed) % 2**32)
    with warnings.catch_warnings(action="ignore"):  # of a class with fewer rows than folds
        for fold, (_, tested) in enumerate(splitter.split(firsts, labels[firsts])):
            folds[tested] = fold
    folds, scores = folds[copies], np.empty((len(labels), labels.max() + 1))
    work = partial(_fold_scores, kind, values, labels, seed)
    tests = [folds == fold for fold in range(count)]
    # Threads share one list of warning filters, so each would undo the other's.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        results = map_blocks(work, tests, "Validating", threads_help=1 if kind == "ensemble" else None)
        for tested, own in zip(tests, results, strict=True):
            scores[tested] = own
    return scores, folds


def _fold_scores(kind: str, values: np.ndarray, labels: np.ndarray, seed: int, tested: np.ndarray) -> np.ndarray:
    present, numbers = np.unique(labels[~tested], return_inverse=True)
    scores = np.full((tested.sum(), labels.max() + 1), -50.0)
    if len(present) == 1:
        scores[:, present] = 0
    else:
        scores[:, present] = estimators.scores(
            kind, estimators.fit(kind, values[~tested], numbers, seed), values[tested]
        )
    return scores


def _balanced(labels: np.ndarray, right: np.ndarray) -> float:
    return float(np.average(right, weights=1 / np.bincount(labels)[labels]))


def _refitted(kind: str, values: np.ndarray, labels: np.ndarray, copies: np.ndarray, rng: np.random.Generator) -> float:
    members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    chosen = np.concatenate(
        [np.append(rng.choice(each, 2, replace=False), rng.choice(each, len(each) - 2)) for each in members]
    )
    scores, _ = cross_validate(kind, values[chosen], labels[chosen], copies[chosen], int(rng.integers(2**31)))
    return _balanced(labels[chosen], scores.argmax(axis=1) == labels[chosen])


def _ranking(names: list[str], values: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """One-way ANOVA. The floor keeps a feature that never varies within a class finite."""
    counts = np.bincount(labels)
    means = np.array([values[labels == label].mean(axis=0) for label in range(len(counts))])
    between = counts @ (means - values.mean(axis=0)) ** 2 / (len(counts) - 1)
    within = ((values - means[labels]) ** 2).sum(axis=0) / (len(labels) - len(counts))
    ratios = between / (within + 1e-9 * between + 1e-18 * (1 + (means**2).max(axis=0)))
    return {names[index]: round(float(ratios[index]), 1) for index in np.argsort(-ratios, kind="stable")}


def _sharpness(scores: np.ndarray, labels: np.ndarray) -> float:
    """The factor that makes the scores of unseen rows the likeliest probabilities."""
    factors = np.geomspace(0.2, 10, 40)
    likelihoods = [
        log_softmax(factor * scores, axis=1)[np.arange(len(labels)), labels].clip(-20).sum() for factor in factors
    ]
    return float(factors[np.argmax(likelihoods)])
