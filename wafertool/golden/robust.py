"""Teaching the lean network what a wafer looks like, from that wafer's own defective photo."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wafertool.compute import runtime
from wafertool.compute.blocks import thread_pool
from wafertool.compute.devices import current_device
from wafertool.golden.degraded_patches import compare_patches, find_degraded_patches
from wafertool.golden.loop import Trainer
from wafertool.golden.network import LeanNetwork, spread_of
from wafertool.golden.optimizer import Soap
from wafertool.golden.painter import MARGIN_PX
from wafertool.golden.patches import PATCH_PX, Patches
from wafertool.golden.planes import dilated, smoothed
from wafertool.golden.systematic_errors import find_systematic_errors

CROP_PX = 48
# A batch is always cut into the same shards, whose gradients are added in order: any number of threads gives one model.
SHARDS, SHARD_SIZE = 2, 8
MAX_THREADS = 6  # one for each large layer, when the optimizer turns them
DEGREES_OF_FREEDOM = 4.0
PEAK_RATE, TUNING_RATE = 0.012, 0.003
ENOUGH_VIEWS = 40
GROSS_ERROR = 0.4
COMBINATION_COUNT = 65_521  # of the hash
MIN_COMBINATION_PIXELS = 150  # one defect can cover a rarer combination
MAX_TUNED_SIGMAS = 1.5  # of the smoothed residual, which is four times its noise
# The shares of the way at which gross errors are left out. A later screening lets back in what was learned elsewhere.
SCREENINGS, TUNING_SCREENINGS = (0.08, 0.35), (0.0,)
HIGH_WEIGHT_FRACTION = 0.3  # of the patches: those that are drawn often enough for a speck to be learned by heart

Shard = list[tuple[int, int, int]]  # each crop's patch, and its top and left in that


class RobustTrainer(Trainer):
    """The rate rises briefly, then falls to zero as the steps or the seconds run out."""

    network: LeanNetwork

    def __init__(self, network: LeanNetwork, batches: "Batches", *, is_trained: bool = False) -> None:
        """A network that is trained already is only tuned."""
        self.network = network.to(batches.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.batches, self.is_trained = batches, is_trained
        self.peak_rate = TUNING_RATE if is_trained else PEAK_RATE
        self.screenings: tuple[float, ...] = TUNING_SCREENINGS if is_trained else SCREENINGS
        self.weights = list(network.parameters())
        self.optimizer = Soap(self.weights)
        self.steps = int(np.clip(36 * np.sqrt(len(batches.weight)), 250, 1400))
        self.parts = {"network": network, "optimizer": self.optimizer, "batches": batches}

    @contextmanager
    def running(self) -> Iterator[None]:
        with thread_pool(min(MAX_THREADS, runtime.current().threads)) as self.pool:
            yield

    def step(self, index: int, done: float) -> float:
        if (due := sum(done >= share for share in self.screenings)) > self.batches.screened:
            self._mask_outliers(due)
        shards = self.batches.choose(index)
        by_shard = self.pool.map(self._gradients, shards)
        loss, *gradients = (sum(parts[1:], start=parts[0]) for parts in zip(*by_shard, strict=True))
        rate = self.peak_rate * min((index + 1) / 30, 1, 1.2 * (1 - done))
        self.optimizer.step(index, gradients, rate, self.pool.map)
        return loss.item() / len(shards)

    def _mask_outliers(self, stage: int) -> None:
        """Mask degraded regions and outlier pixels. A later stage readmits what has been learned since."""
        batches = self.batches
        mask_outliers = partial(batches.mask_outliers, self.network, self.is_trained)
        statistics = np.concatenate(list(self.pool.map(mask_outliers, batches.groups())))
        is_degraded = torch.from_numpy(find_degraded_patches(statistics, batches.position)).to(batches.device)
        batches.inside.copy_(batches.aligned & ~is_degraded[:, None, None, None])
        batches.valid.logical_and_(batches.inside)
        if not self.is_trained:
            masked = batches.inside & ~batches.valid
            batches.readmit_unlearned_layers()
            batches.valid.logical_or_(
                find_systematic_errors(batches.coverage, masked, batches.inside, batches.position)
            )
        batches.screened.fill_(stage)

    def _gradients(self, shard: Shard) -> tuple[Tensor, ...]:
        """The misfit, then the gradients."""
        coverage, photo, valid = self.batches.crop(shard)
        colour, log_spread = self.network(coverage)
        loss, misfit = robust_loss(colour, log_spread, photo, valid, self.batches.black)
        return misfit, *torch.autograd.grad(loss, self.weights)


def rarity(patches: Patches, steps: int) -> Tensor:
    """For each pair of layers: 1 if so many steps never show them together, falling to 0."""
    views = np.zeros(patches.coverage.shape[:1] * 2)
    for coverage, weight in zip(patches.coverage.swapaxes(0, 1), patches.weight, strict=True):
        present = (
            (coverage[:, MARGIN_PX:-MARGIN_PX:2, MARGIN_PX:-MARGIN_PX:2] > 31)
            .reshape(len(views), -1)
            .astype(np.float32)
        )
        views += steps * SHARDS * SHARD_SIZE * weight * np.minimum(present @ present.T / 20, 1)
    return torch.from_numpy(1 / (1 + (views / ENOUGH_VIEWS) ** 2))


class Batches(nn.Module):
    """Random crops of the patches, in the network's units, on the device."""

    def __init__(self, patches: Patches, level: np.ndarray, contrast: float, seed: int) -> None:
        super().__init__()
        self.device, self.seed, self.weight = current_device(), seed, patches.weight
        is_heavy = self.weight > np.quantile(self.weight, 1 - HIGH_WEIGHT_FRACTION)
        self.position = patches.position
        self.coverage, self.aligned, self.is_heavy = (
            torch.from_numpy(each).to(self.device) for each in (patches.coverage, patches.valid, is_heavy)
        )
        self.inside, self.valid = nn.Buffer(self.aligned.clone()), nn.Buffer(self.aligned.clone())
        self.screened = nn.Buffer(torch.tensor(0))
        self.black = torch.tensor(-level / contrast, dtype=torch.float32, device=self.device)[:, None, None]
        self.photo = torch.from_numpy(patches.photo).to(self.device) / contrast + self.black

    def choose(self, index: int) -> list[Shard]:
        rng = np.random.default_rng([self.seed, index])
        chosen = rng.choice(len(self.weight), (SHARDS, SHARD_SIZE), p=self.weight)
        corners = rng.integers(PATCH_PX - CROP_PX + 1, size=(SHARDS, 2)).tolist()
        shards = [[(patch, *corner) for patch in own] for own, corner in zip(chosen.tolist(), corners, strict=True)]
        return shards if self.device.type == "cpu" else [list(chain(*shards))]  # a GPU waits for each launch

    def crop(self, shard: Shard) -> tuple[Tensor, Tensor, Tensor]:
        def cut(patches: Tensor, side: int, axis: int = 0) -> Tensor:
            return torch.stack([patches[each, :, y : y + side, x : x + side] for each, y, x in shard], dim=axis)

        coverage = cut(self.coverage.transpose(0, 1), CROP_PX + 2 * MARGIN_PX, axis=1)
        return coverage, cut(self.photo, CROP_PX), cut(self.valid, CROP_PX)

    def groups(self) -> list[slice]:
        size = 8 if self.device.type == "cpu" else 256
        return [slice(start, start + size) for start in range(0, len(self.weight), size)]

    @torch.no_grad()
    def mask_outliers(self, network: LeanNetwork, is_trained: bool, batch_slice: slice) -> np.ndarray:
        """Update `valid` for these patches, and return their `compare_patches` statistics."""
        colour, log_sigma = network(self.coverage[:, batch_slice])
        sigma, aligned = spread_of(log_sigma), self.aligned[batch_slice]
        photo = _remove_exposure(self.photo[batch_slice], colour, sigma, aligned, self.black)
        if is_trained:
            is_outlier = _find_deviations(photo, colour, sigma)
        else:
            # At first most patches keep their point defects, so that what recurs with the layout is learned.
            may_mask_points = self.is_heavy[batch_slice, None, None, None] | bool(self.screened)
            is_outlier = _find_gross_errors(photo, colour, sigma, aligned, may_mask_points)
        self.valid[batch_slice] = aligned & ~is_outlier
        return compare_patches(self.photo[batch_slice] - self.black, colour - self.black, aligned)

    def readmit_unlearned_layers(self) -> None:
        """A layer, or a combination of layers, that is wrong in most places is no defect: it is not yet learned."""
        masked = self.inside & ~self.valid
        combination, readmitted = torch.zeros_like(self.inside, dtype=torch.int32), torch.zeros_like(self.inside)
        for index, layer in enumerate(self.coverage[:, :, None, MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX]):
            combination.add_(layer > 127, alpha=(index + 1) ** 3 * 7919 % COMBINATION_COUNT)
            drawn = (layer > 63) & self.inside
            if 2 * (drawn & masked).count_nonzero() > drawn.count_nonzero():
                readmitted |= drawn
        combination %= COMBINATION_COUNT
        total, wrong = (
            torch.bincount(combination[mask], minlength=COMBINATION_COUNT) for mask in (self.inside, masked)
        )
        readmitted |= ((2 * wrong > total) & (total >= MIN_COMBINATION_PIXELS))[combination]
        self.valid.logical_or_(self.inside & (dilated(readmitted.to(torch.uint8), 3) > 0))


