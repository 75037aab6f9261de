"""What every network from layout to picture offers, whatever its architecture."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

MARGIN_PX = 16  # of layout around a training patch


@dataclass(frozen=True)
class Drawing:
    """In standardised units, in which the background is 0 and the range of brightness is 4."""

    colour: Tensor  # (channel, y, x)
    spread: Tensor  # (y, x)
    surprise: Callable[[Tensor], Tensor] | None = None  # from true palette indices to -ln of their probability


class Painter(nn.Module, ABC):
    arch: ClassVar[str]
    # Tiles that start on multiples of `grid_px`, and see `margin_px` of layout all round, join without a seam.
    margin_px: int
    grid_px: int
    tile_px: int  # the quickest on a CPU

    @property
    def settings(self) -> dict[str, Any]:
        """What the constructor takes after the counts of layers and channels."""
        return {}

    @property
    def palette(self) -> Tensor | None:
        """(colour, channel), if the network chooses among fixed colours."""
        return None

    @abstractmethod
    def draw(self, coverage: np.ndarray, device: torch.device) -> Drawing:
        """`coverage` is uint8 (layer, y, x), and `margin_px` wider all round than the result."""

    @abstractmethod
    def colours(self, coverage: Tensor) -> Tensor:
        """From patches (layer, batch, y, x) to (batch, channel, y, x), less MARGIN_PX all round."""

    @abstractmethod
    def scale_colours(self, factors: Tensor) -> None: ...
