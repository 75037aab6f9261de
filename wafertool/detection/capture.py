"""The capture rate: reference defects are injected all over the photo, one at a time, and each is scored."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from wafertool.detection.cell_statistics import IntensityRange
from wafertool.detection.image_pair import ImagePairBlock
from wafertool.detection.injection import SyntheticDefect, draw_blob, draw_scratch, measure_contrast, shift_crop
from wafertool.geometry.windows import Window

CROP_PX = 64
DEFECT_CLASSES = ("particle", "scratch", "stain", "pattern")
LADDER = len(DEFECT_CLASSES)  # the class index of the graded particles, which find the limits and do not count
LADDER_DIAMETERS_PX = (2.0, 3.0, 4.0, 6.0, 10.0)  # at the last contrast
LADDER_CONTRASTS = (0.02, 0.04, 0.08, 0.16, 0.32)  # at the last diameter


@dataclass(frozen=True)
class CaptureParameters:
    """Reference defects are plain to the eye. Contrasts are fractions of the brightest material's brightness."""

    particle_radius_px: tuple[float, float] = (2.5, 5.0)
    scratch_length_px: tuple[float, float] = (20.0, 50.0)
    scratch_width_px: tuple[float, float] = (1.5, 2.5)
    stain_radius_px: tuple[float, float] = (8.0, 16.0)
    pattern_radius_px: tuple[float, float] = (4.0, 9.0)
    min_contrasts: tuple[float, ...] = (0.2, 0.16, 0.09, 0.16)  # by class
    focused_blur_um: float = 1.2  # up to this, and to 1 or 2 px, a blur is part of how a defect is imaged
    max_sites: int = 25_000
    max_ladder_sites: int = 220
    min_sites_per_area: int = 30  # a small die borrows the nearest ones


PARAMETERS = CaptureParameters()


@dataclass(frozen=True)
class Injections:
    """One row an injected defect."""

    xy_px: np.ndarray
    defect_class: np.ndarray  # an index into DEFECT_CLASSES, or LADDER
    diameter_px: np.ndarray
    contrast: np.ndarray
    score: np.ndarray  # its peak; 0 where it would not be a row of its own

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "Injections":
        rows = np.reshape(rows, (-1, 6))
        return cls(rows[:, :2], rows[:, 2].astype(int), rows[:, 3], rows[:, 4], rows[:, 5])

    def to_record(self) -> list[list[Any]]:
        return np.column_stack([getattr(self, field.name) for field in fields(self)]).astype(float).round(2).tolist()

    def compute_rate(self, threshold: float) -> float | None:
        scores = self.score[self.defect_class != LADDER]
        return float((scores >= threshold).mean()) if len(scores) else None

    def compute_limits(self, threshold: float) -> tuple[float | None, float | None]:
        """Return the ladder's smallest diameter in px, and its smallest contrast, of which 80% are captured."""

        def find_limit(values: np.ndarray, steps: tuple[float, ...], is_on_ladder: np.ndarray) -> float | None:
            limit = None
            for step in reversed(steps):
                scores = self.score[(self.defect_class == LADDER) & is_on_ladder & np.isclose(values, step)]
                if not len(scores) or (scores >= threshold).mean() < 0.8:
                    break
                limit = step
            return limit

        return (
            find_limit(self.diameter_px, LADDER_DIAMETERS_PX, np.isclose(self.contrast, LADDER_CONTRASTS[-1])),
            find_limit(self.contrast, LADDER_CONTRASTS, np.isclose(self.diameter_px, LADDER_DIAMETERS_PX[-1])),
        )


@dataclass(frozen=True)
class Site:
    crop: Window
    defect_class: int
    diameter_px: float = 0.0  # set for the ladder alone
    contrast: float = 0.0


