"""Prepare the detector's training images: `python -m tools.detector_sources OUTPUT_DIRECTORY`.

Each is a photo with the golden image that `inspect` learns for it. WAFERTOOL_DATA names the sample data.
"""

import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from tests.support import DATA, columns_of, pixels_of, rows_of
from tools.detector_samples import BACKGROUND, DEFECT, IGNORED, encode_planes
from wafertool.detection.image_pair import ImagePairBlock
from wafertool.golden.scoring import open_image_pair
from wafertool.golden.steps import simulate, train_sim
from wafertool.golden.training import TrainOptions
from wafertool.io.artifacts import open_artifact
from wafertool.io.images import open_image
from wafertool.registration.aligned import AlignOptions, align
from wafertool.synth.wafer import WaferOptions, sample_microscope_options, synth_wafer

# All other real images are test images.
OPTICAL_PHOTOS = (
    *("still003", "still006", "still019", "still024"),
    *("File_114", "File_120", "File_130", "File_145", "File_151", "chip_photo"),
)
SEM_FRAMES = ("CR_034", "CR_048")
SIMULATED_SEEDS = range(900, 908)


def sample_wafer_options(seed: int) -> WaferOptions:
    options = sample_microscope_options(seed) if seed % 4 == 0 else WaferOptions(seed=seed)
    layer_count = (5, 8, 12, 16, 24)[seed % 5]
    return replace(options, width=1300, height=1100, layers=layer_count, grey=seed % 3 == 1, defects_per_mpx=60)


def label_real_photo(block: ImagePairBlock, bright: float) -> np.ndarray:
    """Outliers that may be real defects or labels are neither positives nor negatives.

    Those are the ones on a smooth part of the golden image, and the wide ones. Others are the golden image's errors.
    """
    residual = np.stack([cv2.GaussianBlur(channel, (0, 0), 1.0) for channel in block.photo - block.expected])
    size = np.sqrt(np.square(residual).mean(axis=0))
    is_outlier = (size > np.maximum(5 * block.sigma, 0.12 * bright)) & block.valid
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(is_outlier.view(np.uint8))
    local_range = cv2.morphologyEx(block.expected.mean(axis=0), cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8))
    on_pattern = np.bincount(labels.ravel(), local_range.ravel() > 0.06 * bright, count) > 0.3 * boxes[:, 4]
    is_compact = (boxes[:, 4] > 10) & (boxes[:, 4] > 0.3 * boxes[:, 2:4].max(axis=1) ** 2)
    is_wide = cv2.blur((is_outlier & (size > 0.2 * bright)).astype(np.float32), (31, 31)) > 0.3
    is_ambiguous = (is_outlier & (is_compact & ~on_pattern)[labels]) | (
        size > np.maximum(9 * block.sigma, 0.4 * bright)
    )
    margins = [
        cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8))
        for mask, side in ((is_ambiguous, 7), (is_wide, 31))
    ]
    return np.where(np.maximum(*margins) > 0, IGNORED, BACKGROUND)


def write_source(golden_path: Path, output: Path, mask_path: Path | None) -> None:
    golden = open_artifact(golden_path)
    pair = open_image_pair(golden, open_image(golden.source("photo")))
    block, intensity = pair.read(pair.photo.window), pair.intensity
    if mask_path:
        mask = pixels_of(mask_path)[0]
        label = np.where(
            mask > 0, DEFECT, np.where(cv2.dilate(mask, np.ones((3, 3), np.uint8)) > 0, IGNORED, BACKGROUND)
        )
    else:
        label = label_real_photo(block, intensity.bright)
    levels = np.array([intensity.bright, intensity.unit]) * 255 / intensity.white
    np.savez(output, planes=encode_planes(block, label, intensity.white), intensity=levels, is_real=not mask_path)


def prepare_source(directory: Path, name: str) -> None:
    options, mask_path = AlignOptions(), None
    if name in OPTICAL_PHOTOS:
        photo = next((DATA / "optical").glob(f"*[0-9]/{name}.jpg"))
        layout = photo.with_name("layout.gds.gz")
    elif name in SEM_FRAMES:
        row = next(row for row in rows_of(DATA / "siepic-sem/alignment.csv") if row["image"] == f"{name}.jpg")
        layout, photo = (DATA / "siepic-sem" / row[column] for column in ("layout", "image"))
        near_um = columns_of([row], "nominal_x_um", "nominal_y_um")[0]
        options = AlignOptions(float(row["pixel_size_um"]), near_um=tuple(near_um))
    else:
        wafer = synth_wafer(directory / name, sample_wafer_options(int(name)))
        layout, photo, mask_path = wafer / "layout.gds", next(wafer.glob("photo.*")), wafer / "mask.tif"
    if not (golden := directory / f"{name}.zarr").exists():
        aligned = align(layout, photo, directory / f"{name}.aligned.zarr", options)
        simulate(aligned, train_sim([aligned], directory / f"{name}.safetensors", TrainOptions()), golden)
    write_source(golden, directory / f"{name}.npz", mask_path)


if __name__ == "__main__":
    for source_name in sys.argv[2:] or (*OPTICAL_PHOTOS, *SEM_FRAMES, *map(str, SIMULATED_SEEDS)):
        prepare_source(Path(sys.argv[1]), source_name)
