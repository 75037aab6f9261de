"""Following the cut along a street, with its chip-outs and cracks, and noting what else lies there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

from wafertool.compute.blocks import map_blocks
from wafertool.dicing.chips import Chip
from wafertool.dicing.paths import best_path
from wafertool.dicing.streets import Streets
from wafertool.dicing.typical import Typical, fit_typical, strips_of

STEP_COSTS = 0.05 * np.arange(4)  # of the kerf's path, from one column to the next
OUTSIDE_COST = 0.3  # so that neither a dark line of the chip nor the chuck is taken for the kerf
FAINTEST = 0.13  # of the way from the uncut brightness to the kerf's
_AROUND = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Trace:
    """Places are shares of the way along the street, from the left when the chip is on top."""

    clearance_px: float  # from the cut to the chip's edge; negative if it enters the chip
    cause: str  # what comes that near: the kerf, a chip-out or a crack
    cut_at: float
    uncut: float  # the longest stretch with no kerf, in street widths
    uncut_at: float
    blemish: float  # the strongest, in units of the least that counts
    blemish_at: float
    width_px: float  # of the street


@dataclass(frozen=True)
class Tracer:
    typical: Typical
    usual: np.ndarray | None = None  # the least and greatest residual of sound streets, by distance from the kerf

    def trace(self, strip: np.ndarray) -> Trace:
        typical, strip = self.typical, self.typical.matched(strip)
        residual, likeness, path = self._follow(strip)
        offsets, half, columns = typical.offsets, typical.width_px / 2, len(path)
        centre = path - len(strip) // 2
        near_kerf = np.abs(offsets - centre) <= typical.kerf_px / 2 + typical.blur_px
        depth = ndimage.maximum_filter1d(likeness[path, np.arange(columns)], 3)
        reach = np.where(depth > 0.5, centre - typical.kerf_px / 2, half)
        clearance, cause, cut_at = reach.min() + half, "kerf", int(reach.argmin())

        astray = np.abs(centre) + typical.kerf_px / 2 > half - typical.blur_px
        for name, core in self._breaks(residual, likeness, near_kerf):
            rows, along = np.nonzero(core)
            if (top := offsets[rows[0], 0] - 0.5 + half) < clearance:
                clearance, cause, cut_at = top, name, int(along[0])
            astray[along] |= top < -1.5 or offsets[rows[-1], 0] > half + 1

        assert self.usual is not None
        low, high = self.usual[:, (np.arange(len(strip))[:, None] - path + len(strip) // 2).clip(0, len(strip) - 1)]
        excess = np.where(typical.padded, strip - strip.clip(*typical.extremes), residual - residual.clip(low, high))
        # Where the cut leaves the street, the street beside it is not as it was either.
        excess *= typical.lane & ~ndimage.maximum_filter1d(astray, int(1.5 * typical.width_px))
        excess = cv2.GaussianBlur(np.abs(excess), (0, 0), 1.3 * typical.blur_px)
        blemish = excess.max(axis=0) / max(1.5 * typical.noise, 0.055 * abs(typical.kerf - typical.street))
        gap, gap_at = _longest(depth < 0.35)
        return Trace(
            float(clearance),
            cause,
            (cut_at + 0.5) / columns,
            gap / typical.width_px,
            gap_at / columns,
            float(blemish.max()),
            float(blemish.argmax() + 0.5) / columns,
            typical.width_px,
        )

    def extremes(self, strip: np.ndarray) -> np.ndarray:
        """The least and the greatest residual in the street, by distance from the kerf."""
        residual, _, path = self._follow(self.typical.matched(strip))
        residual *= self.typical.lane & ~self.typical.padded
        rows = (np.arange(len(strip))[:, None] + path - len(strip) // 2).clip(0, len(strip) - 1)
        straight = np.take_along_axis(residual, rows, axis=0)
        return np.stack([straight.min(axis=1), straight.max(axis=1)])

    def _follow(self, strip: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How far the strip lies outside what is typical; its likeness to kerf, from 0 to 1; the kerf's row."""
        typical, uncut = self.typical, self.typical.uncut
        low, high = ((uncut + bound(uncut, _AROUND)) / 2 for bound in (cv2.erode, cv2.dilate))
        contrast = typical.kerf - uncut
        floor = max(4 * typical.noise, 0.2 * abs(typical.kerf - typical.street))
        likeness = ((strip - uncut) * contrast / np.maximum(contrast**2, floor**2)).clip(0, 1)
        likeness *= np.abs(contrast) > floor / 2
        # Less its surroundings, a line scores higher than the inside of a chip-out.
        band, wide = (cv2.GaussianBlur(likeness, (1, 0), 0, sigmaY=max(0.6, typical.kerf_px / 2.5) * k) for k in (1, 3))
        band -= 0.5 * wide + np.float32(OUTSIDE_COST) * (np.abs(typical.offsets) > typical.width_px / 2)
        return strip - strip.clip(low, high), likeness, best_path(np.ascontiguousarray(band.T), STEP_COSTS)

    def _breaks(
        self, residual: np.ndarray, likeness: np.ndarray, near_kerf: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        """The chip-outs and cracks that start at the kerf, each with its pixels."""
        typical = self.typical
        toward_kerf = residual * np.sign(typical.kerf - typical.uncut)
        marked = (toward_kerf > 3.2 * typical.noise) & (likeness > FAINTEST) & typical.lane.any(axis=0)
        # A crack fades where it crosses the chip's edge.
        joined = cv2.morphologyEx((marked | near_kerf).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 1), np.uint8))
        kerf = cv2.dilate(near_kerf.astype(np.uint8), np.ones((1, 3), np.uint8))
        _, labels, boxes, _ = cv2.connectedComponentsWithStats(joined & (1 - kerf))
        contacts = np.bincount(labels[cv2.dilate(kerf, _AROUND) > 0], minlength=len(boxes))
        for label in np.flatnonzero((contacts[1:] > 0) & (boxes[1:, cv2.CC_STAT_HEIGHT] >= 2)) + 1:
            piece = labels == label
            depth = np.quantile(likeness[piece], 0.8)
            core = piece & (likeness >= depth / 2)
            widths = np.trim_zeros(
                (piece & (likeness >= (likeness * piece).max(axis=1, keepdims=True) / 2)).sum(axis=1)
            )
            if depth > 0.8 and contacts[label] > 0.9 * widths.mean():  # debris is paler, or narrows toward the kerf
                yield "chip-out", core
            elif depth > 0 and np.median(widths) <= min(5 * typical.blur_px, 0.55 * len(widths)) and len(widths) > 4:
                yield "crack", piece


