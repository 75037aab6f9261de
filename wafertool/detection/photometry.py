"""The gain between the photo and its reference: exposure, vignetting and film colour, smooth in each field."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from wafertool.compute.blocks import FEW, map_blocks
from wafertool.detection.cell_statistics import CELL_PX, CellStatistics, PhotoStatistics
from wafertool.geometry.windows import Window
from wafertool.imaging.surfaces import fit_robust_surface

GAIN_SIGMA_CELLS = 2.5


@dataclass(frozen=True)
class PhotometricCorrection:
    gains: dict[Window, np.ndarray]  # for each stitched field: (channel, y, x) over its cells and one more all round

    def compute_gain(self, window: Window) -> np.ndarray:
        """Return float32 (channel, y, x), interpolated bilinearly within each field, and 1 beyond the photo."""
        gain = np.ones((len(next(iter(self.gains.values()))), *window.shape), np.float32)
        for field, cell_gains in self.gains.items():
            if part := field & window:
                cells = part.cells(CELL_PX).grown(1)
                for channel, coarse in zip(gain, cell_gains[cells.within(field.cells(CELL_PX).grown(1))], strict=True):
                    fine = cv2.resize(coarse, cells.scaled(CELL_PX).shape[::-1], interpolation=cv2.INTER_LINEAR)
                    channel[part.within(window)] = fine[part.within(cells.scaled(CELL_PX))]
        return gain


def fit_photometry(
    statistics: PhotoStatistics, usable: np.ndarray, stain_log_gain: np.ndarray
) -> PhotometricCorrection:
    """`usable` is a mask of the photo's cells. The stains, (channel, y, x) over them, are left in the residual."""
    weight = statistics.cells.weight.mean(axis=0)
    fit = partial(_fit_field, float(np.median(weight[usable])))
    tasks = [
        (cells, usable[field.cells(CELL_PX).index], stain_log_gain[field.cells(CELL_PX).index])
        for field, cells in statistics.fields.items()
    ]
    return PhotometricCorrection(
        dict(zip(statistics.fields, map_blocks(fit, tasks, "Fitting", threads_help=FEW), strict=True))
    )


def _fit_field(median_weight: float, task: tuple[CellStatistics, np.ndarray, np.ndarray]) -> np.ndarray:
    cells, usable, stain_log_gain = task
    gain = np.pad(cells.gain * np.exp(-stain_log_gain), ((0, 0), (1, 1), (1, 1)))
    weight = np.pad(np.minimum(cells.weight.mean(axis=0) / median_weight, 1) * usable, 1)
    return fit_robust_surface(gain, weight, GAIN_SIGMA_CELLS).clip(0.2, 5)
