"""One pass over the photo and its reference, which leaves a few sums for each small cell."""

from dataclasses import dataclass
from functools import partial
from itertools import islice

import cv2
import numpy as np

from wafertool.compute.blocks import FEW, blocks_of, map_blocks
from wafertool.detection.reference import Reference
from wafertool.geometry.windows import Window
from wafertool.io.raster import Raster
from wafertool.registration.alignment import Seams

CELL_PX = 16
CLIPPED_FRACTION = 0.98  # of the white level
LINE_SIGMAS = 3.0


@dataclass(frozen=True)
class IntensityRange:
    """In the photo's own values."""

    white: float  # the greatest value of its bit depth
    bright: float  # the reference's brightest material
    unit: float  # a quarter of the reference's range
    background_sigma: float = np.inf  # that of its quietest material

    @property
    def pedestal(self) -> float:
        """Added to both images before their ratio is taken, so that it is stable where they are near black."""
        return 0.1 * self.bright


@dataclass(frozen=True)
class CellStatistics:
    """Means over cells, shaped (y, x) or (channel, y, x). Invalid pixels count as 0."""

    weight: np.ndarray  # of `gain`, by channel
    weighted_gain: np.ndarray
    valid: np.ndarray
    photo: np.ndarray  # brightness
    expected: np.ndarray
    clipped: np.ndarray  # the fraction that is saturated where the reference is far from it
    pattern_energy: np.ndarray  # the reference's squared gradient, in squared units
    pattern_product: np.ndarray  # its product with the photo's gradient

    @property
    def gain(self) -> np.ndarray:
        return (self.weighted_gain + 1e-6) / (self.weight + 1e-6)


@dataclass(frozen=True)
class PhotoStatistics:
    cells: CellStatistics
    fields: dict[Window, CellStatistics]  # for each stitched field, from its own pixels alone
    line_rows: np.ndarray  # indices of the rows that are a burned-in line, such as a crosshair or a gap between tiles
    line_columns: np.ndarray


def estimate_intensity_range(reference: Reference, window: Window, white: float) -> IntensityRange:
    blocks = window.blocks(256)
    samples = (reference.read(blocks[index]) for index in np.random.default_rng(0).permutation(len(blocks)))
    valid_samples = list(islice((each for each in samples if each.valid.any()), 96))
    values = np.concatenate([[], *(each.mean[:, ::3, ::3][:, each.valid[::3, ::3]].ravel() for each in valid_samples)])
    dark, bright = np.quantile(values, [0.002, 0.998]).tolist() if len(values) else (0.0, white)
    bright = max(bright, 1e-3 * white)
    white = white if bright <= white else 2 * bright  # a float image that exceeds its white level is not clipped
    sigmas = np.concatenate([[np.inf], *(each.sigma[::3, ::3][each.valid[::3, ::3]] for each in valid_samples)])
    background_sigma = float(np.quantile(sigmas, 0.2, method="lower"))
    return IntensityRange(white, bright, max(bright - dark, 0.4 * bright) / 4, background_sigma)


def measure_photo(photo: Raster, reference: Reference, seams: Seams, intensity: IntensityRange) -> PhotoStatistics:
    fields, channel_count = seams.fields(photo.window), photo.shape[0]
    sums = {field: np.zeros((2 * channel_count + 6, *field.cells(CELL_PX).shape), np.float32) for field in fields}
    row_votes, column_votes = (np.zeros((3, size)) for size in photo.shape[1:])
    parts = [part for block in blocks_of(photo.window) for part in seams.fields(block)]
    measured = map_blocks(partial(_measure_part, photo, reference, intensity), parts, "Comparing", threads_help=FEW)
    for part, result in zip(parts, measured, strict=True):
        if result:
            field = fields[int(seams.field_index(part.centre_xy))]
            sums[field][part.cells(CELL_PX).within(field.cells(CELL_PX))] = result[0]
            row_votes[:, part.top : part.bottom] += result[1]
            column_votes[:, part.left : part.right] += result[2]
    total = np.zeros((2 * channel_count + 6, *photo.window.cells(CELL_PX).shape), np.float32)
    for field, field_sums in sums.items():
        total[field.cells(CELL_PX).index] += field_sums

    def unpack(planes: np.ndarray) -> CellStatistics:
        return CellStatistics(planes[:channel_count], planes[channel_count:-6], *planes[-6:])

    by_field = {field: unpack(field_sums) for field, field_sums in sums.items()}
    return PhotoStatistics(unpack(total), by_field, _select_lines(row_votes), _select_lines(column_votes))


