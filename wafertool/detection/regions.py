"""From a score map to its anomalous regions, one for each physical defect, in any order of blocks."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from wafertool.compute.blocks import FEW, blocks_of, map_blocks
from wafertool.geometry.windows import Window
from wafertool.io.raster import Raster

CELL_PX = 4  # pixels are gathered into cells, which are then linked
LOW_THRESHOLD_FRACTION, NOISE_SCORE = 0.6, 5.0
LINK_CELLS = 2.3
MAX_GAP_CELLS = 16
CLUSTER_GAP_CELLS, MIN_CLUSTER_PIECES = 5, 6


@dataclass(frozen=True)
class Regions:
    """One row a region, worst first."""

    centre: np.ndarray  # x, y
    box: np.ndarray  # x0, y0, x1, y1, ends excluded
    area: np.ndarray  # px
    score: np.ndarray  # the greatest
    points: list[np.ndarray]  # x, y of a position in each cell of it
    compared_px: int

    def __len__(self) -> int:
        return len(self.area)


def compute_low_threshold(threshold: float) -> float:
    """A defect reaches as far as the score stays above this. Down in the noise, all defects would run together."""
    return max(LOW_THRESHOLD_FRACTION * threshold, min(threshold, NOISE_SCORE))


def find_regions(score: Raster, threshold: float) -> Regions:
    parts = list(
        map_blocks(
            partial(_summarize_cells, score, compute_low_threshold(threshold)),
            blocks_of(score.window),
            "Listing",
            threads_help=FEW,
        )
    )
    cells = np.concatenate([cells for cells, _ in parts])
    cells = cells[np.lexsort((cells[:, X0] // CELL_PX, cells[:, Y0] // CELL_PX))]
    grid_index = cells[:, [X0, Y0]] // CELL_PX
    label = _label_components(KDTree(grid_index).query_pairs(LINK_CELLS, output_type="ndarray"), len(cells))
    seeded = _merge_groups(cells, label)[label, PEAK] >= threshold
    cells, grid_index, label = cells[seeded], grid_index[seeded], np.unique(label[seeded], return_inverse=True)[1]
    pieces = _merge_groups(cells, label)
    region_of = _label_components(_list_fragment_pairs(pieces, grid_index, label, threshold), len(pieces))
    regions, owner = _merge_groups(pieces, region_of), region_of[label]
    middles = (cells[:, [X0, Y0]] + cells[:, [X1, Y1]] + 1)[np.argsort(owner, kind="stable")] / 2
    points = np.split(middles, np.cumsum(np.bincount(owner))[:-1])
    order = np.argsort(-regions[:, PEAK], kind="stable")
    regions = regions[order]
    centre = regions[:, [SUM_X, SUM_Y]] / regions[:, [MASS]] + 0.5
    box = regions[:, [X0, Y0, X1, Y1]].astype(int) + np.array([0, 0, 1, 1])
    return Regions(
        centre,
        box,
        regions[:, AREA].astype(int),
        regions[:, PEAK],
        [points[i] for i in order],
        sum(count for _, count in parts),
    )


# A group of pixels is a row of these. The first four add up, the next two take the least, the rest the greatest.
AREA, MASS, SUM_X, SUM_Y, X0, Y0, X1, Y1, PEAK = range(9)


def _summarize_cells(score: Raster, level: float, block: Window) -> tuple[np.ndarray, int]:
    values = score.read(block)[0]
    y, x = np.divmod(np.flatnonzero(values >= level), block.shape[1])
    peak, y, x = values[y, x], y + block.top, x + block.left
    # The strongest part sets the centre. Whole numbers add up alike in any order.
    mass = np.rint(np.minimum(peak / level, 1e3) ** 2 * 8 - 7)
    pixels = np.column_stack([np.ones(len(x)), mass, mass * x, mass * y, x, y, x, y, peak])
    label = np.unique(y // CELL_PX * score.shape[2] + x // CELL_PX, return_inverse=True)[1]
    return _merge_groups(pixels, label), values.size - int(np.count_nonzero(np.isnan(values)))


def _merge_groups(groups: np.ndarray, label: np.ndarray) -> np.ndarray:
    if not len(groups):
        return groups
    order = np.argsort(label, kind="stable")
    groups, starts = groups[order], np.flatnonzero(np.diff(label[order], prepend=-1))
    columns = (np.add, groups[:, :X0]), (np.minimum, groups[:, X0:X1]), (np.maximum, groups[:, X1:])
    return np.hstack([combine.reduceat(values, starts) for combine, values in columns])


def _label_components(pairs: np.ndarray, count: int) -> np.ndarray:
    links = sparse.coo_array((np.ones(len(pairs), bool), pairs.T), shape=(count, count))
    return connected_components(links, directed=False)[1]


def _list_fragment_pairs(pieces: np.ndarray, grid_index: np.ndarray, label: np.ndarray, threshold: float) -> np.ndarray:
    """Pairs of pieces whose gap is small beside their lengths, as in a broken scratch or a faint stain."""
    length = np.hypot(pieces[:, X1] - pieces[:, X0], pieces[:, Y1] - pieces[:, Y0]) / CELL_PX
    # Every other cell is enough to measure a gap by, and spares the inside of a large stain.
    _, selected_indices = np.unique(np.column_stack([grid_index // 2, label]), axis=0, return_index=True)
    grid_index, label = grid_index[selected_indices], label[selected_indices]
    is_border = KDTree(grid_index).query_ball_point(grid_index, 3, return_length=True) < 9
    grid_index, label = grid_index[is_border], label[is_border]
    pairs = KDTree(grid_index).query_pairs(MAX_GAP_CELLS, output_type="ndarray")
    pairs = pairs[label[pairs[:, 0]] != label[pairs[:, 1]]]
    gap, lengths = np.linalg.norm(grid_index[pairs[:, 0]] - grid_index[pairs[:, 1]], axis=1), length[label[pairs]]
    close = gap <= 2 + np.minimum(0.7 * lengths.min(axis=1), 0.5 * lengths.max(axis=1))
    # A clear, compact blob is no fragment.
    is_compact = (pieces[:, AREA] > 0.2 * (CELL_PX * length) ** 2) & (pieces[:, PEAK] > 2.5 * threshold)
    # Many pieces in a dense chain are one structure, such as a row of pads or dummy fill that the layout lacks.
    cluster = _label_components(label[pairs[gap <= CLUSTER_GAP_CELLS]], len(pieces))
    is_clustered = (gap <= CLUSTER_GAP_CELLS) & (
        np.bincount(cluster)[cluster[label[pairs[:, 0]]]] >= MIN_CLUSTER_PIECES
    )
    return label[pairs[is_clustered | (close & ~is_compact[label[pairs]].any(axis=1))]]
