"""Image operations in torch, in the forms that are quickest on a CPU. The last two axes are y and x."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def channel_sum(planes: Tensor) -> Tensor:
    """Several times faster than `sum(dim=0)`, for three planes."""
    return sum(planes[1:], start=planes[0])


def halved(planes: Tensor) -> Tensor:
    """The sums of 2 × 2 px."""
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return rows[..., ::2] + rows[..., 1::2]


def enlarged(planes: Tensor, factor: int) -> Tensor:
    """(plane, y, x) interpolated linearly."""
    return F.interpolate(planes[None], scale_factor=factor, mode="bilinear")[0]


def smoothed(planes: Tensor, radius: int) -> Tensor:
    """A binomial filter, of σ² = radius / 2. Adding shifted views is twenty times faster than a convolution."""
    return _combined(planes, radius, torch.add).mul_(1 / 16**radius)


def dilated(planes: Tensor, radius: int) -> Tensor:
    """The greatest value within `radius`, for planes that are not negative."""
    return _combined(planes, radius, torch.maximum)


def _combined(planes: Tensor, radius: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    padded = planes.new_empty(*planes.shape[:-2], planes.shape[-2] + 2 * radius, planes.shape[-1] + 2 * radius)
    for border in np.s_[..., :radius, :], np.s_[..., -radius:, :], np.s_[..., :radius], np.s_[..., -radius:]:
        padded[border] = 0  # `F.pad` would clear all of it first
    padded[..., radius:-radius, radius:-radius], planes = planes, padded
    for _ in range(2 * radius):
        planes = combine(planes[..., 1:, :], planes[..., :-1, :])
        planes = combine(planes[..., 1:], planes[..., :-1])
    return planes
