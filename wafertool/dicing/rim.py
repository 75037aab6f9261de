"""Telling whole chips from those that the wafer's rim or the photo's border crosses."""

import cv2
import numpy as np
from scipy import ndimage

from wafertool.dicing.chips import Chip
from wafertool.dicing.section import Sections
from wafertool.geometry import affine


def off_wafer(picture: np.ndarray, chuck: float, sections: Sections, scale: float = 1.0) -> np.ndarray:
    """Areas of the chuck's brightness that are wider than a street and reach the picture's border."""
    contrast = abs(sections[0].chip - chuck)
    if contrast < 0.15 * sections[0].chip:
        return np.zeros(picture.shape, bool)
    side = 2 * int(0.75 * scale * max(each.width_px for each in sections)) + 3
    alike = (np.abs(cv2.blur(picture, (3, 3)) - chuck) < 0.45 * contrast).astype(np.uint8)
    labels = ndimage.label(cv2.morphologyEx(alike, cv2.MORPH_OPEN, np.ones((side, side), np.uint8)))[0]
    outermost = np.unique(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]))
    return np.isin(labels, outermost[outermost > 0])


def share_on_wafer(chip: Chip, off: np.ndarray, sections: Sections, scale: float = 1.0) -> float:
    """Of 5 × 5 points over the chip, its corners among them. A street that the photo cuts off counts as off too."""
    inset = np.array([sections[1].width_px / chip.length(0), sections[0].width_px / chip.length(2)]) / 2
    unit = np.stack(np.meshgrid(*np.linspace(inset, 1 - inset, 5).T), axis=-1).reshape(-1, 2)
    outer = affine.apply(chip.from_unit(), np.vstack([affine.box_corners([*-inset, *1 + inset]), unit])) * scale
    shown = ((outer >= 0) & (outer < off.shape[::-1])).all(axis=1)
    x, y = outer[4:].astype(int).clip(0, np.array(off.shape[::-1]) - 1).T
    return float(np.mean(shown[4:] & ~off[y, x])) * (1 if shown.all() else 0.99)
