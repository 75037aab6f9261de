"""pix2pixHD (Wang et al., 2018): a global generator, a local enhancer around it, and three discriminators."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wafertool.golden.published.base import Published

LOCAL_BLOCKS = 3


@dataclass(frozen=True)
class Size:
    width: int  # of the first layer of the global generator, and of each discriminator
    halvings: int
    blocks: int
    patch_px: int


SIZES = {"published": Size(64, 4, 9, 1024), "narrow": Size(16, 2, 3, 128)}


class Generator(Published):
    arch = "pix2pixhd"

    def __init__(self, layers: int, channels: int, size: str) -> None:
        super().__init__(channels)
        self.size, shape = size, SIZES[size]
        self.grid_px = 2 ** (shape.halvings + 1)
        self.margin_px, self.tile_px = self.grid_px * (2 * shape.blocks + 5), max(512, shape.patch_px)
        widths = [shape.width << level for level in range(shape.halvings + 1)]
        self.coarse = nn.Sequential(
            _normalised(_wide(layers, widths[0])),
            *(_down(a, b) for a, b in pairwise(widths)),
            *(_Residual(widths[-1]) for _ in range(shape.blocks)),
            *(_up(a, b) for a, b in pairwise(widths[::-1])),
        )
        self.coarse_head = _wide(shape.width, channels)
        half = shape.width // 2
        self.front = nn.Sequential(_normalised(_wide(layers, half)), _down(half, shape.width))
        self.back = nn.Sequential(
            *(_Residual(shape.width) for _ in range(LOCAL_BLOCKS)), _up(shape.width, half), _wide(half, channels)
        )
        self.apply(_initialise)

    @property
    def settings(self) -> dict[str, Any]:
        return {"size": self.size}

    def forward(self, layers: Tensor) -> Tensor:
        return self.back(self.front(layers) + self.coarse(halved(layers))).float().tanh() / 2 + 0.5

    def sketch(self, layers: Tensor) -> Tensor:
        """The global generator's own picture, at half the size."""
        return self.coarse_head(self.coarse(halved(layers))).float().tanh() / 2 + 0.5


class Discriminators(nn.ModuleList):
    def __init__(self, inputs: int, size: str) -> None:
        widths = [SIZES[size].width << level for level in range(4)]

        def discriminator() -> nn.Module:
            hidden = [
                nn.Sequential(
                    nn.Conv2d(a, b, 4, 1 if level == 3 else 2, padding=2),
                    _instance_norm(b) if level else nn.Identity(),
                    nn.LeakyReLU(0.2),
                )
                for level, (a, b) in enumerate(pairwise([inputs, *widths]))
            ]
            return nn.Sequential(*hidden, nn.Conv2d(widths[-1], 1, 4, padding=2))

        super().__init__(discriminator() for _ in range(3))
        self.apply(_initialise)

    def forward(self, layers: Tensor, picture: Tensor) -> list[list[Tensor]]:
        """For the scales 1, 1/2 and 1/4: the features of the four hidden layers, and the verdicts."""
        pair, scales = torch.cat([layers, 2 * picture - 1], dim=1).contiguous(memory_format=torch.channels_last), []
        for discriminator in self:
            features = [pair]
            for layer in discriminator.children():
                features.append(layer(features[-1]))
            scales.append(features[1:])
            pair = halved(pair)
        return scales


def halved(picture: Tensor) -> Tensor:
    return F.avg_pool2d(picture, 3, 2, 1, count_include_pad=False)


def _instance_norm(width: int) -> nn.Module:
    """On a batch of one, batch norm is instance norm. It is also quicker, and keeps the usual statistics."""
    return nn.BatchNorm2d(width, affine=False, momentum=0.02)


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1, padding_mode="reflect") for _ in range(2))
        super().__init__(_normalised(first), second, _instance_norm(width))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def _wide(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 7, padding=3, padding_mode="reflect")


def _down(inputs: int, outputs: int) -> nn.Module:
    return _normalised(nn.Conv2d(inputs, outputs, 3, 2, padding=1))


def _up(inputs: int, outputs: int) -> nn.Module:
    return _normalised(nn.ConvTranspose2d(inputs, outputs, 3, 2, padding=1, output_padding=1))


def _normalised(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return nn.Sequential(convolution, _instance_norm(convolution.out_channels), nn.ReLU())


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
        nn.init.normal_(module.weight, 0, 0.02)
