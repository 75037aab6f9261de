"""The fraction of each die that was not compared, by cause, over the union of the frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from wafertool.compute.blocks import FEW, map_blocks
from wafertool.geometry import affine
from wafertool.geometry.boxes import areas, list_mask_boxes, overlapping, rasterize_boxes, sides
from wafertool.geometry.polygons import area_of, clipped
from wafertool.geometry.windows import Window
from wafertool.golden.evidence import Evidence
from wafertool.imaging.binning import repeat_pixels
from wafertool.io.results import EDGE_EXCLUSION, EXCLUDED, NO_SCORE, OUTSIDE_PHOTO, OUTSIDE_VALID_AREA
from wafertool.registration.alignment import Alignment

BLOCK_PX = 1024
MAX_GRID_SIDE = 2048
MIN_FRACTION = 1e-9  # anything below is a rounding error
# The valid polygon is clipped to the layout's bounds under the coarse pose, whose error grows with the die's size.
BOUNDS_TOLERANCE_PX, BOUNDS_TOLERANCE_FRACTION = 2.0, 0.003

Fractions = dict[str, float]


@dataclass(frozen=True)
class FrameArea:
    """What one frame compared: the valid polygon of `alignment`, less `boxes_px`."""

    alignment: Alignment
    boxes_px: np.ndarray
    box_causes: list[str]
    outside_cause: str  # of the pixels beyond the valid polygon

    @classmethod
    def from_evidence(cls, frame: Evidence, compared_px: int) -> "FrameArea":
        """`compared_px` is the count of finite scores in the frame's score map."""
        by_cause = {cause: np.array(boxes, int).reshape(-1, 4) for cause, boxes in frame.record["doubts"].items()}
        if frame.has_injections:
            by_cause[NO_SCORE] = _list_unscored_boxes(frame, _concatenate(list(by_cause.values())), compared_px)
        by_cause[EXCLUDED] = frame.alignment.excluded_px
        return cls(
            frame.alignment,
            _concatenate(list(by_cause.values())),
            [cause for cause, boxes in by_cause.items() for _ in boxes],
            EDGE_EXCLUSION if frame.record["options"].get("edge_exclusion_um") else OUTSIDE_VALID_AREA,
        )

    def measure_boxes(self, boxes_um: np.ndarray) -> list[Fractions]:
        """Return for each layout box the exact fractions that this frame did not compare."""
        outline, fractions = self.alignment.outline_px, []
        polygons = [affine.apply(self.alignment.um_to_px, affine.box_corners(box)) for box in boxes_um]
        for polygon in polygons:
            in_photo = area_of(clipped(polygon, self.alignment.photo.corners_xy)) / area_of(polygon)
            valid = area_of(clipped(outline, polygon)) / area_of(polygon) if in_photo else 0.0
            fractions.append({OUTSIDE_PHOTO: 1 - in_photo, self.outside_cause: in_photo - valid})
        bounds_px = np.array([affine.bounds(polygon) for polygon in polygons])
        for index, box_index in overlapping(bounds_px, self.boxes_px.astype(float)).tolist():
            overlap = clipped(polygons[index], affine.box_corners(self.boxes_px[box_index]))
            if area_of(overlap) > 1e-6:
                cause, area = self.box_causes[box_index], area_of(clipped(outline, overlap))
                fractions[index][cause] = fractions[index].get(cause, 0.0) + area / area_of(polygons[index])
        return [{cause: value for cause, value in each.items() if value > MIN_FRACTION} for each in fractions]

    def rasterize_causes(self, causes: list[str], um_to_grid: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Return for each cell an index into `causes`, or 0 if it was compared. A box marks at least one cell."""
        grid = np.full(shape, causes.index(OUTSIDE_PHOTO), np.uint8)
        to_grid = affine.translation(-0.5, -0.5) @ um_to_grid @ np.linalg.inv(self.alignment.um_to_px)
        polygons = [(self.alignment.photo.corners_xy, self.outside_cause), (self.alignment.outline_px, "")]
        polygons += zip(map(affine.box_corners, self.boxes_px), self.box_causes, strict=True)
        for polygon, cause in polygons:
            cv2.fillPoly(grid, [affine.apply(to_grid, polygon).round().astype(np.int32)], causes.index(cause))
        return grid


def inset_die_boxes(boxes_um: np.ndarray, bounds_um: np.ndarray, pixel_um: float) -> np.ndarray:
    """Return the part of each die that must have scores: all but a margin as wide as the alignment's error."""
    bounds_margin_um = np.maximum(
        BOUNDS_TOLERANCE_PX * pixel_um, BOUNDS_TOLERANCE_FRACTION * sides(boxes_um).max(axis=1, keepdims=True)
    )
    margins_um = np.where(np.abs(boxes_um - bounds_um) <= pixel_um, bounds_margin_um, pixel_um)
    return boxes_um + np.minimum(margins_um, np.tile(sides(boxes_um), 2) / 20) * (1, 1, -1, -1)


def measure_dies(frame_areas: Sequence[FrameArea], boxes_um: np.ndarray) -> tuple[list[Fractions], list[list[int]]]:
    """Return for each die the fractions that no frame compared, and the indices of the frames that show it."""
    fractions, frame_indices = [], []
    for box, *by_frame in zip(boxes_um, *(area.measure_boxes(boxes_um) for area in frame_areas), strict=True):
        indices = [index for index, each in enumerate(by_frame) if each.get(OUTSIDE_PHOTO, 0) < 1 - MIN_FRACTION]
        best = min(by_frame, key=lambda each: (sum(each.values()), each.get(OUTSIDE_PHOTO, 0)))
        fractions.append(_measure_union([frame_areas[i] for i in indices], box) if best and len(indices) > 1 else best)
        frame_indices.append(indices)
    return fractions, frame_indices


def measure_union_area(frame_areas: Sequence[FrameArea]) -> float:
    """Return the area in µm² that at least one frame compared."""
    outlines = [affine.apply(np.linalg.inv(each.alignment.um_to_px), each.alignment.outline_px) for each in frame_areas]
    box_um = affine.bounds(np.vstack(outlines))
    return float(areas(box_um) * (1 - sum(_measure_union(frame_areas, box_um).values())))


def _measure_union(frame_areas: Sequence[FrameArea], box_um: np.ndarray) -> Fractions:
    """Where the frames give different causes, the one that is first in `causes` counts."""
    box_causes = sorted({cause for area in frame_areas for cause in area.box_causes} - {EXCLUDED})
    causes = ["", *box_causes, EXCLUDED, EDGE_EXCLUSION, OUTSIDE_VALID_AREA, OUTSIDE_PHOTO]
    size_px = sides(box_um) * affine.get_scale(frame_areas[0].alignment.um_to_px)
    width, height = np.ceil(size_px).clip(1, MAX_GRID_SIDE).astype(int).tolist()
    um_to_grid = affine.scaling(*(width, height) / sides(box_um)) @ affine.translation(*-box_um[:2])
    grid = np.full((height, width), len(causes) - 1, np.uint8)
    for area in frame_areas:
        np.minimum(grid, area.rasterize_causes(causes, um_to_grid, (height, width)), out=grid)
    return {
        causes[code]: count / grid.size
        for code, count in enumerate(np.bincount(grid.ravel()).tolist())
        if code and count
    }


def _list_unscored_boxes(frame: Evidence, doubt_boxes: np.ndarray, compared_px: int) -> np.ndarray:
    """Return boxes around the NaN scores that the metadata does not explain.

    The score map is read again only if `compared_px` differs from the count that the metadata predicts.
    """
    blocks = frame.score.window.blocks(BLOCK_PX * frame.binning)
    if compared_px == sum(np.count_nonzero(_predict_scored_mask(frame, doubt_boxes, block)) for block in blocks):
        return _concatenate([])
    list_boxes = partial(_list_block_boxes, frame, doubt_boxes)
    return _concatenate(list(map_blocks(list_boxes, blocks, "Checking scores", threads_help=FEW)))


def _predict_scored_mask(frame: Evidence, doubt_boxes: np.ndarray, block: Window) -> np.ndarray:
    valid, factor = frame.alignment.valid(block), frame.binning
    if factor > 1:  # a bin has a score if any of its pixels is valid
        for axis in (0, 1):
            valid = np.logical_or.reduceat(valid, np.arange(0, valid.shape[axis], factor), axis=axis)
        valid = repeat_pixels(valid, factor)[Window.of(block.shape).index]
    return valid & ~rasterize_boxes(doubt_boxes, block)


def _list_block_boxes(frame: Evidence, doubt_boxes: np.ndarray, block: Window) -> np.ndarray:
    is_valid = frame.alignment.valid(block) & ~rasterize_boxes(doubt_boxes, block)
    is_unscored = is_valid & ~np.isfinite(frame.score.read(block)[0])
    return list_mask_boxes(is_unscored) + np.tile([block.left, block.top], 2)


def _concatenate(boxes: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty((0, 4), int), *boxes])
