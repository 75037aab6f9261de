"""Chip types, and what a laser or a blade leaves in one street."""

from dataclasses import dataclass

import cv2
import numpy as np

from wafertool.synth.flaws import ragged_outline

FINE = 2  # shapes are painted this much finer than the camera's pixels
SOUND = ("good", "")
HALO, CUT, DEBRIS = range(3)  # the order of painting

Shape = tuple[int, float, np.ndarray]  # when it is painted, its brightness, and its outline in the wafer's px


@dataclass(frozen=True)
class ChipType:
    """Brightnesses are in 0 to 1."""

    pitch: np.ndarray
    street_px: float
    cell: np.ndarray  # uint8: one chip, with half a street all round
    street: float
    kerf: float
    kerf_px: float
    blade: bool
    halo: float  # how much a laser changes the street beside the kerf
    blur_px: float
    noise: float

    @classmethod
    def random(cls, rng: np.random.Generator, pitch_px: float | None, cut: str | None) -> "ChipType":
        pitch = (pitch_px or rng.uniform(190, 400)) * np.array([1, rng.choice([1, rng.uniform(0.7, 1.3)])])
        width, blade = max(12, pitch.min() * rng.uniform(0.05, 0.09)), rng.random() < 0.4
        blade = cut == "blade" if cut else blade
        is_bright = rng.random() < 0.4
        street, ground = rng.uniform([0.62, 0.33], [0.85, 0.48]) if is_bright else rng.uniform([0.24, 0.5], [0.36, 0.7])
        cell = _draw_cell(rng, pitch, width, street, ground)
        kerf_px = max(2.5, width * (rng.uniform(0.28, 0.4) if blade else rng.uniform(0.14, 0.25)))
        halo = 0.0 if blade else float(rng.choice([0, 0.06, -0.06]))
        optics = rng.uniform(0.5, 1.0) * max(1, width / 40), rng.uniform(0.006, 0.03)
        return cls(pitch, width, cell, street, rng.uniform(0.03, 0.1), kerf_px, blade, halo, *optics)


