"""Training samples for the detector: augmented crops of photo and golden image, with synthetic defects."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch

from wafertool.detection.cell_statistics import IntensityRange
from wafertool.detection.image_pair import ImagePairBlock
from wafertool.detection.injection import (
    SyntheticDefect,
    draw_blob,
    draw_polygon,
    draw_scratch,
    shift_crop,
)
from wafertool.detection.network import GRID_PX, DetectorNetwork, compute_features

SIDE_PX = 96
IGNORED, BACKGROUND, DEFECT = -1, 0, 1
MIN_SIGNAL_SIGMAS = 9.0  # of a defect's root sum of squares
MIN_REAL_SIGNAL = 0.42  # the same as a fraction of the brightest material. Real photos are full of fainter dust


@dataclass(frozen=True)
class Source:
    """A whole photo, as (y, x, plane) uint8: photo, expected, log sigma, and label + 2, or 0 where it is not valid."""

    planes: np.ndarray
    intensity: IntensityRange
    is_real: bool
    positions: np.ndarray  # y, x of crops, with patterned ones repeated

    @classmethod
    def read(cls, path: Path) -> "Source":
        stored = np.load(path)
        planes = stored["planes"]
        energy = cv2.blur(np.abs(cv2.Laplacian(planes[..., 4], cv2.CV_32F, ksize=3)), (48, 48))
        positions = _sample_positions((energy + 0.4 * energy.mean()) * (planes[..., 7] > 0), 30_000)
        intensity = IntensityRange(255.0, *stored["intensity"].tolist())
        return cls(planes, intensity, bool(stored["is_real"]), positions)

    @torch.inference_mode()
    def add_hard_examples(self, network: DetectorNetwork) -> "Source":
        """Add the positions at which `network` is most wrong."""
        rows, columns = (side // GRID_PX * GRID_PX for side in self.planes.shape[:2])
        planes = self.planes[None, :rows, :columns].transpose(0, 3, 1, 2).astype(np.float32, order="C")
        block = ImagePairBlock(planes[:, :3], planes[:, 3:6], np.exp2(planes[:, 6] / 30) / 4, planes[:, 7] > 0)
        probability = (network(compute_features(block, self.intensity, torch.device("cpu")))[0] + 1).sigmoid().numpy()
        error = probability * (planes[0, 7] == BACKGROUND + 2) + (1.1 - probability) * (planes[0, 7] == DEFECT + 2)
        hard_positions = _sample_positions(cv2.dilate(error, np.ones((9, 9), np.uint8)) ** 2, 30_000)
        return replace(self, positions=np.concatenate([self.positions, hard_positions]))


def _sample_positions(weight: np.ndarray, count: int) -> np.ndarray:
    weight = weight[::8, ::8].astype(float) + 1e-12
    indices = np.random.default_rng(0).choice(weight.size, count, p=(weight / weight.sum()).ravel())
    return 8 * np.column_stack(np.unravel_index(indices, weight.shape))


def encode_planes(block: ImagePairBlock, label: np.ndarray, white: float) -> np.ndarray:
    images = [np.broadcast_to(each, (3, *label.shape)) * (255 / white) for each in (block.photo, block.expected)]
    log_sigma = 30 * np.log2(np.maximum(block.sigma * (255 / white), 0.25) * 4)
    planes = np.concatenate([*images, log_sigma[None], ((label + 2) * block.valid)[None]])
    return np.ascontiguousarray(np.rint(planes.clip(0, 255)).astype(np.uint8).transpose(1, 2, 0))


@dataclass(frozen=True)
class Sample:
    block: ImagePairBlock
    label: np.ndarray
    intensity: IntensityRange


def generate_sample(rng: np.random.Generator, source: Source) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the network's input, the target, and each pixel's weight in the loss."""
    sample = _augment_colours(rng, _crop(rng, source))
    is_scan = not source.is_real and rng.random() < 0.16
    is_exact = not source.is_real and not is_scan and rng.random() < 0.55  # where the reference is good, use it fully
    if is_scan:
        sample = _threshold_like_a_scan(rng, sample)
    elif not is_exact:
        sample = _augment_reference(rng, sample)
    if not is_scan and rng.random() < (0.08 if source.is_real else 0.25):
        sample = _add_grain(rng, sample)
    is_defect = sample.label == DEFECT
    weight = np.where(is_defect, np.clip(120 / (is_defect.sum() + 1), 1, 6), 1).astype(np.float32)
    for _ in range(rng.choice([0, 1, 2, 3, 4], p=[0.15, 0.2, 0.25, 0.25, 0.15])):
        sample = _inject_defect(rng, sample, weight, is_real=source.is_real, is_scan=is_scan)
    sample = sample if is_exact else _augment_camera(rng, sample)
    batch = ImagePairBlock(
        *(
            np.ascontiguousarray(each[None], bool if each.dtype == bool else np.float32)
            for each in vars(sample.block).values()
        )
    )
    features = compute_features(batch, sample.intensity, torch.device("cpu"))[0]
    weight *= (sample.label != IGNORED) & sample.block.valid
    return features, torch.from_numpy(sample.label == DEFECT), torch.from_numpy(weight)


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return np.stack([cv2.GaussianBlur(channel, (0, 0), sigma) for channel in image])


