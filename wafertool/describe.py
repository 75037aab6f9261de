"""What a file is and what it holds."""

import json
from pathlib import Path
from typing import Any

from wafertool.errors import reading
from wafertool.io.atomic import MANIFESTS
from wafertool.io.images import magic_of, open_image, read_record
from wafertool.io.models import is_model, read_model
from wafertool.layout.library import is_layout, read_library


def describe(path: Path, *, cell: str | None = None) -> dict[str, Any]:
    """Facts about a layout, an image, an artifact, a model or a folder of results."""
    for manifest in (path / name for name in MANIFESTS if (path / name).is_file()):
        with reading(manifest, "a summary"):
            summary = json.loads(manifest.read_bytes())
            return {
                "kind": summary["wafertool"]["kind"],
                "pixel_size_um": summary.get("nominal_pixel_size_um"),
            } | summary
    if is_layout(path):
        return _describe_layout(path, cell)
    if is_model(magic_of(path)):
        return read_model(path)[1]
    image, record = open_image(path, pages_as_layers=True), read_record(path) or {}
    size, alignment = image.pixel_size, record.pop("alignment", {})
    record.pop("injections", None)  # thousands of rows
    channels, height, width = image.shape
    return {
        "kind": "image",
        "width": width,
        "height": height,
        "channels": channels,
        "dtype": str(image.dtype),
        "pixel_size_um": size and size.x_um,
        "pixel_height_um": size and size.y_um,
        "pixel_size_origin": size and size.origin,
        **record,
        **{
            key: value
            for key, value in alignment.items()
            if key not in ("local_shifts", "outline_px", "excluded_px", "pixel_size", "photo_shape")
        },
    }


def _describe_layout(path: Path, cell: str | None) -> dict[str, Any]:
    from wafertool.layout.cell_graph import list_top_cells
    from wafertool.layout.elements import decode_layer
    from wafertool.layout.top_cell import find_dominant_cell
    from wafertool.layout.vector import Layout, layer_name

    library = read_library(path)
    top_names = [library.cell_names[index] for index in list_top_cells(library)]
    metadata = {
        "kind": "layout",
        "pixel_size_um": None,
        "database_unit_um": library.database_unit_um,
        "cells": library.defined_count,
        "top_cells": top_names,
    }
    if cell is None and len(top_names) > 1 and (cell := find_dominant_cell(library)) is None:
        keys = sorted(set(library.polygons.layer.tolist()))
        return metadata | {"layers": [layer_name(decode_layer(key)) for key in keys]}
    layout = Layout.from_library(library, path, cell=cell)
    return metadata | {
        "cell": layout.cell_names[-1],
        "layers": layout.layers,
        "bounds_um": layout.bounds_um.round(9).tolist(),
        "flat_shapes": int(layout.hierarchy.cell_shapes[-1]),
    }