def list_sites(block: Window, area: float) -> list[Site]:
    """The sites whose centres lie in `block`. Their spacing follows from the photo's valid `area`, in px."""
    step = max(int(np.clip(math.sqrt(area / 600), 32, 128)), math.ceil(math.sqrt(area / PARAMETERS.max_sites)))
    ladder_step = max(32, int(math.sqrt(area / PARAMETERS.max_ladder_sites)))
    rungs = [(size, LADDER_CONTRASTS[-1]) for size in LADDER_DIAMETERS_PX]
    rungs += [(LADDER_DIAMETERS_PX[-1], contrast) for contrast in LADDER_CONTRASTS[:-1]]
    sites = []
    for side in (step, -ladder_step):
        for cell in block.cells(abs(side)).blocks(1):
            y, x = np.random.default_rng([cell.top, cell.left, side > 0]).integers(abs(side), size=2) + np.multiply(
                (cell.top, cell.left), abs(side)
            )
            if block & Window.of((1, 1), y, x):
                crop = Window.of((CROP_PX, CROP_PX), y - CROP_PX // 2, x - CROP_PX // 2)
                if side > 0:
                    sites.append(Site(crop, (cell.left + 2 * cell.top) % len(DEFECT_CLASSES)))
                else:
                    sites.append(Site(crop, LADDER, *rungs[(cell.left + 4 * cell.top) % len(rungs)]))
    return sites


def compute_excess_blur(blur_px: float, pixel_um: float | None) -> float:
    """The part of the photo's blur, in px, that is beyond a focused microscope's, and that would fade a defect."""
    focused_px = np.clip(PARAMETERS.focused_blur_um / pixel_um, 1, 2) if pixel_um else 1.0
    return math.sqrt(max(blur_px**2 - focused_px**2, 0))


def inject_reference_defect(
    site: Site, block: ImagePairBlock, intensity: IntensityRange, blur_px: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the photo of `block` with the site's defect in it, the defect's mask, and the class that was drawn."""
    rng = np.random.default_rng([site.crop.top + CROP_PX, site.crop.left + CROP_PX])
    # Where the camera clips, a defect must first use up the excess light.
    scene = np.where(block.photo >= 0.98 * intensity.white, np.maximum(block.photo, block.expected), block.photo)
    if site.defect_class == LADDER:
        defect, defect_class = _draw_ladder_particle(rng, site, scene, intensity.bright), LADDER
    else:
        defect, defect_class = _sample_reference_defect(rng, site.defect_class, scene, intensity.bright)
    photo = np.minimum(
        scene + defect.compute_change(scene, math.hypot(blur_px, 0.4)), max(intensity.white, block.photo.max())
    )
    return photo, defect.alpha >= 0.5 * defect.alpha.max(), defect_class


def _draw_ladder_particle(rng: np.random.Generator, site: Site, scene: np.ndarray, bright: float) -> SyntheticDefect:
    alpha = draw_blob(rng, CROP_PX, np.full(2, CROP_PX / 2), site.diameter_px / 2, 0.0)
    sign = -1 if scene[:, alpha > 0].mean() > 0.5 * bright else 1
    return SyntheticDefect(alpha, scene + sign * site.contrast * bright)


def _sample_reference_defect(
    rng: np.random.Generator, defect_class: int, scene: np.ndarray, bright: float
) -> tuple[SyntheticDefect, int]:
    """Rejection sampling for the class's contrast. On unpatterned ground, a particle replaces a pattern defect."""
    centre, name = np.full(2, CROP_PX / 2), DEFECT_CLASSES[defect_class]
    if name == "scratch":
        alpha = draw_scratch(
            rng, CROP_PX, centre, rng.uniform(*PARAMETERS.scratch_length_px), rng.uniform(*PARAMETERS.scratch_width_px)
        )
    else:
        alpha = draw_blob(rng, CROP_PX, centre, rng.uniform(*getattr(PARAMETERS, f"{name}_radius_px")), 0.2)
    for _ in range(6 if name == "pattern" else 30):
        grey, hue = rng.choice([rng.uniform(0, 0.25), rng.uniform(0.7, 1.1)]), rng.normal(0, 1, (len(scene), 1, 1))
        if name == "pattern":
            defect = SyntheticDefect(alpha, shift_crop(rng, scene, 8, 22))
        elif name == "stain":
            defect = SyntheticDefect(
                alpha * rng.uniform(0.25, 0.5), (rng.uniform(0.2, 0.8) + 0.2 * hue).clip(0, 1) * bright
            )
        else:
            defect = SyntheticDefect(alpha * rng.uniform(0.5, 1.0), (grey + 0.04 * hue).clip(0) * bright)
        if measure_contrast(defect.compute_change(scene), alpha) >= PARAMETERS.min_contrasts[defect_class] * bright:
            return defect, defect_class
    return _sample_reference_defect(rng, 0, scene, bright) if name == "pattern" else (defect, defect_class)
