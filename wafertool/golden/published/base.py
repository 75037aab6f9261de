"""What the published networks share: binary layers in, and a picture in 0 to 1 or a choice of colour out."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from wafertool.compute.devices import quick_math
from wafertool.golden.painter import MARGIN_PX, Drawing, Painter


def signs(coverage: Tensor) -> Tensor:
    """(batch, layer, y, x) as +1 where a layer covers most of the pixel, and -1 elsewhere."""
    return torch.where(coverage > 127, 1.0, -1.0).contiguous(memory_format=torch.channels_last)


class Published(Painter):
    def __init__(self, channels: int, colours: int = 0) -> None:
        super().__init__()
        # These take a picture to standardised units. None of the networks predicts a spread, so one serves all pixels.
        self.gain, self.offset = nn.Buffer(torch.ones(channels)), nn.Buffer(torch.zeros(channels))
        self.spread = nn.Buffer(torch.ones(1))
        self.choices = nn.Buffer(torch.zeros(colours, channels))  # the palette, in 0 to 1

    @abstractmethod
    def forward(self, layers: Tensor) -> Tensor:
        """From signs to a picture (batch, channel, y, x); or, with a palette, to logits (batch, colour, y, x)."""

    @property
    def palette(self) -> Tensor | None:
        return self.choices * self.gain + self.offset if len(self.choices) else None

    def draw(self, coverage: np.ndarray, device: torch.device) -> Drawing:
        output = self._output(torch.from_numpy(coverage).to(device)[None], self.margin_px)
        colour = self._standardised(output)[0]

        def surprise(indices: Tensor) -> Tensor:
            return nn.functional.cross_entropy(output.float(), indices[None].long(), reduction="none")[0]

        return Drawing(colour, self.spread.repeat(colour.shape[1:]), surprise if len(self.choices) else None)

    def colours(self, coverage: Tensor) -> Tensor:
        return self._standardised(self._output(coverage.transpose(0, 1), MARGIN_PX))

    def scale_colours(self, factors: Tensor) -> None:
        self.gain.mul_(factors)
        self.offset.mul_(factors)

    def _output(self, coverage: Tensor, margin: int) -> Tensor:
        with quick_math(coverage.device):
            return self(signs(coverage))[..., margin : -margin or None, margin : -margin or None]

    def _standardised(self, output: Tensor) -> Tensor:
        picture = self.choices[output.argmax(dim=1)].permute(0, 3, 1, 2) if len(self.choices) else output.float()
        return picture * self.gain[:, None, None] + self.offset[:, None, None]
