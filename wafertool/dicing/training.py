"""Training a classifier on labelled streets, and telling how well it does on streets that it has not seen."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wafertool.dicing.chips import BAD, GOOD
from wafertool.dicing.classifiers import fit_classifier
from wafertool.dicing.labels import read_labels
from wafertool.dicing.streets import BORDER, INSIDE, Streets
from wafertool.dicing.tracing import trace_streets
from wafertool.errors import WafertoolError
from wafertool.io.atomic import check_replaceable
from wafertool.io.plots import check_plot_output
from wafertool.io.provenance import new_record
from wafertool.metrics.classification import confusion_figures, plot_confusion

FOLDS = 4


@dataclass(frozen=True)
class StreetTrainOptions:
    arch: str | None = None  # by default traced for streets, else cnn
    subject: str = "streets"  # or whole "chips", good or bad; or "border", which tells border chips from inside ones
    time_limit_s: float = 240.0  # of a network
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "arch", self.arch or ("traced" if self.subject == "streets" else "cnn"))
        if self.arch == "traced" and self.subject != "streets":
            raise WafertoolError("--arch traced works --on streets only.")


def train_streets(
    folders: Sequence[Path],
    labels: Sequence[Path],
    output: Path,
    options: StreetTrainOptions | None = None,
    *,
    confusion: Path | None = None,
) -> dict[str, Any]:
    """Write the model, and return the validation that it records. Border chips are labelled in chips.csv."""
    options, wafers = options or StreetTrainOptions(), [Streets.open(folder) for folder in folders]
    inputs = [*folders, *labels, *(path for wafer in wafers for path in wafer.paths)]
    check_replaceable(output.resolve(), inputs, folder=False)
    check_plot_output(confusion)
    if not labels and options.subject != "border":
        raise WafertoolError("Streets are learned from labels. Pass --labels with a table or a folder of sorted crops.")
    known = read_labels(labels, wafers) if options.subject != "border" else [{}] * len(wafers)
    parts = [examples(wafer, own, options) for wafer, own in zip(wafers, known, strict=True)]
    samples, truth, places = (np.concatenate(each) for each in zip(*parts, strict=True))
    if len(set(truth)) < 2 or len(truth) < 2 * FOLDS:
        raise WafertoolError(
            f"{(labels or folders)[0]}: gives {len(truth)} examples, of {' and '.join(sorted(set(truth)))}. "
            f"Label at least {2 * FOLDS}, of two classes or more."
        )
    wafer_of = np.repeat(np.arange(len(parts)), [len(part[1]) for part in parts])
    folds = wafer_of % FOLDS if len(wafers) > 1 else _folds(truth, places, options.seed)

    def fit(chosen: np.ndarray, seconds: float) -> Any:
        return fit_classifier(str(options.arch), options.subject, samples[chosen], truth[chosen], seconds, options.seed)

    # A network is too slow to train once a fold: it is trained once, without the first.
    is_network = options.arch == "cnn"
    guesses, tested, model = truth.copy(), np.zeros(len(truth), bool), None
    for fold in np.unique(folds)[: 1 if is_network else None]:
        if len(set(truth[folds != fold])) > 1:
            model = fit(folds != fold, options.time_limit_s)
            guesses = np.array(guesses, object)
            guesses[folds == fold], tested[folds == fold] = model.decide(samples[folds == fold])[0], True
    if not (is_network and model and len(model.classes) == len(set(truth))):
        model = fit(np.ones(len(truth), bool), options.time_limit_s)
    validation = {"validated_by": "wafer" if len(wafers) > 1 else "street", "examples": len(truth)}
    validation |= confusion_figures(truth[tested], guesses[tested].astype(str))
    sources = {f"streets_{n}": path for n, path in enumerate(folders, 1)}
    sources |= {f"labels_{n}": path for n, path in enumerate(labels, 1)}
    model.save(output, new_record("street-model", output, sources, asdict(options)) | {"validation": validation})
    if confusion:
        plot_confusion(confusion, validation, inputs)
    return validation


def examples(wafer: Streets, labels: dict[int, str], options: StreetTrainOptions) -> tuple[np.ndarray, ...]:
    """The samples, their classes, and a number that two views of the same street share."""
    if options.subject == "border":
        kinds = np.array([INSIDE if chip.whole else BORDER for chip in wafer.chips])
        return wafer.chip_pictures(wafer.chips), kinds, np.arange(len(kinds))
    found, chosen = wafer.found, sorted(labels)
    if options.subject == "chips":
        by_chip: dict[tuple[int, int], list[str]] = {}
        for index in chosen:
            by_chip.setdefault((found[index][0].row, found[index][0].col), []).append(labels[index])
        chips = [chip for chip in wafer.whole if BAD in (own := by_chip.get((chip.row, chip.col), [])) or len(own) == 4]
        if not chips:
            raise WafertoolError(f"No chip of {wafer.name} has a bad street or four labelled ones. Label more.")
        classes = [BAD if BAD in by_chip[chip.row, chip.col] else GOOD for chip in chips]
        return wafer.chip_pictures(chips), np.array(classes), np.arange(len(chips))
    samples = np.array(trace_streets(wafer) if options.arch == "traced" else list(wafer.crops()))
    places = [(chip.row + (side == 1), chip.col + (side == 3), side // 2) for chip, side in found]
    shared = np.unique(places, axis=0, return_inverse=True)[1]
    return samples[chosen], np.array([labels[index] for index in chosen]), shared[chosen]


def _folds(truth: np.ndarray, places: np.ndarray, seed: int) -> np.ndarray:
    """Each fold has its share of each class, and both views of a street."""
    shared, place_of = np.unique(places, return_inverse=True)
    _, kind, counts = np.unique(truth, return_inverse=True, return_counts=True)
    rarest = np.full(len(shared), np.inf)
    np.minimum.at(rarest, place_of, counts[kind] + kind / 10)
    order = np.lexsort((np.random.default_rng(seed).random(len(shared)), rarest))
    return (np.argsort(order) % FOLDS)[place_of]
