"""LPIPS, on the pretrained VGG16 that it was calibrated with."""

import os
import pickletools
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from wafertool.compute.devices import quick_math
from wafertool.errors import WafertoolError, reading

BACKBONE, BACKBONE_FILE = "timm/vgg16.tv_in1k", "model.safetensors"
HEADS = "weights/v0.1/vgg.pth"
VARIABLE = "WAFERTOOL_VGG16"


def lpips(a: Tensor, b: Tensor) -> Tensor:
    """One distance for each pair of pictures (batch, channel, y, x), grey or RGB, in 0 to 1."""
    a, b = (each.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last) for each in (a, b))
    with quick_math(a.device):
        return lpips_network(a.device)(a, b, normalize=True).flatten().float()


@cache
def lpips_network(device: torch.device) -> nn.Module:
    path = _backbone()
    try:
        import lpips
    except RuntimeError as error:
        raise WafertoolError(f"LPIPS needs a torchvision that was built for torch {torch.__version__}.") from error

    with warnings.catch_warnings(action="ignore"):  # the package calls torchvision in an outdated way
        network = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
    for head, weights in zip(network.lins, _heads(Path(lpips.__file__).parent / HEADS), strict=True):
        head.model[-1].weight.data.copy_(weights.view(1, -1, 1, 1))
    with reading(path, f"the weights of {BACKBONE}"):
        backbone = load_file(path)
        # The package cuts VGG into slices, whose layers keep their numbers.
        network.net.load_state_dict(
            {name: backbone["features." + name.split(".", 1)[1]] for name in network.net.state_dict()}
        )
    return network.requires_grad_(False).to(device, memory_format=torch.channels_last)


def _heads(path: Path) -> list[Tensor]:
    """The package keeps them in PyTorch's first format, which can only be loaded by unpickling. Here it is read.

    Five pickles come first: the fourth names each layer's storage, and the fifth gives the storages' order.
    """
    with reading(path, "the heads of LPIPS"), path.open("rb") as file:
        *_, by_layer, stored = (
            [word for _, word, _ in pickletools.genops(file) if isinstance(word, str)] for _ in range(5)
        )
        storages = {key: np.fromfile(file, "<f4", np.fromfile(file, "<i8", 1)[0]) for key in stored}
    return [torch.from_numpy(storages[word]) for word in by_layer if word in storages]


def _backbone() -> Path:
    if given := os.environ.get(VARIABLE):
        return Path(given)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        kept = try_to_load_from_cache(BACKBONE, BACKBONE_FILE)
        return Path(kept if isinstance(kept, str) else hf_hub_download(BACKBONE, BACKBONE_FILE))
    except Exception as error:
        raise WafertoolError(
            f"LPIPS needs the weights of VGG16, which could not be fetched ({type(error).__name__}). Download "
            f"https://huggingface.co/{BACKBONE}/resolve/main/{BACKBONE_FILE} (553 MB) and set {VARIABLE} to its path."
        ) from error
