"""Exclusions take effect in the alignment, so a recipe that is applied later cannot change them."""

import json
import math
from dataclasses import asdict

from wafertool.dies.recipe import Recipe
from wafertool.errors import WafertoolError
from wafertool.golden.evidence import Evidence


def check_exclusions(recipe: Recipe, frame: Evidence) -> list[str]:
    """Raise if `recipe` excludes an area that `frame` was scored with; return a warning for each other difference."""
    options, warnings = frame.record["options"], []
    requested = json.loads(json.dumps([asdict(exclusion) for exclusion in recipe.exclusions]))
    applied = options.get("exclusions")  # only `inspect` records them
    if applied is None and requested and len(frame.alignment.excluded_px):
        return [f"{recipe.name}: [[exclude]] is not applied again; the areas that `align` excluded stay excluded."]
    for number, exclusion in enumerate(requested, 1):
        if exclusion not in (applied or ()):
            raise WafertoolError(
                f"{recipe.name}: [[exclude]] rule {number} was not part of this inspection, and exclusions change the "
                "alignment and the training. Run `inspect` again with this recipe, or use [[ignore]]."
            )
    if recipe.text and any(exclusion not in requested for exclusion in applied or ()):
        warnings.append(f"{recipe.name}: the inspection excluded areas that this recipe does not. They have no scores.")
    applied_um = options.get("edge_exclusion_um", 0.0)
    if recipe.edge_exclusion_um is not None and not math.isclose(recipe.edge_exclusion_um, applied_um):
        warnings.append(
            f"{recipe.name}: edge-exclusion is {recipe.edge_exclusion_um:g} µm, "
            f"but {applied_um:g} µm applies, as given to `inspect`."
        )
    return warnings
