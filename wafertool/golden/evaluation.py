"""Grading a result: an image against another, or a score map or a defect table against the truth."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from wafertool.compute.blocks import blocks_of, map_blocks
from wafertool.detection.regions import find_regions
from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.golden.defects import Threshold
from wafertool.golden.published.overlap import overlap_with_layout
from wafertool.golden.published.pairs import MIN_PATCH_PX, Pairs
from wafertool.io.artifacts import open_artifact
from wafertool.io.images import open_image, read_record
from wafertool.io.plots import check_plot_output, plotting
from wafertool.io.raster import Raster
from wafertool.io.results import BOX_PX
from wafertool.io.tables import Table
from wafertool.metrics.detection import average_precision, match_defects, precision_and_recall, score_histograms
from wafertool.metrics.similarity import PATCH_PX, patch_statistics, similarity

_LAYOUTS = ("raster", "aligned")


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt")


def evaluate(
    result: Path,
    truth: Path,
    *,
    metrics: Sequence[str] | None = None,
    patch_px: int = PATCH_PX,
    plot: Path | None = None,
) -> dict:
    """What is measured follows from the kinds of the two files.

    Images are compared by `metrics`; by default, by all that apply and need no download. `plot` is a picture to
    write of a score map's precision and recall.
    """
    check_plot_output(plot)
    if plot and (is_table(result) or is_table(truth) or not _is_score(result, truth)):
        raise WafertoolError(f"{result}: --plot needs a score map and a defect mask. Leave it out here.")
    if is_table(result):
        return evaluate_table(Table.read(result, ("x_px", "y_px")), truth)
    image, record = open_image(result), read_record(result) or {}
    if is_table(truth):
        regions = find_regions(image, Threshold.of(record, None, 1.0, str(result)).value)
        figures = _against_table(regions.centre, truth)
        return figures | {"false_alarms_per_mpx": figures["false_alarms"] / max(regions.compared_px, 1) * 1e6}
    other, is_score = open_image(truth), _is_score(result, truth)
    is_layout = record.get("kind") not in _LAYOUTS and (read_record(truth) or {}).get("kind") in _LAYOUTS
    if image.shape[1:] != other.shape[1:]:
        raise WafertoolError(f"{result} has the shape {image.shape} and {truth} has {other.shape}. They must be alike.")
    if is_layout:
        return overlap_with_layout(image, open_artifact(truth))
    if is_score:
        histograms = np.asarray(sum(map_blocks(partial(_histograms, image, other), blocks_of(image.window), "Ranking")))
        if plot:
            _plot_precision(histograms, plot, [result, truth])
        return {"average_precision": average_precision(histograms)}
    pairs = Pairs.open(result, truth)
    size = np.minimum(patch_px, image.shape[1:])
    if size.min() < MIN_PATCH_PX:
        raise WafertoolError(f"{result}: images and patches need at least {MIN_PATCH_PX} px a side.")
    patches = [patch for patch in image.window.blocks(*size.tolist()) if patch.shape == tuple(size)]
    statistics: dict = {"size_px": patch_px} | patch_statistics(pairs.read, patches, pairs.check_metrics(metrics))
    return statistics["mean"] | similarity(pairs.a, pairs.b, pairs.valid) | {"patches": statistics}


def _is_score(result: Path, truth: Path) -> bool:
    if (read_record(result) or {}).get("kind") == "score":
        return True
    image = open_image(result)
    return image.dtype.kind == "f" and image.shape[0] == 1 and _is_mask(open_image(truth))


def _plot_precision(histograms: np.ndarray, output: Path, inputs: list[Path]) -> None:
    if (area := average_precision(histograms)) is None:
        raise WafertoolError(f"{inputs[1]}: marks no defect, so there is no curve to plot.")
    precision, recall = precision_and_recall(histograms)
    with plotting(output, (5, 4.4), inputs) as figure:
        axes = figure.subplots()
        curve = np.append(0, recall), np.append(precision[0], precision)
        axes.fill_between(*curve, step="pre", alpha=0.12)
        axes.step(*curve, where="pre")
        axes.set(title=f"{inputs[0].name}: average precision {area:.3f}", xlim=(0, 1), ylim=(0, 1.02))
        axes.set(xlabel="recall, of defective pixels", ylabel="precision")


def evaluate_table(defects: Table, truth: Path) -> dict:
    if not is_table(truth):
        raise WafertoolError(f"{truth}: a defect table is graded against a table of true boxes. Give that as a .csv.")
    return _against_table(defects.numbers("x_px", "y_px"), truth)


def _against_table(centres: np.ndarray, truth: Path) -> dict:
    table = Table.read(truth, BOX_PX)
    match = match_defects(centres, table.numbers(*BOX_PX))
    if "class" not in table.columns:
        return match.figures()
    classes = np.array(table.texts("class"), str)
    return match.figures() | {
        "recall_by_class": {str(name): match.found[classes == name].mean() for name in np.unique(classes)}
    }


def _is_mask(image: Raster) -> bool:
    return image.dtype.kind != "f" and all(
        len(np.unique(image.read(block))) <= 2 for block in image.window.blocks(2048)
    )


def _histograms(score: Raster, mask: Raster, block: Window) -> np.ndarray:
    return score_histograms(score.read(block)[0], mask.read(block).max(axis=0) > 0)
