"""A bounded sample of patches to train on, weighted toward rare combinations of layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wafertool.compute.blocks import FEW, map_blocks
from wafertool.compute.jit import compiled
from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.golden.degraded_patches import find_clipped_patches
from wafertool.golden.painter import MARGIN_PX
from wafertool.io.depth import white_of
from wafertool.io.raster import ArrayRaster
from wafertool.registration.alignment import Aligned, erode_mask

PATCH_PX = 64
MAX_PATCHES = 1500
KINDS = 1021  # combinations of layers are hashed into this many

Allowed = Callable[[np.ndarray, np.ndarray], np.ndarray] | None  # from pixels' rows and columns to a mask


@dataclass(frozen=True)
class Patches:
    coverage: np.ndarray  # uint8 (layer, patch, y, x), MARGIN_PX wider than the photo on every side
    photo: np.ndarray  # float32 (patch, channel, y, x), as stored
    valid: np.ndarray  # bool (patch, 1, y, x)
    weight: np.ndarray  # how often each should be drawn; sums to 1
    position: np.ndarray  # rows of photo index, cell row and cell column


def sample_patches(
    wafers: Sequence[Aligned], rng: np.random.Generator, count: int = MAX_PATCHES, allowed: Sequence[Allowed] = ()
) -> Patches:
    """`allowed` may narrow the choice on each wafer."""
    places, owners, kinds = [], [], []  # a row for each kind found in each cell
    for index, wafer in enumerate(wafers):
        for found in map_blocks(partial(_census, wafer), wafer.photo.window.blocks(512), "Surveying", threads_help=FEW):
            if allowed and (allows := allowed[index]):
                found = found[allows(*(found[:, :2].T * PATCH_PX + PATCH_PX // 2))]
            places.append(found[:, :2])
            kinds.append(found[:, 2])
            owners.append(np.full(len(found), index))
    kind = np.concatenate(kinds)
    if not len(kind):
        raise WafertoolError(f"{wafers[0].photo.name}: too little of it shows the layout to learn from.")
    cells, cell_of = np.unique(
        np.column_stack([np.concatenate(owners), np.concatenate(places)]), axis=0, return_inverse=True
    )
    # Between treating cells alike and treating kinds alike: the latter would learn a rare kind's defects by heart.
    weight = np.sqrt(np.bincount(cell_of, 1 / np.bincount(kind)[kind]))
    chosen = np.sort(np.argsort(rng.exponential(size=len(cells)) / weight**1.5)[:count])
    weight = weight[chosen] if len(cells) <= count else np.sqrt(weight[chosen])  # choosing has favoured them once

    side, layers, channels = PATCH_PX + 2 * MARGIN_PX, len(wafers[0].layers), wafers[0].photo.shape[0]
    patches = Patches(
        np.empty((layers, len(chosen), side, side), np.uint8),
        np.empty((len(chosen), channels, PATCH_PX, PATCH_PX), np.float32),
        np.empty((len(chosen), 1, PATCH_PX, PATCH_PX), bool),
        weight / weight.sum(),
        cells[chosen],
    )
    for i, patch in enumerate(map_blocks(partial(_cut, wafers), cells[chosen].tolist(), "Sampling")):
        patches.coverage[:, i], patches.photo[i], patches.valid[i] = patch
    coverage = patches.coverage[..., MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX]
    white = white_of(ArrayRaster(patches.photo[:, :, ::4].reshape(1, -1, PATCH_PX).astype(wafers[0].photo.dtype)))
    patches.valid[find_clipped_patches(patches.photo, coverage, patches.position, white)] = False
    return patches


def standard_units(patches: Patches) -> tuple[np.ndarray, float]:
    """The photo's typical colour, and a quarter of its range. With these, bit depth makes no difference."""
    pixels = patches.photo.transpose(1, 0, 2, 3)[..., ::3, ::3][:, patches.valid[:, 0, ::3, ::3]]
    low, level, high = np.quantile(pixels, [0.002, 0.5, 0.998], axis=1)
    return level, float((high - low).max() / 4) or 1.0


def _census(wafer: Aligned, block: Window) -> np.ndarray:
    """Rows of cell row, cell column and kind, for the kinds in each cell of the valid area."""
    valid = wafer.alignment.valid(block)
    found = np.zeros((*block.cells(PATCH_PX).shape, KINDS), bool)
    if valid.any():
        _mark_kinds(wafer.coverage.read(block), valid, found)
    return np.argwhere(found) + np.array([block.top // PATCH_PX, block.left // PATCH_PX, 0])


@compiled
def _mark_kinds(coverage: np.ndarray, valid: np.ndarray, found: np.ndarray) -> None:
    code = np.empty(coverage.shape[2], np.uint32)
    for y in range(1, coverage.shape[1], 3):
        code[:] = 0
        for layer in range(len(coverage)):
            row, salt = coverage[layer, y], np.uint32((layer + 1) ** 3 * 7919)
            for x in range(len(code)):
                code[x] += salt if row[x] > 63 else np.uint32(0)
        for x in range(0, len(code), 2):
            if valid[y, x]:
                found[y // PATCH_PX, x // PATCH_PX, code[x] % KINDS] = True


def _cut(wafers: Sequence[Aligned], cell: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    wafer, window = wafers[cell[0]], Window.of((1, 1), *cell[1:]).scaled(PATCH_PX)
    # One gain serves a patch, so it keeps to one stitched field.
    field = max(wafer.alignment.seams.fields(window & wafer.photo.window), key=lambda part: np.prod(part.shape))
    valid = np.zeros(window.shape, bool)
    valid[field.within(window)] = wafer.alignment.valid(field)
    coverage = wafer.coverage.read(window.grown(MARGIN_PX))
    return coverage, wafer.photo.read(window), erode_mask(valid, 2)
