"""The detector: a small U-Net that segments defects in the residual, given what the reference looks like there."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from wafertool.compute.devices import quick_math
from wafertool.detection.cell_statistics import IntensityRange
from wafertool.detection.image_pair import ImagePairBlock

WEIGHTS_PATH = Path(__file__).with_name("detector.safetensors")  # written by tools/train_detector.py
GRID_PX, HALO_PX = 8, 40  # windows that start on this grid, and have this halo, join exactly
FEATURE_COUNT = 11
# Brightness and two hues. Grain and misplaced edges are mostly in brightness.
OPPONENT_AXES = ((1 / 3, 1 / 3, 1 / 3), (0.5, 0.0, -0.5), (0.3, -0.6, 0.3))


class DetectorNetwork(nn.Module):
    """Three levels, at a half, a quarter and an eighth of the resolution. Nothing is normalized over a window."""

    def __init__(self, widths: tuple[int, int, int] = (24, 40, 56)) -> None:
        super().__init__()
        half, quarter, eighth = widths
        self.stem = nn.Conv2d(FEATURE_COUNT, half, 4, 2, 1)
        self.downsample = nn.ModuleList([nn.Conv2d(half, quarter, 2, 2), nn.Conv2d(quarter, eighth, 2, 2)])
        self.upsample = nn.ModuleList([nn.Conv2d(quarter, half, 1), nn.Conv2d(eighth, quarter, 1)])
        self.encoder = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for width in widths)
        self.decoder = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for width in widths)
        self.head = nn.Conv2d(half, 4, 1)

    def forward(self, features: Tensor) -> Tensor:
        """From (batch, FEATURE_COUNT, y, x), with sides that are multiples of GRID_PX, to logits (batch, y, x)."""
        skips, x = [], features
        for downsample, encoder in zip((self.stem, *self.downsample), self.encoder, strict=True):
            x = downsample(x).relu()
            skips.append(x := x + encoder(x).relu())
        x = x + self.decoder[2](x).relu()
        for level in (1, 0):
            x = skips[level] + F.interpolate(self.upsample[level](x), scale_factor=2)
            x = self.decoder[level](x).relu()
        return F.pixel_shuffle(self.head(x), 2)[:, 0]


def compute_features(block: ImagePairBlock, intensity: IntensityRange, device: torch.device) -> Tensor:
    """Return the network's input for a batch of blocks. It does not depend on the bit depth."""
    photo, expected, sigma, valid = (torch.from_numpy(each).to(device) for each in vars(block).values())
    sigma, valid = sigma[:, None].clamp(min=0.02 * intensity.unit), valid[:, None].float()
    axes = torch.tensor(OPPONENT_AXES, device=device)
    axes = axes if photo.shape[1] == 3 else torch.eye(3, 1, device=device).expand(3, photo.shape[1]) / photo.shape[1]
    expected = expected.clamp(max=intensity.white)
    residual, colour = ((axes @ each.flatten(2)).unflatten(2, each.shape[2:]) for each in (photo - expected, expected))
    z_score = residual / sigma
    colour[:, 0] -= 0.5 * intensity.bright
    features = [
        z_score * (4 + z_score.abs()).rsqrt(),
        residual * (2 / intensity.unit),
        colour * (0.7 / intensity.unit),
        (sigma * (6 / intensity.unit)).log(),
        valid,
    ]
    return torch.cat(features, dim=1).mul_(valid).contiguous(memory_format=torch.channels_last)


@cache
def load_detector(device: torch.device) -> DetectorNetwork:
    with torch.random.fork_rng(devices=[]):
        network = DetectorNetwork()
    network.load_state_dict(load_file(WEIGHTS_PATH))
    return network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


@torch.inference_mode()
def predict_logits(blocks: ImagePairBlock, intensity: IntensityRange, device: torch.device) -> np.ndarray:
    """Return the log odds, (batch, y, x), that each pixel of a batch of blocks belongs to a defect."""
    features = compute_features(blocks, intensity, device)
    with quick_math(device):
        return load_detector(device)(features).float().cpu().numpy()
