"""The published model of visual attention (Beuth et al., 2020), which looks at a chip's four streets in turn.

Every layer follows τ dr/dt = target - r. The names are those of the brain areas that the layers stand for.
"""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wafertool.compute.devices import as_floats

PICTURE_PX, SKETCH_PX, POOLING, GABOR_PX = 500, 110, 10, 15
CELLS = PICTURE_PX // POOLING
SKETCH_WIDTHS_PX = (14, 24, 40)
TAU_MS, SACCADE_TAU_MS, PATIENCE_MS, SACCADE_RATE = 10, 65, 600, 0.8
FIXATIONS = 4


def usual_sketches() -> list[np.ndarray]:
    """Twelve straight streets: of three widths, dark and bright, across and down."""
    offset = np.abs(np.arange(SKETCH_PX, dtype=np.float32) + 0.5 - SKETCH_PX / 2)
    bands = [np.tile((offset < width / 2).astype(np.float32), (SKETCH_PX, 1)) for width in SKETCH_WIDTHS_PX]
    return [np.ascontiguousarray(turned) for band in bands for toned in (band, 1 - band) for turned in (toned, toned.T)]


def usual_suppression() -> np.ndarray:
    """Against the chip's interior, and against the corners, where the streets' crossings would draw the eye."""
    y, x = np.abs((np.indices((CELLS, CELLS)) + 0.5) / CELLS - 0.5)
    return np.where((np.maximum(x, y) < 0.25) | (np.minimum(x, y) > 0.1), -0.25, 0.25).astype(np.float32)