def _find_deviations(photo: Tensor, colour: Tensor, sigma: Tensor) -> Tensor:
    """All that a shift of one pixel does not explain, so that fine-tuning cannot learn a repeated defect."""
    low, high = -F.max_pool2d(-colour, 3, 1, 1), F.max_pool2d(colour, 3, 1, 1)
    excess = smoothed(photo - photo.clamp(low, high), 1).square().mean(dim=1, keepdim=True)
    return dilated((excess > (MAX_TUNED_SIGMAS * sigma).square()).float(), 4) > 0


def _find_gross_errors(
    photo: Tensor, colour: Tensor, sigma: Tensor, aligned: Tensor, may_mask_points: Tensor
) -> Tensor:
    """Wide or compact errors. Given time, the network would learn a die that lacks a layer."""
    error = smoothed(photo - colour, 1).square().mean(dim=1, keepdim=True)
    # An edge that is a pixel off is there to be learned.
    slope = F.pad(colour.diff(dim=2)[..., 1:].square() + colour.diff(dim=3)[:, :, 1:].square(), [1, 0, 1, 0])
    tolerance = GROSS_ERROR**2 + smoothed(16 * sigma.square() + slope.mean(dim=1, keepdim=True), 1)
    gross = F.avg_pool2d(((error > tolerance) & aligned).float(), 2)
    wide = dilated(gross * (F.avg_pool2d(gross, 9, 1, 4) > 0.14), 2)
    # A thin line is no point defect, but an edge whose glow or shadow is still to be learned.
    points = dilated(gross * (F.avg_pool2d(gross, 3, 1, 1) > 0.6), 2) * may_mask_points
    return F.interpolate(wide + points, scale_factor=2) > 0


