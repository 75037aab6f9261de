"""The grid of dies."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class DieGrid:
    """All in the layout's µm, as x and y."""

    pitch_um: tuple[float, float]
    origin_um: tuple[float, float]  # the lower left corner of die 0, 0
    centre_um: tuple[float, float]  # of the wafer

    def index(self, points_um: np.ndarray) -> np.ndarray:
        return np.floor((points_um - self.origin_um) / self.pitch_um).astype(int)

    def corner(self, index: np.ndarray) -> np.ndarray:
        return self.origin_um + index * np.array(self.pitch_um)
