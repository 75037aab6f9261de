"""A street's typical cross-section, and with it each street's exact place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage, signal

from wafertool.compute.blocks import map_blocks
from wafertool.dicing.chips import Chip, Photo, Surroundings, evenly
from wafertool.geometry import affine

SAMPLE_CHIPS = 24
BLUR_PX = 0.55
MAX_WIDTH = 0.26  # of the pitch
MIN_EDGE = 0.35  # of the typical edge's strength, for a street to count as found


@dataclass(frozen=True)
class Section:
    width_px: float
    edge: float  # the slope out of the street into a chip, as a share of the mean brightness
    # Brightnesses, in the photo's values:
    kerf: float
    street: float
    chip: float

    @property
    def blur_px(self) -> float:
        return max(0.8, self.width_px / 30)


Sections = tuple[Section, Section]  # of the streets that run across, and of those that run down


def fit_sections(photos: Sequence[Photo], chips: list[Chip], width_px: float | None) -> Sections | None:
    """From chips whose corners are roughly on the kerfs. None if they show no street."""
    sample = evenly(chips, SAMPLE_CHIPS)
    pitch = np.median([min(chip.length(0), chip.length(2)) for chip in sample])
    reach = int(max(0.75 * MAX_WIDTH * pitch, width_px or 0))
    profiles = np.array(list(map_blocks(partial(_profiles, photos, reach), sample, "Measuring")))
    # The first of each pair of sides is upside down.
    across, down = (
        _section(_typical(np.vstack([profiles[:, first, ::-1], profiles[:, first + 1]])), MAX_WIDTH * pitch, width_px)
        for first in (0, 2)
    )
    return (across, down) if across and down else None


def _profiles(photos: Sequence[Photo], reach: int, chip: Chip) -> list[np.ndarray]:
    around = Surroundings(photos[chip.photo], chip, 1.5 * reach)
    return [np.median(around.strip(side, reach, 0.15 * chip.length(side)), axis=1) for side in range(4)]


def _typical(profiles: np.ndarray) -> np.ndarray:
    """The median of the profiles, once each is moved to fit it."""
    slopes, reach = ndimage.gaussian_filter1d(profiles, 1, order=1), profiles.shape[1] // 8
    moved = profiles
    for _ in range(3):
        pattern = ndimage.gaussian_filter1d(np.median(moved, axis=0), 1, order=1)[reach:-reach]
        shifts = [_peak(np.correlate(slope, pattern)) - reach for slope in slopes]
        moved = np.array(
            [ndimage.shift(each, -by, order=1, mode="nearest") for each, by in zip(profiles, shifts, strict=True)]
        )
    return np.median(moved, axis=0)


def _section(profile: np.ndarray, widest: float, width_px: float | None) -> Section | None:
    """Going outward, the first pair of opposite edges bounds the kerf, and the next strong pair the street."""
    slope, middle = ndimage.gaussian_filter1d(profile, BLUR_PX, order=1), len(profile) // 2
    peaks = signal.find_peaks(np.abs(slope), prominence=0.02 * np.abs(slope).max())[0]
    pairs = [
        (right - left, min(abs(slope[left]), abs(slope[right])), left, right)
        for left in peaks[peaks < middle + 1]
        for right in peaks[peaks > max(left, middle - 1)]
        if slope[left] * slope[right] < 0 and right - left <= max(widest, 1.2 * (width_px or 0))
    ]
    if not pairs:
        return None
    strongest = max(pair[1] for pair in pairs)
    *_, kerf_left, kerf_right = kerf = min(pair for pair in pairs if pair[1] > 0.2 * strongest)
    outer = [
        pair
        for pair in pairs
        if pair[2] < kerf_left
        and pair[3] > kerf_right
        and abs(pair[2] + pair[3] - kerf_left - kerf_right) < 0.35 * pair[0]
    ]
    if width_px:
        *_, left, right = min(pairs, key=lambda pair: (abs(pair[0] - width_px) // 2, -pair[1]))
    else:
        # A laser's halo has edges too. They move with the kerf, so that the median leaves them weak.
        *_, left, right = min(
            (pair for pair in outer if pair[1] > max(0.1 * strongest, 0.45 * max(each[1] for each in outer))),
            default=kerf,
        )
    edge = np.sign(slope[right]) * min(abs(slope[left]), abs(slope[right])) / (np.abs(profile).mean() + 1e-20)
    first, last = (at - 1 + _peak(np.abs(slope[at - 1 : at + 2])) for at in (left, right))
    width = width_px or last - first

    def level(inward: float) -> float:
        return float(np.interp([first + inward, last - inward], np.arange(len(profile)), profile).mean())

    inset = max(2.0, 0.1 * width)
    return Section(
        float(width), float(edge), float(profile[(kerf_left + kerf_right) // 2]), level(inset), level(-inset)
    )


def _peak(values: np.ndarray) -> float:
    """Where they are greatest, between samples."""
    at = int(values.argmax())
    if not 0 < at < len(values) - 1:
        return at
    before, top, after = values[at - 1 : at + 2]
    return at + float(0.5 * (before - after) / min(before - 2 * top + after, -1e-20))


def settled(photos: Sequence[Photo], sections: Sections, chip: Chip) -> Chip:
    """The chip with each street's centre midway between the edges of the chips on either side."""
    around = Surroundings(photos[chip.photo], chip, 3 * max(each.width_px for each in sections))
    lines, found = [], []
    for side in range(4):
        section, crossing = sections[side // 2], sections[1 - side // 2]
        reach = int(1.6 * section.width_px) + 4
        strip = around.strip(side, reach, crossing.width_px)
        offsets = [_offset(np.median(half[:, ::2], axis=1), section) for half in np.array_split(strip, 2, axis=1)]
        known = [each for each in offsets if each is not None]
        if len(known) < 2 or abs(known[0] - known[1]) > 3 + 0.01 * strip.shape[1]:
            known = [min(known, key=abs, default=0.0)] * 2
        quarter = strip.shape[1] / 4
        ends = affine.apply(chip.frame(side), [(-quarter, known[0]), (quarter, known[1])])
        lines.append(np.cross(*np.column_stack([ends, [1, 1]])))
        found.append(chip.found[side] and offsets != [None, None])
    top, bottom, left, right = lines
    corners = np.cross([top, top, bottom, bottom], [left, right, right, left])
    return replace(chip, corners=corners[:, :2] / corners[:, 2:], found=tuple(found))


def _offset(profile: np.ndarray, section: Section) -> float | None:
    slope = ndimage.gaussian_filter1d(profile, BLUR_PX, order=1) / (np.abs(profile).mean() + 1e-20) / section.edge
    # On stretched tape the streets differ in width.
    width, play = round(section.width_px), max(1, round(0.1 * section.width_px))
    before, after = (ndimage.maximum_filter1d(sign * slope, 2 * play + 1) for sign in (-1, 1))
    strength = np.minimum(before[:-width], after[width:])
    off_centre = np.abs(np.arange(len(strength)) + width / 2 - len(profile) // 2) / width
    fit = (strength.clip(max=1) + 0.02 * (after[width:] - slope[:-width]).clip(max=3)) * (1 - 0.3 * off_centre)
    start = play + 1 + int(fit[play + 1 : -play - 1].argmax())
    if strength[start] < MIN_EDGE:
        return None
    edges = [
        at - play - 1 + _peak(sign * slope[at - play - 1 : at + play + 2])
        for sign, at in ((-1, start), (1, start + width))
    ]
    return float(np.mean(edges)) - len(profile) // 2
