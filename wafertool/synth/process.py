"""What a process's layers look like."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from wafertool.compute.jit import compiled
from wafertool.synth.floorplan import FAINT, FRAME, LETTERING, METAL, PLATING, TRENCH, WAVEGUIDE

SUPERSAMPLING = 2  # layers are painted this much finer than the camera's pixels
METALS = (METAL, PLATING, LETTERING)


@dataclass(frozen=True)
class Material:
    colour: np.ndarray  # RGB in 0 to 1
    opacity: float
    rim: float  # how much the layer's edges darken what is there; negative for bright edges
    grain: float
    overlay_px: np.ndarray  # how far the layer is printed from where it is drawn


@dataclass(frozen=True)
class Process:
    substrate: np.ndarray
    materials: dict[int, Material]  # by layer number, bottom first

    @classmethod
    def random(cls, rng: np.random.Generator, layers: list[int], *, grey: bool) -> "Process":
        substrate = rng.uniform(0.25, 0.6, 3)
        gold = np.array([0.88, 0.7, 0.35]) if rng.random() < 0.6 else rng.uniform(0.72, 0.85) + rng.normal(0, 0.02, 3)

        def film(contrast: float) -> np.ndarray:
            tint = rng.normal(0, 0.0 if grey else 0.6, 3) + rng.choice([-1, 1])
            return (substrate + contrast * tint / np.sqrt(np.mean(tint**2))).clip(0.03, 0.95)

        def material(colour: np.ndarray, opacity: float, rim: float = 0.0, grain: float = 0.0) -> Material:
            return Material(colour, opacity, rim, grain, rng.normal(0, 0.3, 2))

        def one_of(*values: float) -> float:
            return float(rng.choice(values))

        fixed = {
            FRAME: material(film(rng.uniform(0.06, 0.15)), 0.9, rng.uniform(0, 0.15)),
            TRENCH: material(substrate * rng.uniform(0.5, 0.8), 0.9, rng.uniform(0, 0.2)),
            WAVEGUIDE: material(substrate * rng.uniform(1.15, 1.4), 0.9, rng.uniform(-0.1, 0.2)),
            FAINT: material(film(one_of(0.0, 0.02)), 0.5),
        }
        extra = {
            layer: material(film(one_of(0.0, 0.05, 0.1, 0.2)), rng.uniform(0.2, 0.8), one_of(0.0, 0.15))
            for layer in layers
            if layer > FAINT
        }
        metals = {
            METAL: material(gold, 1.0, rng.uniform(0, 0.35)),
            PLATING: material(gold * rng.uniform(0.7, 0.95), 1.0, rng.uniform(0, 0.15), rng.uniform(0.02, 0.09)),
            LETTERING: material(np.full(3, rng.uniform(0.7, 0.85)), 1.0, rng.uniform(0, 0.2)),
        }
        return cls(substrate, {layer: each for layer, each in (fixed | extra | metals).items() if layer in layers})

    def overexpose_metal(self, saturation: float) -> "Process":
        """Return the process with brighter metals. At `saturation` = 1 they are 2.2 times as bright, and clip."""
        gain = 1 + 1.2 * saturation
        metals = {n: replace(item, colour=item.colour * gain) for n, item in self.materials.items() if n in METALS}
        return replace(self, materials=self.materials | metals)

    def paint(
        self, coverage: np.ndarray, grain: np.ndarray, film_tint: np.ndarray, metal_gain: np.ndarray | None = None
    ) -> np.ndarray:
        """The (y, x, RGB) picture of `coverage`, whose layers are in the order of `materials`.

        `film_tint` (y, x, RGB) multiplies all but the metals, as a varying film thickness does.
        `metal_gain` (y, x) multiplies the metals.
        """
        picture = (film_tint * self.substrate).astype(np.float32)
        for (layer, material), share in zip(self.materials.items(), coverage, strict=True):
            if share.any():
                soft = (
                    cv2.GaussianBlur(np.ascontiguousarray(share), (7, 7), 0.7 * SUPERSAMPLING)
                    if material.rim
                    else share
                )
                is_film = layer not in METALS
                texture, contrast = grain, material.grain
                if metal_gain is not None and not is_film:
                    texture, contrast = (1 + contrast * grain) * metal_gain - 1, 1.0
                look = material.colour, material.opacity, float(material.rim), contrast
                _coat(picture, share, soft, texture, film_tint, is_film, *look)
        return picture


@compiled
def _coat(
    picture: np.ndarray,
    share: np.ndarray,
    soft: np.ndarray,
    grain: np.ndarray,
    tint: np.ndarray,
    is_film: bool,
    colour: np.ndarray,
    opacity: float,
    rim: float,
    graininess: float,
) -> None:
    for y in range(share.shape[0]):
        for x in range(share.shape[1]):
            if soft[y, x] or share[y, x]:
                alpha, edge = opacity * share[y, x] / 255, soft[y, x] / 255
                shade = 1 - rim * 4 * edge * (1 - edge)
                for c in range(3):
                    own = colour[c] * (tint[y, x, c] if is_film else 1 + graininess * grain[y, x])
                    picture[y, x, c] = (picture[y, x, c] * (1 - alpha) + own * alpha) * shade
