"""Defects, planted into one tile of a wafer at the painting's finer resolution."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from wafertool.geometry.windows import Window
from wafertool.synth.floorplan import LETTERING, METAL, WAVEGUIDE
from wafertool.synth.glow import Glow
from wafertool.synth.process import SUPERSAMPLING, Process

SHARES = {"dust": 0.27, "liftoff": 0.12, "resist": 0.18, "burn": 0.07, "scratch": 0.06, "open": 0.15, "bridge": 0.15}
PUBLISHED_SHARES = dict.fromkeys(("dust", "liftoff", "resist"), 1 / 3)
BURNT = np.array([0.25, 0.14, 0.08])
IN_MATERIAL = ("open", "bridge")  # these change the layers; the others lie on the painted surface

# A defect is planted only where it could be seen: its change to the picture, in units of the camera's noise,
# must reach the first figure in its mean pixel and the second over all its pixels together.
MIN_CONTRAST, MIN_SIGNAL = 1.5, 10.0


@dataclass
class Scene:
    """A tile being painted. `labels` holds 1 + the index in `kinds` of the defect at each point."""

    process: Process
    coverage: np.ndarray
    grain: np.ndarray
    tint: np.ndarray
    free: np.ndarray  # where a defect may go
    noise: float
    grey: bool
    metal_gain: np.ndarray | None = None  # coarse grain
    grain_contrast: float = 0.0  # the standard deviation of `metal_gain`
    may_saturate: bool = False
    glow: Glow | None = None
    kinds: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.labels = np.zeros(self.free.shape, np.uint16)
        self.window = Window.of(self.free.shape)

    def layer(self, number: int) -> np.ndarray:
        numbers = list(self.process.materials)
        return self.coverage[numbers.index(number)] if number in numbers else np.zeros_like(self.coverage[0])

    def paint(self, crop: Window) -> np.ndarray:
        metal_gain = None if self.metal_gain is None else self.metal_gain[crop.index]
        coverage, grain, tint = self.coverage[crop.index], self.grain[crop.index], self.tint[crop.index[1:]]
        return self.process.paint(coverage, grain, tint, metal_gain)

    def claim(self, kind: str, crop: Window, shape: np.ndarray, before: np.ndarray, change: np.ndarray) -> bool:
        """Record a defect, unless it would crowd another or be lost in the noise."""
        if not shape.any() or not self.free[crop.index][shape].all():
            return False
        signal = self._expose(before + change) - self._expose(before) if self.may_saturate else self._blur(change)
        # Coarse grain hides a defect on metal as noise does.
        metal_fraction = float(self.layer(METAL)[crop.index][shape].mean()) / 255
        noise = float(np.hypot(self.noise, self.grain_contrast * metal_fraction))
        strength = np.linalg.norm(signal / noise, axis=2)
        if strength[shape].mean() < MIN_CONTRAST or np.linalg.norm(strength) / SUPERSAMPLING < MIN_SIGNAL:
            return False
        self.mark(kind, crop, shape)
        return True

    def _blur(self, image: np.ndarray) -> np.ndarray:
        image = image.mean(axis=2, keepdims=True) if self.grey else image
        return np.atleast_3d(cv2.GaussianBlur(image, (0, 0), 0.8 * SUPERSAMPLING))

    def _expose(self, image: np.ndarray) -> np.ndarray:
        """Approximate the noiseless camera response to a supersampled crop."""
        blurred = self._blur(image)
        return (self.glow.apply(blurred, SUPERSAMPLING) if self.glow else blurred).clip(0, 1)

    def mark(self, kind: str, crop: Window, shape: np.ndarray) -> None:
        self.kinds.append(kind)
        self.labels[crop.index][shape] = len(self.kinds)
        if shape.any():
            left, top, width, height = cv2.boundingRect(shape.astype(np.uint8))
            around = Window.of((height, width), crop.top + top, crop.left + left).grown(16 * SUPERSAMPLING)
            self.free[(around & self.window).index] = False


def choose_kinds(rng: np.random.Generator, expected: float, shares: dict[str, float]) -> list[str]:
    return rng.choice(list(shares), rng.poisson(expected), p=list(shares.values())).tolist()


def burn_lettering(rng: np.random.Generator, scene: Scene, picture: np.ndarray) -> None:
    """Burn a fifth of the characters whole, however close together they stand."""
    count, labels, boxes, _ = cv2.connectedComponentsWithStats((scene.layer(LETTERING) > 127).astype(np.uint8))
    free = scene.free.copy()
    for label in np.flatnonzero(rng.random(count - 1) < 0.2) + 1:
        left, top, width, height = boxes[label, :4]
        crop = Window.of((height, width), top, left)
        if free[crop.index].all():
            scene.mark("burn", crop, shape := labels[crop.index] == label)
            picture[crop.index[1:]][shape] = BURNT


def plant_in_material(rng: np.random.Generator, scene: Scene, kind: str, is_allowed: np.ndarray) -> None:
    """Remove part of a drawn shape, or add to its edge, at a position where `is_allowed` is true."""
    layer = scene.layer(WAVEGUIDE if kind == "open" and rng.random() < 0.5 else METAL)
    edges = cv2.morphologyEx(layer, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 128
    for y, x in _places(rng, edges & scene.free & is_allowed):
        crop, blob = _blob(rng, scene, y, x, rng.uniform(1.8, 4.0))
        drawn, before = layer[crop.index].copy(), scene.paint(crop)
        layer[crop.index][blob] = 0 if kind == "open" else 255
        shape = blob & ((drawn > 127) if kind == "open" else (drawn <= 127))
        if scene.claim(kind, crop, shape, before, scene.paint(crop) - before):
            return
        layer[crop.index] = drawn


def plant_on_surface(rng: np.random.Generator, scene: Scene, picture: np.ndarray, kind: str) -> None:
    for y, x in _places(rng, scene.free & (scene.layer(LETTERING) > 127) if kind == "burn" else scene.free):
        colour, opacity = rng.uniform(0.02, 0.12) + np.zeros(3), rng.uniform(0.35, 1.0)
        if kind == "scratch":
            crop, shape = _scratch(rng, scene, y, x)
            colour, opacity = np.full(3, rng.choice([0.05, 0.05, 0.95])), rng.uniform(0.25, 0.7)
        else:
            radius = {"dust": (1.3, 4), "burn": (3, 6), "resist": (2.3, 8), "liftoff": (4, 14)}[kind]
            crop, shape = _blob(rng, scene, y, x, rng.uniform(*radius), ragged=0.3 if kind == "liftoff" else 0.12)
        if kind == "burn":
            shape &= scene.layer(LETTERING)[crop.index] > 127
            colour, opacity = BURNT, rng.uniform(0.7, 1.0)
        elif kind in ("resist", "liftoff"):
            colour, opacity = (scene.process.substrate + rng.normal(0, 0.17, 3)).clip(0, 1), rng.uniform(0.3, 0.7)
        before = picture[crop.index[1:]]
        change = (opacity * shape[..., None] * (colour - before)).astype(np.float32)
        if scene.claim(kind, crop, shape, before, change):
            before += change
            return


def _places(rng: np.random.Generator, allowed: np.ndarray, tries: int = 6) -> list[tuple[int, int]]:
    choices = np.flatnonzero(allowed[::2, ::2])
    columns = (allowed.shape[1] + 1) // 2
    return [(2 * (i // columns), 2 * (i % columns)) for i in rng.choice(choices, min(tries, len(choices))).tolist()]


def ragged_outline(rng: np.random.Generator, ragged: float) -> np.ndarray:
    """Points around the origin at a radius near 1."""
    angle = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    radius = 1 + sum(ragged / k * rng.normal() * np.sin(k * angle + rng.uniform(0, 7)) for k in range(2, 7))
    return np.column_stack([np.cos(angle), np.sin(angle)]) * np.clip(radius, 0.4, 1.6)[:, None]


def _blob(
    rng: np.random.Generator, scene: Scene, y: int, x: int, radius_px: float, ragged: float = 0.12
) -> tuple[Window, np.ndarray]:
    radius = radius_px * SUPERSAMPLING
    crop = Window.of((1, 1), y, x).grown(int(1.6 * radius) + 8) & scene.window
    outline = ragged_outline(rng, ragged) * radius + (x - crop.left, y - crop.top)
    return crop, cv2.fillPoly(np.zeros(crop.shape, np.uint8), [np.rint(outline).astype(np.int32)], 1) > 0


def _scratch(rng: np.random.Generator, scene: Scene, y: int, x: int) -> tuple[Window, np.ndarray]:
    length = rng.uniform(25, 110) * SUPERSAMPLING
    heading = rng.uniform(0, 2 * np.pi) + np.linspace(0, rng.normal(0, 0.7), 24)
    crop = Window.of((1, 1), y, x).grown(int(length) + 8) & scene.window
    path = np.cumsum(np.column_stack([np.cos(heading), np.sin(heading)]) * length / 24, axis=0)
    points = np.rint(path + np.array([x - crop.left, y - crop.top])).astype(np.int32)
    return crop, cv2.polylines(np.zeros(crop.shape, np.uint8), [points], False, 1, int(rng.integers(2, 4))) > 0
