"""Finding the rules of a recipe that cannot match any defect on a given layout."""

import numpy as np

from wafertool.dies.recipe import Rule
from wafertool.dies.rules import Rules
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.boxes import sides
from wafertool.geometry.windows import Window

GRID_SIDE = 512


def check_rules(rules: Rules, bounds_um: np.ndarray) -> list[str]:
    """Raise if a rule's box misses the layout `bounds_um` or every die; return a warning for each other dead rule."""
    recipe, plan, warnings = rules.recipe, rules.plan, []
    corners = plan.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    in_cells = corners @ plan.to_cell[:, :2, :2].swapaxes(1, 2) + plan.to_cell[:, None, :2, 2]
    cell_boxes = np.hstack([in_cells.min(axis=1), in_cells.max(axis=1)])
    for section, section_rules in (("care", recipe.care), ("ignore", recipe.ignore), ("kill", recipe.kill)):
        for number, rule in enumerate(section_rules, 1):
            prefix = f"{recipe.name}: [[{section}]] rule {number} can never match"
            for key, box, targets, target_name in (
                ("box", rule.box_um, bounds_um[None], "the layout"),
                ("die-box", rule.die_box_um, cell_boxes, "every die"),
            ):
                if box and not ((targets[:, :2] < box[2:]) & (box[:2] < targets[:, 2:])).all(axis=1).any():
                    extent = affine.bounds(targets.reshape(-1, 2)).round(3).tolist()
                    raise WafertoolError(
                        f"{prefix}: its {key} {list(box)} µm lies outside {target_name}, within {extent} µm. "
                        "Check its units and its origin."
                    )
            if cause := _find_cause(rules, rule, bounds_um):
                warnings.append(f"{prefix}: {cause}.")
    return warnings


def _find_cause(rules: Rules, rule: Rule, bounds_um: np.ndarray) -> str | None:
    if rule.under_um is not None and rule.under_um <= min(rules.pixel_size_um):
        return f"under = {rule.under_um:g} µm, but no defect is smaller than a pixel of {min(rules.pixel_size_um):g} µm"
    if rule.over_um is not None and rule.over_um > np.linalg.norm(sides(bounds_um)):
        return f"over = {rule.over_um:g} µm exceeds the size of the layout"
    if rule.layers and rule.box_um:
        box = np.array(rule.box_um) + np.array([-1, -1, 1, 1]) * (rule.within_um + rules.pixel_um)
        box = np.concatenate([np.maximum(box[:2], bounds_um[:2]), np.minimum(box[2:], bounds_um[2:])])
        to_grid = affine.scaling(*GRID_SIDE / sides(box)) @ affine.translation(*-box[:2])
        if not rules.draw_layers(rule.layers, to_grid, Window.of((GRID_SIDE, GRID_SIDE))).any():
            return f"its box {list(rule.box_um)} µm has no shapes on layer {' or '.join(rule.layers)}"
    return None
