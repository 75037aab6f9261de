"""Small pictures of each defect: the photo, the golden image, the layout and the score, side by side."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from wafertool.compute.blocks import FEW, map_blocks
from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.golden.defects import by_block
from wafertool.golden.evidence import PICTURE_PX, Evidence, zoom_out
from wafertool.io.overview import overview
from wafertool.io.raster import Raster

SHEET_ROWS = 32
MAX_PICTURES, MAX_BYTES = 10_000, 12_000_000
MAX_OVERVIEW_PIXELS = 64e6  # beyond this the dies are the better picture, and the photo is slow to read
LAYER_COLOURS = (
    "#4c9be8",
    "#f2a33c",
    "#5fc27e",
    "#e8645a",
    "#b08ae0",
    "#e6d84f",
    "#4fd1c5",
    "#ee8fc3",
    "#b5bdc6",
    "#b98a5e",
)
_LAYER_RGB = np.array([list(bytes.fromhex(colour[1:])) for colour in LAYER_COLOURS], np.float32)
_HEAT = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[None], cv2.COLORMAP_INFERNO)[0, :, ::-1].copy()


@dataclass(frozen=True)
class Painter:
    evidence: Evidence
    threshold: float

    def rgb(self, pixels: np.ndarray) -> np.ndarray:
        """Photo values as (y, x, RGB), all on one scale. 8 bits are shown as they are."""
        if self.evidence.photo.dtype != np.uint8:
            record = self.evidence.record
            low, high = min(record["level"]) - 3 * record["contrast"], max(record["level"]) + 4 * record["contrast"]
            low = min(low, 0) if self.evidence.photo.dtype.kind == "f" else max(low, 0)
            pixels = ((pixels.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255)
        return np.broadcast_to(pixels[:3] if len(pixels) > 2 else pixels[:1], (3, *pixels.shape[1:])).transpose(1, 2, 0)

    def strip(self, box_px: np.ndarray) -> np.ndarray:
        evidence, factor = self.evidence, zoom_out(box_px)
        x, y = (box_px[:2] + box_px[2:] - factor * PICTURE_PX) // 2
        window = Window.of((factor * PICTURE_PX,) * 2, y, x)
        photo, golden, score = (
            _reduced(each, window, factor) for each in (evidence.photo, evidence.golden, evidence.score)
        )
        to_tile = affine.scaling(1 / factor) @ affine.translation(-window.left, -window.top)
        coverage = evidence.design.draw(
            to_tile @ evidence.alignment.transform_at(*window.centre_xy), Window.of((PICTURE_PX,) * 2)
        )
        layout = np.full((PICTURE_PX, PICTURE_PX, 3), 24, np.float32)
        for layer in np.flatnonzero(coverage.any(axis=(1, 2))):
            layout += (
                coverage[layer, ..., None] * np.float32(0.8 / 255) * (_LAYER_RGB[layer % len(_LAYER_RGB)] - layout)
            )
        heat = _HEAT[(np.fmax(score[0], 0) * (140 / self.threshold)).clip(0, 255).astype(np.uint8)]
        heat[np.isnan(score[0])] = 110
        return np.concatenate(
            [self.rgb(photo), self.rgb(golden), layout, heat], axis=1, dtype=np.uint8, casting="unsafe"
        )


def sheets(painters: Sequence[Painter], boxes_px: np.ndarray, frame_indices: np.ndarray) -> list[str]:
    """JPEG data URIs, each a column of SHEET_ROWS strips, for the first MAX_PICTURES defects."""
    boxes_px = boxes_px[:MAX_PICTURES]
    strips = np.zeros((-(-len(boxes_px) // SHEET_ROWS) * SHEET_ROWS, PICTURE_PX, 4 * PICTURE_PX, 3), np.uint8)
    for frame_index, painter in enumerate(painters):
        rows = np.flatnonzero(frame_indices[:MAX_PICTURES] == frame_index)
        groups = [rows[group] for group in by_block(boxes_px[rows, :2])]
        batches = [boxes_px[group] for group in groups]
        for group, thumbnails in zip(
            groups, map_blocks(partial(_strips, painter), batches, "Picturing", threads_help=FEW), strict=True
        ):
            strips[group] = thumbnails
    columns = strips.reshape(-1, SHEET_ROWS * PICTURE_PX, 4 * PICTURE_PX, 3)
    for quality in (95, 88, 78, 65, 50, 30, 10):
        sample = columns[:: 1 + len(columns) // 16]
        if sum(len(_jpeg(each, quality)) for each in sample) * len(columns) <= MAX_BYTES * len(sample):
            break
    return [_jpeg(each, quality) for each in columns]


def backdrop(painter: Painter, frame_count: int) -> str | None:
    """The whole photo, small."""
    photo = painter.evidence.photo
    if np.prod(photo.shape[1:], dtype=float) > MAX_OVERVIEW_PIXELS:
        return None
    side_px = int(1400 / np.sqrt(frame_count))
    return _jpeg(painter.rgb(overview(photo, -(-max(photo.shape[1:]) // side_px))).astype(np.uint8), 80)


def _strips(painter: Painter, boxes_px: np.ndarray) -> list[np.ndarray]:
    return [painter.strip(box) for box in boxes_px]


def _reduced(image: Raster, window: Window, factor: int) -> np.ndarray:
    if factor == 1:
        return image.read(window)
    small, step = np.empty((image.shape[0], PICTURE_PX, PICTURE_PX), np.float32), max(1, 1024 // factor)
    for part in Window.of(small.shape).blocks(step):
        large = Window.of(part.scaled(factor).shape, window.top + part.top * factor, window.left + part.left * factor)
        for plane, pixels in zip(small, image.read(large), strict=True):
            plane[part.index] = cv2.resize(pixels.astype(np.float32), part.shape[::-1], interpolation=cv2.INTER_AREA)
    return small


def _jpeg(rgb: np.ndarray, quality: int) -> str:
    # A stain may differ in hue alone, so colour keeps its full resolution.
    settings = [
        cv2.IMWRITE_JPEG_QUALITY,
        quality,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ]
    return "data:image/jpeg;base64," + base64.b64encode(cv2.imencode(".jpg", rgb[..., ::-1], settings)[1]).decode()
