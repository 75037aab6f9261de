"""The drawn layers that a photo does not show. A defect on such a layer cannot be seen."""

import numpy as np
import torch

from wafertool.golden.model import Model
from wafertool.golden.network import LeanNetwork, spread_of
from wafertool.golden.painter import MARGIN_PX
from wafertool.golden.patches import Patches

PATCHES_PER_LAYER = 6
MIN_DRAWN_PIXELS = 30
MIN_VISIBLE_SIGMAS = 1.0


@torch.no_grad()
def list_invisible_layers(model: Model, patches: Patches) -> list[str]:
    """The layers in `patches` whose removal changes the golden image by less than its sigma."""
    network, invisible = model.network, []
    if not isinstance(network, LeanNetwork):
        return []
    device = next(network.parameters()).device
    for layer, name in enumerate(model.layers):
        is_drawn = (patches.coverage[layer, :, MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX] > 31) & patches.valid[:, 0]
        candidates = np.flatnonzero(is_drawn.sum(axis=(1, 2)) >= MIN_DRAWN_PIXELS)
        if len(selected := candidates[:: 1 + len(candidates) // PATCHES_PER_LAYER]):
            coverage = torch.from_numpy(patches.coverage[:, selected]).to(device)
            colour, log_sigma = network(coverage)
            coverage[layer] = 0
            change = (network(coverage)[0] - colour).abs().amax(dim=1) / spread_of(log_sigma[:, 0])
            if np.quantile(change.cpu().numpy()[is_drawn[selected]], 0.9) < MIN_VISIBLE_SIGMAS:
                invisible.append(name)
    return invisible
