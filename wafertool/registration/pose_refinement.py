"""Pose refinement: regress the band-passed photo on the layout's layers, and maximize the correlation (ECC)."""

from dataclasses import dataclass

import cv2
import numpy as np

from wafertool.geometry import affine
from wafertool.geometry.boxes import sides
from wafertool.geometry.windows import Window
from wafertool.layout.design import Design
from wafertool.registration.orientation_field import compute_magnitude
from wafertool.registration.pose_search import Pose, SearchSpace, compute_mean_side, compute_overlap_box


@dataclass(frozen=True)
class RefinementParameters:
    bandpass_px: int = 11  # the side of the box filter whose mean is subtracted
    max_layers: int = 24  # those with the most edges in view
    max_samples: int = 40_000  # pixels in the regression
    anisotropy_sigma: float = 0.015  # priors, for patterns that do not determine every affine term
    shear_sigma: float = 0.004
    scale_sigma: float = 0.015  # around a stated pixel size
    correlated_pixels: int = 40  # neighbours that share one model error


PARAMETERS = RefinementParameters()


@dataclass(frozen=True)
class View:
    """A part of the photo at reduced resolution. Images are (channel, y, x)."""

    to_view: np.ndarray  # from photo px
    detail: np.ndarray  # band-passed
    weight: np.ndarray  # (y, x): the inverse local energy, so that the brightest edge does not decide; 0 if invalid


def apply_bandpass_filter(channels: np.ndarray) -> np.ndarray:
    """Filter (channel, y, x) as one tall image. The rows near the joints are wrong, and get no weight."""
    smooth = cv2.GaussianBlur(channels.reshape(-1, channels.shape[2]).astype(np.float32, copy=False), (5, 5), 0.8)
    smooth -= cv2.blur(smooth, (PARAMETERS.bandpass_px,) * 2)
    return smooth.reshape(channels.shape)


def _erode_mask(mask: np.ndarray) -> np.ndarray:
    kernel = np.ones((PARAMETERS.bandpass_px,) * 2, np.uint8)
    return cv2.erode(mask.view(np.uint8), kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0) > 0


def extract_view(space: SearchSpace, box: np.ndarray, side_px: float) -> View:
    """`box` of the photo, reduced to a mean side of at most `side_px`."""
    pixel = max(compute_mean_side(box) / side_px, space.photo.base_pixel, sides(box).max() / 8000)
    to_view = affine.scaling(1 / pixel) @ affine.translation(*-box[:2])
    shape = Window.of(np.maximum(sides(box)[::-1] / pixel, 16)).shape
    detail, valid = (
        apply_bandpass_filter(space.photo.warp(to_view, shape)),
        _erode_mask(space.photo.warp_valid(to_view, shape)),
    )
    energy = cv2.blur((detail * detail).sum(axis=0) * valid, (PARAMETERS.bandpass_px,) * 2)
    return View(to_view, detail, valid / (energy + np.float32(0.3 * energy.mean() + 1e-20)))


@dataclass(frozen=True)
class Prediction:
    detail: np.ndarray  # like `View.detail`
    weight: np.ndarray  # `View.weight` inside the layout's bounds
    explained: float  # the weighted fraction of the variance there, less what any regression would explain by chance


