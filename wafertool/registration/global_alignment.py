"""The global transform from layout to photo, or the reason why there is none."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import centres, sides
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.io.overview import overview
from wafertool.io.raster import Raster
from wafertool.layout.design import Design
from wafertool.registration.pose_refinement import PoseRefiner
from wafertool.registration.pose_search import Pose, PositionPrior, SearchSpace, compute_mean_side
from wafertool.registration.pose_selection import PARAMETERS, PoseSelection, search_pose
from wafertool.registration.pyramid import Pyramid, build_layout_pyramid
from wafertool.registration.wafer_mask import WaferMask, find_image_area, find_wafer_mask

MIN_SIDE_PX = 64
MAX_SIZE_RATIO = 11.0  # of the layout's side to the photo's, or the inverse, if the pixel size is unknown
MAX_KNOWN_SIZE_RATIO = 24.0
LAYOUT_SIDE_PX = 1400
MIN_AMBIGUOUS_EXPLAINED = 0.36  # below this, tied poses more probably mean another design with a similar frame
MAX_ASPECT = 3  # of the part that is searched with; a longer strip would need finer angles
STATED_SCALE_TOLERANCE = 1.04


class AlignmentError(WafertoolError):
    """The photo could not be aligned. `um_to_px` is the best pose that was tried, if there is one."""

    def __init__(self, message: str, um_to_px: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.um_to_px = um_to_px


@dataclass(frozen=True)
class PoseHints:
    pixel_size: PixelSize | None = None
    near_um: tuple[float, float] | None = None  # the rough layout position of the photo's centre
    points: np.ndarray | None = None  # rows of x_px, y_px, x_um, y_um, which replace the search
    excluded_boxes_px: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True)
class GlobalAlignment:
    um_to_px: np.ndarray
    explained: float  # the fraction of the photo's detail that the layers explain
    overview: Pyramid  # of the photo
    layout: Pyramid
    image_area: Window  # above any data bar
    wafer_mask: WaferMask | None


def estimate_global_transform(design: Design, photo: Raster, hints: PoseHints) -> GlobalAlignment:
    if min(photo.shape[1:]) < MIN_SIDE_PX:
        raise WafertoolError(f"{photo.name}: too small to align. It needs at least {MIN_SIDE_PX} px a side.")
    area = find_image_area(photo)
    pyramid = _build_photo_pyramid(photo, area, hints)
    wafer_mask = find_wafer_mask(pyramid.base, pyramid.base_pixel)
    # The search needs square pixels.
    aspect = hints.pixel_size.y_um / hints.pixel_size.x_um if hints.pixel_size and hints.points is None else 1.0
    to_square = affine.scaling(1, aspect)
    square = pyramid if aspect == 1 else _stretch_rows(pyramid, aspect)
    full_box = np.array(area.box) * (1, aspect, 1, aspect)
    if hints.points is not None:
        refiner, pose = _start_from_points(design, square, full_box, hints.points)
    else:
        centre = wafer_mask.centre if wafer_mask else None
        centre_px = None if centre is None else affine.apply(to_square @ np.linalg.inv(pyramid.to_base), centre)
        refiner, pose = _PoseFinder(design, photo.name, square, full_box, hints, centre_px).find_pose()
    refined = _refine_outward(refiner, pose, full_box)
    if hints.points is not None and not _agrees_with_points(refined, pose, hints.points):
        refined = replace(pose, score=0.0)
    um_to_px = np.linalg.inv(to_square) @ refined.um_to_px
    return GlobalAlignment(um_to_px, refined.score, pyramid, refiner.space.layout, area, wafer_mask)


def _build_photo_pyramid(photo: Raster, area: Window, hints: PoseHints) -> Pyramid:
    """Small photos are searched at about 1,000 px a side. Whole wafers get more, to tell their dies apart."""
    side = math.sqrt(math.prod(area.shape))
    factor = max(1, round(min(side / min(max(side / 10, 1000), 1400), min(area.shape) / 200)), int(side / 3000))
    pixels = overview(photo, factor)[Window.of([side // factor for side in area.shape]).index]
    if not np.isfinite(pixels).all():
        raise WafertoolError(f"{photo.name}: holds NaN or infinite values. Replace them, or crop them away.")
    if np.ptp(pixels, axis=(1, 2)).max() == 0:
        raise WafertoolError(f"{photo.name}: the photo is blank; all its pixels are equal. Take it again.")
    valid = ~_find_clipped_areas(pixels)
    for box in hints.excluded_boxes_px:
        valid[(Window.around(np.reshape(box, (2, 2)) / factor) & Window.of(valid.shape)).index] = False
    return Pyramid(pixels, affine.scaling(1 / factor), valid)


def _find_clipped_areas(pixels: np.ndarray) -> np.ndarray:
    """Wide areas that are mostly at an extreme value, unless the whole image is, as a bilevel scan is."""
    grey = pixels.mean(axis=0)
    tolerance = 0.02 * np.ptp(grey)
    is_extreme = (grey == grey.min()) | (grey >= grey.max() - tolerance)
    side = min(grey.shape) // 5 | 1
    is_clipped = cv2.blur(is_extreme.astype(np.float32), (side, side)) > 0.75
    is_clipped = cv2.dilate(is_clipped.view(np.uint8), np.ones((side // 2 + 2,) * 2, np.uint8)) > 0
    is_intermediate = (grey > grey.min() + 3 * tolerance) & (grey < grey.max() - 3 * tolerance)
    return is_clipped & (np.mean(is_intermediate & ~is_clipped) > max(0.1, 0.5 * np.mean(~is_clipped)))


def _stretch_rows(pyramid: Pyramid, aspect: float) -> Pyramid:
    matrix, (rows, columns) = affine.scaling(1, aspect) @ pyramid.to_base, pyramid.valid.shape
    shape = int(rows * aspect), columns
    return Pyramid(pyramid.warp(matrix, shape), pyramid.to_base, pyramid.warp_valid(matrix, shape))


@dataclass(frozen=True)
class _PoseFinder:
    design: Design
    photo_name: str
    photo: Pyramid
    full_box: np.ndarray
    hints: PoseHints
    wafer_centre_px: np.ndarray | None

    def find_pose(self) -> tuple[PoseRefiner, Pose]:
        """Search at the stated pixel size, and then at any, since a resized photo often keeps a stale one."""
        stated = self.hints.pixel_size
        refiner, selection = self._search(stated.x_um if stated else None)
        if stated and not (selection and selection.is_accepted):
            other_refiner, other = self._search(None)
            if other and other.is_accepted and other.best.score > 1.5 * (selection.best.score if selection else 0):
                fitted_um = 1 / affine.get_scale(other.best.um_to_px)
                if stated.origin == "given" and abs(math.log(fitted_um / stated.x_um)) > 0.1:
                    raise AlignmentError(
                        f"{self.photo_name}: fits {self.design.name} at {fitted_um:.4g} µm a pixel, not at "
                        f"--pixel-size {stated.x_um:g} µm. Correct the option, or leave it out.",
                        other.best.um_to_px,
                    )
                return other_refiner, other.best
        if selection and selection.is_accepted:
            return refiner, selection.best
        raise self._explain_failure(selection)

    def _search(self, pixel_um: float | None) -> tuple[PoseRefiner, PoseSelection | None]:
        photo_box, bounds = _select_search_box(self.photo, self.full_box), self.design.bounds_um
        photo_side, near_um = compute_mean_side(photo_box), self.hints.near_um
        size_ratio = pixel_um and compute_mean_side(bounds) / (compute_mean_side(self.full_box) * pixel_um)
        if near_um is None and size_ratio and not self.design.known_outside and 0.8 < size_ratio < 1.25:
            near_um = tuple(centres(bounds))  # a template of the same view
        if pixel_um:
            extent_um = sides(self.full_box).max() * pixel_um
            layout_box = bounds if near_um is None else _crop_bounds(self.design, near_um, 1.4 * extent_um)
            limits = pixel_um / STATED_SCALE_TOLERANCE, pixel_um * STATED_SCALE_TOLERANCE
            base_um = min(compute_mean_side(layout_box) / LAYOUT_SIDE_PX, photo_side * pixel_um / 150)
            base_um = max(base_um, pixel_um * self.photo.base_pixel)
            self._check_size_ratio(compute_mean_side(layout_box) / (photo_side * pixel_um), pixel_um)
        else:
            layout_box, equal_um = bounds, compute_mean_side(bounds) / photo_side
            # A layout under 100 px wide fits too much by chance.
            limits = equal_um / MAX_SIZE_RATIO, equal_um * max(1.0, min(MAX_SIZE_RATIO, photo_side / 100))
            extent_um, base_um = 0.2 * sides(bounds).max(), compute_mean_side(bounds) / LAYOUT_SIDE_PX
        prior = near_um and PositionPrior(centres(self.full_box), np.array(near_um), 0.6 * extent_um)
        layout = build_layout_pyramid(self.design, layout_box, base_um)
        space = SearchSpace(self.photo, layout, photo_box, layout_box, prior or None)
        refiner = PoseRefiner(space, self.design, pixel_um)
        if size_ratio and compute_mean_side(bounds) < 32 * (pixel_um or 0):
            return refiner, None
        selection = search_pose(refiner, *limits)
        if selection and prior and selection.best.score > (1.5 if pixel_um else 3) * PARAMETERS.min_explained:
            return refiner, replace(selection, tied=[])
        if selection and selection.is_match and selection.tied and self.wafer_centre_px is not None:
            return refiner, self._search_centred(refiner, selection) or selection
        return refiner, selection

    def _search_centred(self, refiner: PoseRefiner, selection: PoseSelection) -> PoseSelection | None:
        """A round wafer is centred on the layout's origin, or else on its middle. That settles identical dies."""
        assert self.wafer_centre_px is not None
        bounds, pixel_um = self.design.bounds_um, 1 / affine.get_scale(selection.best.um_to_px)
        centre_um = np.zeros(2) if np.hypot(*centres(bounds)) < 0.1 * sides(bounds).min() else centres(bounds)
        best_um, *others_um = (
            affine.apply(np.linalg.inv(pose.um_to_px), self.wafer_centre_px)
            for pose in (selection.best, *selection.tied)
        )
        pitch_um = float(np.linalg.norm(np.array(others_um) - best_um, axis=1).min())
        space = replace(refiner.space, prior=PositionPrior(self.wafer_centre_px, centre_um, 0.4 * pitch_um))
        centred = search_pose(replace(refiner, space=space), pixel_um, pixel_um)
        return centred if centred and centred.best.score > 0.9 * selection.best.score else None

    def _check_size_ratio(self, size_ratio: float, pixel_um: float) -> None:
        if size_ratio > MAX_KNOWN_SIZE_RATIO:
            raise AlignmentError(
                f"{self.photo_name}: at {pixel_um:g} µm a pixel it shows too small a part of {self.design.name} to "
                "search for. Pass --near X,Y with the rough layout position of its centre, or check the unit of "
                "--pixel-size."
            )

    def _explain_failure(self, selection: PoseSelection | None) -> AlignmentError:
        if selection and selection.best.score > MIN_AMBIGUOUS_EXPLAINED:
            best_um, rival_um = (
                affine.apply(np.linalg.inv(pose.um_to_px), centres(self.full_box))
                for pose in (selection.best, selection.tied[0])
            )
            turn = np.linalg.inv(selection.best.um_to_px) @ selection.tied[0].um_to_px
            if np.allclose(turn[:2, :2], np.eye(2), atol=0.2):
                cause = (
                    f"the pattern repeats, and its centre fits both {_format_xy(best_um)} and {_format_xy(rival_um)}"
                )
                remedy = "--near X,Y with the rough layout position of its centre"
            else:
                cause = "what the two have in common is symmetric, and also fits rotated or mirrored"
                remedy = "--points, or --near X,Y if the photo is upright. Check too that it shows this design"
            return AlignmentError(
                f"{self.photo_name}: its pose in {self.design.name} is ambiguous: {cause}. Pass {remedy}.",
                selection.best.um_to_px,
            )
        if not selection:
            cause = "no pose resembles the photo"
        else:
            rival = f", and another explains {selection.tied[0].score:.0%}" if selection.tied else ""
            cause = f"the best pose explains {selection.best.score:.0%} of its detail{rival}"
        small_view = (
            ""
            if self.hints.pixel_size and self.hints.near_um
            else " A view of under a tenth of the layout's width needs --pixel-size and --near."
        )
        return AlignmentError(
            f"{self.photo_name}: does not match the layout {self.design.name} ({cause}). "
            f"Check that they belong together, and check --cell and --layers.{small_view}",
            selection.best.um_to_px if selection else None,
        )


