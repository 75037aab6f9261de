"""The exchange formats, by name."""

from dataclasses import replace
from typing import Any

from wafertool.errors import WafertoolError
from wafertool.io.klarf import klarf
from wafertool.io.markers import lyrdb
from wafertool.io.results import Results
from wafertool.io.wafer_maps import g85, sinf

FORMATS = {"klarf": klarf, "lyrdb": lyrdb, "g85": g85, "sinf": sinf}


def format_export(results: Results, format: str, identity_overrides: dict[str, Any]) -> str:
    if not results.has_scale and not (format == "g85" and "row" in results.dies.columns):
        raise WafertoolError(
            f"{results.folder}: its scale is unknown, and {format} needs lengths. Regenerate it with --pixel-size."
        )
    return FORMATS[format](results, replace(results.identity, **identity_overrides))
