import numpy as np

from wafertool.golden.painter import MARGIN_PX
from wafertool.golden.patches import PATCH_PX, Patches
from wafertool.golden.robust import Batches


def test_a_layer_that_is_wrong_everywhere_is_learned_and_one_that_a_die_lacks_is_not():
    side, shape = PATCH_PX + 2 * MARGIN_PX, (4, 1, PATCH_PX, PATCH_PX)
    coverage = np.zeros((2, 4, side, side), np.uint8)
    coverage[0, :, :, MARGIN_PX + 10 : MARGIN_PX + 14] = coverage[1, :, :, MARGIN_PX + 40 : MARGIN_PX + 44] = 255
    patches = Patches(coverage, np.zeros(shape, np.float32), np.ones(shape, bool), np.full(4, 0.25), np.zeros((4, 3)))
    batches = Batches(patches, np.zeros(1), 1.0, seed=0)
    batches.valid[..., 8:16] = batches.valid[0, ..., 38:46] = False
    batches.readmit_unlearned_layers()
    assert (batches.valid[..., 8:16].all(), batches.valid[0, ..., 38:46].any()) == (True, False)
