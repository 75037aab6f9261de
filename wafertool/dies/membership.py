"""Which dies each defect lies on, and what the defects of a die, or of one design, have in common."""

from collections import Counter, defaultdict
from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from wafertool.dies.floorplan import Floorplan
from wafertool.geometry import affine
from wafertool.geometry.boxes import contains, overlapping, sides
from wafertool.geometry.windows import Window
from wafertool.golden.defects import MAX_POINTS, Defect
from wafertool.golden.evidence import Evidence

SAME_PLACE_PX = 3.0
LOST_SHARE = 0.4  # of a layer in a die, from which the layer as a whole is said to be missing


def assign_dies(defects: list[Defect], plan: Floorplan) -> None:
    points = [defect.points_um for defect in defects]
    boxes = np.array([affine.bounds(each) for each in points]).reshape(-1, 4)
    most = np.zeros(len(defects), int)
    for index, die in overlapping(boxes, plan.boxes).tolist():
        if count := int(contains(plan.boxes[die], points[index]).sum()):
            defects[index].dies.append(die)
            if count > most[index]:
                most[index], defects[index].die = count, die


def join_lost_layers(defects: list[Defect], plan: Floorplan, evidence: Evidence) -> list[Defect]:
    """A layer that a die lacks is one defect, however many shapes it has. The order is kept."""
    by_die: dict[int, list[Defect]] = defaultdict(list)
    for defect in defects:
        if defect.die is not None:
            by_die[defect.die].append(defect)
    joined: dict[int, Defect | None] = {}
    for die, own in by_die.items():
        lost = [defect for defect in own if defect.lost_layer is not None]
        if len(own) > 1 and sum(defect.area_px for defect in lost) > 300:
            pieces = _pieces_of_lost_layers(own, lost, plan.boxes[die], evidence)
            joined |= dict.fromkeys(map(id, pieces)) | ({id(pieces[0]): _union(pieces)} if pieces else {})
    return [kept for defect in defects if (kept := joined.get(id(defect), defect))]


def _pieces_of_lost_layers(own: list[Defect], lost: list[Defect], box: np.ndarray, evidence: Evidence) -> list[Defect]:
    step_um = max(evidence.pixel_um, sides(box).max() / 1024)
    to_grid = affine.scaling(1 / step_um) @ affine.translation(*-box[:2])
    coverage = evidence.design.draw(to_grid, Window.of(np.ceil(sides(box)[::-1] / step_um) + 1))
    chosen = set()
    for layer in {defect.lost_layer for defect in lost}:
        reach = cv2.dilate(coverage[layer], np.ones((5, 5), np.uint8)) > 0
        on_it = []
        for defect in own:
            x, y = affine.apply(to_grid, defect.points_um).astype(int).clip(0, np.subtract(reach.shape[::-1], 1)).T
            if defect.kind != "particle" and reach[y, x].mean() > 0.8:
                on_it.append(defect)
        drawn_px = coverage[layer].sum() / 255 * (step_um / evidence.pixel_um) ** 2
        if sum(defect.area_px for defect in on_it) >= LOST_SHARE * drawn_px:
            chosen |= set(map(id, on_it))
    return [defect for defect in own if id(defect) in chosen]


def _union(pieces: list[Defect]) -> Defect:
    area = [piece.area_px for piece in pieces]
    points = np.concatenate([piece.points_px for piece in pieces])
    return replace(
        pieces[0],
        centre_px=np.average([piece.centre_px for piece in pieces], axis=0, weights=area),
        box_px=affine.bounds(np.array([piece.box_px for piece in pieces]).reshape(-1, 2)),
        area_px=sum(area),
        points_px=points[:: 1 + len(points) // MAX_POINTS],
        kind="missing",
        layers=sorted({layer for piece in pieces for layer in piece.layers}),
        dies=sorted({die for piece in pieces for die in piece.dies}),
    )


def mark_repeaters(defects: list[Defect], plan: Floorplan, seen: np.ndarray, pixel_um: float) -> None:
    """Mark what recurs at one place in dies of one design. `seen` tells which dies the photo shows."""
    copies = Counter(cell for cell, shown in zip(plan.cells, seen, strict=True) if shown)
    by_design: dict[str, list[Defect]] = defaultdict(list)
    for defect in defects:
        if defect.die is not None:
            by_design[plan.cells[defect.die]].append(defect)
    for cell, own in by_design.items():
        places = np.array([affine.apply(plan.to_cell[defect.die], defect.centre_um) for defect in own])
        for defect, near in zip(own, KDTree(places).query_ball_point(places, SAME_PLACE_PX * pixel_um), strict=True):
            dies = len({own[i].die for i in near if 1 / 3 < own[i].area_px / defect.area_px < 3})
            # Among many dies, two specks fall on one place by chance.
            if dies >= (2 if copies[cell] <= 4 else 3):
                defect.repeats = dies
