"""The paper's baseline: a decision tree from one pixel's layers to its palette index."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wafertool.compute.blocks import map_blocks
from wafertool.geometry.windows import Window
from wafertool.golden.published.base import Published
from wafertool.golden.published.palette import nearest
from wafertool.golden.published.tiles import Tiling, training_patches
from wafertool.registration.alignment import Aligned

SAMPLE_PIXELS, SAMPLE_PATCHES = 5_000_000, 20_000


class Tree(Published):
    arch = "tree"
    margin_px, grid_px, tile_px = 0, 1, 256

    def __init__(self, layers: int, channels: int, colours: int, nodes: int) -> None:
        super().__init__(channels, colours)
        self.asks = nn.Buffer(torch.zeros(nodes, dtype=torch.long))  # about which layer
        self.branches = nn.Buffer(
            torch.zeros(nodes, 2, dtype=torch.long)
        )  # without it and with it; a leaf's own number
        self.logits = nn.Buffer(torch.zeros(nodes, colours))

    @property
    def settings(self) -> dict[str, Any]:
        return {"colours": len(self.choices), "nodes": len(self.asks)}

    def forward(self, layers: Tensor) -> Tensor:
        present = (layers > 0).permute(0, 2, 3, 1)
        node = torch.zeros_like(present[..., :1], dtype=torch.long)
        while not torch.equal(node, below := self.branches.take(2 * node + present.gather(3, self.asks.take(node)))):
            node = below
        return nn.functional.embedding(node[..., 0], self.logits).permute(0, 3, 1, 2)


def fit_tree(tilings: Sequence[Tiling], palette: np.ndarray, seed: int) -> Tree:
    from sklearn.tree import DecisionTreeClassifier

    patches = training_patches(tilings)
    patches = [
        patches[each] for each in np.sort(np.random.default_rng(seed).permutation(len(patches))[:SAMPLE_PATCHES])
    ]
    share = SAMPLE_PIXELS / (len(patches) * tilings[0].size ** 2)
    rows = np.concatenate(list(map_blocks(partial(_sample, palette, share, seed), patches, "Sampling")))
    # Alike pixels as one weighted row give the same tree, a hundred times sooner.
    distinct, counts = np.unique(rows.view(f"V{rows.shape[1]}"), return_counts=True)
    rows, layers = distinct.view(np.uint8).reshape(-1, rows.shape[1]), len(tilings[0].wafer.layers)
    fitted = DecisionTreeClassifier(random_state=seed)
    nodes = fitted.fit(np.unpackbits(rows[:, 1:], axis=1, count=layers), rows[:, 0], sample_weight=counts).tree_

    seen = np.full((nodes.node_count, len(palette)), 1 / len(palette))  # so that no colour is impossible
    seen[:, fitted.classes_] += nodes.value[:, 0] * nodes.weighted_n_node_samples[:, None]
    branches = np.column_stack([nodes.children_left, nodes.children_right])
    tree = Tree(layers, palette.shape[1], len(palette), nodes.node_count)
    tree.asks.copy_(torch.from_numpy(nodes.feature.clip(0)))
    tree.branches.copy_(torch.from_numpy(np.where(branches < 0, np.arange(len(branches))[:, None], branches)))
    tree.logits.copy_(torch.from_numpy(np.log(seen)))
    return tree


def _sample(palette: np.ndarray, share: float, seed: int, patch: tuple[Aligned, Window]) -> np.ndarray:
    """Rows of a pixel's palette index, then its layers as bits."""
    wafer, window = patch
    chosen = np.random.default_rng([seed, window.top, window.left]).random(window.shape) < share
    bits = np.packbits(wafer.coverage.read(window)[:, chosen] > 127, axis=0)
    return np.ascontiguousarray(np.vstack([nearest(wafer.photo.read(window)[:, chosen], palette), bits]).T)
