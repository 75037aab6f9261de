"""Training patches from parts of a photo that are defocused, unaligned, unlit, saturated or discoloured."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from wafertool.golden.planes import smoothed

NEIGHBOUR_COUNT = 25  # one patch that fits badly may hold a rare layer; a whole neighbourhood is degraded
MIN_RELATIVE_CONTRAST = 0.6
MAX_LOG_GAIN = 0.33  # as much as the loss's own gain for each patch can absorb


def find_clipped_patches(photo: np.ndarray, coverage: np.ndarray, position: np.ndarray, white: float) -> np.ndarray:
    """Which patches lie where the background is saturated or black, provided that it is not so everywhere.

    The background is the commonest combination of layers. `coverage` is (layer, patch, y, x), in the grid of `photo`.
    """
    photo, is_drawn = photo[..., ::4, ::4], coverage[..., ::4, ::4] > 0
    combination = np.tensordot(np.random.default_rng(0).random(len(is_drawn)), is_drawn, 1).round(9)
    values, counts = np.unique(combination, return_counts=True)
    is_background = combination == values[counts.argmax()]
    is_clipped = ((photo.max(axis=1) >= 0.98 * white) | ~photo.any(axis=1)) & is_background
    pixel_counts = is_background.sum(axis=(1, 2))
    if (has_background := pixel_counts >= 32).sum() < 2 * NEIGHBOUR_COUNT:
        return np.zeros(len(photo), bool)
    coordinates = position * (1e6, 1, 1)
    neighbours = KDTree(coordinates[has_background]).query(coordinates, 9)[1]
    fraction = np.median((is_clipped.sum(axis=(1, 2)) / pixel_counts.clip(1))[has_background][neighbours], axis=1)
    return (fraction > 0.5) & (np.mean(fraction < 0.1) > 0.15)


def compare_patches(photo: Tensor, predicted: Tensor, valid: Tensor) -> np.ndarray:
    """Return a row a patch: Σ∇photo·∇predicted, Σ∇photo², Σ∇predicted², then each channel's log gain.

    Images are (patch, channel, y, x), with black at 0 and a range of about 4.
    """
    sums, smooth = photo.new_zeros(3, len(photo)), [smoothed(each, 1)[..., 1:-1, 1:-1] for each in (photo, predicted)]
    for axis in (2, 3):
        observed, expected = (
            each.diff(dim=axis) * valid[..., 1:-1, 1:-1].narrow(axis, 1, each.shape[axis] - 1) for each in smooth
        )
        sums += torch.stack([observed * expected, observed * observed, expected * expected]).sum(dim=(2, 3, 4))
    ratio = ((photo + 0.5) / (predicted.clamp(min=0) + 0.5)).masked_fill(~valid, torch.nan)[..., ::4, ::4]
    log_gain = ratio.flatten(2).nanmedian(dim=2).values.clamp(min=0.01).log().nan_to_num()
    return torch.column_stack([sums.T, log_gain]).cpu().numpy()


def find_degraded_patches(statistics: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Which patches lie in a neighbourhood with far less pattern contrast than the best, or with another colour.

    `statistics` is from `compare_patches`, and `position` has rows of photo index, cell row and cell column.
    """
    (cross, photo_energy, energy), log_gain = statistics[:, :3].T, statistics[:, 3:]
    coordinates = position * (1e6, 1, 1)
    is_patterned = energy > 0.1 * np.quantile(energy, 0.9)
    if is_patterned.sum() < 2 * NEIGHBOUR_COUNT:
        return np.zeros(len(statistics), bool)
    neighbours = KDTree(coordinates).query(coordinates, NEIGHBOUR_COUNT)[1]
    log_gain = np.median(log_gain[neighbours], axis=1)
    patterned_neighbours = KDTree(coordinates[is_patterned]).query(coordinates, NEIGHBOUR_COUNT)[1]
    # A pattern that is not yet learned correlates poorly too, but keeps its gradients.
    ratios = np.column_stack([cross, np.sqrt(photo_energy * energy)])[is_patterned] / energy[is_patterned, None]
    contrast = np.median(ratios[patterned_neighbours], axis=1)
    contrast /= np.exp(np.maximum(log_gain.mean(axis=1, keepdims=True), 0))  # overexposure must not pass for sharpness
    is_sharp = (contrast >= MIN_RELATIVE_CONTRAST * np.quantile(contrast, 0.75, axis=0)).any(axis=1)
    if not is_sharp.any():
        return np.zeros(len(statistics), bool)
    distance = np.abs(log_gain[:, None] - log_gain[is_sharp]).max(axis=2)
    medoid = distance[is_sharp].clip(max=MAX_LOG_GAIN).sum(axis=0).argmin()
    return ~is_sharp | (distance[:, medoid] > MAX_LOG_GAIN)
