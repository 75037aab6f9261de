"""Simulated wafer maps of the standard patterns."""

from pathlib import Path

import imagecodecs
import numpy as np

from wafertool.io.atomic import staged
from wafertool.io.manifests import TRUTH_NAME, write_manifest
from wafertool.io.maps import FAIL, PASS
from wafertool.io.provenance import new_record

PATTERNS = ("none", "Center", "Donut", "Edge-Loc", "Edge-Ring", "Loc", "Near-full", "Random", "Scratch")
GREYS = np.array([0, 127, 255], np.uint8)


def synth_maps(output: Path, *, count: int = 100, side: int | None = None, seed: int = 0) -> Path:
    """Write `count` PNGs into a folder for each pattern. By default each map has its own count of dies a side."""
    rng = np.random.default_rng(seed)
    with staged(output, folder=True) as folder:
        for pattern in PATTERNS:
            (folder / pattern).mkdir(parents=True)
            for number in range(1, count + 1):
                shape = (side, side) if side else (rng.uniform(26, 64) * rng.uniform(0.85, 1.15, 2)).astype(int)
                picture = GREYS[wafer_map(pattern, (shape[0], shape[1]), rng)]
                (folder / pattern / f"{number:04d}.png").write_bytes(imagecodecs.png_encode(picture))
        write_manifest(
            folder, new_record("synth", output, {}, {"count": count, "side": side, "seed": seed}), name=TRUTH_NAME
        )
    return output


def wafer_map(pattern: str, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    y, x = ((np.arange(side) + 0.5) / (side / 2) - 1 for side in shape)
    place, die = (x + 1j * y[:, None]) * np.exp(2j * np.pi * rng.random()), 2 / min(shape)
    radius, bearing = np.abs(place), np.abs(np.angle(place))

    def blot(centre: complex, size: float) -> np.ndarray:
        apart = (place - centre) * np.exp(2j * np.pi * rng.random())
        return np.hypot(apart.real / rng.uniform(1, 1.6), apart.imag) < size

    def scratch() -> np.ndarray:
        bend = rng.uniform(-0.8, 0.8)
        off = (place.imag - rng.uniform(-0.5, 0.5) - bend * place.real**2) / np.hypot(1, 2 * bend * place.real)
        return (np.abs(off) < 0.6 * die) & (np.abs(place.real - rng.uniform(-0.2, 0.2)) < rng.uniform(0.35, 0.9))

    marked = {
        "Center": lambda: blot(rng.normal(0, 0.03), rng.uniform(0.14, 0.35)),
        "Donut": lambda: np.abs(radius - rng.uniform(0.38, 0.58)) < rng.uniform(0.08, 0.17),
        "Edge-Loc": lambda: (radius > 1 - rng.uniform(2 * die, 0.3)) & (bearing < rng.uniform(0.25, 0.8)),
        "Edge-Ring": lambda: radius > 1 - rng.uniform(die, 0.16),
        "Loc": lambda: blot(rng.uniform(0.35, 0.6), rng.uniform(0.12, 0.22)),
        "Scratch": scratch,
    }.get(pattern, lambda: False)()
    usual = rng.uniform(*{"Near-full": (0.82, 0.99), "Random": (0.35, 0.6)}.get(pattern, (0.01, 0.14)))
    failed = rng.random(shape) < np.where(marked, rng.uniform(0.7, 1), usual)
    return (np.where(failed, FAIL, PASS) * (radius < 1)).astype(np.uint8)