def _sample_smooth_noise(rng: np.random.Generator, channel_count: int, period_px: float) -> np.ndarray:
    coarse = rng.standard_normal((channel_count, *(int(SIDE_PX / period_px) + 2,) * 2), np.float32)
    return np.stack([cv2.resize(each, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_CUBIC) for each in coarse])


def _crop(rng: np.random.Generator, source: Source) -> Sample:
    side = SIDE_PX if rng.random() < 0.65 else int(SIDE_PX * np.exp(rng.uniform(-0.35, 0.6 if source.is_real else 0.1)))
    centre = source.positions[rng.integers(len(source.positions))] + rng.integers(-24, 24, 2)
    top, left = np.clip(centre - side // 2, 0, np.subtract(source.planes.shape[:2], side))
    planes = source.planes[top : top + side, left : left + side]
    planes = np.rot90(planes[:: rng.choice([-1, 1])], rng.integers(4)).transpose(2, 0, 1).astype(np.float32, order="C")
    if side != SIDE_PX:
        modes = [cv2.INTER_AREA if side > SIDE_PX else cv2.INTER_CUBIC] * 7 + [cv2.INTER_NEAREST_EXACT]
        planes = np.stack(
            [cv2.resize(each, (SIDE_PX,) * 2, interpolation=mode) for each, mode in zip(planes, modes, strict=True)]
        )
    valid = planes[7] > 0
    if rng.random() < 0.1:
        valid &= draw_blob(rng, SIDE_PX, rng.uniform(0, SIDE_PX, 2), rng.uniform(60, 120), 0.1) > 0.5
    block = ImagePairBlock(planes[:3], planes[3:6], np.exp2(planes[6] / 30) / 4, valid)
    return Sample(block, planes[7].astype(np.int8) - 2, source.intensity)


def _augment_colours(rng: np.random.Generator, sample: Sample) -> Sample:
    if rng.random() < 0.3:
        return sample
    matrix = np.eye(3)[rng.permutation(3)] * rng.uniform(0.75, 1.15, 3)
    grey_fraction = rng.choice([0.0, rng.random(), 1.0], p=[0.5, 0.3, 0.2])
    matrix = ((1 - grey_fraction) * matrix + grey_fraction / 3).astype(np.float32)
    photo, expected = (np.tensordot(matrix, each, 1) for each in (sample.block.photo, sample.block.expected))
    if rng.random() < 0.25:
        photo, expected = (1.15 * sample.intensity.bright - each for each in (photo, expected))
    label = sample.label if grey_fraction < 0.5 else np.where(sample.label == DEFECT, IGNORED, sample.label)
    return Sample(
        replace(sample.block, photo=photo.clip(0, 255), expected=expected.clip(0, 255)), label, sample.intensity
    )


def _warp(image: np.ndarray, shift: np.ndarray) -> np.ndarray:
    x, y = np.indices((SIDE_PX, SIDE_PX), np.float32)[::-1] + shift.astype(np.float32)
    return np.stack([cv2.remap(each, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE) for each in image])


def _roughen_edges(rng: np.random.Generator, sample: Sample) -> Sample:
    block, roughness_px = sample.block, np.float32(rng.uniform(0.3, 1.2))
    moved = _warp(block.expected, _sample_smooth_noise(rng, 2, rng.uniform(4, 16)) * roughness_px)
    slope = np.hypot(*np.gradient(block.expected.mean(axis=0)))
    sigma = np.hypot(block.sigma, 0.8 * roughness_px * cv2.GaussianBlur(slope, (0, 0), 0.8))
    return replace(sample, block=replace(block, photo=(block.photo + moved - block.expected).clip(0, 255), sigma=sigma))


def _add_grain(rng: np.random.Generator, sample: Sample) -> Sample:
    """Correlated noise on the brightest or the darkest material, which the sigma accounts for."""
    block, grey = sample.block, sample.block.expected.mean(axis=0) * rng.choice([1, 1, -1])
    mask = cv2.GaussianBlur((grey > grey.max() - 0.25 * np.ptp(grey) - 2).astype(np.float32), (0, 0), 1.0)
    amplitude = mask * np.float32(rng.uniform(0.015, 0.08) * sample.intensity.bright)
    grain = amplitude * _sample_smooth_noise(rng, 1, rng.uniform(1.5, 4.5))
    sigma = np.hypot(block.sigma, np.float32(rng.uniform(0.6, 0.95)) * amplitude)
    label = np.where((sample.label == DEFECT) & (mask > 0.3), IGNORED, sample.label)
    return Sample(replace(block, photo=(block.photo + grain).clip(0, 255), sigma=sigma), label, sample.intensity)


def _augment_reference(rng: np.random.Generator, sample: Sample) -> Sample:
    """Add errors of the kinds that a golden image has: in position, focus, gain and sigma."""
    expected = sample.block.expected
    if rng.random() < 0.1:
        sample = _roughen_edges(rng, sample)
    if rng.random() < 0.4:
        shift = _sample_smooth_noise(rng, 2, rng.uniform(30, 200)) * rng.uniform(0, 0.4)
        expected = _warp(expected, shift)
    if rng.random() < 0.25:
        expected = expected + np.float32(rng.uniform(-0.5, 0.5)) * (_blur(expected, 1.0) - expected)
    if rng.random() < 0.5:
        drift = _sample_smooth_noise(rng, 1, 90) + 0.5 * _sample_smooth_noise(rng, 3, 90)
        metal_gain = rng.normal(0, 0.025, (3, 1, 1)).astype(np.float32) * (
            expected - expected.mean(axis=(1, 2), keepdims=True)
        )
        expected = expected * (1 + np.float32(rng.uniform(0, 0.015)) * drift) + metal_gain
    sigma = sample.block.sigma * np.float32(np.exp(rng.normal(0, 0.12)))
    factor = np.exp(rng.normal(0, 0.15))
    intensity = replace(sample.intensity, unit=sample.intensity.unit * factor)
    return Sample(replace(sample.block, expected=expected, sigma=sigma), sample.label, intensity)


def _threshold_like_a_scan(rng: np.random.Generator, sample: Sample) -> Sample:
    """Two binary images of one pattern, whose edges are ragged and differ by a pixel or two."""
    zoom = rng.uniform(1.5, 4)
    grey = cv2.resize(sample.block.expected.mean(axis=0), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    start = (len(grey) - SIDE_PX) // 2
    grey = cv2.GaussianBlur(grey[start : start + SIDE_PX, start : start + SIDE_PX], (0, 0), 1.5)
    inside = (grey > grey.min() + max(np.ptp(grey) * rng.uniform(0.3, 0.7), 8)).view(np.uint8)
    distance = (cv2.distanceTransform(inside, cv2.DIST_L2, 5) - cv2.distanceTransform(1 - inside, cv2.DIST_L2, 5)).clip(
        -20, 20
    )
    distance = cv2.GaussianBlur(distance, (0, 0), 1.0) * rng.choice([-1, 1])
    roughness = rng.uniform(0.3, 1.1) * (
        _sample_smooth_noise(rng, 1, 30) + 0.7 * _sample_smooth_noise(rng, 1, rng.uniform(2, 6))
    )
    photo = np.repeat((distance + roughness + rng.normal(0, 0.7) > 0) * np.float32(255), 3, axis=0)
    expected = np.repeat(255 / (1 + np.exp(-distance[None] * rng.uniform(1.5, 5))), 3, axis=0).astype(np.float32)
    sigma = (1.3 + rng.uniform(3, 90) * np.exp(-((distance / rng.uniform(0.7, 1.8)) ** 2))).astype(np.float32)
    block = ImagePairBlock(photo, expected, sigma, sample.block.valid)
    return Sample(block, np.zeros_like(sample.label), IntensityRange(255.0, 255.0, 64.0))


def _sample_shape(rng: np.random.Generator, centre: np.ndarray) -> np.ndarray:
    shape = rng.choice(["particle", "blob", "scratch", "rectangle", "wide"], p=[0.36, 0.28, 0.2, 0.12, 0.04])
    if shape == "scratch":
        return draw_scratch(rng, SIDE_PX, centre, np.exp(rng.uniform(2.5, 4.7)), np.exp(rng.uniform(0, 1.3)))
    if shape == "rectangle":
        half_sides = np.exp(rng.uniform(0.7, 2.5 if rng.random() < 0.8 else 3.6, 2))
        return draw_polygon(SIDE_PX, centre + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half_sides)
    low, high = {"particle": (1.3, 5.5), "blob": (4.5, 18), "wide": (18, 60)}[shape]
    return draw_blob(rng, SIDE_PX, centre, np.exp(rng.uniform(np.log(low), np.log(high))), rng.uniform(0.05, 0.4))


def _sample_defect(rng: np.random.Generator, sample: Sample, centre: np.ndarray, is_scan: bool) -> SyntheticDefect:
    alpha, photo, bright = _sample_shape(rng, centre), sample.block.photo, sample.intensity.bright
    if is_scan:
        return SyntheticDefect((alpha > 0.5) * np.float32(1), np.full((3, 1, 1), rng.choice([0.0, 255.0])))
    material = rng.choice(["dust", "film", "copy", "neighbour", "debris"], p=[0.26, 0.24, 0.22, 0.2, 0.08])
    hue = rng.normal(0, 1, (3, 1, 1)) * (np.ptp(photo[:, 0, 0]) > 1e-3)
    if material == "copy":
        return SyntheticDefect(alpha, shift_crop(rng, photo, 5, 40))
    if material == "neighbour":
        x, y = np.clip(centre + rng.normal(0, 6, 2), 0, SIDE_PX - 1).astype(int)
        return SyntheticDefect(alpha, sample.block.expected[:, y, x, None, None])
    if material == "film":
        return SyntheticDefect(
            alpha * rng.uniform(0.12, 0.7), (rng.uniform(0.1, 0.9) + 0.2 * hue).clip(0, 1.1) * bright
        )
    grey = rng.choice([rng.uniform(0, 0.3), rng.uniform(0.6, 1.3)], p=[0.55, 0.45]) + rng.choice([0.03, 0.12]) * hue
    if material == "debris":
        grey = grey + rng.uniform(0.1, 0.4) * _sample_smooth_noise(rng, 1, rng.uniform(2, 7))
    return SyntheticDefect(alpha * min(rng.uniform(0.3, 1.2), 1), grey.clip(0) * bright)


def _inject_defect(
    rng: np.random.Generator, sample: Sample, weight: np.ndarray, *, is_real: bool, is_scan: bool
) -> Sample:
    """Add a defect if it would be visible. `weight` rises in place on a small one, so that all sizes count alike."""
    block = sample.block
    candidates = rng.uniform(6, SIDE_PX - 6, (rng.choice([1, 3]), 2))
    centre = candidates[block.sigma[tuple(candidates.astype(int).T[::-1])].argmax()]  # more often on the pattern
    defect = _sample_defect(rng, sample, centre, is_scan)
    # Starting from the expected image keeps the camera's noise on the defect.
    base = block.photo if is_scan or rng.random() < 0.6 else _blur(block.photo, 0.8)
    blur_px = 0.0 if is_scan else rng.choice([rng.uniform(0.2, 0.9), rng.uniform(0.9, 2.2)], p=[0.8, 0.2])
    photo = (block.photo + defect.compute_change(base, blur_px)).clip(0, 255)
    change, core = photo - block.photo, defect.alpha >= 0.5 * defect.alpha.max()
    size = np.sqrt(np.square(_blur(change, 0.7)).mean(axis=0))
    mask = core & (size >= 0.35 * size.max())
    if not mask.any() or not size.max() or (sample.label[core] == DEFECT).any():
        return sample
    residual = np.sqrt(np.square(block.photo - block.expected).mean(axis=0))
    noise = max(np.minimum(block.sigma, 1.5 * np.sqrt(np.square(residual[core]).mean()))[mask].mean(), 1.0)
    contrast, signal, bright = size[mask].mean(), np.linalg.norm(size), sample.intensity.bright
    if is_scan:
        is_flipped = (np.abs(photo[0] - cv2.blur(block.expected[0], (7, 7))) > 245) & core  # 3 px clear of any edge
        is_visible = is_flipped.sum() >= 4
    else:
        is_plain = contrast > 0.06 * bright and signal > 0.6 * bright and contrast > (0.7 if is_real else 1.6) * noise
        is_significant = contrast > 1.3 * noise and signal > MIN_SIGNAL_SIGMAS * noise
        is_visible = is_plain or (
            is_significant and (not is_real or (signal > MIN_REAL_SIGNAL * bright and contrast > 0.045 * bright))
        )
    if not is_visible:
        return sample
    surround = cv2.dilate((core | (size > 0.35 * size.max())).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    label = np.where(mask, DEFECT, np.where(surround & (sample.label != DEFECT), IGNORED, sample.label))
    weight[mask] = np.clip(60 / mask.sum(), 0.15, 5)
    expected = block.expected
    if is_real and rng.random() < 0.2:  # a golden network learns a little of a defect on a rare shape
        expected = expected + np.float32(rng.uniform(0, 0.3)) * _blur(change, 2.0)
    return Sample(replace(block, photo=photo, expected=expected), label, sample.intensity)


def _augment_camera(rng: np.random.Generator, sample: Sample) -> Sample:
    photo, sigma = sample.block.photo, sample.block.sigma
    if rng.random() < 0.25:
        noise = np.float32(rng.uniform(0.3, 0.9) * np.median(sigma))
        channel_count = 3 if np.ptp(photo[:, 0, 0]) > 1e-3 else 1
        photo, sigma = (
            photo + noise * rng.standard_normal((channel_count, SIDE_PX, SIDE_PX), np.float32),
            np.hypot(sigma, noise),
        )
    if rng.random() < 0.2:
        pixels = np.ascontiguousarray(np.rint(photo.clip(0, 255)).astype(np.uint8).transpose(1, 2, 0))
        encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 98))])[1]
        photo = cv2.imdecode(encoded, cv2.IMREAD_COLOR).transpose(2, 0, 1)
    arrays = (each.astype(np.float32) for each in (photo.clip(0, 255), sample.block.expected, sigma))
    return replace(sample, block=ImagePairBlock(*arrays, sample.block.valid))
