"""Choosing among poses: the best must beat every rival on the pixels where their predictions differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wafertool.compute.blocks import map_blocks
from wafertool.geometry import affine
from wafertool.geometry.boxes import sides
from wafertool.registration.orientation_field import compute_direction_histogram, propose_rotations
from wafertool.registration.pose_refinement import PoseRefiner, extract_view
from wafertool.registration.pose_search import (
    Pose,
    SearchSpace,
    compute_mean_side,
    compute_overlap_box,
    correlate_poses,
    suppress_duplicates,
)


@dataclass(frozen=True)
class SelectionParameters:
    min_template_px: int = 104  # enough for one die, and quick enough to try every scale
    max_template_px: int = 224  # for many dies with thin lines
    max_image_px: int = 900  # bounds the cost of a larger template
    scale_step_px: float = 4.4  # the change of the template's side from one scale to the next
    rotation_count: int = 3
    sweep_degrees: float = 2.5  # the step, if the layout has no dominant direction
    min_direction_peak: float = 3.0  # a dominant direction has this many times the mean of the histogram
    candidate_count: int = 16
    rival_count: int = 14
    min_explained: float = 0.1
    good_explained: float = 0.6  # no other rotation needs to be tried
    min_margin: float = 0.35
    min_difference: float = 0.015  # poses whose explained variances differ by a smaller fraction are tied


PARAMETERS = SelectionParameters()


@dataclass(frozen=True)
class PoseSelection:
    best: Pose  # its score is the explained variance
    tied: list[Pose]  # the rivals that it does not beat

    @property
    def is_match(self) -> bool:
        return self.best.score >= PARAMETERS.min_explained

    @property
    def is_accepted(self) -> bool:
        return self.is_match and not self.tied


def search_pose(refiner: PoseRefiner, min_pixel_um: float, max_pixel_um: float) -> PoseSelection | None:
    """Try the probable rotations in turn, and stop at the first whose best pose is accepted."""
    space, groups = refiner.space, _list_rotations(refiner.space, is_scale_known := max_pixel_um < 1.5 * min_pixel_um)
    if is_scale_known:
        template_px = _select_template_size(space, min_pixel_um, PARAMETERS.max_template_px)
        passes = [(rotations, template_px, min_pixel_um, max_pixel_um) for rotations in groups]
    else:
        passes = [(rotations, PARAMETERS.min_template_px, min_pixel_um, max_pixel_um) for rotations in groups]
        equal_um = compute_mean_side(space.layout_box) / compute_mean_side(space.photo_box)
        ratio = PARAMETERS.max_image_px / PARAMETERS.max_template_px
        passes.insert(1, (groups[0], PARAMETERS.max_template_px, equal_um / ratio, min(equal_um * ratio, max_pixel_um)))
    selections = []
    for rotations, template_px, low_um, high_um in passes:
        step_count = round(np.log(high_um / low_um) * template_px / PARAMETERS.scale_step_px)
        pixel_sizes_um = np.geomspace(low_um, high_um, step_count + 1).tolist()
        poses = correlate_poses(space, pixel_sizes_um, rotations, template_px=template_px, peak_count=3)
        if poses := suppress_duplicates(poses, space, 3 / template_px, PARAMETERS.candidate_count):
            # A small part of the photo is explained well by chance, but does not also correlate significantly.
            pairs = zip(poses, _refine_all(refiner, poses, 1.2 * template_px + 25, 2), strict=True)
            leaders = sorted(pairs, key=lambda pair: -pair[1].score * pair[0].score ** 2)
            selections.append(compare_with_rivals(refiner, [refined for _, refined in leaders[:4]]))
            if (selections[-1].is_accepted and not space.prior) or selections[
                -1
            ].best.score > PARAMETERS.good_explained:
                return selections[-1]
    return max(selections, key=lambda selection: selection.best.score, default=None)


def _select_template_size(space: SearchSpace, pixel_um: float, max_px: int) -> int:
    size_ratio = compute_mean_side(space.layout_box) / (compute_mean_side(space.photo_box) * pixel_um)
    return int(np.clip(PARAMETERS.max_image_px / max(size_ratio, 1 / size_ratio), PARAMETERS.min_template_px, max_px))


def _list_rotations(space: SearchSpace, is_scale_known: bool) -> list[list[tuple[float, bool]]]:
    """Groups of (degrees modulo 90, mirrored), to be searched one after another."""
    layout, photo = (compute_direction_histogram(each.orientation_field) for each in (space.layout, space.photo))
    plain, mirrored = (
        propose_rotations(histogram, photo, PARAMETERS.rotation_count)
        for histogram in (layout, np.roll(layout[::-1], 1))
    )
    groups = [[(first, False), (second, True)] for first, second in zip(plain, mirrored, strict=False)]
    if space.prior or not any(abs(degrees) < 1 for degrees in plain):
        # A part of a curved layout has other directions than the whole. Most photos are taken square to the stage.
        groups.insert(0 if space.prior else 1, [(0.0, False), (0.0, True)])
    has_direction = [each.max() >= PARAMETERS.min_direction_peak * each.mean() for each in (layout, photo)]
    if has_direction == [True, False]:
        groups = groups[:2]  # the photo's peaks are noise
    if not has_direction[0] or (is_scale_known and not has_direction[1]):
        angles = sorted(np.arange(-45, 45, PARAMETERS.sweep_degrees).tolist(), key=abs)[1:]
        groups += [[(angle, flag) for angle in part for flag in (False, True)] for part in (angles[:4], angles[4:])]
    return groups


def _refine_all(refiner: PoseRefiner, poses: Sequence[Pose], side_px: float, iteration_count: int) -> list[Pose]:
    refine = partial(refiner.refine, side_px=side_px, iteration_count=iteration_count)
    return list(map_blocks(refine, poses, "Refining"))


def compare_with_rivals(refiner: PoseRefiner, leaders: Sequence[Pose]) -> PoseSelection:
    """Search again, more finely, at the scale and rotation of `leaders[0]`: repeats and symmetries are its rivals."""
    space, first = refiner.space, refiner.refine(leaders[0], 300)
    pixel_um = 1 / affine.get_scale(first.um_to_px)
    template_px = _select_template_size(space, pixel_um, 400)
    degrees = -affine.rotation_degrees(first.um_to_px)
    rotations = [(degrees, False), (degrees, True)]
    found = correlate_poses(space, [pixel_um], rotations, template_px=template_px, peak_count=8)
    same_scale = [pose for pose in leaders[1:] if abs(affine.get_scale(pose.um_to_px) * pixel_um - 1) < 0.1]
    poses = suppress_duplicates([first, *same_scale, *found], space, 0.01, PARAMETERS.rival_count)
    for side_px, count in ((220, 6), (500, 6)):
        poses = sorted(_refine_all(refiner, poses, side_px, 1), key=partial(_compute_objective, space), reverse=True)
        poses = [pose for pose in suppress_duplicates(poses, space, 0.008, count) if pose.score > 0.4 * poses[0].score]
    if not poses:
        return PoseSelection(Pose(first.um_to_px, 0.0), [])
    margins = map_blocks(partial(compute_margin, refiner, poses[0]), poses[1:], "Comparing poses")
    tied = [rival for rival, margin in zip(poses[1:], margins, strict=True) if margin < PARAMETERS.min_margin]
    return PoseSelection(poses[0], tied)


def _compute_objective(space: SearchSpace, pose: Pose) -> float:
    """With a position prior, the nearest and most upright of the poses that fit about equally is the one meant."""
    if not space.prior:
        return pose.score
    degrees = abs(affine.rotation_degrees(pose.um_to_px))
    is_upright = degrees < 45 and not affine.is_mirrored(pose.um_to_px)
    distance = space.prior.compute_relative_distance(pose.um_to_px)
    return pose.score * (
        1 + 0.03 * is_upright - 0.12 * np.sqrt(distance) - 0.006 * min(abs((degrees + 45) % 90 - 45), 5)
    )


def compute_margin(refiner: PoseRefiner, best: Pose, rival: Pose) -> float:
    """Return 1 if the photo agrees with `best` wherever the two predictions differ, and 0 if with neither more."""
    boxes = np.array([compute_overlap_box(refiner.space, pose.um_to_px) for pose in (best, rival)])
    union = affine.bounds(boxes.reshape(-1, 2))
    if sides(union).prod() > 3 * sides(boxes[0]).prod():
        return (best.score - rival.score) / (best.score + rival.score)
    view = extract_view(refiner.space, union, 500)
    first, second = (refiner.predict(view, pose.um_to_px) for pose in (best, rival))
    a, b = (each.detail * (each.weight > 0) for each in (first, second))
    advantage = float((view.weight * ((view.detail - b) ** 2 - (view.detail - a) ** 2)).sum())
    if advantage <= PARAMETERS.min_difference * float((view.weight * a * a).sum()):
        return 0.0
    return advantage / float((view.weight * (a - b) ** 2).sum())
