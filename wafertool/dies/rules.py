"""Applying a recipe's rules to defects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from wafertool.compute.blocks import map_blocks
from wafertool.dies.floorplan import Floorplan
from wafertool.dies.recipe import Recipe, Rule
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import contains
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.golden.defects import Defect
from wafertool.io.results import CLASSES
from wafertool.layout.design import Design, open_design

# A corner of a scratch in an ignored area does not excuse the rest of it.
IGNORED_SHARE, OUTLINE_SLACK_PX = 0.9, 2.0
MAX_GRID_PX = 1024


def apply_rules(defects: list[Defect], rules: "Rules") -> list[Defect]:
    """Return the defects to list, each with its `killer_classes`."""
    if not (rules.recipe.care or rules.recipe.ignore or rules.recipe.kill):
        return defects
    batches = [defects[start : start + 64] for start in range(0, len(defects), 64)]
    outcomes = chain.from_iterable(map_blocks(partial(_evaluate_rules, rules), batches, "Applying rules"))
    return [
        replace(defect, killer_classes=killer_classes)
        for defect, (is_listed, killer_classes) in zip(defects, outcomes, strict=True)
        if is_listed
    ]


def rule_layers(recipe: Recipe, layout: Path, cell: str | None, pixel_size: PixelSize | None) -> Design | None:
    """The layers that rules name. They need not be among those that are inspected."""
    rules = recipe.care + recipe.ignore + recipe.kill
    if pixel_size is None and any(rule.needs_scale for rule in rules):
        raise WafertoolError(
            f"{recipe.name}: its rules have lengths, and the photo's scale is unknown. Pass --pixel-size."
        )
    layers = sorted({layer for rule in rules for layer in rule.layers})
    try:
        return open_design(layout, cell=cell, layers=layers, pixel_size=pixel_size) if layers else None
    except WafertoolError as error:
        raise WafertoolError(f"{recipe.name}: a rule names a layer that is not there. {error}") from None


@dataclass(frozen=True)
class Rules:
    recipe: Recipe
    design: Design | None
    plan: Floorplan
    pixel_size_um: tuple[float, float]  # x, y

    @property
    def pixel_um(self) -> float:
        return max(self.pixel_size_um)

    def draw_layers(self, layers: Sequence[str], um_to_px: np.ndarray, window: Window) -> np.ndarray:
        """Return the largest coverage among `layers`, from 0 to 255."""
        assert self.design
        indices = [index for index, name in enumerate(self.design.layers) if name in layers or f"{name}/0" in layers]
        return self.design.draw(um_to_px, window)[indices].max(axis=0)

    def share(self, rules: Sequence[Rule], defect: Defect, slack_px: float = 0.0) -> float:
        """How much of the defect fits one rule or another."""
        return float(np.any([self._fitting(rule, defect, slack_px) for rule in rules], axis=0).mean())

    def _fitting(self, rule: Rule, defect: Defect, slack_px: float) -> np.ndarray:
        points, size_um = defect.points_um, defect.measure_length(self.pixel_size_um)
        sized = (rule.over_um is None or size_um > rule.over_um) and (rule.under_um is None or size_um < rule.under_um)
        fits = np.full(len(points), sized and defect.kind in (rule.classes or [defect.kind]))
        if rule.box_um:
            fits &= contains(np.array(rule.box_um), points)
        if rule.die_box_um:
            box = np.array(rule.die_box_um)
            fits &= np.any([contains(box, affine.apply(self.plan.to_cell[die], points)) for die in defect.dies], axis=0)
        if rule.layers and fits.any():
            fits &= self._near(rule.layers, points, rule.within_um + slack_px * self.pixel_um)
        return fits

    def _near(self, layers: Sequence[str], points_um: np.ndarray, reach_um: float) -> np.ndarray:
        box = affine.bounds(points_um) + np.array([-1, -1, 1, 1]) * (reach_um + self.pixel_um)
        step_um = max(self.pixel_um / 2, (box[2:] - box[:2]).max() / MAX_GRID_PX)
        to_grid = affine.scaling(1 / step_um) @ affine.translation(*-box[:2])
        coverage = self.draw_layers(layers, to_grid, Window.of((box[2:] - box[:2])[::-1] / step_um + 1))
        distance = cv2.distanceTransform((coverage == 0).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        x, y = affine.apply(to_grid, points_um).astype(int).T
        return distance[y, x] * step_um <= reach_um


def _evaluate_rules(rules: Rules, defects: list[Defect]) -> list[tuple[bool, tuple[str, ...]]]:
    """Return for each defect whether it is listed, and the classes with which a kill rule would match it."""
    recipe, outcomes = rules.recipe, []
    for defect in defects:
        is_in_care_area = not recipe.care or rules.share(recipe.care, defect) > 0
        is_ignored = bool(recipe.ignore) and rules.share(recipe.ignore, defect, OUTLINE_SLACK_PX) >= IGNORED_SHARE
        # Every class is evaluated, since the user may change the defect's class later.
        killer_classes = set() if recipe.kill else set(CLASSES)
        for rule in recipe.kill:
            classes = set(rule.classes or CLASSES)
            if classes - killer_classes and rules.share([replace(rule, classes=())], defect) > 0:
                killer_classes |= classes
        outcomes.append((is_in_care_area and not is_ignored, tuple(sorted(killer_classes))))
    return outcomes
