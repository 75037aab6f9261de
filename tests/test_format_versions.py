"""What a released version wrote must always open. Never make these files anew; add a folder for a new version."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, call, columns_of, pixels_of, rows_in, rows_of
from wafertool.dies.findings import list_defects
from wafertool.dies.judgement import judge
from wafertool.golden.steps import scoremap, simulate
from wafertool.layout.design import open_design


@pytest.fixture(params=sorted((ROOT / "tests" / "released").iterdir()), ids=lambda path: path.name)
def released(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "released")


def test_a_result_can_be_judged_again(released):
    before = columns_of(rows_of(released / "result/defects.csv"), "x_um", "y_um")
    judge(released / "result")
    assert len(before) > 0
    np.testing.assert_allclose(columns_of(rows_of(released / "result/defects.csv"), "x_um", "y_um"), before, atol=4)


def test_an_alignment_and_a_model_draw_the_same_golden_image(released):
    golden = simulate(released / "aligned.tif", released / "result/model.safetensors", released / "golden.zarr")
    assert np.abs(pixels_of(golden).astype(int) - pixels_of(released / "result/golden.zarr")).max() <= 2


def test_a_golden_image_can_be_scored(released):
    """Scores depend on the release's detector, but each defect of the released result must be listed again."""
    rescored = list_defects(scoremap(released / "result/golden.zarr", released / "score.zarr"))
    expected = columns_of(rows_of(released / "result/defects.csv"), "x_px", "y_px")
    distances = np.linalg.norm(expected[:, None] - columns_of(rescored, "x_px", "y_px"), axis=2)
    assert distances.min(axis=1).max() < 1


@pytest.fixture
def version_1(tmp_path, monkeypatch):
    """Change into a decompressed copy of the version 1 artifacts."""
    directory = shutil.copytree(ROOT / "tests/released/v1", tmp_path / "v1")
    for path in list(directory.rglob("*.xz")):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    monkeypatch.chdir(directory)
    return directory


def run_command(command_line):
    return call(*command_line.split())


def get_column(rows, name):
    return [row[name] for row in rows]


def assert_images_close(actual_path, expected_path, tolerance):
    np.testing.assert_allclose(pixels_of(actual_path).astype(float), pixels_of(expected_path), atol=tolerance, rtol=0)


def assert_same_predictions(actual_rows, expected_rows):
    assert get_column(actual_rows, "class") == get_column(expected_rows, "class")
    assert columns_of(actual_rows, "confidence") == pytest.approx(columns_of(expected_rows, "confidence"), abs=0.01)


@pytest.mark.parametrize(
    ("name", "artifact_type"),
    [
        ("golden/raster.zarr", "raster"),
        ("golden/raster.tif", "raster"),
        ("golden/aligned.zarr", "aligned"),
        ("golden/quantized.tif", "quantized"),
        ("golden/tiles.zarr", "tiles"),
        ("golden/tree.safetensors", "model"),
        ("golden/tree.zarr", "golden"),
        ("golden/lean.tif", "golden"),
        ("golden/l2.tif", "score"),
        ("golden/log", "training"),
        ("dicing/streets", "streets"),
        ("dicing/result", "dicing"),
        ("dicing/traced.safetensors", "street-model"),
        ("sem/synth", "synth"),
        ("sem/restored.tif", "restored"),
        ("sem/kernel.tif", "kernel"),
        ("sem/model.safetensors", "sem-model"),
        ("vtl/linear.safetensors", "probe"),
    ],
)
def test_info_reports_artifact_type(version_1, name, artifact_type):
    assert json.loads(call("info", name))["kind"] == artifact_type


@pytest.mark.parametrize(
    ("design", "model", "expected"),
    [
        ("raster.zarr", "../result/model.safetensors", "lean.tif"),
        ("raster.tif", "../result/model.safetensors", "lean.tif"),
        ("raster.zarr", "unet.safetensors", "unet.tif"),
        ("raster.zarr", "pix2pixhd.safetensors", "pix2pixhd.tif"),
        ("aligned.zarr", "tree.safetensors", "tree.zarr"),
    ],
)
def test_golden_model_predicts_same_image(version_1, design, model, expected):
    run_command(f"simulate golden/{design} --model golden/{model} -o actual.zarr")
    assert_images_close(version_1 / "actual.zarr", version_1 / "golden" / expected, tolerance=2)