def trace_streets(streets: Streets) -> list[Trace]:
    """One for each street that was found."""
    typicals, samples = fit_typical(streets)
    tracers = [Tracer(each) for each in typicals]
    extremes = [
        list(map_blocks(tracer.extremes, own, "Calibrating")) for tracer, own in zip(tracers, samples, strict=True)
    ]
    for side in range(4):
        # Most streets are sound, and so is this quantile of their extremes. Opposite sides are alike.
        pooled = np.array(extremes[side] + [each[:, ::-1] for each in extremes[side ^ 1]])
        low, high = (
            np.quantile(pooled[:, 0], 0.3, axis=0, method="higher"),
            np.quantile(pooled[:, 1], 0.7, axis=0, method="lower"),
        )
        # The path is only right to a pixel.
        wider = np.stack([ndimage.minimum_filter1d(low, 3), ndimage.maximum_filter1d(high, 3)])
        usual = 0.75 * np.stack([low, high]) + 0.25 * wider
        tracers[side] = replace(tracers[side], usual=usual)
    traced = map_blocks(partial(_trace_chip, streets.light(), tracers), streets.whole, "Tracing")
    return [trace for traces in traced for trace in traces]


def _trace_chip(streets: Streets, tracers: list[Tracer], chip: Chip) -> list[Trace]:
    strips = strips_of(streets, [each.typical.picture.shape[1] for each in tracers], chip)
    return [tracer.trace(strip) for tracer, strip, found in zip(tracers, strips, chip.found, strict=True) if found]


def _longest(mask: np.ndarray) -> tuple[int, float]:
    """The length and the middle of the longest run."""
    runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    start, stop = runs[np.diff(runs).argmax()].tolist() if len(runs) else (0, 0)
    return stop - start, (start + stop) / 2
