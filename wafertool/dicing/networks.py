"""The published networks for streets, whole chips and border chips, and their training."""

import copy
import time

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wafertool.compute import runtime
from wafertool.compute.blocks import use_threads
from wafertool.compute.devices import as_floats, current_device, quick_math

BATCH, RATE = 32, 1e-3
ROUND_STEPS, MAX_ROUNDS, PATIENCE = 40, 100, 12


def build(subject: str, classes: int) -> nn.Sequential:
    def stage(inputs: int, middle: int, outputs: int, pool: int | tuple[int, int], first: int = 3) -> list[nn.Module]:
        convolutions = nn.Conv2d(inputs, middle, first), nn.ReLU(), nn.Conv2d(middle, outputs, 3)
        return [*convolutions, nn.MaxPool2d(pool), nn.ReLU(), nn.Dropout(0.25)]

    layers, features, hidden = stage(1, 32, 48, 3, first=5), 48 * 30 * 30, 64
    if subject != "border":
        # For a street the last pool spares y, so that the network knows on which side the chip lies.
        layers += stage(48, 64, 96, 2) + stage(96, 144, 192, (1, 3) if subject == "streets" else 2)
        features, hidden = 192 * (3 * 8 if subject == "streets" else 4 * 4), 192
    head = nn.Flatten(), nn.Linear(features, hidden), nn.ReLU(), nn.Dropout(0.5), nn.Linear(hidden, classes)
    network = nn.Sequential(*layers, *head)
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return network


@torch.no_grad()
def chances(network: nn.Module, pictures: np.ndarray) -> np.ndarray:
    device = current_device()
    network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    with quick_math(device), use_threads():
        logits = [network(_batch(pictures[start : start + 64], device)) for start in range(0, len(pictures), 64)]
    return torch.cat(logits).float().softmax(dim=1).cpu().numpy()


def fit_network(subject: str, pictures: np.ndarray, labels: np.ndarray, seconds: float, seed: int) -> nn.Module:
    """Keep the weights that do best on a quarter of each class that is held back. Rare classes are drawn more often."""
    rng, device, start = np.random.default_rng(seed), current_device(), time.monotonic()
    members = [rng.permutation(np.flatnonzero(labels == label)) for label in range(labels.max() + 1)]
    held = [each[: min(len(each) // 4, 100)] for each in members]
    kept = [each[len(back) :] for each, back in zip(members, held, strict=True)]
    check = np.concatenate([back if len(back) else each for each, back in zip(members, held, strict=True)])
    with (
        torch.random.fork_rng(devices=[]),
        use_threads(),
        runtime.current().progress("Training", MAX_ROUNDS) as advance,
    ):
        torch.manual_seed(seed)
        network = build(subject, len(members)).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = torch.optim.Adam(network.parameters(), RATE, fused=True)
        best, best_round, best_merit = network, 0, -np.inf
        for number in range(MAX_ROUNDS):
            for _ in range(ROUND_STEPS):
                wanted = rng.integers(len(members), size=BATCH)
                batch = _augmented(_batch(pictures[[rng.choice(kept[label]) for label in wanted]], device), rng)
                with quick_math(device):
                    loss = F.cross_entropy(network.train()(batch).float(), torch.from_numpy(wanted).to(device))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                if is_late := time.monotonic() - start > seconds:
                    break
            right = chances(network, pictures[check])[np.arange(len(check)), labels[check]]
            if (merit := np.average(right, weights=1 / np.bincount(labels[check])[labels[check]])) > best_merit:
                best, best_round, best_merit = copy.deepcopy(network), number, merit
            advance()
            if is_late or number - best_round >= PATIENCE or merit > 0.999:
                break
    return best.cpu()


def _batch(pictures: np.ndarray, device: torch.device) -> Tensor:
    batch = as_floats(pictures, device)[:, None]
    return (batch - batch.mean((2, 3), keepdim=True)) / (batch.std((2, 3), keepdim=True) + 1e-6)


def _augmented(batch: Tensor, rng: np.random.Generator) -> Tensor:
    """Turned by up to 4°, scaled by 4%, moved by 10% in x and 1% in y, and mirrored in x."""
    turn, scale, x, y = rng.uniform(-1, 1, (4, len(batch))) * np.array([[np.radians(4)], [0.04], [0.2], [0.02]])
    cos, sin, aspect = (1 + scale) * np.cos(turn), (1 + scale) * np.sin(turn), batch.shape[2] / batch.shape[3]
    mirror = rng.choice([-1, 1], len(batch))
    matrices = np.array([[mirror * cos, -sin * aspect, x], [mirror * sin / aspect, cos, y]]).transpose(2, 0, 1)
    grid = F.affine_grid(as_floats(matrices, batch.device), list(batch.shape), align_corners=False)
    return F.grid_sample(batch, grid, padding_mode="border", align_corners=False)
