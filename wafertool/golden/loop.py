"""The training loop that every architecture runs in: its pace, its time limit, and resuming after an interruption."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wafertool.compute import runtime
from wafertool.errors import WafertoolError
from wafertool.golden.painter import Painter
from wafertool.io.models import read_model, write_model
from wafertool.io.provenance import Record

SAVE_EVERY_S = 15.0
SAVE_RATIO = 30  # a large network is saved less often: at most this much training for each second of saving


class Trainer(ABC):
    """A step's batch follows from its index alone, so that a resumed run ends where an unbroken one would."""

    network: Painter
    steps: int
    parts: dict[str, Any]  # the modules and optimizers that steps change

    @abstractmethod
    def step(self, index: int, done: float) -> float:
        """Learn from one batch and return its loss. `done` is the share of the steps or the seconds that is spent."""

    @contextmanager
    def running(self) -> Iterator[None]:
        yield


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    record: Record  # only a run with the same sources and options takes it up

    def save(self, parts: Mapping[str, Any], step: int, seconds: float) -> None:
        state = {
            f"{name}/{key}": value.detach().cpu().numpy()
            for name, part in parts.items()
            for key, value in _state_of(part).items()
        }
        write_model(self.path, state, self.record | {"kind": "checkpoint", "step": step, "seconds": seconds})

    def restore(self, parts: Mapping[str, Any]) -> tuple[int, float]:
        """The steps that were taken, and the seconds that they took."""
        try:
            state, record = read_model(self.path, "checkpoint")
        except WafertoolError:
            return 0, 0.0
        if _run_of(record) != _run_of(self.record):
            return 0, 0.0
        for name, part in parts.items():
            _load(part, {key.split("/")[1]: value for key, value in state.items() if key.startswith(f"{name}/")})
        return record["step"], record["seconds"]


def run_training(
    trainer: Trainer,
    time_limit_s: float | None = None,
    checkpoint: Checkpoint | None = None,
    after_step: Callable[[float, float], None] | None = None,
) -> int:
    """Return the steps taken. `after_step` hears the share that is done, and the loss."""
    step, spent = checkpoint.restore(trainer.parts) if checkpoint else (0, 0.0)
    start, next_save = time.monotonic() - spent, spent + SAVE_EVERY_S
    with trainer.running(), runtime.current().progress("Training", 100) as advance:
        shown = 0
        while (done := max(step / trainer.steps, spent / time_limit_s if time_limit_s else 0)) < 1:
            loss = trainer.step(step, done)
            if not np.isfinite(loss):
                raise WafertoolError(f"Training diverged at step {step}. Try another --seed or --schedule.")
            if after_step:
                after_step(done, loss)
            step, spent = step + 1, time.monotonic() - start
            if checkpoint and spent >= next_save:
                checkpoint.save(trainer.parts, step, spent)
                next_save = spent + max(SAVE_EVERY_S, SAVE_RATIO * (time.monotonic() - start - spent))
            while shown < 100 * done:
                shown += 1
                advance()
    return step


def _run_of(record: Record) -> str:
    sources = {role: source["fingerprint"] for role, source in record["sources"].items()}
    return json.dumps([record["version"], record["options"], sources])


def _state_of(part: Any) -> dict[str, Tensor]:
    if isinstance(part, nn.Module):
        return part.state_dict()
    return {f"{index}.{key}": value for index, own in part.state_dict()["state"].items() for key, value in own.items()}


def _load(part: Any, arrays: dict[str, np.ndarray]) -> None:
    state = {key: torch.from_numpy(array) for key, array in arrays.items()}
    if isinstance(part, nn.Module):
        part.load_state_dict(state)
        return
    weights = part.param_groups[0]["params"]
    for key, value in state.items():
        index, name = key.split(".")
        own = weights[int(index)]
        # A fused optimizer takes it for granted that its state lies in memory as the weights do.
        part.state[own][name] = torch.empty_like(own).copy_(value) if value.dim() else value.to(own.device)
