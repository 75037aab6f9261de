"""What `train-sim --log` keeps: loss curves, sample pictures, and the best models along the way."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from wafertool.compute.devices import current_device
from wafertool.golden.model import Model
from wafertool.golden.painter import MARGIN_PX
from wafertool.golden.patches import Patches
from wafertool.io.plots import plain_log_axes, plotting
from wafertool.io.tables import save_table

REVIEWS, LOSS_BINS, SAMPLES = 10, 100, 10
BEST_BY = ("l2", "lpips")


class Journal(nn.Module):
    """A module, so that it is checkpointed with the rest."""

    def __init__(self, model: Model, validation: Patches, white: float, best_by: Sequence[str]) -> None:
        super().__init__()
        self.model, self.validation, self.white = model, validation, white
        self.best = nn.ModuleDict({name: copy.deepcopy(model.network) for name in best_by})
        self.losses = nn.Buffer(torch.zeros(LOSS_BINS, 2))  # the sum and the count
        self.reviews = nn.Buffer(torch.full((REVIEWS, len(best_by)), torch.nan))

    def note(self, done: float, loss: float) -> None:
        self.losses[int(done * LOSS_BINS)] += torch.tensor([loss, 1])
        if (review := int(done * REVIEWS) - 1) >= 0 and self.reviews[review].isnan().all():
            self.review(review)

    def review(self, number: int = REVIEWS - 1) -> None:
        drawn, photo = self._pictures()
        for column, (name, best) in enumerate(self.best.items()):
            error = _error(name, drawn, photo)
            if not (self.reviews[:, column] <= error).any():
                best.load_state_dict(self.model.network.state_dict())
            self.reviews[number, column] = error

    def best_models(self) -> dict[str, Model]:
        return {name: replace(self.model, network=network.cpu()) for name, network in self.best.items()}  # type: ignore

    def _pictures(self) -> tuple[Tensor, Tensor]:
        """The validation patches as drawn and as photographed, in 0 to 1."""
        drawn, photo = self.model.patch_colours(self.validation), self.validation.photo
        drawn = np.where(self.validation.valid, drawn, photo)
        return torch.from_numpy(drawn / self.white), torch.from_numpy(photo / self.white)

    def write(self, folder: Path, save: Callable[[Model, Path], None]) -> None:
        loss = (self.losses[:, 0] / self.losses[:, 1]).numpy()
        rows = [{"percent": index + 1, "loss": _rounded(value)} for index, value in enumerate(loss.tolist())]
        for row, errors in zip(
            rows[LOSS_BINS // REVIEWS - 1 :: LOSS_BINS // REVIEWS], self.reviews.tolist(), strict=True
        ):
            row |= {name: _rounded(error) for name, error in zip(self.best, errors, strict=True)}
        save_table(folder / "losses.csv", ["percent", "loss", *self.best], rows)
        self._plot_curves(folder / "curves.png", loss)
        self._plot_samples(folder / "samples.png")
        for name, model in self.best_models().items():
            save(model, folder / f"best-{name}.safetensors")

    def _plot_curves(self, output: Path, loss: np.ndarray) -> None:
        curves = {"Training loss": loss} | {
            f"Validation {name.upper()}": errors for name, errors in zip(self.best, self.reviews.numpy().T, strict=True)
        }
        with plotting(output, (4 * len(curves), 3.2)) as figure:
            for axes, (title, values) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
                known = np.isfinite(values)
                axes.plot(np.linspace(0, 100, len(values) + 1)[1:][known], values[known], ".-")
                axes.set(title=title, xlabel="% of the training")
                if known.any() and 0 < 10 * values[known].min() < values[known].max():
                    axes.set(yscale="log")
                    plain_log_axes(axes.yaxis)

    def _plot_samples(self, output: Path) -> None:
        drawn, photo = (each.permute(0, 2, 3, 1).numpy().clip(0, 1) for each in self._pictures())
        layers = self.validation.coverage[..., MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX]
        chosen = np.argsort(-drawn.std(axis=(1, 2)).sum(axis=1))[: 3 * SAMPLES : 3]
        layout = np.tensordot(np.arange(1, len(layers) + 1) ** 0.5, layers / 255, 1)
        with plotting(output, (1.3 * len(chosen) + 0.3, 4.1)) as figure:
            grid = figure.subplots(3, len(chosen), squeeze=False)
            for row, (name, pictures) in zip(
                grid, {"layout": layout, "drawn": drawn, "photo": photo}.items(), strict=True
            ):
                row[0].set_ylabel(name)
                for axes, picture in zip(row, pictures[chosen], strict=True):
                    axes.imshow(picture, cmap="gray", vmin=0, vmax=layout.max() if name == "layout" else 1)
                    axes.set(xticks=[], yticks=[], frame_on=False)


def _rounded(value: float) -> float | None:
    return float(f"{value:.6g}") if np.isfinite(value) else None


@torch.no_grad()
def _error(name: str, drawn: Tensor, photo: Tensor) -> float:
    if name == "l2":
        return (drawn - photo).square().mean().item()
    from wafertool.metrics.perceptual import lpips

    return lpips(*(each.float().to(current_device()) for each in (drawn, photo))).mean().item()
