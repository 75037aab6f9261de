"""Which dies a recipe's care and ignore areas leave out of the inspection."""

from collections.abc import Sequence

import cv2
import numpy as np

from wafertool.dies.recipe import Rule
from wafertool.dies.rules import IGNORED_SHARE, Rules
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import sides
from wafertool.geometry.windows import Window
from wafertool.io.results import IGNORED, OUTSIDE_CARE_AREAS

GRID_SIDE = 128


def find_excluded_dies(rules: Rules) -> dict[int, str]:
    """Return the reason, by die index, for each die in which the recipe would list hardly any defect."""
    recipe = rules.recipe
    # A rule that also names a class or a size leaves other defects in its area listed.
    ignore_rules = [rule for rule in recipe.ignore if rule.matches_any_defect]
    reasons = {}
    for die in range(len(rules.plan.names)) if recipe.care or ignore_rules else ():
        cared = _rasterize_rules(rules, recipe.care, die) if recipe.care else np.ones((GRID_SIDE, GRID_SIDE))
        if not cared.any():
            reasons[die] = OUTSIDE_CARE_AREAS
        elif ignore_rules:
            ignored = np.minimum(cared, _rasterize_rules(rules, ignore_rules, die))
            if ignored.sum() >= IGNORED_SHARE * cared.sum():
                reasons[die] = IGNORED
    if list(reasons.values()).count(OUTSIDE_CARE_AREAS) == len(rules.plan.names):
        raise WafertoolError(
            f"{recipe.name}: no [[care]] area touches a die, so nothing would be inspected. "
            "Check its layers, and the units and the origin of its boxes."
        )
    return reasons


def _rasterize_rules(rules: Rules, selected: Sequence[Rule], die: int) -> np.ndarray:
    """Return the fraction of each cell of a grid over the die that the area of one of `selected` covers."""
    return np.max([_rasterize_rule(rules, rule, die) for rule in selected], axis=0)


def _rasterize_rule(rules: Rules, rule: Rule, die: int) -> np.ndarray:
    die_box = rules.plan.boxes[die]
    step_um = sides(die_box) / GRID_SIDE
    to_grid = affine.scaling(*1 / step_um) @ affine.translation(*-die_box[:2])
    coverage = np.ones((GRID_SIDE, GRID_SIDE))
    for box, to_layout in ((rule.box_um, np.eye(3)), (rule.die_box_um, np.linalg.inv(rules.plan.to_cell[die]))):
        if box:
            x0, y0, x1, y1 = affine.bounds(affine.apply(to_grid @ to_layout, affine.box_corners(box))).round(6)
            edges = np.arange(GRID_SIDE + 1)
            coverage *= np.outer(np.diff(edges.clip(y0, y1)), np.diff(edges.clip(x0, x1)))
    if rule.layers and coverage.any():
        radius_x, radius_y = np.minimum(rule.within_um / step_um, 4 * GRID_SIDE).astype(int).tolist()
        window = Window.of((GRID_SIDE + 2 * radius_y, GRID_SIDE + 2 * radius_x))
        layers = rules.draw_layers(rule.layers, affine.translation(radius_x, radius_y) @ to_grid, window)
        dilated = cv2.dilate(layers, np.ones((2 * radius_y + 1, 2 * radius_x + 1), np.uint8))
        coverage *= dilated[radius_y : radius_y + GRID_SIDE, radius_x : radius_x + GRID_SIDE] / 255
    return coverage