def _format_xy(xy_um: np.ndarray) -> str:
    return f"{xy_um[0]:.0f},{xy_um[1]:.0f}"


def _select_search_box(photo: Pyramid, full_box: np.ndarray) -> np.ndarray:
    """The whole photo, or the part of a long strip that has the most edges."""
    size = np.minimum(sides(full_box), MAX_ASPECT * sides(full_box).min())
    if (size == sides(full_box)).all():
        return full_box
    strength = np.abs(photo.orientation_field)
    mean = cv2.blur(strength, tuple((size / photo.base_pixel).astype(int).tolist()), borderType=cv2.BORDER_CONSTANT)
    corner = np.clip(np.array(cv2.minMaxLoc(mean)[3]) * photo.base_pixel - size / 2, 0, sides(full_box) - size)
    return np.concatenate([corner, corner + size])


def _crop_bounds(design: Design, near_um: tuple[float, float], radius_um: float) -> np.ndarray:
    low = np.maximum(design.bounds_um[:2], np.subtract(near_um, radius_um))
    high = np.minimum(design.bounds_um[2:], np.add(near_um, radius_um))
    if (low >= high).any():
        x0, y0, x1, y1 = design.bounds_um
        raise WafertoolError(
            f"{design.name}: nothing is drawn near {near_um[0]:g},{near_um[1]:g}. "
            f"Give a position in µm between {x0:g},{y0:g} and {x1:g},{y1:g}."
        )
    return np.concatenate([low, high])


