"""Defects larger than a tile's halo: a stain, a missing pad and a die that lacks a layer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.synth import flaws
from wafertool.synth.floorplan import METAL, PLATING, TRENCH, Floorplan
from wafertool.synth.layout_map import LayoutMap
from wafertool.synth.process import SUPERSAMPLING

PADDING_PX = 24  # so that a stain's blurred edge continues into the next tile


@dataclass(frozen=True)
class WideDefect:
    defect_class: str
    outline_um: np.ndarray
    layers: tuple[int, ...] = ()  # those that are missing within the outline; none for a stain
    tint: tuple[float, ...] = (0.0, 0.0, 0.0)


def sample_wide_defects(
    rng: np.random.Generator, floorplan: Floorplan, um_to_px: np.ndarray, photo: Window
) -> Iterator[WideDefect]:
    def is_in_view(box_um: np.ndarray) -> bool:
        corners = affine.apply(um_to_px, affine.box_corners(box_um))
        return bool((corners > 0).all() and (corners < photo.shape[::-1]).all())

    dies = [die for die in floorplan.dies if is_in_view(die.box_um)]
    if len(dies) < 3:
        raise WafertoolError(f"--wide-defects needs three whole dies in the photo, not {len(dies)}. Increase --size.")
    stained, without_pad, without_layer = (dies[i] for i in rng.permutation(len(dies))[:3])
    centre, um = stained.box_um.reshape(2, 2).mean(axis=0), floorplan.pixel_size_um
    tint = rng.choice([-1, 1]) * rng.uniform(0.05, 0.08) * (1 + rng.normal(0, 0.3, 3))
    yield WideDefect("stain", centre + flaws.ragged_outline(rng, 0.1) * 150 * um, tint=tuple(tint))
    pad = without_pad.pads_um[rng.integers(len(without_pad.pads_um))] + np.array([-2, -2, 2, 2]) * um
    yield WideDefect("missing-pad", affine.box_corners(pad), (METAL, PLATING))
    layers = (TRENCH,) if rng.random() < 0.5 else (METAL, PLATING)
    yield WideDefect("missing-layer", affine.box_corners(without_layer.box_um), layers)


def inject_wide_defect(scene: flaws.Scene, defect: WideDefect, layout_map: LayoutMap) -> np.ndarray | float:
    """Label the defect, remove its layers, and return the factor by which it tints the image."""
    padded = _rasterize_outline(defect, replace(layout_map, window=layout_map.window.grown(PADDING_PX)))
    interior = (slice(PADDING_PX * SUPERSAMPLING, -PADDING_PX * SUPERSAMPLING),) * 2
    inside = padded[interior] > 0
    shape = (
        inside & np.any([scene.layer(number) > 127 for number in defect.layers], axis=0) if defect.layers else inside
    )
    scene.mark(defect.defect_class, scene.window, shape)
    scene.free &= ~inside
    for number in defect.layers:
        scene.layer(number)[inside] = 0
    if defect.layers or not padded.any():
        return 1.0
    alpha = cv2.GaussianBlur(padded.astype(np.float32), (0, 0), 6 * SUPERSAMPLING)[interior]
    return 1 + alpha[..., None] * np.array(defect.tint, np.float32)


def _rasterize_outline(defect: WideDefect, layout_map: LayoutMap) -> np.ndarray:
    if layout_map.microscope.distortion:
        return layout_map.rasterize_polygon(defect.outline_um)
    fine = layout_map.window.scaled(SUPERSAMPLING)
    to_fine = affine.translation(-fine.left, -fine.top) @ affine.scaling(SUPERSAMPLING) @ layout_map.microscope.um_to_px
    outline = np.rint(affine.apply(to_fine, defect.outline_um)).astype(np.int32)
    return cv2.fillPoly(np.zeros(fine.shape, np.uint8), [outline], 1)
