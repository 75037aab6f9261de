"""Train the defect detector: `python -m tools.train_detector SOURCES_DIRECTORY MINUTES... [--resume]`.

`tools.detector_sources` writes the sources. The weights replace those in the package.
"""

import copy
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from tools.detector_samples import Source, generate_sample
from wafertool.compute import runtime
from wafertool.detection.network import WEIGHTS_PATH, DetectorNetwork, load_detector
from wafertool.golden.optimizer import Soap

REAL_FRACTION = 0.5
PEAK_LEARNING_RATE = 1.5e-3


class SampleStream(IterableDataset):
    def __init__(self, sources: list[Source]) -> None:
        self.sources = sources
        is_real = np.array([source.is_real for source in sources])
        self.probability = np.where(is_real, REAL_FRACTION / is_real.sum(), (1 - REAL_FRACTION) / (~is_real).sum())

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        worker = get_worker_info()
        rng = np.random.default_rng(worker.seed if worker else torch.initial_seed())
        while True:
            features, target, weight = generate_sample(
                rng, self.sources[rng.choice(len(self.sources), p=self.probability)]
            )
            yield features.half(), target, weight.half()


def compute_loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Cross-entropy by pixel, plus that of the peaks on defects and on the background: peaks decide what is listed."""
    pixel_loss = (F.binary_cross_entropy_with_logits(logits, target.float(), reduction="none") * weight).mean()
    is_far_from_defects = F.max_pool2d((target | (weight == 0)).float()[:, None], 7, 1, 3)[:, 0] == 0
    worst = logits.masked_fill(~is_far_from_defects, -20).flatten(1).amax(dim=1)
    peaks = F.max_pool2d(logits.masked_fill(~target, -20)[:, None], 9, 1, 4)[:, 0]
    peak_loss = (F.softplus(2 - peaks) * weight * target).mean()
    return 100 * pixel_loss + 15 * peak_loss + 0.5 * F.softplus(worst.clamp(max=6)).mean()


def train_detector(sources: list[Source], seconds: float, network: DetectorNetwork) -> DetectorNetwork:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    on_gpu = device.type == "cuda"
    network = network.to(device, memory_format=torch.channels_last).train()
    loader = DataLoader(
        SampleStream(sources),
        batch_size=48 if on_gpu else 16,
        num_workers=runtime.available_cores() - 2 if on_gpu else 1,
        multiprocessing_context="fork",
        pin_memory=on_gpu,
    )
    torch.set_num_threads(1 if on_gpu else runtime.available_cores())
    weights = list(network.parameters())
    optimizer, start, losses = Soap(weights), time.monotonic(), []
    for step, batch in enumerate(loader):
        if (progress := (time.monotonic() - start) / seconds) >= 1:
            break
        features, target, weight = (each.to(device, non_blocking=True) for each in batch)
        logits = network(features.float().contiguous(memory_format=torch.channels_last))
        loss = compute_loss(logits, target, weight.float())
        learning_rate = PEAK_LEARNING_RATE * min((step + 1) / 60, 1, 1.6 * (1 - progress))
        optimizer.step(step, torch.autograd.grad(loss, weights), learning_rate)
        losses.append(loss.detach())
        if len(losses) == 100:
            print(f"step {step + 1}, {progress:.0%}: loss {torch.stack(losses).mean():.3f}", flush=True)
            losses.clear()
    return network.cpu()


def main(directory: Path, round_minutes: list[float], *, resume: bool) -> None:
    """Each round after the first also samples where the network then errs."""
    cv2.setNumThreads(0)  # a forked worker would wait forever on the parent's thread pool
    torch.manual_seed(len(round_minutes) + 100 * resume + int(sum(round_minutes)))
    network = copy.deepcopy(load_detector(torch.device("cpu"))) if resume else DetectorNetwork()
    sources = [Source.read(path) for path in sorted(directory.glob("*.npz"))]
    for index, minutes in enumerate(round_minutes):
        round_sources = [source.add_hard_examples(network) for source in sources] if index or resume else sources
        network = train_detector(round_sources, 60 * minutes, network)
        save_file({name: tensor.half().contiguous() for name, tensor in network.state_dict().items()}, WEIGHTS_PATH)


if __name__ == "__main__":
    arguments = [argument for argument in sys.argv[1:] if argument != "--resume"]
    main(Path(arguments[0]), list(map(float, arguments[1:])), resume="--resume" in sys.argv)
