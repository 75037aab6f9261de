"""Training pix2pixHD: the global generator first, then the local enhancer alone, then both."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wafertool.compute.blocks import map_blocks
from wafertool.compute.devices import as_floats, current_device, quick_math
from wafertool.geometry.windows import Window
from wafertool.golden.loop import Trainer
from wafertool.golden.published.base import signs
from wafertool.golden.published.pix2pixhd import Discriminators, Generator, halved
from wafertool.golden.published.tiles import Epochs, Tiling, training_patches
from wafertool.registration.alignment import Aligned

MATCHING_WEIGHT = 10.0
FROZEN_SHARE = 0.1  # of the second stage, in which the global generator rests
# From this share of the second stage on, the generator normalises by its usual statistics and no longer by each
# patch's own, which would leave seams between tiles.
SETTLING_SHARE = 0.4


@dataclass(frozen=True)
class Schedule:
    epochs: int
    first_stage: float  # its share of them
    rate: float


SCHEDULES = {"adam": Schedule(300, 2 / 3, 2e-4), "brisk": Schedule(40, 0.15, 8e-4)}


class AdversarialTrainer(Trainer):
    network: Generator

    def __init__(self, network: Generator, tilings: Sequence[Tiling], white: float, schedule: str, seed: int) -> None:
        self.device, self.white, self.schedule, self.seed = current_device(), white, SCHEDULES[schedule], seed
        wafer, patches = tilings[0].wafer, training_patches(tilings)
        # A patch with no edge has no variance to be normalised by.
        edged = [
            patch for patch, kept in zip(patches, map_blocks(_has_edges, patches, "Surveying"), strict=True) if kept
        ]
        self.epochs = Epochs(edged or patches, 1, seed)
        self.network, self.critics = network, Discriminators(len(wafer.layers) + wafer.photo.shape[0], network.size)
        self.parts = {"network": network, "critics": self.critics}
        for name, part in list(self.parts.items()):
            part.to(self.device, memory_format=torch.channels_last)
            self.parts[f"{name} optimizer"] = torch.optim.Adam(part.parameters(), betas=(0.5, 0.999), fused=True)
        self.steps = self.schedule.epochs * self.epochs.steps

    def step(self, index: int, done: float) -> float:
        coverage, photo = self.epochs[index]
        layers, real = signs(torch.from_numpy(coverage).to(self.device)), as_floats(photo, self.device) / self.white
        if np.random.default_rng([self.seed, index]).random() < 0.5:
            layers, real = layers.flip(3), real.flip(3)
        split = self.schedule.first_stage
        is_first, stage_done = done < split, done / split if done < split else (done - split) / (1 - split)
        self.network.train(is_first or stage_done < SETTLING_SHARE)
        self.network.coarse.requires_grad_(is_first or stage_done >= FROZEN_SHARE)
        with quick_math(self.device):
            fake = self.network.sketch(layers) if is_first else self.network(layers)
            if is_first:
                layers, real = halved(layers), halved(real)
            losses = _losses(self.critics(layers, real), self.critics(layers, fake))
        # Both gradients come from the one pass, each for its own side's weights.
        for name, loss in zip(("network", "critics"), losses, strict=True):
            self.parts[name].zero_grad()
            weights = [each for each in self.parts[name].parameters() if each.requires_grad]
            loss.backward(inputs=weights, retain_graph=name == "network")
        for name in ("network", "critics"):
            optimizer = self.parts[f"{name} optimizer"]
            optimizer.param_groups[0]["lr"] = self.schedule.rate * min(1, 2 * (1 - stage_done))
            optimizer.step()
        return losses[0].item()


def _losses(on_real: list[list[Tensor]], on_fake: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
    """The generator's, with feature matching, and the discriminators'. Both are least-squares."""
    generator, critics = [], []
    for (*real_features, real), (*fake_features, fake) in zip(on_real, on_fake, strict=True):
        matching = sum(F.l1_loss(a, b.detach()) for a, b in zip(fake_features, real_features, strict=True))
        generator.append((fake.float() - 1).square().mean() + MATCHING_WEIGHT / len(on_real) * matching)
        critics.append(((real.float() - 1).square().mean() + fake.float().square().mean()) / 2)
    return torch.stack(generator).sum(), torch.stack(critics).sum()


def _has_edges(patch: tuple[Aligned, Window]) -> bool:
    return bool((patch[0].coverage.read(patch[1]) > 127).var(axis=(1, 2)).max() > 0.01)