def test_raster_serves_as_design(version_1):
    design = open_design(version_1 / "golden/raster.zarr")
    assert design.layers == ["1/0", "2/0", "3/0", "4/0"]
    assert design.bounds_um == pytest.approx([0, 0, 177.6, 177.6])


def test_tiles_train_same_tree(version_1):
    run_command("train-sim golden/tiles.zarr --arch tree -o tree.safetensors")
    run_command("simulate golden/aligned.zarr --model tree.safetensors -o actual.zarr")
    difference = pixels_of(version_1 / "actual.zarr").astype(int) - pixels_of(version_1 / "golden/tree.zarr")
    assert np.abs(difference).mean() < 2


def test_quantized_image_serves_palette_metrics(version_1):
    assert json.loads(run_command("evaluate golden/quantized.tif photo.tif --metrics dice"))["dice"] == pytest.approx(1)


def test_palette_golden_image_gives_same_published_score(version_1):
    run_command("scoremap golden/tree.zarr --metric l2 --window 32 -o actual.tif")
    assert_images_close(version_1 / "actual.tif", version_1 / "golden/l2.tif", tolerance=1e-4)


def test_published_score_gives_same_defects(version_1):
    actual = columns_of(rows_in(run_command("defects golden/l2.tif --threshold 0.002")), "x_px", "y_px")
    assert actual == pytest.approx(columns_of(rows_of(version_1 / "golden/l2.csv"), "x_px", "y_px"), abs=1)


def test_streets_get_same_classes_without_model(version_1):
    actual = rows_in(run_command("classify-streets dicing/streets"))
    assert get_column(actual, "class") == get_column(rows_of(version_1 / "dicing/labels.csv"), "class")


@pytest.mark.parametrize("architecture", ["traced", "knn", "svm", "mlp", "cnn"])
def test_street_classifier_gives_same_predictions(version_1, architecture):
    actual = rows_in(run_command(f"classify-streets dicing/streets --model dicing/{architecture}.safetensors"))
    expected = rows_of(version_1 / f"dicing/{architecture}.csv")
    if architecture == "cnn":  # its logits are nearly tied, and their precision depends on the processor
        assert columns_of(actual, "confidence") == pytest.approx(columns_of(expected, "confidence"), abs=0.01)
    else:
        assert_same_predictions(actual, expected)


def test_border_classifier_gives_same_predictions(version_1):
    run_command("attend dicing/photo.tif --border-model dicing/border.safetensors -o actual")
    actual, expected = rows_of(version_1 / "actual/chips.csv"), rows_of(version_1 / "dicing/border.csv")
    assert get_column(actual, "kind") == get_column(expected, "kind")


def test_dicing_result_keeps_its_verdicts_in_new_report(version_1):
    expected = get_column(rows_of(version_1 / "dicing/result/dies.csv"), "verdict")
    (version_1 / "dicing/result/report.html").unlink()
    run_command("report dicing/result")
    assert (version_1 / "dicing/result/report.html").is_file()
    assert get_column(rows_of(version_1 / "dicing/result/dies.csv"), "verdict") == expected


def test_dicing_result_exports_same_defects(version_1):
    assert "SummaryList\n 1 3 " in Path(run_command("export dicing/result --format klarf").strip()).read_text()


def test_sem_model_restores_same_image(version_1):
    run_command("restore sem/synth/frame.tif --model sem/model.safetensors -o actual.tif")
    difference = pixels_of(version_1 / "actual.tif").astype(int) - pixels_of(version_1 / "sem/restored.tif")
    assert np.abs(difference).mean() < 1


def test_restored_image_gives_same_measurement(version_1):
    (actual,), (expected,) = rows_in(run_command("measure sem/restored.tif")), rows_of(version_1 / "sem/measured.csv")
    assert float(actual["cd_nm"]) == pytest.approx(float(expected["cd_nm"]), abs=0.1)
    assert actual["ler_3sigma_nm"] == ""  # the metadata marks the image as restored


@pytest.mark.parametrize("classifier", ["linear", "svm", "ensemble"])
def test_probe_gives_same_predictions(version_1, classifier):
    actual = rows_in(run_command(f"probe vtl/features.csv --model vtl/{classifier}.safetensors"))
    assert_same_predictions(actual, rows_of(version_1 / f"vtl/{classifier}.csv"))
