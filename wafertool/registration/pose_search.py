"""The coarse pose search: cross-correlation of orientation fields over scale, rotation, mirroring and offset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import cv2
import numpy as np
from scipy import fft

from wafertool.compute.blocks import map_blocks
from wafertool.geometry import affine
from wafertool.geometry.boxes import sides
from wafertool.registration.orientation_field import warp_field
from wafertool.registration.pyramid import Pyramid


@dataclass(frozen=True)
class Pose:
    um_to_px: np.ndarray
    score: float  # comparable only among the poses of one stage


@dataclass(frozen=True)
class PositionPrior:
    """A point of the photo lies within `radius_um` of a point of the layout."""

    photo_xy: np.ndarray
    layout_xy_um: np.ndarray
    radius_um: float

    def compute_relative_distance(self, um_to_px: np.ndarray) -> float:
        offset_um = affine.apply(np.linalg.inv(um_to_px), self.photo_xy) - self.layout_xy_um
        return float(np.linalg.norm(offset_um) / self.radius_um)


@dataclass(frozen=True)
class SearchSpace:
    photo: Pyramid
    layout: Pyramid
    photo_box: np.ndarray  # x0, y0, x1, y1 in photo px
    layout_box: np.ndarray  # in µm
    prior: PositionPrior | None = None


def compute_mean_side(box: np.ndarray) -> float:
    return math.sqrt(sides(box).prod())


def correlate_poses(
    space: SearchSpace,
    pixel_sizes_um: Sequence[float],
    rotations: Sequence[tuple[float, bool]],
    *,
    template_px: int,
    peak_count: int,
) -> list[Pose]:
    """Return the `peak_count` best offsets of each pixel size, rotation and quarter turn, best first.

    `rotations` are pairs of degrees and whether the photo is mirrored. The smaller of photo and layout is reduced to a
    template whose mean side is `template_px`.
    """
    for level in (*space.photo.levels, *space.layout.levels):
        level.orientation_field  # noqa: B018 (cached here, so that threads do not each compute it)
    groups = [rotations] if len(pixel_sizes_um) > 3 else [[rotation] for rotation in rotations]
    correlate = partial(_correlate_at_scale, space, template_px, peak_count)
    batches = map_blocks(correlate, list(product(pixel_sizes_um, groups)), "Searching")
    return sorted((pose for batch in batches for pose in batch), key=lambda pose: -pose.score)


def _correlate_at_scale(
    space: SearchSpace, template_px: int, peak_count: int, task: tuple[float, Sequence[tuple[float, bool]]]
) -> list[Pose]:
    pixel_size_um, rotations = task
    photo_side_um, layout_side_um = (
        compute_mean_side(space.photo_box) * pixel_size_um,
        compute_mean_side(space.layout_box),
    )
    step_um = min(photo_side_um, layout_side_um) / template_px
    photo = space.photo.sample_field(step_um / pixel_size_um, space.photo_box)
    layout = space.layout.sample_field(step_um, space.layout_box)
    photo_is_template = photo_side_um <= layout_side_um
    template, image = (photo, layout) if photo_is_template else (layout, photo)

    # The template may overhang the image by half. The correlation is circular, so that much padding is enough.
    half_side = int(0.55 * max(template.values.shape)) + 1
    shape = [fft.next_fast_len(max(side + half_side, 2 * half_side)) for side in image.values.shape]
    spectrum = fft.fft2(image.values, shape)
    energy = cv2.blur(np.abs(image.values) ** 2, (template_px, template_px), borderType=cv2.BORDER_CONSTANT)
    inverse_rms = 1 / np.sqrt(energy + np.float32(0.2 * energy.mean() + 1e-20))
    poses = []
    for (degrees, mirrored), quarter_turn in product(rotations, (0, 90, 180, 270)):
        turn = affine.rotation(degrees + quarter_turn) @ affine.scaling(-1 if mirrored else 1, 1)
        to_origin = affine.translation(*-np.array(template.values.shape[::-1]) / 2)
        to_centred = (np.linalg.inv(turn) if photo_is_template else turn) @ to_origin
        rotated = warp_field(
            template.values, affine.translation(half_side, half_side) @ to_centred, (2 * half_side,) * 2
        )
        product_spectrum = fft.fft(fft.fft(rotated, shape[0], axis=0), shape[1], axis=1)
        np.conjugate(product_spectrum, out=product_spectrum)
        product_spectrum *= spectrum
        correlation = np.roll(fft.ifft2(product_spectrum, overwrite_x=True).real, (half_side, half_side), (0, 1))
        score = correlation[: energy.shape[0], : energy.shape[1]] * inverse_rms
        # Dividing by the spread over all offsets, nearly all of which are no match, makes scales comparable.
        score /= score[::2, ::2].std() + 1e-20

        def to_matrix(x: float, y: float, to_centred: np.ndarray = to_centred) -> np.ndarray:
            template_to_image = np.linalg.inv(image.to_px) @ affine.translation(x, y) @ to_centred @ template.to_px
            return np.linalg.inv(template_to_image) if photo_is_template else template_to_image

        if space.prior:
            score *= _compute_prior_mask(space.prior, [to_matrix(*xy) for xy in ((0, 0), (1, 0), (0, 1))], score.shape)
        for _ in range(peak_count):
            _, peak, _, (x, y) = cv2.minMaxLoc(score)
            if peak > 0:
                poses.append(Pose(to_matrix(x, y), peak))
            score[max(y - 3, 0) : y + 4, max(x - 3, 0) : x + 4] = 0
    return poses


def _compute_prior_mask(prior: PositionPrior, matrices: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """`matrices` are the poses at the offsets (0, 0), (1, 0) and (0, 1). Nearer offsets get slightly more weight."""
    origin, along_x, along_y = (complex(*affine.apply(np.linalg.inv(each), prior.photo_xy)) for each in matrices)
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    position = origin + columns * (along_x - origin) + rows * (along_y - origin)
    distance = np.abs(position - complex(*prior.layout_xy_um)) / prior.radius_um
    return ((distance <= 1) * (1 - 0.12 * np.sqrt(distance))).astype(np.float32)


def suppress_duplicates(poses: Sequence[Pose], space: SearchSpace, tolerance: float, count: int) -> list[Pose]:
    """Keep the first `count` poses that differ from all earlier ones by `tolerance` times the overlap's side."""
    distinct: list[Pose] = []
    for pose in poses:
        box = compute_overlap_box(space, pose.um_to_px)
        if sides(box).min() <= 0:
            continue
        corners_um = affine.apply(np.linalg.inv(pose.um_to_px), corners_px := affine.box_corners(box))
        errors = (affine.apply(other.um_to_px, corners_um) - corners_px for other in distinct)
        limit_px = tolerance * compute_mean_side(box)
        if not any(
            np.abs(error.mean(axis=0)).max() < limit_px and np.abs(error).max() < 3 * limit_px for error in errors
        ):
            distinct.append(pose)
            if len(distinct) == count:
                break
    return distinct


def compute_overlap_box(space: SearchSpace, um_to_px: np.ndarray) -> np.ndarray:
    """The box, in photo px, around the part of the photo that shows the layout."""
    box = affine.bounds(affine.apply(um_to_px, affine.box_corners(space.layout_box)))
    return np.concatenate([np.maximum(box[:2], space.photo_box[:2]), np.minimum(box[2:], space.photo_box[2:])])