class Attention:
    def __init__(self, sketches: Sequence[np.ndarray], suppression: np.ndarray, device: torch.device) -> None:
        """Sketches are grey pictures of a street. `suppression` lies in ±0.25, and is stretched over the picture."""
        self.device = device
        self.suppression = as_floats(cv2.resize(suppression, (CELLS, CELLS), interpolation=cv2.INTER_AREA), device)
        templates = self._v1(sketches, SKETCH_PX)
        self.templates = templates / (templates.square().sum((1, 2, 3), keepdim=True) + 1e-9)
        surround, reach = _gaussian(11, 9, 4, 3), _gaussian(41, 31, 4, 3) - 0.35
        self.surround = _as_matrix((1 - surround**0.125).clamp(min=0)).to(device)
        self.excitation, self.inhibition = (_as_matrix(each.clamp(min=0)).to(device) for each in (reach, -reach))
        self.depths = 0.93 ** torch.arange(6, device=device)[:, None, None]

    @torch.inference_mode()
    def fixations(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """(picture, fixation, x and y) as shares of each picture; NaN where nothing drew the eye in time."""
        drive = F.conv2d(self._v1(pictures, PICTURE_PX), self.templates, padding="same").clamp(min=0)
        drive /= drive.amax((1, 2, 3), keepdim=True) + 1e-9
        novelty = torch.full((len(drive), CELLS, CELLS), 0.25, device=self.device)  # what inhibition of return leaves
        y, x = as_floats(np.indices((CELLS, CELLS)), self.device)
        places = []
        for _ in range(FIXATIONS):
            cell = self._look(drive, 1 + 2 * torch.minimum(self.suppression, novelty))
            place = torch.stack([cell % CELLS, cell // CELLS], dim=1).float().masked_fill(cell[:, None] < 0, torch.nan)
            distance = (x - place[:, :1, None]) ** 2 + (y - place[:, 1:, None]) ** 2
            novelty -= 0.75 * torch.exp(-distance / (2 * (CELLS / 6) ** 2)).nan_to_num()
            places.append((place + 0.5) / CELLS)
        return torch.stack(places, dim=1).cpu().numpy()

    def _v1(self, pictures: Sequence[np.ndarray], side: int) -> Tensor:
        """Edges in eight directions, pooled."""
        sized = np.stack([cv2.resize(each, (side, side), interpolation=cv2.INTER_AREA) for each in pictures])
        low, high = np.quantile(sized[:, ::2, ::2], [0.01, 0.99], axis=(1, 2))[..., None, None]
        batch = as_floats(((sized - low) / (high - low + 1e-9)).clip(0, 1), self.device)[:, None]
        edges = F.conv2d(F.pad(batch, [GABOR_PX // 2] * 4, "replicate"), _gabors().to(self.device))
        pool = _lanczos(side).to(self.device)
        return (pool @ torch.cat([edges, -edges], dim=1).clamp(0, 1) @ pool.T).clamp(1e-6, 1) ** 2.5

    def _look(self, drive: Tensor, bias: Tensor) -> Tensor:
        """Run until each picture's eye moves, and return the cell that it moves to; -1 if it never does."""
        chosen = torch.full((len(drive),), -1, device=self.device)
        waiting, bias = torch.arange(len(drive), device=self.device), bias.flatten(1)
        layer4, layer23 = torch.zeros_like(drive), torch.zeros_like(drive)
        visual, movement, plans = torch.zeros_like(bias), torch.zeros_like(bias), bias.new_zeros(len(bias), 6, CELLS**2)
        for _ in range(PATIENCE_MS):
            plan = plans.mean(dim=1)
            gain = 1 + 3 * plan.view(-1, 1, CELLS, CELLS) + layer23
            rivalry = 0.3 * (plan @ self.surround).view(-1, 1, CELLS, CELLS)
            pooled = (
                2.75 * (16 * _blurred(layer4.clamp(min=1e-4).square_().square_().square_())).sqrt().sqrt()
            )  # all templates are sought
            salience = (layer23.amax(dim=1).flatten(1) * bias).clamp(0, 1)
            excited, inhibited = (0.6 * self.depths * (visual @ each) for each in (self.excitation, self.inhibition))

            layer4.lerp_(1.066 * drive * gain / (0.4 + drive * (gain + rivalry)), 1 / TAU_MS)
            layer23.lerp_((1.55 * pooled / (1 + pooled)).clamp(0, 1), 1 / TAU_MS)
            visual.lerp_((7 * 1.1 * salience / (salience + 0.1) - 6).clamp(min=0), 1 / TAU_MS)
            plans.lerp_((0.2 * excited + 0.8 * (excited - inhibited).clamp(0, 1)).transpose(0, 1), 1 / TAU_MS)
            movement.lerp_(plan - 0.3 * plan.amax(dim=1, keepdim=True), 1 / SACCADE_TAU_MS).clamp_(min=0)

            rate, cell = movement.max(dim=1)
            if (moved := rate > SACCADE_RATE).any():
                chosen[waiting[moved]] = cell[moved]
                if moved.all():
                    break
                waiting, drive, bias, layer4, layer23, visual, movement, plans = (
                    each[~moved] for each in (waiting, drive, bias, layer4, layer23, visual, movement, plans)
                )
        return chosen


def _gaussian(width: int, height: int, sigma_x: float, sigma_y: float) -> Tensor:
    x, y = torch.arange(width) - width // 2, torch.arange(height)[:, None] - height // 2
    return torch.exp(-((x / sigma_x) ** 2 + (y / sigma_y) ** 2) / 2)


def _blurred(planes: Tensor) -> Tensor:
    """By a 3 × 3 Gaussian of σ 1 and peak 1."""
    padded, side = F.pad(planes, [1] * 4), np.exp(-0.5)
    rows = padded[..., 1:-1, :] + side * (padded[..., :-2, :] + padded[..., 2:, :])
    return rows[..., 1:-1] + side * (rows[..., :-2] + rows[..., 2:])


def _as_matrix(kernel: Tensor) -> Tensor:
    """A convolution over the cells as a matrix, which is far quicker for kernels this wide."""
    height, width = kernel.shape
    wide = F.pad(kernel, [CELLS - 1 - width // 2] * 2 + [CELLS - 1 - height // 2] * 2)
    apart = torch.arange(CELLS)[:, None] - torch.arange(CELLS) + CELLS - 1
    return wide[apart[:, None, :, None], apart[None, :, None, :]].reshape(CELLS**2, CELLS**2)


@cache
def _gabors() -> Tensor:
    """Odd filters for four directions. The other four are their negatives."""
    size, sigma = (GABOR_PX, GABOR_PX), GABOR_PX / 4
    kernels = np.stack([cv2.getGaborKernel(size, sigma, k * np.pi / 4, GABOR_PX, 0.25, np.pi / 2) for k in range(4)])
    return torch.from_numpy(3 * kernels / kernels.clip(0).sum((1, 2), keepdims=True)).float()[:, None]


@cache
def _lanczos(side: int) -> Tensor:
    apart = (torch.arange(side) + 0.5) / POOLING - torch.arange(side // POOLING)[:, None] - 0.5
    weights = apart.sinc() * (apart / 3).sinc() * (apart.abs() < 3)
    return weights / weights.sum(dim=1, keepdim=True)
