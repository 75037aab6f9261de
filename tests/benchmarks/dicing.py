"""Finding and judging dicing streets. Every wafer is simulated."""

import time
from dataclasses import replace

import numpy as np

from tests.benchmarks.harness import header, row, timed
from tests.street_grading import matched, street_figures
from tests.support import DATA, rows_of
from wafertool.dicing.attend import AttendOptions, attend, find_streets
from wafertool.dicing.chips import BAD, GOOD
from wafertool.dicing.training import StreetTrainOptions, train_streets
from wafertool.dicing.verdicts import classify_streets
from wafertool.io.tables import save_table
from wafertool.synth.dicing import DicingOptions, synth_dicing

SEEDS = range(100, 116)  # of chip types that nothing was tuned on
COLUMNS = ("streets", "found", "centre error, px", "class-mean accuracy", "faults caught", "sound called bad")


def _wafer(folder, options):
    path = folder / "-".join(map(str, ["diced", *vars(options).values()]))
    return path if path.exists() else synth_dicing(path, options)


def _streets(wafer, folder):
    return attend(
        [wafer / "chips" if (wafer / "chips").exists() else wafer / "photo.tif"], folder / f"{wafer.name}-streets"
    )


def _pairs(wafer, streets, model=None):
    return matched(classify_streets(streets, model).rows, rows_of(wafer / "truth.csv"))


def _row(name, pairs):
    row(name, len(pairs), *(f"{value:.4g}" for value in street_figures(pairs).values()))


def without_labels(folder):
    header("wafers", *COLUMNS)
    if (sample := DATA / "simulated/diced").exists():
        _row("the sample", _pairs(sample, _streets(sample, folder)))
    plain, taught, singles = [], [], []
    for seed in SEEDS:
        first, second = (_wafer(folder, DicingOptions(seed=seed, wafer=number)) for number in range(2))
        train_streets([_streets(first, folder)], [first / "truth.csv"], model := folder / "limits")
        plain += _pairs(second, streets := _streets(second, folder))
        taught += _pairs(second, streets, model)
    for seed in SEEDS[:6]:
        singles += _pairs(wafer := _wafer(folder, DicingOptions(seed=seed, chips=True)), _streets(wafer, folder))
    _row(f"{len(SEEDS)} chip types, no labels", plain)
    _row("the same, after one other labelled wafer each", taught)
    _row("6 chip types, a picture a chip, no labels", singles)


def large(folder):
    header("150 MPx", "attend, s", "classify-streets, s", "train-streets, s", "peak GB", *COLUMNS)
    for pitch in (260, 1500):
        wafer, streets = _wafer(folder, DicingOptions(12_250, pitch, seed=200)), folder / "large-streets"
        costs = [
            timed("attend", wafer / "photo.tif", "-o", streets),
            timed("classify-streets", streets, "-o", folder / "large-result"),
            timed("train-streets", streets, "--labels", wafer / "truth.csv", "-o", folder / "limits"),
        ]
        pairs = matched(rows_of(folder / "large-result/streets.csv"), rows_of(wafer / "truth.csv"))
        figures = len(pairs), *street_figures(pairs).values()
        row(
            f"a pitch of {pitch} px", *(cost.seconds for cost in costs), max(cost.gigabytes for cost in costs), *figures
        )


def attention(folder):
    header("method, on pictures of chips", "streets", "found", "centre error, px", "seconds a chip")
    wafers = [_wafer(folder, DicingOptions(1500, 260, seed=seed, chips=True)) for seed in SEEDS[:5]]
    for method in ("attention", "profile"):
        pairs, start = [], time.perf_counter()
        for wafer in wafers:
            streets = find_streets(sorted((wafer / "chips").iterdir()), AttendOptions(method))
            pairs += matched([streets.row(*each) for each in streets.found], rows_of(wafer / "truth.csv"))
        errors = np.array([error for _, found, error in pairs if found])
        seconds = (time.perf_counter() - start) / (len(pairs) / 4)
        row(method, len(pairs), len(errors) / len(pairs), float(np.sqrt(np.mean(errors**2))), seconds)


def classifiers(folder):
    """The paper's comparison: good against bad, on whole chips and on streets, for a wafer that was not trained on."""
    options = DicingOptions(5200, 240, "laser", faults=0.08, seed=101)
    taught, tested = _wafer(folder, options), _wafer(folder, replace(options, wafer=1))
    labels = [each | {"class": BAD if each["class"] == BAD else GOOD} for each in rows_of(taught / "truth.csv")]
    save_table(folder / "labels.csv", labels[0], labels)
    streets = [_streets(wafer, folder) for wafer in (taught, tested)]
    print(f"Trained on {len(labels)} streets.\n")
    header("classifier", "on", "class-mean accuracy", "faults caught", "training, s")
    for arch, subject in [(arch, on) for arch in ("knn", "svm", "mlp", "cnn") for on in ("chips", "streets")] + [
        ("traced", "streets")
    ]:
        start, settings = time.perf_counter(), StreetTrainOptions(arch, subject, time_limit_s=90)
        train_streets(streets[:1], [folder / "labels.csv"], folder / "classifier", settings)
        seconds, pairs = time.perf_counter() - start, _pairs(tested, streets[1], folder / "classifier")
        true, called = np.array([(a["class"] == BAD, bool(b) and b["class"] == BAD) for a, b, _ in pairs]).T
        if subject == "chips":
            true, called = (each.reshape(-1, 4).any(axis=1) for each in (true, called))
        row(arch, subject, (called[true].mean() + (~called[~true]).mean()) / 2, called[true].mean(), seconds)
