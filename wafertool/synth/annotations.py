"""The crosshair and the scale label that microscope software burns into a photo."""

from dataclasses import dataclass

import cv2
import numpy as np

from wafertool.geometry.windows import Window


@dataclass(frozen=True)
class Annotation:
    name: str
    window: Window
    pixels: np.ndarray  # (y, x, RGB) in 0 to 1


def create_annotations(photo: Window, pixel_size_um: float) -> list[Annotation]:
    height, width = photo.shape
    lines = Window.of((1, width), height // 2, 0), Window.of((height, 1), 0, width // 2)
    crosshair = [Annotation("crosshair", line, np.full((*line.shape, 3), 0.95, np.float32)) for line in lines]
    label = _render_scale_label(int(np.clip(0.18 * width, 90, 480)), pixel_size_um)
    label_window = Window.of(label.shape[:2], height - label.shape[0] - 8, width - label.shape[1] - 8)
    return [*crosshair, Annotation("scale-label", label_window, label)]


def burn_annotations(annotations: list[Annotation], image: np.ndarray, window: Window) -> None:
    """Overwrite the (y, x, channel) `image` of `window` with the parts of `annotations` inside it."""
    for annotation in annotations:
        if overlap := annotation.window & window:
            pixels = annotation.pixels[overlap.within(annotation.window)[1:]]
            image[overlap.within(window)[1:]] = pixels if image.shape[2] == 3 else pixels.mean(axis=2, keepdims=True)


def _render_scale_label(width: int, pixel_size_um: float) -> np.ndarray:
    height, blue = width // 3, (30, 40, 170)
    max_length_um = 0.85 * width * pixel_size_um
    decade_um = 10 ** np.floor(np.log10(max_length_um))
    length_um = max(step * decade_um for step in (1, 2, 5) if step == 1 or step * decade_um <= max_length_um)
    label, left = np.full((height, width, 3), 255, np.uint8), width // 14
    cv2.rectangle(label, (0, 0), (width - 1, height - 1), blue)
    label[int(0.72 * height) : int(0.82 * height), left : left + round(length_um / pixel_size_um)] = blue
    text, origin = f"{length_um:g} um", (left, int(0.55 * height))
    cv2.putText(label, text, origin, cv2.FONT_HERSHEY_SIMPLEX, width / 220, (0, 0, 0), 1, cv2.LINE_AA)
    return label.astype(np.float32) / 255