def _start_from_points(
    design: Design, photo: Pyramid, full_box: np.ndarray, points: np.ndarray
) -> tuple[PoseRefiner, Pose]:
    for xy in (points[:, :2], points[:, 2:]):
        extents = np.linalg.svd(xy - xy.mean(axis=0), compute_uv=False) if len(points) > 2 else (1, 0)
        if extents[1] <= 0.02 * extents[0]:
            raise WafertoolError("--points needs at least three pairs that do not lie on one line. Add a pair.")
    layout_xy1 = np.column_stack([points[:, 2:], np.ones(len(points))])
    um_to_px = affine.from_rows(np.linalg.lstsq(layout_xy1, points[:, :2])[0].T)
    x, y = affine.apply(np.linalg.inv(um_to_px), centres(full_box))
    layout_box = _crop_bounds(design, (x, y), sides(full_box).max() / affine.get_scale(um_to_px))
    layout = build_layout_pyramid(design, layout_box, compute_mean_side(layout_box) / LAYOUT_SIDE_PX)
    refiner = PoseRefiner(SearchSpace(photo, layout, full_box, layout_box), design, None)
    return refiner, Pose(um_to_px, 0.0)


def _agrees_with_points(refined: Pose, start: Pose, points: np.ndarray) -> bool:
    """Points are right to a few pixels, so a refinement that moves them much further has slipped."""
    moved_px = affine.apply(refined.um_to_px, points[:, 2:]) - affine.apply(start.um_to_px, points[:, 2:])
    return bool(np.abs(moved_px).max() < max(12, 0.015 * np.ptp(points[:, :2], axis=0).max()))


def _refine_outward(refiner: PoseRefiner, pose: Pose, full_box: np.ndarray) -> Pose:
    """Refine at rising resolution, and along a strip on boxes that double until they hold the whole photo."""
    for side_px in (800,) if pose.score else (200, 400, 800):
        pose = refiner.refine(pose, side_px)
    while not np.array_equal(box := refiner.space.photo_box, full_box):
        margin = sides(box).max() / 2
        box = np.concatenate([np.maximum(box[:2] - margin, full_box[:2]), np.minimum(box[2:] + margin, full_box[2:])])
        refiner = replace(refiner, space=replace(refiner.space, photo_box=box))
        for reduction in (3, 1):
            pose = refiner.refine(pose, compute_mean_side(box) / refiner.space.photo.base_pixel / reduction)
    return pose
