"""Pictures of features: control charts, a probe's findings, and maps across an image."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wafertool.io.plots import plotting
from wafertool.metrics.classification import draw_confusion

if TYPE_CHECKING:
    from wafertool.vtl.monitor import ControlChart

MAX_PANELS, RED = 18, "#cf3b32"


def plot_control(output: Path, chart: "ControlChart", inputs: Iterable[Path]) -> None:
    shown = np.sort(np.argsort(-np.abs(chart.shifts).max(axis=0), kind="stable")[:MAX_PANELS])
    rows, numbers, alarms = -(-len(shown) // 3), np.arange(1, len(chart.images) + 1), chart.distances > 1
    with plotting(output, (12, 2.8 + 1.5 * rows), inputs) as figure:
        top, rest = figure.subfigures(2, squeeze=False, height_ratios=[2.6, 1.5 * rows + 0.2])[:, 0]
        causes = ", ".join(dict.fromkeys(np.array(chart.causes)[alarms]))
        title = f"{alarms.sum()} of {len(numbers)} images raise an alarm" + (
            f". Likely cause: {causes}" if causes else ""
        )
        axes = top.subplots(subplot_kw={"title": title, "ylabel": "distance, in limits"})
        _chart(axes, numbers, chart.distances, alarms, [1])
        axes.set_ylim(0)
        for place, index in enumerate(shown, 1):
            axes = rest.add_subplot(rows, 3, place, title=chart.names[index])
            shifts = chart.shifts[:, index]
            _chart(axes, numbers, shifts, np.abs(shifts) > chart.limit, [-chart.limit, chart.limit])
        rest.supxlabel("image", size=10)
        rest.supylabel("shift, in the baseline's standard deviations", size=10)


def _chart(axes: Any, numbers: np.ndarray, values: np.ndarray, beyond: np.ndarray, limits: list[float]) -> None:
    axes.plot(numbers, values, ".-", linewidth=0.8, markersize=4)
    axes.plot(numbers[beyond], values[beyond], "o", color=RED, markersize=4)
    for limit in limits:
        axes.axhline(limit, color=RED, linewidth=0.8, linestyle="--")


def plot_probe(
    output: Path,
    figures: Mapping[str, Any],
    names: list[str],
    values: np.ndarray,
    labels: np.ndarray,
    inputs: Iterable[Path],
) -> None:
    side, ranking = max(4.8, 2 + 0.3 * len(figures["classes"])), list(figures["anova_f"].items())[:15]
    with plotting(output, (side + 10.5, side), inputs) as figure:
        confusion, ranks, scatter = figure.subplots(1, 3, width_ratios=[side - 1, 3.2, 4.2])
        draw_confusion(confusion, figures)
        ranks.barh(*zip(*ranking[::-1], strict=True))
        ranks.set(title="What tells the classes apart", xlabel="ANOVA F")
        columns = values[:, [names.index(name) for name, _ in ranking]]
        # Second comes the best feature that is not much the same as the first.
        with np.errstate(all="ignore"):
            unlike = np.abs(np.atleast_2d(np.corrcoef(columns.T))[0]) < 0.6
        second = int(unlike.argmax()) or min(1, len(ranking) - 1)
        for name in figures["classes"][:10]:
            scatter.plot(*columns[labels == name][:200, [0, second]].T, ".", markersize=4, alpha=0.7, label=f" {name}")
        scatter.set(title="Two of them", xlabel=ranking[0][0], ylabel=ranking[second][0])
        scatter.legend(loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2.5)


def plot_tiles(
    output: Path, rows: Sequence[Mapping[str, Any]], names: list[str], side: int, inputs: Iterable[Path]
) -> None:
    """For the first image among the rows."""
    rows, names = [row for row in rows if row["image"] == rows[0]["image"]], names[:MAX_PANELS]
    width, height = (max(row[axis] for row in rows) + side / 2 for axis in ("x_px", "y_px"))
    columns = min(5, len(names))
    lines = -(-len(names) // columns)
    with plotting(output, (3.2 * columns, lines * (0.6 + 2.2 * min(2, height / width))), inputs) as figure:
        for place, name in enumerate(names, 1):
            grid = np.full((int(np.ceil(height / side)), int(np.ceil(width / side))), np.nan)
            for row in rows:
                grid[tuple(int(np.ceil(row[axis] / side - 0.5)) for axis in ("y_px", "x_px"))] = row[name]
            axes = figure.add_subplot(lines, columns, place, title=name)
            figure.colorbar(axes.imshow(grid, extent=(0, side * grid.shape[1], side * len(grid), 0)), shrink=0.8)
