"""A linear model of the photo in terms of the layers, accurate enough for block matching."""

from dataclasses import dataclass

import cv2
import numpy as np

from wafertool.compute.jit import compiled
from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.io.raster import Raster
from wafertool.layout.design import Design
from wafertool.registration.orientation_field import compute_magnitude, compute_orientation_field, to_channels

SEARCH_PX = 16  # the largest local shift
FILTER_PX = 8  # the reach of `apply_bandpass_filter`
PATCH_PX = 112
SHARED_FEATURE_COUNT, LAYER_FEATURE_COUNT = 4, 4
MAX_EDGE_LAYERS = 6
MIN_EDGE_GAIN = 0.025  # the fraction of the variance that a layer's own edges must explain


def apply_bandpass_filter(plane: np.ndarray) -> np.ndarray:
    """Without the finest noise, and without shading."""
    smooth = cv2.GaussianBlur(plane, (5, 5), 1.0)
    return smooth - cv2.blur(smooth, (13, 13))


@dataclass(frozen=True)
class LinearAppearanceModel:
    colour: np.ndarray  # the mix of the photo's channels that shows the layers best
    layers: np.ndarray  # (3, layers): each one's brightness in that mix, and that times its overlay error in x and y
    contrast: np.ndarray  # how visible each layer is, in any colour
    edge_layers: np.ndarray  # the indices of those whose edges have a brightness of their own
    shading: np.ndarray  # the weights of `_compute_features`

    def greys(self, pixels: np.ndarray) -> np.ndarray:
        """The photo in that mix, and its plain brightness."""
        return _mix_planes(pixels, np.stack([self.colour, np.ones_like(self.colour)]))

    def draw(self, coverage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likeness of the grey photo, and where no visible layer has an edge."""
        mixed = _mix_planes(coverage, np.vstack([self.layers, self.contrast]))
        parts, visible = mixed[:-1], mixed[-1]
        bare = cv2.morphologyEx(visible, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < 0.01
        return _mix_planes(_compute_features(parts, coverage[self.edge_layers]), self.shading[None])[0], bare


def fit_appearance_model(
    design: Design, photo: Raster, um_to_px: np.ndarray, positions_px: np.ndarray
) -> LinearAppearanceModel:
    """Regress the photo on the layers, over patches that are first matched by their edges alone."""
    windows = [Window.of((PATCH_PX, PATCH_PX), y - PATCH_PX // 2, x - PATCH_PX // 2) for x, y in positions_px]
    pixels = [photo.read(window).astype(np.float32) for window in windows]
    transforms = [_match_edges(design, um_to_px, *pair) for pair in zip(windows, pixels, strict=True)]
    colours = _sample_bandpassed(pixels)
    for iteration in range(3):
        coverage = [design.draw(*pair) for pair in zip(transforms, windows, strict=True)]
        appearance = _fit(coverage, colours, with_edge_layers=iteration == 2)
        shifts = [
            _estimate_subpixel_shift(appearance.draw(drawn)[0], appearance.greys(seen)[0])
            for drawn, seen in zip(coverage, pixels, strict=True)
        ]
        transforms = [affine.translation(*shift) @ each for shift, each in zip(shifts, transforms, strict=True)]
    return appearance


def _match_edges(design: Design, um_to_px: np.ndarray, window: Window, pixels: np.ndarray) -> np.ndarray:
    """The transform, moved by whole pixels to fit one patch."""
    fields = map(compute_orientation_field, (design.draw(um_to_px, window.grown(SEARCH_PX)), pixels))
    score = cv2.matchTemplate(*(np.dstack([to_channels(each), np.abs(each)]) for each in fields), cv2.TM_CCOEFF_NORMED)
    offset = np.arange(-SEARCH_PX, SEARCH_PX + 1)
    column, row = cv2.minMaxLoc(score - 1e-3 * (offset**2 + offset[:, None] ** 2))[3]  # of equal peaks, the nearest
    return affine.translation(-offset[column], -offset[row]) @ um_to_px


def _fit(coverage: list[np.ndarray], colours: np.ndarray, *, with_edge_layers: bool) -> LinearAppearanceModel:
    layers = _sample_bandpassed(coverage)
    weights = _regress(layers, colours)
    colour = np.linalg.svd((layers @ weights)[::7], full_matrices=False)[2][0]
    colour *= np.sign(colour.sum()) or 1
    grey, contrast = colours @ colour, np.linalg.norm(weights, axis=1)
    slopes = _sample_bandpassed(
        [
            np.array([_compute_shift_derivatives(layer) for layer in each]).swapaxes(0, 1).reshape(-1, *each.shape[1:])
            for each in coverage
        ]
    )
    brightness = _regress(np.hstack([layers, slopes]), grey).reshape(3, -1)
    brightness[1:] = brightness[1:].clip(-1.5 * np.abs(brightness[0]), 1.5 * np.abs(brightness[0]))
    brightness = (brightness / (255 * np.abs(brightness[0]).max() + 1e-30)).astype(np.float32)
    features = _sample_bandpassed(
        [_compute_features(_mix_planes(each, brightness), each if with_edge_layers else each[:0]) for each in coverage]
    )
    edge_layers, columns = _select_edge_layers(features, grey)
    shading = _regress(features[:, columns], grey)
    contrast /= 255 * contrast.max() + 1e-30
    return LinearAppearanceModel(
        colour.astype(np.float32), brightness, contrast.astype(np.float32), edge_layers, shading.astype(np.float32)
    )


def _select_edge_layers(features: np.ndarray, grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Forward selection among the layers' groups of columns. Return the layers, and all the columns to use."""
    groups = np.arange(SHARED_FEATURE_COUNT, features.shape[1]).reshape(-1, LAYER_FEATURE_COUNT)
    normal_matrix, rhs = features.T @ features, features.T @ grey
    normal_matrix += np.diag(1e-3 * np.diag(normal_matrix) + 1e-9)

    def list_columns(layers: list[int]) -> np.ndarray:
        return np.append(np.arange(SHARED_FEATURE_COUNT), groups[layers])

    def compute_explained(layers: list[int]) -> float:
        columns = list_columns(layers)
        return (
            rhs[columns]
            @ np.linalg.solve(normal_matrix[np.ix_(columns, columns)], rhs[columns])
            / (grey @ grey + 1e-20)
        )

    selected: list[int] = []
    while len(selected) < min(MAX_EDGE_LAYERS, len(groups)):
        explained, layer = max(
            (compute_explained([*selected, each]), each) for each in range(len(groups)) if each not in selected
        )
        if explained - compute_explained(selected) < MIN_EDGE_GAIN:
            break
        selected.append(layer)
    return np.array(selected, int), list_columns(selected)


def _compute_shift_derivatives(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How the plane changes as it moves one pixel along x, and along y."""
    return cv2.Sobel(plane, cv2.CV_32F, 1, 0, scale=-1 / 8), cv2.Sobel(plane, cv2.CV_32F, 0, 1, scale=-1 / 8)


def _estimate_subpixel_shift(drawn: np.ndarray, seen: np.ndarray) -> np.ndarray:
    terms = _sample_bandpassed([np.stack([*_compute_shift_derivatives(drawn), drawn, seen])])
    return _regress(terms[:, :3], terms[:, 3], ridge=1e-2)[:2].clip(-1, 1)


def _sample_bandpassed(patches: list[np.ndarray]) -> np.ndarray:
    """A row a pixel and a column a plane."""
    inner = np.s_[:, FILTER_PX:-FILTER_PX:3, FILTER_PX:-FILTER_PX:3]
    columns = [
        apply_bandpass_filter(patch.reshape(-1, patch.shape[2]).astype(np.float32))
        .reshape(patch.shape)[inner]
        .reshape(len(patch), -1)
        for patch in patches
    ]
    return np.concatenate(columns, axis=1).T.astype(float)


def _regress(features: np.ndarray, targets: np.ndarray, ridge: float = 1e-4) -> np.ndarray:
    normal = features.T @ features
    damping = ridge * np.trace(normal) / len(normal) + 1e-12
    return np.linalg.solve(normal + damping * np.eye(len(normal)), features.T @ targets)


def _compute_features(mixed: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """The flat image, a softer one and its edges; then each of `layers`, with its edges and their two sides."""
    flat, along_x, along_y = mixed
    flat = flat - cv2.Sobel(along_x, -1, 1, 0, scale=1 / 8) - cv2.Sobel(along_y, -1, 0, 1, scale=1 / 8)
    soft = cv2.GaussianBlur(flat, (7, 7), 1.4)
    edges = compute_magnitude(*_compute_shift_derivatives(soft)) * 8
    features = np.zeros((SHARED_FEATURE_COUNT + LAYER_FEATURE_COUNT * len(layers), *flat.shape), np.float32)
    features[:SHARED_FEATURE_COUNT] = flat, soft, edges, edges * flat
    for layer, group in zip(
        layers, features[SHARED_FEATURE_COUNT:].reshape(-1, LAYER_FEATURE_COUNT, *flat.shape), strict=True
    ):
        if layer.min() < layer.max():
            narrow, wide = (cv2.GaussianBlur(layer * np.float32(1 / 255), (0, 0), sigma) for sigma in (1.0, 3.0))
            group[:] = narrow, wide, 4 * narrow * (1 - narrow), 4 * wide * (1 - wide)
    return features


@compiled
def _mix_planes(planes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One weighted sum of the planes for each row of weights. Most rows of most layers are empty."""
    count, height, width = planes.shape
    mixed = np.zeros((len(weights), height, width), np.float32)
    for y in range(height):
        for plane in range(count):
            row, filled = planes[plane, y], False
            for x in range(width):
                filled |= row[x] != 0
            for i in range(len(weights) if filled else 0):
                weight, total = weights[i, plane], mixed[i, y]
                for x in range(width):
                    total[x] += weight * np.float32(row[x])
    return mixed
