"""The published U-Net, as the yardstick of speed. Its weights are random, which costs the same."""

import time

import torch

from wafertool.golden.published.unet import UNet


@torch.inference_mode()
def seconds_per_megapixel(memory_format, rounds=6):
    network = UNet(24, 3).eval().to(memory_format=memory_format)
    tiles = torch.randn(2, 24, 256, 256).contiguous(memory_format=memory_format)
    network(tiles)
    start = time.perf_counter()
    for _ in range(rounds):
        network(tiles)
    return (time.perf_counter() - start) / (rounds * tiles[:, 0].numel() / 1e6)
