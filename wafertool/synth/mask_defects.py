"""Photomask defects: an extra and a missing metal shape that repeat in every die of one design."""

from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from wafertool.geometry import affine
from wafertool.layout.vector import Layout
from wafertool.synth.flaws import Scene
from wafertool.synth.floorplan import LETTERING, METAL, PLATING, Floorplan, rasterize_die
from wafertool.synth.layout_map import LayoutMap
from wafertool.synth.wide_defects import WideDefect

EXTRA, MISSING = "mask-extra", "mask-missing"
BORDER_PX = 16


@dataclass(frozen=True)
class MaskDefect:
    defect_class: str
    box_um: np.ndarray


def sample_mask_defects(
    rng: np.random.Generator, floorplan: Floorplan, layout: Layout, wide_defects: list[WideDefect]
) -> list[MaskDefect]:
    """Return both defects in each die of the most frequent design; among equals, of the most central one."""
    counts, um = Counter(die.cell.name for die in floorplan.dies), floorplan.pixel_size_um
    template = min(floorplan.dies, key=lambda die: (-counts[die.cell.name], np.abs(die.box_um).max()))
    metal = rasterize_die(layout, template, um, (METAL,))
    lettering = rasterize_die(layout, template, um, (LETTERING,))
    side_px = 2 * int(rng.integers(3, 6)) + 1
    is_interior = np.zeros(metal.shape, bool)
    is_interior[BORDER_PX:-BORDER_PX, BORDER_PX:-BORDER_PX] = True

    metal_fraction = cv2.blur((metal & ~lettering).astype(np.float32), (side_px, side_px)) * is_interior
    candidates = np.argwhere(metal_fraction >= 0.5 * metal_fraction.max())
    missing_yx = candidates[rng.integers(len(candidates))]
    clearance_px = cv2.distanceTransform((~(metal | lettering)).astype(np.uint8), cv2.DIST_C, 3) * is_interior
    candidates = np.argwhere(clearance_px >= min(20, clearance_px.max()))
    extra_yx = candidates[rng.integers(len(candidates))]

    defects = [
        MaskDefect(defect_class, np.tile(die.box_um[:2], 2) + np.r_[xy - side_px / 2, xy + side_px / 2] * um)
        for die in floorplan.dies
        if die.cell is template.cell
        for defect_class, xy in ((EXTRA, extra_yx[::-1] + 0.5), (MISSING, missing_yx[::-1] + 0.5))
    ]
    # Where a wide defect removes the metal, the metal mask prints nothing.
    for x0, y0, x1, y1 in (affine.bounds(wide.outline_um) for wide in wide_defects if METAL in wide.layers):
        defects = [item for item in defects if ((item.box_um[2:] < (x0, y0)) | (item.box_um[:2] > (x1, y1))).any()]
    return defects


def inject_mask_defect(scene: Scene, defect: MaskDefect, layout_map: LayoutMap) -> None:
    alpha = (2 * layout_map.compute_depth_px(defect.box_um) + 0.5).clip(0, 1)
    metal, is_extra = scene.layer(METAL), defect.defect_class == EXTRA
    scene.mark(defect.defect_class, scene.window, (alpha > 0.5) & ((metal > 127) != is_extra))
    if is_extra:
        np.maximum(metal, (255 * alpha).astype(np.uint8), out=metal)
    else:
        for layer in (metal, scene.layer(PLATING)):
            np.minimum(layer, (255 * (1 - alpha)).astype(np.uint8), out=layer)
