"""Registration from end to end: a design and a photo in, an `Alignment` out."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from wafertool.compute.blocks import FEW, map_blocks
from wafertool.geometry.boxes import list_mask_boxes
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.imaging.blur import estimate_edge_blur
from wafertool.io.raster import Raster
from wafertool.layout.design import Design
from wafertool.registration.alignment import Alignment, Seams, compute_valid_mask
from wafertool.registration.appearance_model import fit_appearance_model
from wafertool.registration.block_matching import CELL_PX, Matcher, Matches
from wafertool.registration.displacement_field import (
    fit_displacement_field,
    fit_global_shift,
    fit_radial_distortion,
    subtract_global_shift,
)
from wafertool.registration.global_alignment import (
    AlignmentError,
    GlobalAlignment,
    PoseHints,
    estimate_global_transform,
)
from wafertool.registration.orientation_field import compute_orientation_field
from wafertool.registration.seam_detection import find_seams
from wafertool.registration.valid_area import Exclusion, compute_valid_polygon, list_excluded_boxes

MATCH_BLOCK_PX = 512  # fixed, as neighbouring cells vote only within a block
POSITION_COUNT = 48
ENOUGH_MATCHES = 40


def register(
    design: Design,
    photo: Raster,
    hints: PoseHints,
    *,
    exclusions: Sequence[Exclusion] = (),
    exclusion_layers: Design | None = None,
    edge_exclusion_um: float = 0.0,
) -> Alignment:
    """Find the design in the photo, or raise the reason why not."""
    pose = estimate_global_transform(design, photo, hints)
    polygon = compute_valid_polygon(design, pose, edge_exclusion_um)
    excluded = list_excluded_boxes(exclusions, exclusion_layers, pose.um_to_px, photo.window)
    unusable = list_mask_boxes(~pose.overview.valid) * round(pose.overview.base_pixel)
    compute_valid = partial(compute_valid_mask, polygon, np.concatenate([excluded, unusable]))
    positions = _select_patterned_positions(pose, polygon, excluded) if len(polygon) > 2 else np.empty((0, 2))
    if not len(positions):
        raise AlignmentError(
            f"{photo.name}: no drawn part of {design.name} is left in it. "
            "Check --points, --edge-exclusion and the recipe's [[exclude]].",
            pose.um_to_px,
        )
    matcher = Matcher(
        design, photo, pose.um_to_px, compute_valid, fit_appearance_model(design, photo, pose.um_to_px, positions)
    )
    matches, column_steps, row_steps = _match_blocks(matcher)
    reliable = _select_reliable(matches)
    seams, moving = (
        find_seams(matcher, reliable, column_steps, row_steps) if len(reliable.shift) else (Seams(), Seams())
    )
    matches = _select_reliable(_split_at_seams(matcher, matches, moving))
    if not len(matches.shift):
        raise AlignmentError(
            f"{photo.name}: no part of it resembles {design.name} in detail. Check its focus, and any --points.",
            pose.um_to_px,
        )
    correction = fit_global_shift(matches, photo.window)
    matches = subtract_global_shift(matches, correction)
    distortion_px = fit_radial_distortion(matches, photo.window) if moving == Seams() else 0.0
    local, residual_px = fit_displacement_field(matches, moving, photo.window, distortion_px)
    um_to_px = correction @ pose.um_to_px
    x_um, y_um = np.linalg.norm(np.linalg.inv(um_to_px)[:2, :2], axis=0).tolist()
    return Alignment(
        photo.window,
        PixelSize(x_um, y_um, "fitted to the layout"),
        um_to_px,
        local,
        seams,
        polygon,
        float(np.sqrt(pose.explained)),
        residual_px,
        distortion_px,
        excluded,
        estimate_edge_blur(photo, positions),
    )


def _select_patterned_positions(pose: GlobalAlignment, polygon: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    """Return the x, y in photo px of positions, spread over the valid area, where layout and photo both have edges."""
    overview = pose.overview
    window, side = Window.of(overview.valid.shape), max(1, int(96 / overview.base_pixel))
    layout_field = compute_orientation_field(pose.layout.warp(overview.to_base @ pose.um_to_px, window.shape))
    valid = compute_valid_mask(polygon / overview.base_pixel, (excluded / overview.base_pixel).astype(int), window)
    agreement = (layout_field * overview.orientation_field.conj()).real * valid
    density = cv2.blur(agreement, (side, side), borderType=cv2.BORDER_CONSTANT)
    floor = max(0.1 * density.max(), 1e-9)
    positions = []
    for tile in window.blocks(max(side, int(np.sqrt(np.count_nonzero(density > floor) / POSITION_COUNT)))):
        _, peak, _, (x, y) = cv2.minMaxLoc(density[tile.index])
        if peak >= floor:
            positions.append((tile.left + x + 0.5, tile.top + y + 0.5))
    return np.array(positions).reshape(-1, 2)[:: max(1, len(positions) // POSITION_COUNT)] * overview.base_pixel


def _match_blocks(matcher: Matcher) -> tuple[Matches, np.ndarray, np.ndarray]:
    """`Matcher.match_block` for the whole photo."""
    blocks = matcher.photo.window.blocks(MATCH_BLOCK_PX)
    rows, columns = matcher.photo.window.cells(CELL_PX).shape
    parts = []
    column_steps, row_steps = (np.empty((a, b * CELL_PX), np.float32) for a, b in ((rows, columns), (columns, rows)))
    for block, (matches, across, down) in zip(
        blocks, map_blocks(matcher.match_block, blocks, "Aligning", threads_help=FEW), strict=True
    ):
        cells = block.cells(CELL_PX)
        parts.append(matches)
        column_steps[Window.of(across.shape, cells.top, block.left).index] = across
        row_steps[Window.of(down.shape, cells.left, block.top).index] = down
    return Matches.join(parts), column_steps, row_steps


def _select_reliable(matches: Matches) -> Matches:
    return matches[matches.correlation > 0.35]


def _split_at_seams(matcher: Matcher, matches: Matches, seams: Seams) -> Matches:
    """Drop the cells that a seam runs through. In a field that cannot spare them, match its own part of them again."""
    photo = matcher.photo.window
    rows, columns = ({seam // CELL_PX for seam in each if seam % CELL_PX} for each in (seams.rows, seams.columns))
    x, y = (matches.position // CELL_PX).T
    whole = matches[~np.isin(x, list(columns)) & ~np.isin(y, list(rows))]
    counts = Counter(seams.field_index(whole.position).tolist())
    strips = [Window(row * CELL_PX, 0, (row + 1) * CELL_PX, photo.right) for row in sorted(rows)]
    strips += [Window(0, column * CELL_PX, photo.bottom, (column + 1) * CELL_PX) for column in sorted(columns)]
    parts = [
        part for strip in strips for field in seams.fields(strip & photo) for part in field.blocks(4 * MATCH_BLOCK_PX)
    ]
    structured = np.zeros(photo.cells(CELL_PX).shape, bool)
    structured[y.astype(int), x.astype(int)] = True
    parts = [
        part
        for part in parts
        if counts[int(seams.field_index(part.centre_xy))] < ENOUGH_MATCHES
        and structured[part.cells(CELL_PX).index].any()
    ]
    parts.sort(key=lambda part: (part.top // MATCH_BLOCK_PX, part.left))  # the order in which the photo is cached
    return Matches.join([whole, *map_blocks(matcher.match, parts, "Aligning seams", threads_help=FEW)])
