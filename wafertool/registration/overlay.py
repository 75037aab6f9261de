"""An image of a pose, for a person to see why it was refused."""

from pathlib import Path

import cv2
import numpy as np

from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.io.atomic import staged
from wafertool.io.overview import overview
from wafertool.io.raster import Raster
from wafertool.layout.design import Design

SIDE_PX = 1600
EDGE_COLOUR = (255, 0, 255)


def write_pose_overlay(output: Path, design: Design, photo: Raster, um_to_px: np.ndarray) -> None:
    """Write a PNG of the photo in grey, with the layout's edges and bounds over it."""
    from matplotlib.image import imsave  # slow to import, and only a refusal needs it

    factor = -(-max(photo.shape[1:]) // SIDE_PX)
    grey = cv2.normalize(overview(photo, factor).mean(axis=0), None, 0, 255, cv2.NORM_MINMAX)
    um_to_image = affine.scaling(1 / factor) @ um_to_px
    edges = np.zeros(grey.shape, np.uint8)
    for layer in design.draw(um_to_image, Window.of(grey.shape)):
        np.maximum(edges, cv2.morphologyEx(layer, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)), out=edges)
    opacity = edges[..., None] * (0.6 / 255)
    image = (grey[..., None] * (1 - opacity) + opacity * EDGE_COLOUR).astype(np.uint8)
    bounds = affine.apply(um_to_image, affine.box_corners(design.bounds_um)).clip(-1e6, 1e6).astype(np.int32)
    cv2.polylines(image, [bounds], True, EDGE_COLOUR, 2)
    with staged(output, [Path(photo.name)]) as temporary_path:
        imsave(temporary_path, image, format="png")
