"""Everything that `--device` reaches, on a GPU."""

import json

import numpy as np
import pytest
import torch

from tests.street_grading import matched, street_figures
from tests.support import call, json_of, pixels_of, rows_in, rows_of
from wafertool.golden import loop
from wafertool.golden.evaluation import evaluate
from wafertool.golden.model import Model
from wafertool.synth.dicing import DicingOptions, synth_dicing
from wafertool.synth.sem import SemOptions, synth_sem

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def on_gpu(*arguments):
    return call(*arguments, "--device", "cuda")


def test_defects_are_found_and_either_device_agrees_on_them(wafer, tmp_path):
    inputs = wafer / "layout.gds", wafer / "photo.tif"
    on_gpu("inspect", *inputs, "-o", result := tmp_path / "result")
    figures = evaluate(result / "defects.csv", wafer / "truth.csv")
    assert (figures["recall"] >= 0.9, figures["false_alarms"], figures["duplicates"]) == (True, 0, 0)

    call(
        "inspect", *inputs, "-o", again := tmp_path / "cpu", "--model", result / "model.safetensors", "--device", "cpu"
    )
    assert evaluate(again / "golden.zarr", result / "golden.zarr")["psnr"] > 50
    assert abs(json_of(again / "summary.json")["defects"] - json_of(result / "summary.json")["defects"]) <= 1


@pytest.mark.parametrize(
    "options", ["unet", "unet --loss focal", "unet --schedule adam", "unet --schedule sgd", "pix2pixhd", "tree"]
)
def test_published_models_learn(tiny, tmp_path, options):
    aligned, model = tiny.parent / "aligned.zarr", tmp_path / "model"
    on_gpu("tile", aligned, "-o", tiles := tmp_path / "tiles.zarr", "--size", 64)
    steps = 1500 if "sgd" in options else 200
    on_gpu("train-sim", tiles, "-o", model, "--log", tmp_path / "log", "--steps", steps, "--arch", *options.split())
    on_gpu("simulate", aligned, "--model", model, "-o", golden := tmp_path / "golden.zarr")
    assert np.corrcoef(pixels_of(golden).ravel(), pixels_of(tiny / "photo.tif").ravel())[0, 1] > 0.5


def test_a_broken_run_resumes(tiny, tmp_path, monkeypatch):
    saves, save = [], loop.Checkpoint.save

    def save_and_stop(checkpoint, parts, step, seconds):
        saves.append(step)
        if step == 40:
            save(checkpoint, parts, step, seconds)
            raise InterruptedError

    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)
    monkeypatch.setattr(loop, "SAVE_RATIO", 0)
    monkeypatch.setattr(loop.Checkpoint, "save", save_and_stop)
    arguments = "train-sim", tiny.parent / "aligned.zarr", "-o", tmp_path / "model", "--steps", 80
    with pytest.raises(InterruptedError):
        on_gpu(*arguments)
    on_gpu(*arguments)
    assert (saves, Model.load(tmp_path / "model")[0].network.arch) == (list(range(1, 81)), "lean")


def test_the_deep_image_prior_fits_a_frame(tmp_path):
    sem = synth_sem(tmp_path / "sem", SemOptions(size=256, pitch=36, cd=16, dose=20))
    on_gpu("restore", sem / "frame.tif", "-o", tmp_path / "a.tif", "--method", "dip", "--image-tv", 0.01)
    assert np.corrcoef(pixels_of(tmp_path / "a.tif").ravel(), pixels_of(sem / "blurred.tif").ravel())[0, 1] > 0.5


def test_attention_finds_the_streets(tmp_path):
    wafer = synth_dicing(tmp_path / "wafer", DicingOptions(1150, 250, "laser", chips=True, seed=9))
    on_gpu("attend", wafer / "chips", "-o", tmp_path / "streets", "--method", "attention")
    pairs = matched(rows_of(tmp_path / "streets/streets.csv"), truth := rows_of(wafer / "truth.csv"))
    assert [error < 1 for *_, error in pairs] == [True] * len(truth)


def test_the_street_network_learns(diced, tmp_path):
    streets, model = diced.parent / "streets", tmp_path / "model"
    on_gpu("train-streets", streets, "--labels", diced / "truth.csv", "--arch", "cnn", "-o", model, "--time-limit", 40)
    rows = rows_in(on_gpu("classify-streets", streets, "--model", model))
    assert street_figures(matched(rows, rows_of(diced / "truth.csv")))["caught"] > 0.7
    assert json.loads(call("info", model))["validation"]["examples"] == len(rows)
