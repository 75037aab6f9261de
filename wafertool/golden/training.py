"""Learning what a wafer looks like from its own defective photo, with any of the architectures."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from wafertool.compute.blocks import use_threads
from wafertool.errors import WafertoolError
from wafertool.golden.journal import BEST_BY, Journal
from wafertool.golden.loop import Checkpoint, Trainer, run_training
from wafertool.golden.model import Model, check_fits
from wafertool.golden.network import MIN_SPREAD, LeanNetwork
from wafertool.golden.painter import Painter
from wafertool.golden.patches import MAX_PATCHES, Patches, sample_patches, standard_units
from wafertool.golden.published import adversarial, pix2pixhd, unet
from wafertool.golden.published.base import Published
from wafertool.golden.published.palette import COLOURS, fit_palette
from wafertool.golden.published.tiles import TILE_PX, TRAINING, VALIDATION, Tiling, cut_tiles
from wafertool.golden.published.tree import fit_tree
from wafertool.golden.robust import Batches, RobustTrainer, rarity
from wafertool.golden.visibility import list_invisible_layers
from wafertool.imaging.binning import select_binning
from wafertool.io.depth import white_of
from wafertool.registration.alignment import Aligned

VALIDATION_PATCHES = 48
# What each architecture takes. The first is its default.
CHOICES: dict[str, dict[str, tuple[str, ...]]] = {
    "lean": {"loss": ("robust",)},
    "unet": {"loss": ("l2", "lpips", "ce", "focal"), "schedule": ("brisk", "adam", "sgd")},
    "tree": {},
    "pix2pixhd": {"schedule": ("brisk", "adam"), "size": ("narrow", "published")},
}


@dataclass(frozen=True)
class TrainOptions:
    steps: int | None = None  # by default, as many as the sample or the schedule deserves
    time_limit_s: float | None = None
    seed: int = 0
    arch: str = "lean"
    loss: str | None = None
    schedule: str | None = None
    size: str | None = None
    epochs: int | None = None

    def __post_init__(self) -> None:
        if self.arch not in CHOICES:
            raise WafertoolError(f"There is no --arch {self.arch}. Choose among {', '.join(CHOICES)}.")
        for name in ("loss", "schedule", "size"):
            allowed, value = CHOICES[self.arch].get(name, ()), getattr(self, name)
            if value and value not in allowed:
                advice = f"Choose among {', '.join(allowed)}" if allowed else "Leave it out"
                raise WafertoolError(f"--arch {self.arch} has no --{name} {value}. {advice}.")
            object.__setattr__(self, name, value or next(iter(allowed), None))
        if self.epochs and not self.schedule:
            raise WafertoolError(f"--arch {self.arch} does not train in epochs. Leave --epochs out.")


def wafer_of(lesson: Aligned | Tiling) -> Aligned:
    return lesson.wafer if isinstance(lesson, Tiling) else lesson


def train(lessons: Sequence[Aligned | Tiling], options: TrainOptions | None = None) -> Model:
    """Learn from one or more wafers of a process."""
    return train_with_journal(lessons, options or TrainOptions())[0]


def train_with_journal(
    lessons: Sequence[Aligned | Tiling],
    options: TrainOptions,
    checkpoint: Checkpoint | None = None,
    best_by: Sequence[str] | None = None,
) -> tuple[Model, Journal | None]:
    """There is a journal if `best_by` names the metrics to follow in it."""
    if unknown := set(best_by or ()) - set(BEST_BY):
        raise WafertoolError(f"There is no --best {min(unknown)}. Choose among {', '.join(BEST_BY)}.")
    start, wafers = time.monotonic(), [wafer_of(lesson) for lesson in lessons]
    _check_alike(wafers)
    with torch.random.fork_rng(devices=[]), use_threads():
        torch.manual_seed(options.seed)
        model, trainer, patches = (_lean if options.arch == "lean" else _published)(lessons, options)
        journal = None
        if best_by:
            validation = _validation(_apply_binning(lessons), options.seed) if options.arch == "lean" else patches
            journal = Journal(model, validation, white_of(wafers[0].photo), best_by)
        if trainer:
            trainer.steps = options.steps or trainer.steps
            trainer.parts |= {"journal": journal} if journal else {}
            left_s = options.time_limit_s and max(
                options.time_limit_s / 2, options.time_limit_s + start - time.monotonic()
            )
            steps = run_training(trainer, left_s, checkpoint, journal.note if journal else None)
        if journal:
            journal.review()
        for each in (model, *(journal.best_models().values() if journal else ())):
            if isinstance(each.network, LeanNetwork):
                each.network.rarity.copy_(rarity(patches, steps))
            elif isinstance(each.network, Published):
                each.network.spread.fill_(_typical_error(each, patches))
        model = replace(model, invisible_layers=list_invisible_layers(model, patches))
    model.network.cpu()
    return model, journal


def _check_alike(wafers: Sequence[Aligned]) -> None:
    first = wafers[0]
    for other in wafers[1:]:
        check_fits(first.layers, first.pixel_size_um, other.layers, other.pixel_size_um, other.coverage.name)
        if (other.photo.shape[0], other.photo.dtype) != (first.photo.shape[0], first.photo.dtype):
            raise WafertoolError(
                f"{other.photo.name}: differs from {first.photo.name} in channels or depth. Convert it."
            )


def _sample(lessons: Sequence[Aligned | Tiling], use: int, seed: int, count: int = MAX_PATCHES) -> Patches:
    allowed = [partial(each.holds, use) if isinstance(each, Tiling) else None for each in lessons]
    return sample_patches([wafer_of(each) for each in lessons], np.random.default_rng(seed), count, allowed)


def _validation(lessons: Sequence[Aligned | Tiling], seed: int) -> Patches:
    return _sample(lessons, VALIDATION, seed, VALIDATION_PATCHES)


def _model(network: Painter, wafer: Aligned, patches: Patches) -> Model:
    level, contrast = standard_units(patches)
    return Model(network, wafer.layers, wafer.pixel_size_um, level.tolist(), contrast, str(wafer.photo.dtype))


def _select_binning(inputs: Sequence[Aligned | Tiling]) -> int:
    if any(isinstance(each, Tiling) for each in inputs):
        return 1  # tiles are defined in the photo's own pixels
    alignments = [wafer_of(each).alignment for each in inputs]
    return min(select_binning(each.blur_px, each.pixel_size, each.photo) for each in alignments)


def _apply_binning(inputs: Sequence[Aligned | Tiling]) -> list[Aligned | Tiling]:
    factor = _select_binning(inputs)
    return [each if isinstance(each, Tiling) else each.downsample(factor) for each in inputs]


def _lean(lessons: Sequence[Aligned | Tiling], options: TrainOptions) -> tuple[Model, Trainer | None, Patches]:
    wafer, patches = wafer_of(lessons[0]), _sample(_apply_binning(lessons), TRAINING, options.seed)
    model = _model(network := LeanNetwork(len(wafer.layers), wafer.photo.shape[0]), wafer, patches)
    model = replace(model, binning=_select_binning(lessons))
    return model, RobustTrainer(network, Batches(patches, np.array(model.level), model.contrast, options.seed)), patches


def _published(lessons: Sequence[Aligned | Tiling], options: TrainOptions) -> tuple[Model, Trainer | None, Patches]:
    wafer, seed, schedule = wafer_of(lessons[0]), options.seed, str(options.schedule)
    size = pix2pixhd.SIZES[options.size].patch_px if options.size else TILE_PX
    tilings = [each if isinstance(each, Tiling) else cut_tiles(each, size, seed=seed) for each in lessons]
    shape, white = (len(wafer.layers), wafer.photo.shape[0]), white_of(wafer.photo)
    palette = np.zeros((0, shape[1]), np.float32)
    if options.arch == "tree" or options.loss in ("ce", "focal"):
        palette = fit_palette([(each.wafer.photo, each.wafer.alignment.valid) for each in tilings], COLOURS, seed)

    network: Published
    if options.arch == "tree":
        network = fit_tree(tilings, palette, seed)
    else:
        network = pix2pixhd.Generator(*shape, options.size) if options.size else unet.UNet(*shape, len(palette))
    least = 4 * network.grid_px
    if any(each.size != tilings[0].size or each.size % network.grid_px or each.size < least for each in tilings):
        raise WafertoolError(
            f"--arch {options.arch} needs tiles of one size: at least {least} px, and a multiple of {network.grid_px}. "
            "Run `tile` again with such a --size."
        )
    model = _model(network, wafer, validation := _validation(tilings, seed))
    network.choices.copy_(torch.from_numpy(palette / white))
    network.gain.fill_(white / model.contrast)
    network.offset.copy_(torch.tensor(model.level) / -model.contrast)

    trainer: unet.UNetTrainer | adversarial.AdversarialTrainer
    if isinstance(network, unet.UNet):
        trainer = unet.UNetTrainer(network, tilings, white, str(options.loss), schedule, seed)
    elif isinstance(network, pix2pixhd.Generator):
        trainer = adversarial.AdversarialTrainer(network, tilings, white, schedule, seed)
    else:
        return model, None, validation
    if options.epochs:
        trainer.steps = options.epochs * trainer.epochs.steps
    return model, trainer, validation


def _typical_error(model: Model, patches: Patches) -> float:
    """The spread of the residual in the network's units, by its median, which defects do not move."""
    errors = np.abs(model.patch_colours(patches) - patches.photo).swapaxes(0, 1)[:, patches.valid[:, 0]]
    return max(1.4826 * float(np.median(errors)) / model.contrast, MIN_SPREAD)
