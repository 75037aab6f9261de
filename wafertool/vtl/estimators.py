"""The classifiers of `probe`. scikit-learn fits them, and they are then plain arrays."""

import warnings
from itertools import combinations
from typing import Any

import numpy as np

from wafertool.compute.blocks import use_one_thread
from wafertool.compute.jit import compiled

KINDS = ("linear", "svm", "ensemble")
PUBLISHED_SEED = 42
MEMBERS = 3  # networks, whose scores are averaged

Arrays = dict[str, np.ndarray]


def fit(kind: str, values: np.ndarray, labels: np.ndarray, seed: int) -> Arrays:
    """`labels` count up from 0, and every class weighs the same."""
    from sklearn.exceptions import ConvergenceWarning

    spread = values.std(axis=0)
    arrays = {"mean": values.mean(axis=0), "spread": np.where(spread > 1e-12, spread, 1)}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return arrays | _FITS[kind](standardised(arrays, values), labels, PUBLISHED_SEED + seed)


def standardised(arrays: Arrays, values: np.ndarray) -> np.ndarray:
    return (values - arrays["mean"]) / arrays["spread"]


def scores(kind: str, arrays: Arrays, values: np.ndarray) -> np.ndarray:
    """(row, class); the highest is the class."""
    parts = np.array_split(standardised(arrays, values), 1 + len(values) // 2000)
    return np.vstack([_SCORES[kind](arrays, part) for part in parts])


def _two_sided(scores: np.ndarray) -> np.ndarray:
    return scores if scores.shape[1] > 1 else np.hstack([-scores, scores]) / 2


def _fit_linear(values: np.ndarray, labels: np.ndarray, seed: int) -> Arrays:
    from sklearn.svm import LinearSVC

    fitted = LinearSVC(class_weight="balanced", max_iter=5000, random_state=seed % 2**32).fit(values, labels)
    return {"weights": fitted.coef_.T, "biases": fitted.intercept_}


def _fit_svm(values: np.ndarray, labels: np.ndarray, seed: int) -> Arrays:
    from sklearn.svm import SVC

    gamma = 1 / (values.shape[1] * (values.var() or 1))
    fitted = SVC(C=10, gamma=gamma, class_weight="balanced").fit(values, labels)
    # libsvm packs each vector's weights against the other classes. Here each pair of classes has a column.
    owner, pairs = labels[fitted.support_], list(combinations(range(labels.max() + 1), 2))
    sign = -1 if len(pairs) == 1 else 1
    weights = [fitted.dual_coef_[b - 1] * (owner == a) + fitted.dual_coef_[a] * (owner == b) for a, b in pairs]
    return {
        **{"vectors": fitted.support_vectors_.astype(np.float32), "gamma": np.array([gamma]), "pairs": np.array(pairs)},
        **{"weights": sign * np.array(weights, np.float32).T, "biases": sign * fitted.intercept_},
    }


def _svm_scores(arrays: Arrays, values: np.ndarray) -> np.ndarray:
    """Each class's worst margin against another. One that wins every vote is the only one above zero."""
    vectors, (first, second) = arrays["vectors"], np.eye(arrays["pairs"].max() + 1)[arrays["pairs"].T]
    squares = (values**2).sum(axis=1)[:, None] + (vectors**2).sum(axis=1) - 2 * values @ vectors.T
    margins = np.exp(-arrays["gamma"] * squares) @ arrays["weights"] + arrays["biases"]
    return np.stack([(margins * way)[:, way != 0].min(axis=1) for way in (first - second).T], axis=1)


def _fit_network(values: np.ndarray, labels: np.ndarray, seed: int) -> Arrays:
    from sklearn.neural_network import MLPClassifier

    rng, counts = np.random.default_rng(seed), np.bincount(labels)
    arrays: Arrays = {}
    chances, rounds = 1 / counts[labels] ** 0.8, int(np.clip(30 * len(labels), 25_000, 300_000))
    for member in range(MEMBERS):
        network = MLPClassifier((192,), alpha=0.02, batch_size=128, random_state=rng.integers(2**32))
        for rate in (3e-3, 3e-3, 1.5e-3, 5e-4, 1e-4):
            chosen = rng.choice(len(labels), rounds // 5, p=chances / chances.sum())
            noisy = values[chosen].clip(-5, 5) + 0.3 * rng.standard_normal((len(chosen), values.shape[1]))
            network.set_params(learning_rate_init=rate).__dict__.pop("_optimizer", None)
            network.partial_fit(noisy.astype(np.float32), labels[chosen], classes=np.arange(len(counts)))
        for name, layers in ("weights", network.coefs_), ("biases", network.intercepts_):
            arrays |= {f"{name}_{member}_{depth}": layer for depth, layer in enumerate(layers)}
    return arrays


def _network_scores(arrays: Arrays, values: np.ndarray) -> np.ndarray:
    def member(number: int) -> np.ndarray:
        hidden = values.clip(-5, 5).astype(np.float32) @ arrays[f"weights_{number}_0"] + arrays[f"biases_{number}_0"]
        return _two_sided(hidden.clip(0) @ arrays[f"weights_{number}_1"] + arrays[f"biases_{number}_1"])

    return np.mean([member(number) for number in range(MEMBERS)], axis=0)


def _fit_trees(values: np.ndarray, labels: np.ndarray, seed: int) -> Arrays:
    from sklearn.ensemble import HistGradientBoostingClassifier

    settings = {"max_iter": 80, "learning_rate": 0.12, "max_leaf_nodes": 16, "max_features": 0.15, "max_bins": 63}
    settings["min_samples_leaf"] = int(np.clip(len(labels) // 40, 2, 20))
    fitted = HistGradientBoostingClassifier(
        **settings, class_weight="balanced", early_stopping=False, random_state=seed % 2**32
    )
    with use_one_thread():
        return trees_of(fitted.fit(values, labels))


def trees_of(fitted: Any) -> Arrays:
    """The arguments of `tree_sums`. scikit-learn has no public way to a booster's trees, so a test watches this one."""
    trees = [tree.nodes for stage in fitted._predictors for tree in stage]
    nodes, roots = np.concatenate(trees), np.cumsum([0, *map(len, trees)])[:-1]
    return {
        "roots": roots.reshape(-1, fitted.n_trees_per_iteration_),
        "asks": np.where(nodes["is_leaf"], -1, nodes["feature_idx"]),
        "branches": np.column_stack([nodes["left"], nodes["right"]]).astype(np.int64),
        "levels": np.where(nodes["is_leaf"], nodes["value"], nodes["num_threshold"]),
    }


@compiled
def tree_sums(
    roots: np.ndarray, asks: np.ndarray, branches: np.ndarray, levels: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """A node's level is the threshold that it asks about; a leaf's is its score."""
    sums = np.zeros((len(values), roots.shape[1]))
    for row in range(len(values)):
        for (_, column), root in np.ndenumerate(roots):
            node = root
            while asks[node] >= 0:
                node = root + branches[node, int(values[row, asks[node]] > levels[node])]
            sums[row, column] += levels[node]
    return sums


def _ensemble_scores(arrays: Arrays, values: np.ndarray) -> np.ndarray:
    """Trees and networks err on different rows."""
    trees = tree_sums(arrays["roots"], arrays["asks"], arrays["branches"], arrays["levels"], values)
    return (_two_sided(trees) + _network_scores(arrays, values)) / 2


_FITS = {"linear": _fit_linear, "svm": _fit_svm, "ensemble": lambda *data: _fit_trees(*data) | _fit_network(*data)}
_SCORES = {
    "linear": lambda arrays, values: _two_sided(values @ arrays["weights"] + arrays["biases"]),
    "svm": _svm_scores,
    "ensemble": _ensemble_scores,
}
