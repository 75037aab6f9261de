"""The published restoration (Du et al., 2023): one generator draws the image and another the blur, both from noise."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn
from torch.nn import functional as F

from wafertool.compute import runtime
from wafertool.compute.blocks import use_threads
from wafertool.compute.devices import as_floats, current_device
from wafertool.sem.frames import shifted

KERNEL_PX, RATE, JITTER = 21, 0.002, 0.01
PRESETS = {"lines": (8, (4, 4, 8, 16, 16)), "2d": (32, (8, 8, 16, 32, 32))}  # channels of noise, and the levels' widths
SKIP_SHARE = 0.5


@dataclass(frozen=True)
class DipOptions:
    preset: str = "2d"
    steps: int = 120
    image_tv: float = 0.1
    kernel_tv: float = 1.0
    seed: int = 0


class _Level(nn.Module):
    def __init__(self, inputs: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        width, skips = widths[0], int(SKIP_SHARE * widths[0])
        self.skip = _convolution(inputs, skips, 1)
        deeper = _Level(width, widths[1:]) if widths[1:] else nn.Identity()
        self.down = nn.Sequential(_convolution(inputs, width, 3, 2), _convolution(width, width, 3), deeper)
        joined = skips + widths[min(1, len(widths) - 1)]
        self.up = nn.Sequential(nn.BatchNorm2d(joined), _convolution(joined, width, 3), _convolution(width, width, 1))

    def forward(self, features: Tensor) -> Tensor:
        below = F.interpolate(self.down(features), features.shape[2:], mode="bilinear")
        return self.up(torch.cat([self.skip(features), below], dim=1))


def _convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, side // 2, padding_mode="reflect" if side > 1 else "zeros")
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2))


def restore_by_dip(frame: np.ndarray, options: DipOptions) -> tuple[np.ndarray, np.ndarray]:
    """For a frame in 0 to 1, the sharp image and the kernel."""
    device, (channels, widths) = current_device(), PRESETS[options.preset]
    seen, wide = as_floats(frame, device), [side + KERNEL_PX - 1 for side in frame.shape]
    size = [next_fast_len(side, real=True) for side in wide]
    with (
        torch.random.fork_rng(devices=[]),
        use_threads(),
        runtime.current().progress("Fitting", options.steps) as advance,
    ):
        torch.manual_seed(options.seed)
        painter = nn.Sequential(_Level(channels, widths), nn.Conv2d(widths[0], 1, 1), nn.Sigmoid())
        blurrer = nn.Sequential(nn.Linear(200, 1000), nn.ReLU(), nn.Linear(1000, KERNEL_PX**2), nn.Softmax(dim=0))
        both = nn.ModuleList([painter, blurrer]).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        image_noise = (0.1 * torch.rand(1, channels, *wide)).to(device, memory_format=torch.channels_last)
        kernel_noise, optimizer = (0.1 * torch.rand(200)).to(device), torch.optim.Adam(both.parameters(), RATE)
        for _ in range(options.steps):
            image = painter(image_noise + JITTER * torch.randn_like(image_noise))[0, 0]
            kernel = blurrer(kernel_noise).view(KERNEL_PX, KERNEL_PX)
            blurred = torch.fft.irfft2(torch.fft.rfft2(image, size) * torch.fft.rfft2(kernel, size), size)
            loss = F.mse_loss(blurred[KERNEL_PX - 1 : wide[0], KERNEL_PX - 1 : wide[1]], seen)
            loss += options.image_tv * _variation(image) + options.kernel_tv * _variation(kernel)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            advance()
        with torch.no_grad():
            sharp, blur = (
                painter(image_noise)[0, 0].cpu().numpy(),
                blurrer(kernel_noise).view(KERNEL_PX, -1).cpu().numpy(),
            )
    # The image and the kernel can drift apart, so the image is moved by the kernel's centroid.
    half, steps = KERNEL_PX // 2, np.arange(KERNEL_PX) - KERNEL_PX // 2
    centroid = np.array([blur.sum(axis=0) @ steps, blur.sum(axis=1) @ steps])
    return shifted(sharp, centroid)[half:-half, half:-half], shifted(blur, -centroid).clip(0)


def _variation(picture: Tensor) -> Tensor:
    return picture.diff(dim=0).abs().mean() + picture.diff(dim=1).abs().mean()
