"""Alignment and detection on real microscope photos, with no options."""

import time
from itertools import product

import cv2
import numpy as np

from tests.benchmarks.harness import header, row, select_cases
from tests.support import columns_of, rows_of, sample_data
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import contains
from wafertool.inspection import inspect
from wafertool.io.results import BOX_PX
from wafertool.metrics.detection import match_defects
from wafertool.registration.aligned import align_photo
from wafertool.registration.alignment import Seams

# The detector was not trained on these, and no default was chosen with them in view.
HELD_OUT_PHOTOS = ("ptc06-2/still009", "ptc06-2/File_122", "ptc06-2/File_127", "tr10-2/File_134", "tr10-2/File_149")
STILL005_BLEMISHES_PX = ((1990, 140), (888, 48), (1290, 1173), (385, 1511))  # model-labelled
INJECTED_COUNT = 40


def read_poses():
    return {pose["photo"].removesuffix(".jpg"): pose for pose in rows_of(sample_data("optical") / "poses.csv")}


def get_px_to_um(pose):
    return affine.from_rows(columns_of([pose], *"abcdef").reshape(2, 3))


def measure_alignment(directory):
    data = sample_data("optical")
    header("photo", "MPx", "error at the corners, px", "seams", "lens distortion, px", "seconds")
    for name, pose in read_poses().items():
        start = time.perf_counter()
        try:
            alignment = align_photo(data / pose["layout"], data / pose["photo"]).alignment
        except WafertoolError as error:
            row(name, f"refused: {error}")
            continue
        corners = alignment.outline_px
        error_px = np.linalg.norm(
            affine.apply(alignment.um_to_px @ get_px_to_um(pose), corners) - corners, axis=1
        ).max()
        megapixels, has_seams = np.prod(alignment.photo.shape) / 1e6, alignment.seams != Seams()
        row(name, megapixels, error_px, has_seams, alignment.distortion_px, time.perf_counter() - start)


def measure_refusals(directory):
    data, poses = sample_data("optical"), read_poses().values()
    layouts = sorted({pose["layout"] for pose in poses})
    pairs = [(layout, pose["photo"]) for layout, pose in product(layouts, poses) if layout != pose["layout"]]
    pairs, accepted_count = select_cases(pairs), 0
    for layout, photo in pairs:
        try:
            align_photo(data / layout, data / photo)
        except WafertoolError:
            continue
        accepted_count += 1
        print(f"{photo} was NOT refused with {layout}.", flush=True)
    print(f"{len(pairs) - accepted_count} of {len(pairs)} wrong layouts were refused.")


def measure_detection(directory):
    data, poses = sample_data("optical"), read_poses()
    cases = {
        f"injected/{path.stem}": (path, columns_of(rows_of(path.with_suffix(".truth.csv")), *BOX_PX))
        for path in sorted((data / "injected").glob("*.jpg"))
    }
    for name in HELD_OUT_PHOTOS:
        output = directory / f"{name.split('/')[1]}.jpg"
        cases[name] = output, write_injected_photo(data, poses[name], output)
    header("photo", "captured", "other rows", "reported capture rate", "seconds")
    for name, (photo, boxes) in cases.items():
        pose = next(pose for key, pose in poses.items() if key.endswith(photo.stem))
        summary = inspect(data / pose["layout"], photo, result := directory / f"{photo.stem}-result")
        defects = rows_of(result / "defects.csv")
        figures = match_defects(columns_of(defects, "x_px", "y_px"), boxes).figures()
        seconds = sum(summary["timings_s"].values())
        row(name, f"{figures['found']}/{len(boxes)}", figures["false_alarms"], summary["capture_rate"], seconds)
        if photo.stem == "still005":
            listed_boxes = columns_of(defects, *BOX_PX) + np.array([-4, -4, 4, 4])
            listed = [any(contains(box, np.array(xy)) for box in listed_boxes) for xy in STILL005_BLEMISHES_PX]
            row("its gouged pad and three particles", f"{sum(listed)}/{len(listed)}")


def write_injected_photo(data, pose, output):
    """Inject defects with code of its own, which the detector's training does not share. Return their boxes."""
    image, rng = cv2.imread(data / pose["photo"]).astype(np.float32), np.random.default_rng(list(output.name.encode()))
    half_side_um = {"ptc06-2": 850, "tr10-2": 1700}[pose["photo"].split("/")[0]]
    size, boxes = np.array(image.shape[1::-1]), []
    while len(boxes) < INJECTED_COUNT:
        x, y = centre = rng.integers(64, size - 64)
        is_on_label = "still" in pose["photo"] and (centre > 0.77 * size).all()
        is_crowded = any(np.abs(np.reshape(box, (2, 2)).mean(axis=0) - centre).max() < 70 for box in boxes)
        if is_on_label or is_crowded or np.abs(affine.apply(get_px_to_um(pose), centre)).max() > half_side_um:
            continue
        crop = image[y - 32 : y + 32, x - 32 : x + 32]
        dx, dy = rng.integers(-30, 31, 2)
        nearby = image[y + dy - 32 : y + dy + 32, x + dx - 32 : x + dx + 32]
        mask, opacity, colour, min_change = sample_defect(rng, len(boxes) % 4, nearby)
        change = cv2.GaussianBlur(mask * opacity, (0, 0), 0.7)[..., None] * (colour - crop)
        if np.abs(change[mask > 0]).mean() >= min_change:
            crop += change
            left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
            boxes.append(np.array([left, top, left + width, top + height]) + np.tile(centre - 32, 2))
    cv2.imwrite(output, image.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 95])
    return np.array(boxes)


def sample_defect(rng, class_index, nearby):
    """Return a particle, a scratch, a stain or a copied patch: its mask, opacity, colour and least change."""
    mask, degrees, grey = np.zeros((64, 64), np.float32), rng.uniform(0, 180), rng.choice([20.0, 235.0])
    if class_index == 1:
        half_length = int(rng.integers(10, 25))
        cv2.ellipse(mask, (32, 32), (half_length, int(rng.integers(1, 5))), degrees, 0, 180, 1, 1)
        return cv2.dilate(mask, np.ones((2, 2))), 0.85, grey, 30
    radii = rng.integers(*{0: (3, 6), 2: (8, 17), 3: (4, 10)}[class_index], 2).tolist()
    cv2.ellipse(mask, (32, 32), radii, degrees, 0, 360, 1, -1)
    return mask, *{0: (0.9, grey, 45), 2: (0.4, rng.uniform(40, 215, 3), 20), 3: (1.0, nearby, 35)}[class_index]
