"""What the wafer's own streets and chip edges usually look like."""

from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np
from scipy import ndimage

from wafertool.compute.blocks import map_blocks
from wafertool.dicing.chips import Chip, evenly
from wafertool.dicing.paths import best_path
from wafertool.dicing.section import Section
from wafertool.dicing.streets import Streets

SAMPLE_CHIPS, ENOUGH_CHIPS = 40, 5
REACH = 2.0  # street widths, on either side of the street's centre
END_PX = 3
SHIFTS = np.arange(-8, 9)  # of the edge, in half pixels
SEAM_COSTS = np.minimum(2.0 * np.arange(len(SHIFTS)), 4)


@dataclass(frozen=True)
class Typical:
    """One side of the chips, with the chip on top. Strips run along the chip, and leave the crossings out."""

    picture: np.ndarray  # the median strip
    uncut: np.ndarray  # the same without its kerf
    width_px: float
    blur_px: float
    kerf: float  # its brightness
    kerf_px: float
    street: float
    noise: float  # of a smoothed strip
    padded: (
        np.ndarray
    )  # for each column, whether the street holds a test pad there, of which the kerf hides more or less
    extremes: np.ndarray  # for each column, the street's usual least and greatest brightness

    @property
    def offsets(self) -> np.ndarray:
        """Each row's distance from the street's centre, as a column."""
        return np.arange(len(self.picture), dtype=np.float32)[:, None] - len(self.picture) // 2

    @cached_property
    def lane(self) -> np.ndarray:
        """The street, without its blurred borders and without its ends, into which the crossing cuts may reach."""
        lane = np.tile(np.abs(self.offsets) <= self.width_px / 2 - self.blur_px, self.picture.shape[1])
        lane[:, :END_PX] = lane[:, -END_PX:] = False
        return lane

    def matched(self, strip: np.ndarray) -> np.ndarray:
        return _matched(strip, self.picture, self.width_px)


