import json

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import f_classif
from sklearn.svm import SVC

from tests.support import call, rows_in
from wafertool.errors import WafertoolError
from wafertool.io.tables import save_table
from wafertool.synth.maps import synth_maps
from wafertool.vtl import estimators
from wafertool.vtl.validation import ProbeOptions, probe


def blobs(classes, seed=0, apart=2.5):
    rng = np.random.default_rng(seed)
    labels = np.arange(150) % classes
    return rng.normal(0, 1, (150, 4)) + np.outer(labels, [apart, 0, 0, 0]), labels


def table(path, values, labels):
    rows = [
        {"image": f"{n}.png", "label": f"kind {label}", **dict(zip("abcd", row.tolist(), strict=True))}
        for n, (row, label) in enumerate(zip(values, labels, strict=True))
    ]
    save_table(path, rows[0], rows)
    return path


@pytest.mark.parametrize("classes", [2, 4])
def test_the_stored_svm_and_trees_decide_as_scikit_learn_does(classes):
    (values, labels), (others, _) = blobs(classes), blobs(classes, seed=1)
    arrays = estimators.fit("svm", values, labels, 0)
    standard, new = (estimators.standardised(arrays, each) for each in (values, others))
    theirs = SVC(C=10, class_weight="balanced").fit(standard, labels).predict(new)
    assert np.mean(estimators.scores("svm", arrays, others).argmax(axis=1) == theirs) > 0.98
    fitted = HistGradientBoostingClassifier(max_iter=5).fit(values, labels)
    ours = estimators.tree_sums(*estimators.trees_of(fitted).values(), others)
    np.testing.assert_allclose(
        np.ptp(ours - fitted.decision_function(others).reshape(ours.shape), axis=0), 0, atol=1e-9
    )


@pytest.mark.parametrize("classifier", estimators.KINDS)
def test_a_probe_is_kept_explains_itself_and_flags_what_is_new(tmp_path, classifier):
    values, labels = blobs(2, apart=6)
    options = "--classifier", classifier, "-o", tmp_path / "model"
    figures = json.loads(call("probe", table(tmp_path / "a.csv", values, labels), *options))
    assert figures["interval_95"][0] <= figures["balanced_accuracy"] > 0.97
    assert figures["anova_f"]["a"] == pytest.approx(f_classif(values, labels)[0][0], abs=0.1)
    new = table(tmp_path / "b.csv", np.array([[6.0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 30, 0]]), "???")
    rows = rows_in(call("probe", new, "--model", tmp_path / "model"))
    assert [(row["class"], row["decided_by"].split(";")[0]) for row in rows[:2]] == [
        ("kind 1", "a high"),
        ("kind 0", "a low"),
    ]
    assert ([row["novel"] for row in rows], float(rows[0]["confidence"]) > 0.9) == (["0", "0", "1"], True)


def test_copies_never_leak_into_the_test(tmp_path):
    values, labels = blobs(2, apart=0)
    figures = probe(
        table(tmp_path / "a.csv", values.repeat(5, axis=0), labels.repeat(5)), ProbeOptions("svm", refits=4)
    )
    assert max(figures["balanced_accuracy"], *figures["interval_95"]) < 0.66


def test_a_table_from_a_spreadsheet_reads_alike(tmp_path):
    plain = table(tmp_path / "a.csv", *blobs(3))
    header, *lines = plain.read_text().replace(",", ";").replace(".", ",").splitlines()
    lines[4] = lines[4].upper()
    edited = [
        "\ufeffLot 7",
        "",
        f"{header.upper()};Remarks",
        *(f"{line};seen" for line in lines),
        "new,png;;1;2;3;4;",
        "Total;kind 1;9;9;9;9;",
        ";;;;;;",
    ]
    (tmp_path / "b.csv").write_text("\r\n".join(edited))
    assert probe(tmp_path / "b.csv") == probe(plain)
    (tmp_path / "c.csv").write_text("\n".join([header, *lines, "x;kind 1;1;#VALUE!;3;4"]))
    with pytest.raises(WafertoolError, match="line 152 has '#VALUE!' for b"):
        probe(tmp_path / "c.csv")


def test_one_label_is_refused(tmp_path):
    with pytest.raises(WafertoolError, match="two classes"):
        probe(table(tmp_path / "a.csv", *blobs(1)))


def test_simulated_patterns_are_told_apart(tmp_path):
    features = call("vtl", synth_maps(tmp_path / "maps", count=20), "--features", "vtl,spatial")
    assert json.loads(call("probe", "-", "--plot", tmp_path / "a.png", stdin=features))["balanced_accuracy"] > 0.93
