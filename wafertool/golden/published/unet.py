"""The U-Net of the golden-die paper, and its training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wafertool.compute.devices import as_floats, current_device, quick_math
from wafertool.golden.loop import Trainer
from wafertool.golden.published.base import Published, signs
from wafertool.golden.published.palette import nearest
from wafertool.golden.published.tiles import Epochs, Tiling, training_patches
from wafertool.metrics.patches import FOCAL_POWER

EPOCHS = 10


class UNet(Published):
    """4.3 million weights. Upsampling is bilinear, so the deepest level and the way up have half the usual widths."""

    arch = "unet"
    margin_px, grid_px, tile_px = 56, 8, 512

    def __init__(self, layers: int, channels: int, colours: int = 0) -> None:
        super().__init__(channels, colours)
        self.down = nn.ModuleList(
            _level(*each) for each in [(layers, 64, 64), (64, 128, 128), (128, 256, 256), [256] * 3]
        )
        self.up = nn.ModuleList(_level(*each) for each in [(512, 256, 128), (256, 128, 64), (128, 64, 64)])
        self.head = nn.Conv2d(64, colours or channels, 1)

    @property
    def settings(self) -> dict[str, Any]:
        return {"colours": len(self.choices)}

    def forward(self, layers: Tensor) -> Tensor:
        features, skips = layers, []
        for number, down in enumerate(self.down):
            skips.append(features := down(F.max_pool2d(features, 2) if number else features))
        for up, skip in zip(self.up, skips[-2::-1], strict=True):
            features = up(torch.cat([skip, F.interpolate(features, scale_factor=2, mode="bilinear")], dim=1))
        output = self.head(features)
        return output if len(self.choices) else output.float().tanh() / 2 + 0.5


def _level(inputs: int, middle: int, outputs: int) -> nn.Module:
    steps = [
        (nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU(inplace=True))
        for a, b in ((inputs, middle), (middle, outputs))
    ]
    return nn.Sequential(*steps[0], *steps[1])


@dataclass(frozen=True)
class Schedule:
    optimizer: str
    batch: int
    rate: float

    def rate_at(self, done: float) -> float:
        if self.optimizer == "SGD":
            return self.rate * 0.6 ** sum(done * EPOCHS >= epoch for epoch in (1, 3, 5, 8))
        return self.rate * (min(0.05 + 20 * done, 1, 1.5 * (1 - done)) if self is SCHEDULES["brisk"] else 1)


# The paper's main text and its appendix disagree. Both take thousands of steps, which a small wafer does not have.
SCHEDULES = {"sgd": Schedule("SGD", 128, 5e-3), "adam": Schedule("Adam", 32, 1e-4), "brisk": Schedule("Adam", 8, 1e-3)}


class UNetTrainer(Trainer):
    network: UNet

    def __init__(
        self, network: UNet, tilings: Sequence[Tiling], white: float, loss: str, schedule: str, seed: int
    ) -> None:
        self.device, self.white, self.loss, self.schedule = current_device(), white, loss, SCHEDULES[schedule]
        self.palette = network.choices.numpy() * white
        self.network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.epochs = Epochs(training_patches(tilings), self.schedule.batch, seed)
        self.optimizer = getattr(torch.optim, self.schedule.optimizer)(network.parameters(), fused=True)
        self.steps, self.parts = EPOCHS * self.epochs.steps, {"network": network, "optimizer": self.optimizer}

    def step(self, index: int, done: float) -> float:
        coverage, photo = self.epochs[index]
        with quick_math(self.device):
            output = self.network.train()(signs(torch.from_numpy(coverage).to(self.device)))
        loss = self._loss(output.float(), photo)
        self.optimizer.param_groups[0]["lr"] = self.schedule.rate_at(done)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def _loss(self, output: Tensor, photo: np.ndarray) -> Tensor:
        if self.loss in ("ce", "focal"):
            indices = torch.from_numpy(nearest(photo.swapaxes(0, 1), self.palette)).to(self.device).long()
            surprise = F.cross_entropy(output.permute(0, 2, 3, 1).flatten(0, 2), indices.flatten(), reduction="none")
            return (surprise if self.loss == "ce" else (1 - (-surprise).exp()) ** FOCAL_POWER * surprise).mean()
        picture = as_floats(photo, self.device) / self.white
        if self.loss == "l2":
            return F.mse_loss(output, picture)
        from wafertool.metrics.perceptual import lpips

        return lpips(output, picture).mean()
