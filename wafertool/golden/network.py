"""The lean network. It is small and sees only the layout, which leaves it little room to memorise defects."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wafertool.compute.devices import quick_dtype, quick_math
from wafertool.golden.painter import MARGIN_PX, Drawing, Painter
from wafertool.golden.planes import dilated, halved

DOUBT_SPREAD = 0.5
START_SPREAD, MIN_SPREAD = 0.5, 0.02  # the floor is for pictures with no noise at all

Layers = slice | list[int]
ALL = slice(None)


class LeanNetwork(Painter):
    """From coverage to each pixel's expected colour and the log of its spread, both in standardised units.

    Nothing is padded and nothing is normalised over a tile, so tiles that start on even pixels join without a seam.
    """

    arch = "lean"
    margin_px, grid_px, tile_px = MARGIN_PX, 2, 256

    def __init__(self, layers: int, channels: int, width: int = 16) -> None:
        super().__init__()
        self.rarity = nn.Buffer(torch.zeros(layers, layers))  # 1 for a pair of layers that training never saw together
        self.hiding = nn.Parameter(torch.zeros(layers, layers))  # how opaque each column's layer is over each row's
        self.flat = nn.Parameter(torch.zeros(channels + 1, layers))
        # Few layers are present at once, so the usual starting weights would be too faint.
        self.mix = nn.Parameter(0.5 * torch.randn(width, layers))
        self.gather = nn.Parameter(0.5 * torch.randn(width, layers))
        self.context = nn.ModuleList(nn.Conv2d(width, width, 3, dilation=dilation) for dilation in (1, 2, 4))
        self.detail = nn.ModuleList(nn.Conv2d(width, width, 3) for _ in range(3))
        self.head = nn.Conv2d(width, channels + 1, 1)

    def forward(self, coverage: Tensor, layers: Layers = ALL) -> tuple[Tensor, Tensor]:
        """`coverage` is uint8 (layer, batch, y, x), with even sides. The results are (batch, channel, y, x).

        Empty layers may be left out of it; `layers` then says which ones it holds.
        """
        # The convolutions only add edges and shadows to the flat colours, so they can do with fewer digits.
        dtype = quick_dtype(coverage.device)
        wide = _Drawn(halved(coverage.short()), 4 * 255)
        context = wide.features(self.gather[:, layers], wide.shares, dtype)
        near = _Drawn(coverage[..., MARGIN_PX - 3 : 3 - MARGIN_PX, MARGIN_PX - 3 : 3 - MARGIN_PX], 255)
        shown = near.shares * (-3 * self.hiding[layers][:, layers] @ near.shares).exp_()
        features = near.features(self.mix[:, layers], shown, dtype)
        with quick_math(coverage.device):
            *early, last = self.context
            for convolution in early:
                context = _rectified(convolution(context))
            first, *rest = self.detail
            features = _rectified(_add_doubled(first(features), context, last))
            for convolution in rest:
                features = _rectified(convolution(features))
            edges = self.head.weight.flatten(1) @ features.permute(0, 2, 3, 1).flatten(0, 2).T
        flat = near.planes(3 * self.flat[:, layers] @ shown)[..., 3:-3, 3:-3]
        output = (flat + self.head.get_parameter("bias")[:, None, None, None]).add_(edges.view(flat.shape))
        return output[:-1].transpose(0, 1), output[-1:].transpose(0, 1)

    def draw(self, coverage: np.ndarray, device: torch.device) -> Drawing:
        layers = np.flatnonzero(coverage.any(axis=(1, 2))).tolist() or [0]
        batch = torch.from_numpy(coverage[layers]).to(device)[:, None]
        colour, log_spread = self(batch, layers)
        variance = spread_of(log_spread[0, 0]).square_().add_(self.doubt(batch, layers)[0], alpha=DOUBT_SPREAD**2)
        return Drawing(colour[0], variance.sqrt_())

    def colours(self, coverage: Tensor) -> Tensor:
        return self(coverage)[0]

    @torch.no_grad()
    def scale_colours(self, factors: Tensor) -> None:
        for weights in (*self.head.parameters(), self.flat):
            weights[:-1] *= factors.view(-1, *[1] * (weights.dim() - 1))

    def doubt(self, coverage: Tensor, layers: Layers = ALL) -> Tensor:
        """From 0 up, (batch, y, x): how far training has left the colour in doubt, where rare layers meet."""
        pooled = _Drawn(
            halved(coverage[..., MARGIN_PX - 2 : 2 - MARGIN_PX, MARGIN_PX - 2 : 2 - MARGIN_PX].short()), 255
        )
        present = pooled.shares.clamp_(max=1)
        doubt = pooled.planes((self.rarity[layers][:, layers] @ present).mul_(present).sum(dim=0, keepdim=True))[0]
        doubt = dilated(doubt, 1)[:, 1:-1, 1:-1].clamp_(max=1)
        return torch.stack([doubt, doubt], dim=3).flatten(2).repeat_interleave(2, dim=1)


def spread_of(log_spread: Tensor) -> Tensor:
    return START_SPREAD * log_spread.clamp(max=3).exp() + MIN_SPREAD


class _Drawn:
    """The pixels on which any layer is drawn. Most of a wafer is bare, and needs no sums over its layers."""

    def __init__(self, coverage: Tensor, full: int) -> None:
        self.shape, planes = coverage.shape[1:], coverage.flatten(1)
        self.index = planes.amax(dim=0).nonzero()[:, 0]
        self.shares = planes.gather(1, self.index.expand(len(planes), -1)).float().mul_(1 / full)  # (layer, pixel)

    def planes(self, values: Tensor) -> Tensor:
        """(plane, pixel) as (plane, batch, y, x)."""
        planes = values.new_zeros(len(values), self.shape.numel())
        return planes.scatter_(1, self.index.expand(len(values), -1), values).view(-1, *self.shape)

    def features(self, weights: Tensor, shares: Tensor, dtype: torch.dtype) -> Tensor:
        """The weighted sums of (layer, pixel), as a channels-last batch."""
        # The first row serves every bare pixel. In bfloat16, each new count of rows would compile a kernel.
        rows = (F.pad(shares, [1, 0]).T @ weights.T).to(dtype)
        row_of = self.index.new_zeros(self.shape.numel())
        row_of[self.index] = torch.arange(1, len(rows), device=rows.device)
        return _Spread.apply(rows, row_of, self.index).view(*self.shape, -1).permute(0, 3, 1, 2)


class _Spread(torch.autograd.Function):
    """`rows[row_of]`. No row but the constant first is used twice, so the gradient needs no slow, unordered sums."""

    @staticmethod
    def forward(context: Any, rows: Tensor, row_of: Tensor, index: Tensor) -> Tensor:
        context.index = index
        return rows.index_select(0, row_of)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return F.pad(gradient.index_select(0, context.index), [0, 0, 1, 0]), None, None


def _add_doubled(features: Tensor, context: Tensor, convolution: nn.Module) -> Tensor:
    """Add the convolved context to features of twice its resolution. Convolving twice is quicker than copying."""
    weight, bias = (torch.cat([each, each]) for each in convolution.parameters())
    pairs = _rectified(F.conv2d(context, weight, bias, dilation=convolution.dilation))  # type: ignore[call-overload]
    rows = features.permute(0, 2, 3, 1).view(len(pairs), pairs.shape[2], 2, -1)
    rows = rows + pairs.permute(0, 2, 3, 1).flatten(2)[:, :, None]
    return rows.view(len(pairs), *features.shape[2:], -1).permute(0, 3, 1, 2)


def _rectified(features: Tensor) -> Tensor:
    if features.requires_grad or features.dtype != torch.bfloat16:
        return features.relu()
    # A negative float is a negative integer too, and integers need no conversion on the way.
    return features.view(torch.int16).clamp_(min=0).view(torch.bfloat16)
