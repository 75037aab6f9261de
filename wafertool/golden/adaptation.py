"""Taking a model over to another wafer of its process."""

import copy
from dataclasses import replace

import numpy as np
import scipy
import torch

from wafertool.errors import WafertoolError
from wafertool.golden.loop import run_training
from wafertool.golden.model import Model
from wafertool.golden.network import LeanNetwork
from wafertool.golden.painter import Painter
from wafertool.golden.patches import Patches, sample_patches
from wafertool.golden.robust import Batches, RobustTrainer, rarity
from wafertool.registration.alignment import Aligned

STEPS = 200


def adapt(model: Model, wafer: Aligned, seed: int = 0) -> Model:
    """A copy of the model with that photo's exposure. A lean one is also briefly tuned to its focus and overlay.

    What departs grossly from the model is never tuned to, so a layer that the whole wafer lacks is still found.
    """
    model.check_fits(wafer.layers, wafer.pixel_size_um, wafer.coverage.name)
    if wafer.photo.shape[0] != len(model.level):
        raise WafertoolError(
            f"{wafer.photo.name}: has {wafer.photo.shape[0]} colour channels, and the model draws {len(model.level)}. "
            "Train a new model on this kind of photo."
        )
    network = copy.deepcopy(model.network).eval()
    patches = sample_patches([wafer.downsample(model.binning)], np.random.default_rng(seed), count=500)
    gain, level = _exposure(network, patches)
    if not (contrast := float(np.abs(gain).max())) > 0:
        raise WafertoolError(
            f"{wafer.photo.name}: it shows none of the model's pattern. Check the exposure and --model."
        )
    network.scale_colours(torch.tensor(gain / contrast, dtype=torch.float32))
    if isinstance(network, LeanNetwork):
        trainer = RobustTrainer(network, Batches(patches, level, contrast, seed), is_trained=True)
        trainer.steps = STEPS
        run_training(trainer)
        network.cpu().rarity.copy_(torch.minimum(network.rarity, rarity(patches, STEPS // 2)))
    return replace(model, network=network, level=level.tolist(), contrast=contrast, dtype=str(wafer.photo.dtype))


@torch.no_grad()
def _exposure(network: Painter, patches: Patches) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, the line from the network's colours to the photo's: its slope and its offset."""
    usable = np.flatnonzero(patches.valid.any(axis=(1, 2, 3)))
    selected = usable[:: 1 + len(usable) // 128]
    valid, groups = patches.valid[selected, 0], torch.from_numpy(patches.coverage[:, selected]).split(8, dim=1)
    drawn = torch.cat([network.colours(group) for group in groups]).numpy().swapaxes(0, 1)[:, valid]
    lines = []
    for x, y in zip(drawn, patches.photo[selected].swapaxes(0, 1)[:, valid], strict=True):
        # Medians by level of colour, or the background would be all that counts.
        level = np.digitize(x, np.linspace(np.quantile(x, 0.002), np.quantile(x, 0.998), 12))
        x, y = (scipy.ndimage.median(each[::3], level[::3], np.unique(level[::3])) for each in (x, y))
        slope = scipy.stats.theilslopes(y, x).slope
        lines.append((slope, np.median(y - slope * np.array(x))))
    gain, offset = np.array(lines).T
    return gain, offset
