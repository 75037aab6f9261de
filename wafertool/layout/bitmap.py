"""A design given as an image: a rasterized layout, a mask bitmap or a template scan."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.io.images import open_image, read_record
from wafertool.io.overview import reduced
from wafertool.io.raster import Raster


@dataclass(frozen=True)
class BitmapDesign:
    name: str
    layers: list[str]
    image: Raster
    channels: list[int]  # the image's channel for each layer
    white: float  # the value that means full coverage
    um_to_image: np.ndarray
    known_outside: bool = False

    @classmethod
    def read(cls, path: Path, *, layers: list[str] | None, pixel_size: PixelSize | None) -> "BitmapDesign":
        """Each channel is a layer. Unless `rasterize` wrote the image, its lower left corner is the origin."""
        image, record = open_image(path, pages_as_layers=True), read_record(path) or {}
        if record.get("kind") == "raster":
            names, white, um_to_image = record["layers"], 255.0, affine.from_rows(record["layout_um_to_px"])
        else:
            extremes = [_extremes(image.read(block)) for block in image.window.blocks(2048)]
            white, is_colour = max(top for top, _ in extremes) or 1.0, any(differ for _, differ in extremes)
            names = [str(channel + 1) for channel in range(image.shape[0] if is_colour else 1)]
            size = image.pixel_size or pixel_size or PixelSize.square(1.0)
            um_to_image = affine.translation(0, image.shape[1]) @ affine.scaling(1 / size.x_um, -1 / size.y_um)
        layers = layers and [name if name in names else name.removesuffix("/0") for name in layers]
        if absent := [layer for layer in layers or [] if layer not in names]:
            raise WafertoolError(
                f"{path}: there is no layer {absent[0]}. Pass --layers with some of: {','.join(names)}."
            )
        chosen = layers or names
        known_outside = record.get("kind") == "raster" and record["options"]["window_um"] is None
        return cls(str(path), chosen, image, [names.index(name) for name in chosen], white, um_to_image, known_outside)

    @property
    def bounds_um(self) -> np.ndarray:
        return affine.bounds(affine.apply(np.linalg.inv(self.um_to_image), self.image.window.corners_xy))

    def draw(self, um_to_px: np.ndarray, window: Window) -> np.ndarray:
        coverage = np.zeros((len(self.layers), *window.shape), np.uint8)
        px_to_image = self.um_to_image @ np.linalg.inv(um_to_px)
        # Interpolation alone would skip over thin lines, so a finer image is first averaged down.
        factor = max(1, round(np.sqrt(abs(np.linalg.det(px_to_image)))))
        px_to_reduced = affine.scaling(1 / factor) @ px_to_image
        for part in window.blocks(max(16, 2048 // factor)):
            source = Window.around(affine.apply(px_to_reduced, part.corners_xy)).grown(3) & self.image.window.cells(
                factor
            )
            if not source:
                continue
            pixels = reduced(self.image.read(source.scaled(factor))[self.channels], factor) * (255 / self.white)
            to_source = affine.translation(-source.left, -source.top) @ px_to_reduced
            matrix = affine.for_opencv(to_source @ affine.translation(part.left, part.top))
            border = cv2.BORDER_CONSTANT if self.known_outside else cv2.BORDER_REPLICATE
            for layer, plane in zip(coverage, pixels, strict=True):
                flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
                warped = cv2.warpAffine(plane, matrix, part.shape[::-1], flags=flags, borderMode=border)
                layer[part.within(window)] = np.rint(warped.clip(0, 255))
        return coverage


def _extremes(pixels: np.ndarray) -> tuple[float, bool]:
    """The greatest value, and whether the channels differ: a grey picture saved as RGB is one layer."""
    return float(pixels.max()), bool((pixels != pixels[0]).any())
