"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each layer's gradients.

A layout's layers differ a thousandfold in how often they occur, and are strongly correlated. Plain Adam is slow to
learn the rare ones, and what it has not learned is later reported as a defect.
"""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

MOMENTUM, MEMORY = 0.9, 0.97
REFRESH_STEPS = 15
DECAY = 0.3  # of the convolutions, which would else draw ghosts where layers meet in a new way


class Soap(nn.ModuleList):
    """A module, so that its state is saved as a network's is."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        super().__init__(_Layer(each) for each in weights)
        self.weights = weights

    @torch.no_grad()
    def step(self, index: int, gradients: Sequence[Tensor], rate: float, spread_over: Callable = map) -> None:
        """`spread_over` is a `map` that may use threads."""
        layers, matrices = cast(list[_Layer], list(self)), [each.reshape(len(each), -1) for each in gradients]
        for layer, gradient in zip(layers, matrices, strict=True):
            layer.gather(gradient)
        if index < 5 or index % REFRESH_STEPS == 0:
            list(spread_over(_Layer.refresh, layers))
        unbiased = rate * (1 - MEMORY ** (index + 1)) ** 0.5 / (1 - MOMENTUM ** (index + 1))
        for weights, layer, gradient in zip(self.weights, layers, matrices, strict=True):
            if weights.dim() == 4:
                weights.mul_(1 - rate * DECAY)
            weights.sub_(layer(gradient).view(weights.shape), alpha=unbiased)


class _Layer(nn.Module):
    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        rows, columns = len(weights), weights[0].numel()
        self.mean, self.square = (nn.Buffer(weights.new_zeros(rows, columns)) for _ in range(2))
        self.by_row, self.by_column = (nn.Buffer(weights.new_zeros(side, side)) for side in (rows, columns))
        self.left, self.right = (nn.Buffer(torch.eye(side, device=weights.device)) for side in (rows, columns))

    def gather(self, gradient: Tensor) -> None:
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.by_row.addmm_(gradient, gradient.T, beta=MEMORY)
        self.by_column.addmm_(gradient.T, gradient, beta=MEMORY)

    def refresh(self) -> None:
        """Turn to the eigenbasis of the latest gradients."""
        left, right = (torch.linalg.eigh(each.cpu().double())[1].to(each) for each in (self.by_row, self.by_column))
        self.square.copy_((left.T @ self.left).square() @ self.square @ (self.right.T @ right).square())
        self.left.copy_(left)
        self.right.copy_(right)

    def forward(self, gradient: Tensor) -> Tensor:
        """The direction of the next step."""
        left, right = self.left, self.right
        self.square.lerp_((left.T @ gradient @ right).square_(), 1 - MEMORY)
        return left @ (left.T @ self.mean @ right).div_(self.square.sqrt().add_(1e-8)) @ right.T
