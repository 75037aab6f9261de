"""The torch device that `--device` names."""

import re
from functools import cache

import numpy as np
import torch

from wafertool.compute import runtime
from wafertool.errors import WafertoolError

GPU_BLOCK_PX = 2048


def current_device() -> torch.device:
    name = runtime.current().device.lower()
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", name):
        raise WafertoolError(f"There is no device called {name!r}. Pass --device auto, cpu, cuda, cuda:N or mps.")
    device = torch.device(name)
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (device.index or 0) >= present[device.type]:
        raise WafertoolError(f"PyTorch finds no device {name!r} on this machine. Pass --device cpu.")
    return device


def block_px(device: torch.device) -> int:
    """A core's block should fit its cache. A GPU's must be large, or launching the kernels takes all the time."""
    return max(runtime.current().block_px, 0 if device.type == "cpu" else GPU_BLOCK_PX)


@cache
def quick_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it; emulated, it would be far slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def quick_math(device: torch.device) -> torch.autocast:
    """Within this, convolutions run in the `quick_dtype`."""
    return torch.autocast(device.type, torch.bfloat16, enabled=quick_dtype(device) == torch.bfloat16)


def as_floats(pixels: np.ndarray, device: torch.device) -> torch.Tensor:
    """A float32 copy on `device`. Integers are converted there, so that fewer bytes travel."""
    return torch.from_numpy(pixels).to(device).to(torch.float32, copy=True)
