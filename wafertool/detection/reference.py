"""What a photo is compared with."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from wafertool.geometry.windows import Window
from wafertool.io.raster import Raster


@dataclass(frozen=True)
class ExpectedImage:
    """Float32, in the photo's own values."""

    mean: np.ndarray  # (channel, y, x)
    sigma: np.ndarray  # (y, x)
    valid: np.ndarray  # bool (y, x)


class Reference(Protocol):
    def read(self, window: Window) -> ExpectedImage:
        """Nothing beyond the photo is valid."""


@dataclass(frozen=True)
class StoredReference:
    mean: Raster
    sigma: Raster  # 0 where it is not valid

    def read(self, window: Window) -> ExpectedImage:
        sigma = np.zeros(window.shape, np.float32)
        if part := window & self.sigma.window:
            sigma[part.within(window)] = self.sigma.read(part)[0]
        return ExpectedImage(self.mean.read(window).astype(np.float32), sigma, sigma > 0)