def _measure_part(
    photo: Raster, reference: Reference, intensity: IntensityRange, part: Window
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the planes of `CellStatistics`, and the line votes of the part's rows and of its columns."""
    window = part.cells(CELL_PX).scaled(CELL_PX)
    padded = window.grown(4)
    expected, inner = reference.read(padded), window.within(padded)
    valid = np.zeros(window.shape, np.float32)
    valid[part.within(window)] = expected.valid[part.within(padded)]
    if not valid.any():
        return None
    observed = photo.read(padded).astype(np.float32)
    photo_grey, expected_grey = observed.mean(axis=0), expected.mean.mean(axis=0)
    energy, product = np.zeros((2, *window.shape), np.float32)
    for order in ((1, 0), (0, 1)):
        a, b = (
            cv2.Sobel(each, -1, *order, scale=1 / 8 / intensity.unit)[inner] for each in (expected_grey, photo_grey)
        )
        cv2.accumulateProduct(a * valid, a, energy)
        cv2.accumulateProduct(a * valid, b, product)
    limit = CLIPPED_FRACTION * intensity.white
    clipped = (photo_grey[inner] >= limit) & (expected_grey[inner] < 0.85 * limit)
    planes = [valid, photo_grey[inner] * valid, expected_grey[inner] * valid, clipped * valid, energy, product]
    observed, mean, sigma = (each[inner][..., ::2, ::2] for each in (observed, expected.mean, expected.sigma))
    weight, weighted_gain = _estimate_gain(observed, mean, sigma, valid[::2, ::2], intensity)
    sums = np.concatenate([weight, weighted_gain, _average_cells(np.stack(planes), CELL_PX)])
    images = np.stack(
        [photo_grey, photo_grey - expected_grey, np.where(expected.valid, LINE_SIGMAS * expected.sigma, np.inf)]
    )
    rows = _count_line_votes(images, part.within(padded)[1:])
    return sums, rows, _count_line_votes(images.swapaxes(1, 2), part.within(padded)[:0:-1])


def _average_cells(planes: np.ndarray, side: int) -> np.ndarray:
    size = planes.shape[2] // side, planes.shape[1] // side
    return np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes])


def _estimate_gain(
    observed: np.ndarray, mean: np.ndarray, sigma: np.ndarray, valid: np.ndarray, intensity: IntensityRange
) -> tuple[np.ndarray, np.ndarray]:
    """IRLS with Cauchy weights, on images of half the resolution. Return the weight and weight × gain."""
    side, limit = CELL_PX // 2, CLIPPED_FRACTION * intensity.white
    precision = valid / (sigma * sigma + np.float32((0.005 * intensity.bright) ** 2))
    x, y = mean + np.float32(intensity.pedestal), observed + np.float32(intensity.pedestal)
    weighted_x = x * precision * np.where(observed < limit, np.float32(1), np.float32(0.02))
    squared, crossed = weighted_x * x, weighted_x * y
    weight, weighted_gain = _average_cells(squared, side), _average_cells(crossed, side)
    for _ in range(2):
        gain = ((weighted_gain + 1e-6) / (weight + 1e-6)).repeat(side, axis=1).repeat(side, axis=2)
        robust_weight = 1 / (1 + np.square(y - gain * x).mean(axis=0) * precision / 6)
        weight, weighted_gain = (_average_cells(each * robust_weight, side) for each in (squared, crossed))
    return weight, weighted_gain


def _count_line_votes(images: np.ndarray, index: tuple[slice, ...]) -> np.ndarray:
    """For each row of `index`: its valid pixels, and those that are brighter, or darker, than both rows 3 px away.

    `images` are the photo, the residual and the limit. The line must be in both, or a missing wire would count.
    """
    rows, columns = index[0], slice(index[1].start, index[1].stop, 4)
    centre, limit = images[:2, rows, columns], images[2, rows, columns]
    steps = np.concatenate(
        [centre - images[:2, rows.start + offset : rows.stop + offset, columns] for offset in (-3, 3)]
    )
    return np.sum([np.isfinite(limit), steps.min(axis=0) > limit, steps.max(axis=0) < -limit], axis=2)


def _select_lines(votes: np.ndarray) -> np.ndarray:
    """No defect follows one row of pixels across most of the photo. JPEG rings in the rows next to such a line."""
    is_line = (votes[1:].max(axis=0) > 0.5 * votes[0]) & (votes[0] >= max(100, 0.5 * votes[0].max()))
    return np.flatnonzero(np.convolve(is_line, np.ones(3), "same"))