def strips_of(streets: Streets, columns: list[int], chip: Chip) -> list[np.ndarray]:
    around, strips = streets.around(chip), []
    for side in range(4):
        section, crossing = streets.sections[side // 2], streets.sections[1 - side // 2]
        strip = around.strip(side, int(REACH * section.width_px), crossing.width_px / 2 + 1, columns[side])
        strips.append(cv2.GaussianBlur(strip, (0, 0), 0.8 * section.blur_px))
    return strips


def fit_typical(streets: Streets) -> tuple[list[Typical], list[list[np.ndarray]]]:
    """For each side, the typical strip, and the sample of strips that it comes from."""
    lengths = streets.pitch_px - [each.width_px + 2 for each in streets.sections[::-1]]
    sample = evenly([chip for chip in streets.whole if all(chip.found)] or streets.whole, SAMPLE_CHIPS)
    cut = partial(strips_of, streets.light(), np.repeat(lengths, 2).round().astype(int).tolist())
    strips = [list(each) for each in zip(*map_blocks(cut, sample, "Sampling"), strict=True)]
    return [_typical(np.array(own), streets.sections[side // 2]) for side, own in enumerate(strips)], strips


def _typical(strips: np.ndarray, section: Section) -> Typical:
    def middle(strips: np.ndarray) -> np.ndarray:
        # Too few chips would pass their own faults off as typical. The street's profile is then all that is known.
        axes = 0 if len(strips) >= ENOUGH_CHIPS else (0, 2)
        return np.broadcast_to(np.median(strips, axis=axes).reshape(strips.shape[1], -1), strips.shape[1:]).copy()

    rough = middle(strips)
    strips = np.array([_matched(strip, rough, section.width_px) for strip in strips])
    picture, offsets = middle(strips), np.abs(np.arange(strips.shape[1]) - strips.shape[1] // 2)
    profile, inside = np.median(picture, axis=1), offsets <= max(1, section.width_px / 2 - 2.5 * section.blur_px)
    sign = -1 if section.kerf <= section.street else 1
    kerf = sign * np.median((sign * strips[:, inside]).max(axis=1))
    street = np.median(profile[inside & (offsets >= offsets[inside].max() - 1)])
    is_cut = sign * (strips[:, inside] - (kerf + street) / 2) > 0
    uncut, swept = picture.copy(), inside & (sign * (profile - street) > 0.03 * abs(kerf - street))
    uncut[swept] = sign * np.minimum(sign * picture[swept], sign * street)
    margin = (offsets > section.width_px / 2 + 2) & (offsets < 0.8 * section.width_px + 2)
    noise = 1.4826 * np.median(np.abs(strips - picture)[:, margin])
    noise = max(noise, 0.01 * abs(kerf - street), 1e-9)
    kerf_px = max(1.0, is_cut.sum(axis=1).mean(where=is_cut.any(axis=1)) if is_cut.any() else 0)
    odd = np.abs(picture - profile[:, None])[inside].max(axis=0) > max(4 * noise, 0.2 * abs(kerf - street))
    lane = strips[:, offsets <= section.width_px / 2 - section.blur_px]
    low, high = np.quantile(lane.min(axis=1), 0.15, axis=0), np.quantile(lane.max(axis=1), 0.85, axis=0)
    high += 0.5 * (high - street).clip(0)  # a pad that the kerf spares is less blurred
    return Typical(
        picture,
        uncut,
        section.width_px,
        section.blur_px,
        kerf=float(kerf),
        kerf_px=float(kerf_px),
        street=float(street),
        noise=float(noise),
        padded=ndimage.maximum_filter1d(odd, 7),
        extremes=np.stack([ndimage.minimum_filter1d(low, 7), ndimage.maximum_filter1d(high, 7)]),
    )


def _matched(strip: np.ndarray, typical: np.ndarray, width_px: float) -> np.ndarray:
    """The strip at the typical exposure, with the chip's edge in the typical place, even across a stitch seam."""
    offsets, columns = np.arange(len(strip)) - len(strip) // 2, strip.shape[1]
    own = np.flatnonzero(offsets < -width_px / 2 - 1)[::-2]
    ratio = np.average(
        (strip[own, ::4] + 1e-9) / (typical[own, ::4] + 1e-9), axis=0, weights=typical[own, ::4] ** 2 + 1e-9
    )
    gain = ndimage.median_filter(ratio, max(5, len(ratio) // 3) | 1, mode="reflect").clip(0.3, 3)
    strip = (strip / gain.repeat(4)[:columns]).astype(np.float32)

    # A seam moves the edges of both chips, and damage only one. The neighbour's may lie anywhere, on stretched tape.
    halves = np.stack([strip[:-1], (strip[:-1] + strip[1:]) / 2], axis=1).reshape(-1, columns)
    near, far = (_misfits(halves, typical, np.flatnonzero(np.abs(offsets - way * width_px / 2) < 2)) for way in (-1, 1))
    apart = int(np.median(far.argmin(axis=0) - near.argmin(axis=0)))
    cost = near + far.take(np.arange(len(far)) + apart, axis=0, mode="clip")
    shift = SHIFTS[best_path(np.ascontiguousarray(-cost.T), SEAM_COSTS)] / np.float32(2)
    # The columns on a seam are a blend of both fields, which would look like a crack. Their neighbours stand in.
    source = np.arange(columns)
    for seam in (np.flatnonzero(np.abs(np.diff(shift)) >= 1) + 1).tolist():
        source[max(seam - 2, 0) : seam], source[seam : seam + 2] = max(seam - 3, 0), min(seam + 2, columns - 1)
    x, y = np.meshgrid(source.astype(np.float32), np.arange(len(strip), dtype=np.float32))
    return cv2.remap(strip, x, y + shift[source].astype(np.float32), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _misfits(halves: np.ndarray, typical: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(shift, column): how badly an edge fits, from 0 up to 1 for one that is about 1.5 px off or more."""
    errors = np.abs(halves.take(2 * rows + SHIFTS[:, None], axis=0, mode="clip") - typical[rows]).mean(axis=1)
    return (errors / np.float32(0.4 * np.ptp(typical[rows].mean(axis=1)) + np.median(errors.min(axis=0)) + 1e-9)).clip(
        max=1
    )
