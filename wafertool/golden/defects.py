"""From regions of a score map to defects: each with its class, its layers and its place in the layout."""

from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import cv2
import numpy as np

from wafertool.compute.blocks import FEW, map_blocks
from wafertool.detection.regions import CELL_PX, Regions, compute_low_threshold
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.golden.classes import MARGIN_PX, Closeup, classify
from wafertool.golden.evidence import Evidence
from wafertool.io.provenance import Record
from wafertool.io.results import CLASSES

CLOSEUP_PX = 192  # a larger defect is classed by its fullest part of this size
MAX_POINTS = 20_000


@dataclass(frozen=True)
class Threshold:
    value: float
    origin: str

    @classmethod
    def of(cls, record: Record, given: float | None, sensitivity: float, name: str) -> "Threshold":
        if given is not None:
            return cls(given, "given")
        if "threshold" not in record:
            raise WafertoolError(f"{name}: this kind of score has no threshold of its own. Pass --threshold.")
        source = "the published threshold" if record["options"].get("metric") else "the detector's threshold"
        origin = f"{source} ({record['threshold']:g}) over a sensitivity of {sensitivity:g}"
        return cls(round(record["threshold"] / sensitivity, 3), origin)


@dataclass
class Defect:
    centre_px: np.ndarray
    box_px: np.ndarray
    area_px: int
    score: float
    points_px: np.ndarray  # its pixels' centres, or a sample of them
    to_layout: np.ndarray = field(default_factory=lambda: np.eye(3))  # with the local shift at its centre
    kind: str = ""
    layers: list[int] = field(default_factory=list)
    lost_layer: int | None = None
    die: int | None = None  # the one that holds most of it
    dies: list[int] = field(default_factory=list)  # all that it touches
    killer_classes: tuple[str, ...] = CLASSES  # the classes with which it would fail its dies
    repeats: int = 0  # in how many dies of its design it is found, if in several
    frame_index: int = 0  # of the frame that its pixel positions refer to

    @property
    def killer(self) -> bool:
        return self.kind in self.killer_classes

    @property
    def centre_um(self) -> np.ndarray:
        return affine.apply(self.to_layout, self.centre_px)

    @property
    def points_um(self) -> np.ndarray:
        return affine.apply(self.to_layout, self.points_px)

    @property
    def length_px(self) -> float:
        """The longer side of the least rectangle around it."""
        return self.measure_length((1.0, 1.0))

    def measure_length(self, pixel_size: tuple[float, float]) -> float:
        """Return the longer side of the minimum-area rectangle, in the unit of `pixel_size` (x, y)."""
        points = (self.points_px - self.points_px[0]) * pixel_size
        _, rectangle_sides, degrees = cv2.minAreaRect(points.astype(np.float32))
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        # The points are pixel centres, so each side lacks one pixel in its own direction.
        pixel_extents = np.linalg.norm(np.array([[cos, sin], [sin, cos]]) * pixel_size, axis=1)
        return float((rectangle_sides + pixel_extents).max())


def bare_defects(regions: Regions) -> list[Defect]:
    """What the score map alone can tell."""
    columns = regions.centre, regions.box, regions.area.tolist(), regions.score.tolist(), regions.points
    return [Defect(*values) for values in zip(*columns, strict=True)]


def examine(evidence: Evidence, regions: Regions, threshold: float) -> list[Defect]:
    groups = by_block(regions.centre)
    defects = bare_defects(regions)
    work = partial(_examine_some, evidence, compute_low_threshold(threshold))
    examined = map_blocks(work, [[defects[i] for i in group] for group in groups], "Classifying", threads_help=FEW)
    for group, some in zip(groups, examined, strict=True):
        for index, defect in zip(group, some, strict=True):
            defects[index] = defect
    return defects


def by_block(centres_px: np.ndarray) -> list[list[int]]:
    """Indices in groups of neighbours, in the order in which images are stored."""
    blocks = [tuple(each) for each in (centres_px[:, ::-1] // (512, 2048)).tolist()]
    order = sorted(range(len(blocks)), key=lambda index: (blocks[index], centres_px[index, 0]))
    return [list(group) for _, group in groupby(order, blocks.__getitem__)]


def _examine_some(evidence: Evidence, level: float, defects: list[Defect]) -> list[Defect]:
    for defect in defects:
        evidence.keep_around(defect.box_px)
        parts = _parts(defect)
        closeup, window = _closeup(evidence, level, parts[0])
        if len(parts) == 1:
            defect.points_px = np.argwhere(closeup.mask)[:, ::-1] + (window.left + 0.5, window.top + 0.5)
        finding = classify(closeup, defect.length_px, defect.area_px)
        layers = set(finding.layers)
        for points in parts[1:]:
            window = Window.around(points).grown(1)
            x, y = (points - (window.left, window.top)).astype(int).T
            layers |= set(np.flatnonzero(evidence.alignment.draw(evidence.design, window)[:, y, x].max(axis=1) > 127))
        defect.kind, defect.layers, defect.lost_layer = finding.kind, sorted(map(int, layers)), finding.lost_layer
        defect.to_layout = np.linalg.inv(evidence.alignment.transform_at(*defect.centre_px))
        defect.points_px = defect.points_px[:: 1 + len(defect.points_px) // MAX_POINTS]
    return defects


def _parts(defect: Defect) -> list[np.ndarray]:
    """The defect's points in groups that each fit a closeup, the fullest first."""
    if (defect.box_px[2:] - defect.box_px[:2]).max() <= CLOSEUP_PX:
        return [defect.points_px]
    _, part, counts = np.unique(
        (defect.points_px - defect.box_px[:2]) // CLOSEUP_PX, axis=0, return_inverse=True, return_counts=True
    )
    parts = np.split(defect.points_px[np.argsort(part, kind="stable")], np.cumsum(counts)[:-1])
    return sorted(parts, key=len, reverse=True)


def _closeup(evidence: Evidence, level: float, points_px: np.ndarray) -> tuple[Closeup, Window]:
    window = (Window.around(points_px).grown(MARGIN_PX) & evidence.score.window).cells(CELL_PX)
    own = np.zeros(window.shape, bool)
    x, y = (points_px // CELL_PX - (window.left, window.top)).astype(int).T
    own[y, x] = True
    window = window.scaled(CELL_PX)
    score = evidence.score.read(window)[0]
    mask = own.repeat(CELL_PX, axis=0).repeat(CELL_PX, axis=1) & (score >= level)
    coverage = evidence.alignment.draw(evidence.design, window)
    return Closeup(evidence.photo.read(window), evidence.golden.read(window), coverage, mask, score < level), window
