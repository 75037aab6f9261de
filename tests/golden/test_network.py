import subprocess
import sys

import numpy as np
import torch

from wafertool.geometry.windows import Window
from wafertool.golden.model import Model
from wafertool.golden.network import LeanNetwork
from wafertool.golden.simulation import predict
from wafertool.io.raster import ArrayRaster


def test_tiles_join_without_a_seam_whatever_layers_they_hold():
    torch.manual_seed(0)
    model = Model(LeanNetwork(3, 1), ["1", "2", "3"], None, [100.0], 20.0, "float32")
    coverage = np.zeros((3, 300, 400), np.uint8)
    coverage[0, 40:280, 250:260], coverage[2, 250:262, 10:200] = 255, 130
    whole, part = Window(0, 0, 300, 400), Window(231, 101, 290, 300)
    drawn = [predict(model, ArrayRaster(coverage), window, torch.device("cpu"))["image"] for window in (whole, part)]
    assert np.ptp(drawn[0]) > 0.2
    np.testing.assert_allclose(drawn[1], drawn[0][part.index], atol=0.02)


def test_the_compute_code_needs_neither_zarr_nor_gdstk():
    script = "import sys; sys.modules.update(zarr=None, gdstk=None)"
    script += "; from wafertool.golden import simulation, training"
    script += "; import wafertool.detection.scoring"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