@dataclass(frozen=True)
class PoseRefiner:
    space: SearchSpace
    design: Design
    pixel_size_um: float | None  # if it is known

    def predict(self, view: View, um_to_px: np.ndarray) -> Prediction:
        """Weighted least squares on each layer's coverage and edge magnitude."""
        to_view, shape = view.to_view @ um_to_px, view.weight.shape
        inside = np.zeros(shape, np.uint8)
        cv2.fillConvexPoly(inside, affine.apply(to_view, affine.box_corners(self.space.layout_box)).astype(np.int32), 1)
        weight = view.weight * (inside if self.design.known_outside else _erode_mask(inside > 0))
        if self.space.layout.base_pixel * affine.get_scale(to_view) <= 1.3:
            coverage = self.space.layout.warp(to_view, shape)
        else:
            coverage = self.design.draw(to_view, Window.of(shape))
        features = _compute_features(coverage)
        samples = np.flatnonzero(weight)
        if not len(features) or len(samples) < 200:
            return Prediction(np.zeros_like(view.detail), weight, 0.0)
        samples = samples[:: (len(samples) // PARAMETERS.max_samples) | 1]
        root = np.sqrt(weight.ravel()[samples])
        x, y = (each.reshape(len(each), -1).take(samples, axis=1) * root for each in (features, view.detail))
        normal_matrix, rhs = (x @ x.T).astype(float), (x @ y.T).astype(float)
        ridge = 1e-3 * np.trace(normal_matrix) / len(x) + 1e-12
        inverse = np.linalg.inv(normal_matrix + ridge * np.eye(len(x)))
        coefficients = inverse @ rhs
        explained = float((coefficients * rhs).sum() / (np.vdot(y, y) + 1e-20))
        chance = np.trace(inverse @ normal_matrix) * PARAMETERS.correlated_pixels / np.count_nonzero(weight)
        detail = np.tensordot(coefficients.T.astype(np.float32), features, 1)
        return Prediction(detail, weight, max(0.0, explained - float(chance) * (1 - explained)))

    def refine(self, pose: Pose, side_px: float, iteration_count: int = 1) -> Pose:
        """Alternate regression and ECC. The score is the explained variance, discounted for a small overlap."""
        um_to_px, box = pose.um_to_px, compute_overlap_box(self.space, pose.um_to_px)
        if sides(box).min() <= 0:
            return Pose(um_to_px, 0.0)
        view, explained = extract_view(self.space, box, side_px), 0.0
        for _ in range(iteration_count):
            prediction = self.predict(view, um_to_px)
            if not prediction.explained:
                return Pose(um_to_px, 0.0)
            correction, gain = self._maximize_correlation(view, prediction, um_to_px)
            um_to_px = np.linalg.inv(view.to_view) @ correction @ view.to_view @ um_to_px
            explained = min(prediction.explained * gain, 1.0)
        layout_area_px = sides(self.space.layout_box).prod() * affine.get_scale(um_to_px) ** 2
        overlap = sides(box).prod() / min(layout_area_px, sides(self.space.photo_box).prod())
        return Pose(um_to_px, explained * min(1.0, overlap / 0.7))

    def _maximize_correlation(
        self, view: View, prediction: Prediction, um_to_px: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Gauss-Newton on six affine terms. Return the correction in view px, and the factor by which R² rose."""
        samples = prediction.detail.reshape(len(prediction.detail), -1)[:, ::7]
        colour = np.linalg.eigh(samples @ samples.T)[1][:, -1]
        predicted, root = np.tensordot(colour, prediction.detail, 1), np.sqrt(prediction.weight)
        observed, shape = np.tensordot(colour, view.detail, 1) * root, predicted.shape
        best, step, correlations = np.eye(3), np.eye(3), [0.0]
        corners = Window.of(shape).corners_xy
        for _ in range(10):
            moved = cv2.warpAffine(predicted, affine.for_opencv(step @ best), shape[::-1], flags=cv2.INTER_CUBIC)
            weighted = moved * root
            cross, energy = float(np.vdot(weighted, observed)), float(np.vdot(weighted, weighted)) + 1e-20
            if cross > 0.998 * correlations[-1] * np.sqrt(energy):
                best = step @ best
                correlations.append(cross / np.sqrt(energy))
                gx, gy = [cv2.Sobel(moved, -1, *order, scale=cross / energy / 8) * root for order in ((1, 0), (0, 1))]
                linear = best[:2, :2] @ um_to_px[:2, :2] * (self.pixel_size_um or 1 / affine.get_scale(best @ um_to_px))
                step = _solve_step(gx, gy, observed - weighted * np.float32(cross / energy), linear)
            else:  # overshot
                step = (2 * np.eye(3) + step) / 3
            if np.abs(affine.apply(step, corners) - corners).max() < 0.05:
                break
        return best, (correlations[-1] / correlations[1]) ** 2 if len(correlations) > 1 else 0.0


def _compute_features(coverage: np.ndarray) -> np.ndarray:
    """Each layer and its edge magnitude, band-passed: edges are dark in bright field and bright in dark field."""
    sparse = coverage[:, ::2, ::2].astype(np.int16)
    edge_sums = np.sum([np.abs(np.diff(sparse, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2)], axis=0)
    layers = [layer for layer in np.argsort(-edge_sums)[: PARAMETERS.max_layers] if edge_sums[layer] > 0]
    features = np.empty((2, len(layers), *coverage.shape[1:]), np.float32)
    for index, layer in enumerate(layers):
        pair = np.empty((2, *coverage.shape[1:]), np.float32)
        pair[0] = coverage[layer]
        pair[1] = compute_magnitude(*(cv2.Sobel(pair[0], -1, *order, scale=1 / 4) for order in ((1, 0), (0, 1))))
        features[:, index] = apply_bandpass_filter(pair)
    return features.reshape(-1, *coverage.shape[1:])


def _solve_step(gx: np.ndarray, gy: np.ndarray, residual: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """One Gauss-Newton step. `linear` is the pose's 2 × 2 part, scaled to be orthogonal if it meets the priors."""
    height, width = residual.shape
    ys, xs = (
        np.vander(np.arange(size) + 0.5 - size / 2, 3, increasing=True).astype(np.float32) for size in (height, width)
    )

    def compute_moments(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Σ a·b·u·uᵀ over the pixels, for u = (x, y, 1) from the centre."""
        m = ys.T @ (a * b) @ xs
        return np.array([[m[0, 2], m[1, 1], m[0, 1]], [m[1, 1], m[2, 0], m[1, 0]], [m[0, 1], m[1, 0], m[0, 0]]], float)

    variance = PARAMETERS.correlated_pixels * float(np.vdot(residual, residual)) / residual.size + 1e-12
    mixed = compute_moments(gx, gy)
    normal_matrix = np.block([[compute_moments(gx, gx), mixed], [mixed, compute_moments(gy, gy)]]) / variance
    rhs = -np.concatenate([compute_moments(gx, residual)[2], compute_moments(gy, residual)[2]]) / variance
    strain = (linear @ linear.T - np.eye(2)) / 2
    for direction, error, sigma in (
        ([0.5, 0, 0, 0, 0.5, 0], np.trace(strain) / 2, PARAMETERS.scale_sigma),
        ([1, 0, 0, 0, -1, 0], strain[0, 0] - strain[1, 1], PARAMETERS.anisotropy_sigma),
        ([0, 1, 0, 1, 0, 0], 2 * strain[0, 1], PARAMETERS.shear_sigma),
    ):
        if abs(error) < 1e-3 * sigma and direction[0] == 0.5:
            continue  # the scale is free
        # The prior stiffens past 2.5 sigma: a line that printed wide must not stretch the whole layout.
        precision = (1 + (error / (2.5 * sigma)) ** 8) / sigma**2
        normal_matrix += precision * np.outer(direction, direction)
        rhs -= error * precision * np.array(direction) * (1 if abs(error) < 3 * sigma else 0.3)
    update = np.linalg.solve(normal_matrix + np.diag(np.tile([1e3, 1e3, 0.1], 2)), rhs).reshape(2, 3)
    centre = affine.translation(width / 2, height / 2)
    return centre @ (np.eye(3) + np.vstack([update, np.zeros(3)])) @ np.linalg.inv(centre)
