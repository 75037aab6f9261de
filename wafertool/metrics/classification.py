"""How well classes were told apart."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wafertool.io.plots import plotting


def confusion_figures(truth: np.ndarray, guesses: np.ndarray) -> dict[str, Any]:
    """The confusion matrix has a row for each true class. Balanced accuracy is the mean recall."""
    classes, numbers = np.unique(np.concatenate([truth, guesses]), return_inverse=True)
    matrix = np.zeros((len(classes), len(classes)), int)
    np.add.at(matrix, tuple(numbers.reshape(2, -1)), 1)
    recall = {
        str(name): float(row[n] / row.sum())
        for n, (name, row) in enumerate(zip(classes, matrix, strict=True))
        if row.any()
    }
    return {
        "balanced_accuracy": float(np.mean(list(recall.values()))) if recall else None,
        "accuracy": float(matrix.trace() / matrix.sum()) if recall else None,
        "classes": classes.tolist(),
        "recall": recall,
        "confusion": matrix.tolist(),
    }


def plot_confusion(output: Path, figures: Mapping[str, Any], inputs: Iterable[Path] = ()) -> None:
    side = 3 + 0.38 * len(figures["classes"])
    with plotting(output, (side, side), inputs) as figure:
        draw_confusion(figure.subplots(), figures)


def draw_confusion(axes: Any, figures: Mapping[str, Any]) -> None:
    names = figures["classes"]
    matrix = np.reshape(figures["confusion"], (len(names), len(names)))
    shares = matrix / matrix.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, matrix[row, column], ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="called", ylabel="true class", title=f"Balanced accuracy {figures['balanced_accuracy'] or 0:.1%}")
