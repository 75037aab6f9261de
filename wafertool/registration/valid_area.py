"""The part of a photo that is compared: on the sample, where the layout applies, and not excluded by the user."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from wafertool.compute.blocks import map_blocks
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import list_mask_boxes
from wafertool.geometry.polygons import clipped
from wafertool.geometry.windows import Window
from wafertool.layout.design import Design
from wafertool.layout.scanline import polygon_coverage
from wafertool.registration.global_alignment import GlobalAlignment
from wafertool.registration.orientation_field import compute_orientation_field
from wafertool.registration.wafer_mask import trace_polygon

EXCLUSION_CELL_PX = 4
MIN_SUBSTRATE_FRACTION = 0.85


@dataclass(frozen=True)
class Exclusion:
    """An area to leave out: the intersection of those of its conditions that are set."""

    layers: tuple[str, ...] = ()
    within_um: float = 0.0  # of those layers
    box_um: tuple[float, ...] | None = None
    box_px: tuple[float, ...] | None = None


def compute_valid_polygon(design: Design, pose: GlobalAlignment, edge_exclusion_um: float) -> np.ndarray:
    """Return the x, y of the valid area's outline, in photo px. It is empty if nothing is left."""
    overview, polygon = pose.overview, pose.image_area.corners_xy
    um_to_overview, window = overview.to_base @ pose.um_to_px, Window.of(overview.valid.shape)
    coverage = pose.layout.warp(um_to_overview, window.shape)
    bounds = affine.apply(um_to_overview, affine.box_corners(design.bounds_um)).round().astype(np.int32)
    in_bounds = cv2.fillConvexPoly(np.zeros(window.shape, np.uint8), bounds, 1) > 0
    on_sample, has_rim = np.ones(window.shape, bool), _is_sample_rim(pose, coverage, in_bounds)
    if has_rim:
        assert pose.wafer_mask
        depth_px = cv2.distanceTransform(pose.wafer_mask.mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        mask = depth_px > edge_exclusion_um * affine.get_scale(um_to_overview)
        if not mask.any():
            return np.empty((0, 2))
        polygon = clipped(affine.apply(np.linalg.inv(overview.to_base), trace_polygon(mask)), polygon)
        on_sample = on_sample & mask
    inset_um = 0.0 if has_rim else edge_exclusion_um
    if inset_um or not design.known_outside or not _is_substrate(overview.base, coverage, on_sample, in_bounds):
        box = design.bounds_um + inset_um * np.array([1, 1, -1, -1])
        if (box[:2] >= box[2:]).any():
            return np.empty((0, 2))
        polygon = clipped(polygon, affine.apply(pose.um_to_px, affine.box_corners(box)))
    return polygon


def _is_sample_rim(pose: GlobalAlignment, coverage: np.ndarray, in_bounds: np.ndarray) -> bool:
    """Whether the segmented outline is the sample's edge, and not a drawn shape or the sawn edge of the one die."""
    wafer = pose.wafer_mask
    if wafer is None or wafer.centre is not None:
        return wafer is not None
    if wafer.mask[in_bounds].mean() > 0.85 and in_bounds[wafer.mask].mean() > 0.85:
        return False
    strength = np.abs(compute_orientation_field(coverage))
    x, y = wafer.rim.astype(int).T
    return bool(np.mean(cv2.dilate(strength, np.ones((3, 3)))[y, x] > 0.3 * strength.max()) <= 0.6)


def _is_substrate(pixels: np.ndarray, coverage: np.ndarray, on_sample: np.ndarray, in_bounds: np.ndarray) -> bool:
    """Whether the photo shows the same bare substrate beyond the layout's bounds as within, and not a tray."""
    outside = on_sample & ~in_bounds
    bare = on_sample & in_bounds & (cv2.dilate(coverage.max(axis=0), np.ones((3, 3), np.uint8)) == 0)
    if not outside.any() or bare.sum() < 0.02 * in_bounds.sum():
        return not outside.any()
    smooth = np.stack([cv2.blur(channel, (3, 3)) for channel in pixels])
    colour = np.median(smooth[:, bare], axis=1)[:, None, None]
    deviation = np.abs(smooth - colour).max(axis=0)
    tolerance = max(0.15 * colour.mean(), 4 * np.quantile(deviation[bare], 0.3))
    return bool((deviation[outside] <= tolerance).mean() >= MIN_SUBSTRATE_FRACTION)


def list_excluded_boxes(
    exclusions: Sequence[Exclusion], layers: Design | None, um_to_px: np.ndarray, photo: Window
) -> np.ndarray:
    """Return disjoint boxes x0, y0, x1, y1 in photo px that cover the exclusions. `layers` has those that they name."""
    blocks = photo.cells(EXCLUSION_CELL_PX).blocks(512) if exclusions else []
    rasterize = partial(_rasterize_exclusions, exclusions, layers, affine.scaling(1 / EXCLUSION_CELL_PX) @ um_to_px)
    boxes = [
        list_mask_boxes(mask) + np.tile([block.left, block.top], 2)
        for block, mask in zip(blocks, map_blocks(rasterize, blocks, "Excluding"), strict=True)
    ]
    return np.concatenate([np.empty((0, 4), int), *boxes]) * EXCLUSION_CELL_PX


def _rasterize_exclusions(
    exclusions: Sequence[Exclusion], layers: Design | None, um_to_cells: np.ndarray, block: Window
) -> np.ndarray:
    excluded = np.zeros(block.shape, bool)
    for exclusion in exclusions:
        mask = np.ones(block.shape, bool)
        for box, to_cells in (
            (exclusion.box_px, affine.scaling(1 / EXCLUSION_CELL_PX)),
            (exclusion.box_um, um_to_cells),
        ):
            if box:
                corners = clipped(affine.apply(to_cells, affine.box_corners(box)), block.grown(1).corners_xy)
                mask &= polygon_coverage(corners, block) > 0 if len(corners) > 2 else False
        if exclusion.layers and mask.any():
            assert layers
            radius = exclusion.within_um * affine.get_scale(um_to_cells)
            if radius > 1024:
                raise WafertoolError(f"[[exclude]]: within = {exclusion.within_um:g} µm is over 4,096 px. Use a box.")
            padded = block.grown(int(radius) + 1)
            named = [index for index, name in enumerate(layers.layers) if {name, f"{name}/0"} & set(exclusion.layers)]
            is_empty = layers.draw(um_to_cells, padded)[named].max(axis=0) == 0
            distance = cv2.distanceTransform(is_empty.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
            mask &= distance[block.within(padded)] <= radius
        excluded |= mask
    return excluded