def robust_loss(
    colour: Tensor, log_spread: Tensor, photo: Tensor, valid: Tensor, black: Tensor
) -> tuple[Tensor, Tensor]:
    """A loss that means nothing but its gradient, and the misfit that this lowers."""
    spread, channels = spread_of(log_spread), colour.shape[1]
    with torch.no_grad():
        residual = colour - _remove_exposure(photo, colour, spread, valid, black)
        squared = residual.square().mean(dim=1, keepdim=True)
        # Huber's weight lets defects go, as a median does, yet never gives up on a rare material.
        weight = (squared + 2 * spread.square()).rsqrt() * valid
    # Student's t for the spread, which defects must not widen.
    tail = torch.log1p(squared / spread.square() * (channels / DEGREES_OF_FREEDOM))
    negative_log_likelihood = spread.log() + (DEGREES_OF_FREEDOM / channels + 1) / 2 * tail
    loss = (colour * residual * weight).mean() + 0.3 * (negative_log_likelihood * spread.detach() * valid).mean()
    return loss, (squared * weight).mean()


def _remove_exposure(photo: Tensor, colour: Tensor, spread: Tensor, valid: Tensor, black: Tensor) -> Tensor:
    return (photo - black) / _patch_gain(colour - black, spread, photo - black, valid) + black


def _patch_gain(golden: Tensor, spread: Tensor, photo: Tensor, valid: Tensor) -> Tensor:
    golden, spread, photo, valid = (each[..., ::2, ::2] for each in (golden, spread, photo, valid))
    weight, gain = valid / spread.square(), torch.ones(1, device=golden.device)
    for _ in range(2):
        robust_weight = weight / (1 + (photo - gain * golden).square().mean(dim=1, keepdim=True) * weight / 9)
        gain = ((robust_weight * photo * golden).sum((2, 3), keepdim=True) + 400) / (
            (robust_weight * golden**2).sum((2, 3), keepdim=True) + 400
        )
    # The tenth that is left ties the network to the photo's true brightness.
    return 1 + 0.9 * (gain.clamp(0.7, 1.4) - 1)
