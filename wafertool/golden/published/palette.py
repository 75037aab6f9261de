"""A photo's colours as a short palette, in which near indices are near colours."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from wafertool.compute.blocks import blocks_of, map_blocks, run_blocks, use_one_thread
from wafertool.compute.jit import compiled
from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.io.images import open_image
from wafertool.io.provenance import new_record
from wafertool.io.raster import Raster, Target

COLOURS = 64
SAMPLE_PIXELS, SAMPLE_BLOCKS = 100_000, 400

Valid = Callable[[Window], np.ndarray]


def quantize(photo: Path, output: Path, *, colours: int = COLOURS, seed: int = 0) -> Path:
    """Write each pixel's index in the photo's palette, which the record holds."""
    from wafertool.io.artifacts import check_image_output, writing_artifact

    check_image_output(output)
    image = open_image(photo)
    palette = fit_palette([(image, None)], colours, seed)
    record = new_record("quantized", output, {"photo": photo}, {"colors": colours, "seed": seed})
    record["palette"] = palette.tolist()
    with writing_artifact(output, record, image.shape[1:], np.uint8, image.pixel_size) as targets:
        run_blocks(partial(_write_block, image, palette, targets), blocks_of(image.window), "Quantizing")
    return output


def _write_block(image: Raster, palette: np.ndarray, targets: Mapping[str, Target], block: Window) -> None:
    targets["image"].write(block, nearest(image.read(block), palette))


def fit_palette(photos: Sequence[tuple[Raster, Valid | None]], colours: int, seed: int) -> np.ndarray:
    """(colour, channel), in the photos' own values. It is shorter if they have fewer colours than that."""
    from sklearn.cluster import KMeans

    rng = np.random.default_rng(seed)
    parts: list[np.ndarray] = []
    for photo, valid in photos:
        blocks = photo.window.blocks(256)
        blocks = [blocks[index] for index in np.sort(rng.permutation(len(blocks))[:SAMPLE_BLOCKS])]
        share = min(1, 2 * SAMPLE_PIXELS / len(photos) / sum(np.prod(block.shape) for block in blocks))
        parts += map_blocks(partial(_sample, photo, valid, share, seed), blocks, "Sampling")
    pixels = rng.permutation(np.concatenate(parts))[:SAMPLE_PIXELS]
    distinct, counts = np.unique(pixels[np.isfinite(pixels).all(axis=1)], axis=0, return_counts=True)
    if not len(distinct):
        raise WafertoolError(f"{photos[0][0].name}: has no pixels to take colours from.")
    if len(distinct) > colours:
        with use_one_thread():
            distinct = KMeans(colours, n_init=1, random_state=seed).fit(distinct, sample_weight=counts).cluster_centers_
    return distinct[shortest_tour(distinct)].astype(np.float32)


def _sample(photo: Raster, valid: Valid | None, share: float, seed: int, block: Window) -> np.ndarray:
    chosen = np.random.default_rng([seed, block.top, block.left]).random(block.shape) < share
    return photo.read(block)[:, chosen & valid(block) if valid else chosen].T.astype(np.float32)


def shortest_tour(points: np.ndarray) -> np.ndarray:
    """A short closed tour from the darkest point: nearest neighbours first, then 2-opt."""
    distance, order = cdist(points, points), [int(points.sum(axis=1).argmin())]
    while len(order) < len(points):
        order.append(int(np.where(np.isin(np.arange(len(points)), order), np.inf, distance[order[-1]]).argmin()))
    tour = np.array(order)
    while True:
        following = np.roll(tour, -1)
        legs = distance[tour, following]
        saving = np.triu(
            legs[:, None] + legs - distance[np.ix_(tour, tour)] - distance[np.ix_(following, following)], 2
        )
        first, last = np.unravel_index(saving.argmax(), saving.shape)
        if saving[first, last] <= 1e-9 * legs.sum():
            return tour
        tour[first + 1 : last + 1] = tour[last:first:-1].copy()


def nearest(pixels: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """For (channel, ...), the index of each pixel's nearest colour."""
    flat = np.ascontiguousarray(pixels, np.float32).reshape(len(pixels), -1)
    return _nearest(flat, np.ascontiguousarray(palette, np.float32)).reshape(pixels.shape[1:])


@compiled
def _nearest(pixels: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """The innermost loops run along a stretch of pixels that fits the cache, and so are vectorised."""
    indices = np.zeros(pixels.shape[1], np.uint8)
    for start in range(0, len(indices), 1024):
        stop = min(start + 1024, len(indices))
        least, distance = np.full(stop - start, np.inf, np.float32), np.empty(stop - start, np.float32)
        best = np.zeros(stop - start, np.int32)
        for index in range(len(palette)):
            distance[:] = 0
            for channel in range(len(pixels)):
                row, colour = pixels[channel, start:stop], palette[index, channel]
                for x in range(len(row)):
                    distance[x] += (row[x] - colour) * (row[x] - colour)
            for x in range(len(least)):
                best[x] = np.int32(index) if distance[x] < least[x] else best[x]
                least[x] = min(distance[x], least[x])
        indices[start:stop] = best
    return indices