def _draw_cell(rng: np.random.Generator, pitch: np.ndarray, width: float, street: float, ground: float) -> np.ndarray:
    size = np.rint(4 * pitch).astype(int)
    cell = np.full(size[::-1], round(255 * street), np.uint8)

    def box(low: np.ndarray, high: np.ndarray, tone: float) -> None:
        (left, top), (right, bottom) = np.rint(np.array([low, high]) * size / pitch).astype(int).clip(0, size)
        cell[top:bottom, left:right] = round(255 * np.clip(tone, 0.02, 0.98))

    def frame(inset: float, tone: float) -> None:
        box(np.full(2, inset), pitch - inset, tone)

    frame(width / 2, ground)
    seal = width * rng.uniform(0.75, 1.0)
    frame(seal, ground + rng.uniform(-0.2, 0.25))
    frame(seal + max(1, width / 12), ground)
    low, high, style = np.full(2, seal + 0.35 * width), pitch - seal - 0.35 * width, rng.integers(3)
    if style == 1:  # an array of like cells
        step, tone = (high - low) / rng.integers(4, 14, 2), rng.uniform(0.15, 0.9)
        for index in np.ndindex(*np.rint((high - low) / step).astype(int)):
            box(low + step * index, low + step * (np.array(index) + 0.6), tone)
    if style == 2:  # long tracks, which could pass for streets
        for axis in rng.integers(2, size=9):
            start, stop = low.copy(), high.copy()
            start[axis] = rng.uniform(low[axis], high[axis] - width)
            stop[axis] = start[axis] + width * rng.uniform(0.15, 1)
            box(start, stop, rng.uniform(0.08, 0.9))
    for _ in range(rng.integers(4, 22)):
        corner = rng.uniform(low, high)
        box(corner, np.minimum(corner + rng.uniform(0.02, 0.3, 2) * pitch, high), rng.uniform(0.12, 0.92))
    if rng.random() < 0.3:  # test pads in the streets that run across
        for x in np.arange(0.2, 0.6, 0.13) * pitch[0]:
            for y in (0, pitch[1]):
                box(np.array([x, y - 0.32 * width]), np.array([x + 0.6 * width, y + 0.32 * width]), street + 0.3)
    return cv2.resize(cell, (size * FINE // 4).tolist(), interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class Cut:
    shapes: list[Shape]
    classes: tuple[tuple[str, str], tuple[str, str]]  # class and cause: for the chip above or left, and for the other


def cut_street(
    chip: ChipType, rng: np.random.Generator, line: np.random.Generator, way: int, row: int, col: int, faults: float
) -> Cut:
    """The street that starts at a crossing and runs right (way 0) or down. `line` is shared by all along one cut."""
    length, width, half = chip.pitch[way], chip.street_px, chip.kerf_px / 2
    start, along = np.array([col, row]) * chip.pitch, np.linspace(0, length, int(length) + 1)
    room = width / 2 - half - 2
    waves = [np.sin((along + start[way]) / (width * line.uniform(1.5, 9)) + line.uniform(0, 7)) for _ in range(3)]
    wander = np.mean(waves, axis=0)
    centre = room * (line.uniform(-0.15, 0.15) + wander * (0.05 if chip.blade else 0.45))
    shapes: list[Shape] = []

    def paint(order: int, tone: float, x: np.ndarray, y: np.ndarray) -> None:
        shapes.append((order, float(np.clip(tone, 0, 1)), np.column_stack([x, y] if way == 0 else [y, x]) + start))

    kinds = ["chip-out", "crack", "uncut", "kerf", "blemish", "near miss"]
    shares = faults * np.array([*([1.1, 0.6, 0.1, 0.1] if chip.blade else [0.5, 0.3, 0.1, 1.0]), 1, 2])
    kind = rng.choice([*kinds, ""], p=[*shares, 1 - shares.sum()])
    at, sign = rng.uniform(1.6 * width, length - 1.6 * width), rng.choice([-1, 1])
    here, shown = float(np.interp(at, along, centre)), np.ones(len(along), bool)
    # The truth leaves no doubt: a fault enters the chip by 2.5 px or more, and a near miss keeps 1.5 px away.
    reach = width / 2 + max(2.5, width * rng.uniform(0.12, 0.8))
    if kind in ("kerf", "near miss") and not (chip.blade and kind == "near miss"):
        peak = (reach if kind == "kerf" else width / 2 - max(1.5, width * rng.uniform(0.08, 0.2))) - half
        spread = min(width * rng.uniform(0.5, 2), (min(at, length - at) - width / 2) / 2.2)
        centre = centre + (sign * peak - centre) * np.exp(-(((along - at) / spread) ** 2) / 2)
    elif kind == "chip-out":
        angle, power = np.linspace(0, np.pi, 17), rng.uniform(0.7, 2.5)
        x = at + np.cos(angle) * width * rng.uniform(0.3, 1.0)
        paint(CUT, chip.kerf + rng.uniform(0, 0.03), x, here + (sign * reach - here) * np.sin(angle) ** power)
    elif kind == "crack":
        y = np.linspace(here, sign * max(reach, 0.85 * width), 7)
        x, thick = (
            at + np.cumsum(rng.normal(rng.uniform(-0.1, 0.1), 0.04, 7)) * width,
            rng.uniform(0.25, 0.6) * max(1, width / 30),
        )
        paint(CUT, chip.kerf, np.concatenate([x - thick, x[::-1] + thick]), np.concatenate([y, y[::-1]]))
    elif kind == "uncut":
        shown = np.abs(along - np.clip(at, 0.3 * length, 0.7 * length)) > max(
            1.5 * width, length * rng.uniform(0.1, 0.5)
        )
    elif kind == "blemish":
        radius = max(2, width * rng.uniform(0.12, 0.25))
        x, y = (ragged_outline(rng, 0.15) * radius * (rng.uniform(1, 2), 1)).T
        tone = chip.street + (rng.uniform(0.25, 0.55) if chip.street < 0.5 else -rng.uniform(0.25, 0.45))
        paint(
            DEBRIS,
            tone,
            at + x,
            y + sign * rng.uniform(half + 0.3 * radius, max(half + 0.3 * radius, width / 2 - 0.6 * radius)),
        )

    # A blade chips both edges a little all the way along.
    rough = np.minimum(rng.exponential(0.2 * room if chip.blade else 0.12, (2, len(along) // 3 + 1)), 0.55 * room)
    before, after = (half + np.interp(along, np.linspace(0, length, rough.shape[1]), each) for each in rough)
    for part in np.split(np.arange(len(along)), np.flatnonzero(np.diff(shown)) + 1):
        if shown[part[0]]:
            x = np.concatenate([along[part], along[part][::-1]])
            paint(CUT, chip.kerf, x, np.concatenate([(centre - before)[part], (centre + after)[part][::-1]]))
            if chip.halo:
                edges = np.concatenate([centre[part] - 1.7 * half, (centre[part] + 1.7 * half)[::-1]])
                paint(HALO, chip.street + chip.halo, x, edges.clip(-width / 2 + 0.5, width / 2 - 0.5))
    own = ("anomaly", "blemish") if kind == "blemish" else SOUND if kind in ("", "near miss") else ("bad", str(kind))
    other = own if kind in ("blemish", "uncut") else SOUND
    return Cut(shapes, (own, other) if sign < 0 else (other, own))
