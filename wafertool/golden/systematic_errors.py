"""Errors that recur wherever the layout is alike. They are the process's normal appearance, and must be learned.

A foundry often replaces a layout's pad cells, or derives shapes from it. The error then recurs both nearby and far
away. A mask defect recurs only far away, in other dies, and a die that lacks a layer only nearby.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wafertool.golden.patches import PATCH_PX

CELL_PX = 8
NEAR_PX, FAR_PX = (40, 320), 400
NEIGHBOUR_COUNT, MIN_MASKED_FRACTION = 6, 0.6
MAX_CANDIDATES = 40_000


def find_systematic_errors(coverage: Tensor, masked: Tensor, valid: Tensor, position: np.ndarray) -> Tensor:
    """Return the part of `masked` whose nearest neighbours in layout, both near and far, are mostly masked too.

    `coverage` is (layer, patch, y, x) with a margin of two cells, the masks are (patch, 1, y, x), and `position` has
    rows of photo index, patch row and patch column.
    """
    pooled = torch.stack([F.avg_pool2d(layer.float(), CELL_PX) for layer in coverage], dim=1)
    scales = [F.avg_pool2d(pooled, side, 1, side // 2)[..., 2:-2, 2:-2] for side in (1, 3, 5)]
    descriptor = torch.cat(scales, dim=1).permute(0, 2, 3, 1).flatten(0, 2) / 255
    is_masked, is_valid = (F.avg_pool2d(each.float(), CELL_PX).flatten() > 0.5 for each in (masked, valid))
    cells = np.argwhere(np.ones((PATCH_PX // CELL_PX,) * 2)) * CELL_PX
    yx = position[:, None, 1:] * PATCH_PX + cells + position[:, None, :1] * 30_000
    yx = torch.from_numpy(yx.reshape(-1, 2)).to(descriptor)

    # The order is random, so that equal descriptors are chosen without regard to position.
    candidates = is_valid.nonzero()[:, 0]
    candidates = candidates[np.random.default_rng(0).permutation(len(candidates))[:MAX_CANDIDATES]]
    is_systematic = torch.zeros_like(is_masked)
    # Far from any drawn edge, the network has nothing to learn an error from.
    is_patterned = (scales[0] - scales[2]).abs().amax(dim=1).flatten() > 1
    for queries in (is_masked & is_patterned).nonzero()[:, 0].split(256):
        difference, distance = (
            torch.cdist(descriptor[queries], descriptor[candidates]),
            torch.cdist(yx[queries], yx[candidates], compute_mode="donot_use_mm_for_euclid_dist"),
        )
        votes = []
        for is_allowed in ((distance > NEAR_PX[0]) & (distance < NEAR_PX[1]), distance > FAR_PX):
            values, nearest = difference.masked_fill(~is_allowed, torch.inf).topk(
                min(NEIGHBOUR_COUNT, len(candidates)), largest=False
            )
            votes.append((is_masked[candidates[nearest]] & values.isfinite()).float().mean(dim=1))
        is_systematic[queries] = torch.minimum(*votes) >= MIN_MASKED_FRACTION
    grid = is_systematic.view(len(masked), 1, PATCH_PX // CELL_PX, -1).float()
    return masked & (F.interpolate(F.max_pool2d(grid, 3, 1, 1), scale_factor=CELL_PX) > 0)
