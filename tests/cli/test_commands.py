import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.support import call, run


def test_a_layout_alone_can_be_simulated(wafer, result, tmp_path):
    raster = call("rasterize", wafer / "layout.gds", "-o", tmp_path / "a.zarr", "--pixel-size", "3700nm")
    golden = call("simulate", "-", "--model", result / "model.safetensors", "-o", tmp_path / "b.tif", stdin=raster)
    facts = json.loads(call("info", "-", stdin=golden))
    assert (facts["kind"], facts["channels"], facts["pixel_size_um"]) == ("golden", 3, pytest.approx(3.7))


def test_info_knows_every_kind(wafer, result):
    paths = {"layout": wafer / "layout.gds", "image": wafer / "photo.tif", "model": result / "model.safetensors"}
    um_to_px = np.array(json.loads((wafer / "truth.json").read_text())["layout_um_to_photo_px"])[:, :2]
    true_pixel_size_um = pytest.approx(np.linalg.norm(np.linalg.inv(um_to_px)[:, 0]), rel=5e-3)
    for kind, path in (paths | {"inspection": result}).items():
        facts = json.loads(call("info", path))
        assert facts["kind"] == kind
        assert facts["pixel_size_um"] == {"layout": None, "image": pytest.approx(3.7)}.get(kind, true_pixel_size_um)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("info nothing.tif", 1, "nothing.tif: no such file"),
        ("defects -", 1, "Standard input is empty"),
        ("defects photo.tif", 1, "--threshold"),
        ("align photo.tif layout.gds -o a.zarr", 1, "order of the arguments"),
        ("align layout.gds photo.tif -o photo.tif", 1, "overwrite the input"),
        ("rasterize layout.gds -o a.png --pixel-size 4", 1, ".zarr or .tif"),
        ("rasterize layout.gds -o a.tif --pixel-size 3,7", 2, "decimal point"),
        (f"inspect layout.gds photo.tif -o a --device cuda:{torch.cuda.device_count()}", 1, "finds no device"),
    ],
)
def test_a_failure_is_one_message_and_no_traceback(wafer, arguments, status, cause):
    before = sorted(wafer.iterdir())
    done = run(*arguments.split(), cwd=wafer)
    assert (done.returncode, done.stdout, sorted(wafer.iterdir())) == (status, "", before)
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_help_imports_no_heavy_library():
    script = "import sys, wafertool.cli.main; print({'torch', 'numpy', 'zarr'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
