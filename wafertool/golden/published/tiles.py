"""A wafer cut into square patches, each for training, for validation, or left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from wafertool.compute.blocks import blocks_of, map_blocks
from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.golden.published.palette import COLOURS, fit_palette, nearest
from wafertool.io.provenance import new_record
from wafertool.registration.alignment import Aligned

LEFT_OUT, TRAINING, VALIDATION = range(3)
TILE_PX = 64
GROUP_PX = 256  # neighbours are alike, so the patches within this go to the same side of the split
VALIDATION_SHARE = 0.3


@dataclass(frozen=True)
class Tiling:
    wafer: Aligned
    size: int
    use: np.ndarray  # for each patch: LEFT_OUT, TRAINING or VALIDATION

    def windows(self, use: int) -> list[Window]:
        return [Window.of((1, 1), *cell).scaled(self.size) for cell in np.argwhere(self.use == use).tolist()]

    def holds(self, use: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Whether each of these pixels lies in a patch of that use."""
        beyond = self.use.shape
        return (
            np.pad(self.use, (0, 1))[
                (rows // self.size).clip(max=beyond[0]), (columns // self.size).clip(max=beyond[1])
            ]
            == use
        )


def cut_tiles(wafer: Aligned, size: int = TILE_PX, *, min_variance: float = 0.0, seed: int = 0) -> Tiling:
    """Patches lie wholly in the valid area. `min_variance` is that of their palette indices."""
    grid = Window.of(np.array(wafer.photo.shape[1:]) // size)
    palette = fit_palette([(wafer.photo, wafer.alignment.valid)], COLOURS, seed) if min_variance else None
    blocks, kept = grid.blocks(max(1, 512 // size)) if grid else [], np.zeros(grid.shape, bool)
    judge = partial(_worth_keeping, wafer, size, palette, min_variance)
    for block, own in zip(blocks, map_blocks(judge, blocks, "Tiling"), strict=True):
        kept[block.index] = own
    rows, columns = np.nonzero(kept)
    per_group = max(1, GROUP_PX // size)
    groups, group_of = np.unique(rows // per_group * grid.right + columns // per_group, return_inverse=True)
    if len(groups) < 2:
        raise WafertoolError(
            f"{wafer.photo.name}: too few patches of {size} px are left to split into training and validation. "
            "Use a larger photo, a smaller --size or a lower --min-variance."
        )
    order = np.random.default_rng(seed).permutation(len(groups))
    reached = np.cumsum(np.bincount(group_of)[order]) / len(rows)
    validating = order[: 1 + np.abs(reached[:-1] - VALIDATION_SHARE).argmin()]
    use = np.zeros(grid.shape, np.uint8)
    use[kept] = np.where(np.isin(group_of, validating), VALIDATION, TRAINING)
    return Tiling(wafer, size, use)


def _worth_keeping(
    wafer: Aligned, size: int, palette: np.ndarray | None, min_variance: float, block: Window
) -> np.ndarray:
    window, by_tile = block.scaled(size), (block.shape[0], size, block.shape[1], size)
    kept = wafer.alignment.valid(window).reshape(by_tile).min(axis=(1, 3))
    if palette is not None and kept.any():
        indices = nearest(wafer.photo.read(window), palette).reshape(by_tile)
        kept &= indices.var(axis=(1, 3), dtype=np.float32) >= min_variance
    return kept


def tile(aligned: Path, output: Path, *, size: int = TILE_PX, min_variance: float = 0.0, seed: int = 0) -> Path:
    """Write the split as an image with one pixel a patch. The patches' own pixels stay in the sources."""
    from wafertool.io.artifacts import check_image_output, writing_artifact
    from wafertool.registration.aligned import open_aligned

    check_image_output(output)
    wafer = open_aligned(aligned)
    use = cut_tiles(wafer, size, min_variance=min_variance, seed=seed).use
    options = {"size": size, "min_variance": min_variance, "seed": seed}
    record = new_record("tiles", output, {"aligned": aligned, **wafer.sources}, options)
    counts = np.bincount(use.ravel(), minlength=3).tolist()
    record["patches"] = dict(zip(("left_out", "training", "validation"), counts, strict=True))
    with writing_artifact(output, record, use.shape, np.uint8, None) as targets:
        for block in blocks_of(Window.of(use.shape)):
            targets["image"].write(block, use[block.index])
    return output


def open_tiles(path: Path) -> Tiling:
    from wafertool.io.artifacts import open_artifact
    from wafertool.registration.aligned import open_aligned

    tiles = open_artifact(path, "tiles")
    return Tiling(open_aligned(tiles.source("aligned")), tiles.record["options"]["size"], tiles.image.read()[0])


class Epochs:
    """The training patches in batches, shuffled anew each epoch. Only a pool of them is in memory at a time."""

    POOL_BYTES = 512 << 20

    def __init__(self, patches: Sequence[tuple[Aligned, Window]], batch: int, seed: int) -> None:
        self.patches, self.batch, self.seed = patches, min(batch, len(patches)), seed
        wafer, window = patches[0]
        patch_bytes = np.prod(window.shape) * (len(wafer.layers) + wafer.photo.shape[0] * wafer.photo.dtype.itemsize)
        self.steps = len(patches) // self.batch  # of an epoch
        self.pool_steps = max(1, self.POOL_BYTES // int(patch_bytes) // self.batch)
        self._held: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Coverage (batch, layer, y, x) and photo (batch, channel, y, x)."""
        epoch, step = divmod(index, self.steps)
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.patches))
        chosen = order[step * self.batch :][: self.batch].tolist()
        if not all(each in self._held for each in chosen):
            pool = order[step * self.batch :][: self.pool_steps * self.batch]
            self._held = {each: self._held[each] for each in pool.tolist() if each in self._held}
            wanted = sorted(set(pool.tolist()) - set(self._held))  # in the order in which they are stored
            read = map_blocks(_read, [self.patches[each] for each in wanted], "Reading")
            self._held.update(zip(wanted, read, strict=True))
        coverage, photo = zip(*(self._held[each] for each in chosen), strict=True)
        return np.stack(coverage), np.stack(photo)


def _read(patch: tuple[Aligned, Window]) -> tuple[np.ndarray, np.ndarray]:
    wafer, window = patch
    return wafer.coverage.read(window), wafer.photo.read(window)


def training_patches(tilings: Sequence[Tiling]) -> list[tuple[Aligned, Window]]:
    return [(tiling.wafer, window) for tiling in tilings for window in tiling.windows(TRAINING)]
