import json

import numpy as np
import pytest
import torch

from tests.street_grading import matched, street_figures
from tests.support import call, rows_in, rows_of
from wafertool.dicing.networks import build, chances, fit_network
from wafertool.errors import WafertoolError
from wafertool.io.tables import save_table


def trained(diced, labels, folder, *options):
    call("train-streets", diced.parent / "streets", "--labels", labels, "-o", model := folder / "model", *options)
    rows = rows_in(call("classify-streets", diced.parent / "streets", "--model", model))
    return rows, json.loads(call("info", model))["validation"]


def test_labels_move_the_limits(diced, tmp_path):
    """This engineer rejects a cut that comes within 3 px of the chip, and saves tables from a spreadsheet."""
    rows = rows_in(call("classify-streets", diced.parent / "streets"))
    wanted = ["bad" if float(row["distance_px"]) < 3 else row["class"] for row in rows]
    assert wanted != [row["class"] for row in rows]
    lines = [
        f"{row['side'].upper()};{row['x_px']};{row['y_px']};{label.title()}".replace(".", ",")
        for row, label in zip(rows, wanted, strict=True)
    ]
    (tmp_path / "labels.csv").write_text(
        "\ufeffWafer 1\r\nSide;X_px;Y_px;Class\r\n" + "\r\n".join([*lines, "top;1;1;", ";;;"])
    )
    learned, validation = trained(diced, tmp_path / "labels.csv", tmp_path, "--confusion", tmp_path / "confusion.png")
    assert np.mean([row["class"] == label for row, label in zip(learned, wanted, strict=True)]) > 0.98
    assert (validation["examples"], validation["balanced_accuracy"] > 0.9) == (len(rows), True)


def test_crops_that_are_sorted_into_folders_train_a_baseline(diced, tmp_path):
    call("attend", diced / "photo.tif", "-o", tmp_path / "streets", "--crops", crops := tmp_path / "crops")
    truth = rows_of(diced / "truth.csv")
    for true, row, _ in matched(rows_of(tmp_path / "streets/streets.csv"), truth):
        name = f"photo_r{row['row']}_c{row['col']}_{row['side']}.png"
        (crops / name).rename(crops / true["class"] / name)
    rows, validation = trained(diced, crops, tmp_path, "--arch", "knn")
    assert (validation["examples"], street_figures(matched(rows, truth))["caught"] > 0.9) == (len(truth), True)


@pytest.mark.parametrize("arch", ["svm", "mlp"])
def test_border_chips_are_learned(diced, tmp_path, arch):
    call("train-streets", diced.parent / "streets", "--on", "border", "--arch", arch, "-o", tmp_path / "model")
    call("attend", diced / "photo.tif", "-o", tmp_path / "streets", "--border-model", tmp_path / "model")
    ours, learned = ([row["kind"] for row in rows_of(each / "streets/chips.csv")] for each in (diced.parent, tmp_path))
    assert np.mean(np.equal(ours, learned)) > 0.9


def test_labels_that_match_no_street_are_refused(diced, tmp_path):
    rows = [row | {"x_px": float(row["x_px"]) + 9000} for row in rows_of(diced / "truth.csv")]
    save_table(tmp_path / "labels.csv", rows[0], rows)
    with pytest.raises(WafertoolError, match="none of its labels matches"):
        trained(diced, tmp_path / "labels.csv", tmp_path)


@pytest.mark.parametrize(("subject", "shape"), [("streets", (60, 192)), ("chips", (96, 96)), ("border", (96, 96))])
def test_the_networks_take_the_published_pictures(subject, shape):
    assert build(subject, 3)(torch.zeros(1, 1, *shape)).shape == (1, 3)


def test_a_network_learns_a_rare_class(monkeypatch):
    monkeypatch.setattr("wafertool.dicing.networks.MAX_ROUNDS", 1)
    monkeypatch.setattr("wafertool.dicing.networks.ROUND_STEPS", 12)
    labels, pictures = (
        (np.arange(40) < 8).astype(int),
        np.random.default_rng(0).integers(100, 140, (40, 96, 96), np.uint8),
    )
    pictures[:8, :30] = 0
    assert (chances(fit_network("border", pictures, labels, 600, 0), pictures).argmax(axis=1) == labels).all()
