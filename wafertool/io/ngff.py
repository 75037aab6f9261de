"""The metadata of Zarr images: OME-NGFF collections, axes and scales, and the axes of plain arrays."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from wafertool.errors import WafertoolError
from wafertool.geometry.lengths import PixelSize
from wafertool.io.axes import Axes, is_preview_name
from wafertool.io.instruments import get_unit_um
from wafertool.io.provenance import Record

AXIS_CODES = {
    **dict.fromkeys(("ROW", "ROWS", "HEIGHT"), "Y"),
    **dict.fromkeys(("COL", "COLS", "COLUMN", "COLUMNS", "WIDTH"), "X"),
    **dict.fromkeys(("CHANNEL", "CHANNELS", "BAND", "COLOR", "COLOUR"), "C"),
    **dict.fromkeys(("RGB", "RGBA", "SAMPLE"), "S"),
    "TIME": "T",
}


@dataclass(frozen=True)
class ZarrImage:
    path: Path
    array: zarr.Array  # the finest level
    axes: Axes
    pixel_size: PixelSize | None
    record: Record | None  # of an artifact


def list_image_stores(path: Path) -> list[Path]:
    """Return `path`, or the images in it if it is a bioformats2raw collection, a plate or a well."""
    metadata = _read_ome_metadata(path)
    if "multiscales" in metadata:
        return [path]
    if "plate" in metadata:
        return [store for well in metadata["plate"]["wells"] for store in list_image_stores(path / well["path"])]
    if "well" in metadata:
        return [path / image["path"] for image in metadata["well"]["images"]]
    if "bioformats2raw.layout" not in metadata:
        return [path]
    names = _read_ome_metadata(path / "OME").get("series")
    stores = (
        [path / name for name in names] if names else list(takewhile(Path.is_dir, (path / str(n) for n in count())))
    )
    if not stores:
        raise WafertoolError(f"{path}: this bioformats2raw collection has no series 0. Copy it again.")
    scans = [
        store for store in stores if not is_preview_name(_read_ome_metadata(store)["multiscales"][0].get("name") or "")
    ]
    return scans or stores


def _read_ome_metadata(path: Path) -> dict[str, Any]:
    if not any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray")):
        return {}
    attributes: dict[str, Any] = dict(zarr.open(path, mode="r").attrs)
    return attributes.get("ome", attributes)


def open_zarr_image(path: Path, array_name: str | None = None) -> ZarrImage:
    """Open a plain array, or the array `array_name` of an image group; by default its finest level."""
    node = zarr.open(path, mode="r")
    attributes: dict[str, Any] = dict(node.attrs)
    multiscale: dict[str, Any] = {}
    if isinstance(node, zarr.Group):
        if not (multiscales := attributes.get("ome", attributes).get("multiscales")):
            raise WafertoolError(
                f"{path}: this Zarr group has no multiscales metadata. Pass the path of an array in it."
            )
        multiscale = multiscales[0]
        node = node[array_name or multiscale["datasets"][0]["path"]]
    assert isinstance(node, zarr.Array)
    if node.ndim < 2 or node.dtype.kind not in "biuf":
        raise WafertoolError(f"{path}: an array of shape {node.shape} and type {node.dtype} is not an image.")
    axes = Axes(_read_axis_names(node, multiscale), node.shape)
    if axes.names.count("Y") != 1 or axes.names.count("X") != 1:
        raise WafertoolError(f"{path}: its axes are {', '.join(axes.names)}, but one x and one y axis are required.")
    return ZarrImage(path, node, axes, _read_pixel_size(multiscale), attributes.get("wafertool"))


def _read_axis_names(array: zarr.Array, multiscale: dict[str, Any]) -> tuple[str, ...]:
    declarations = (
        multiscale.get("axes"),
        getattr(array.metadata, "dimension_names", None),
        array.attrs.get("_ARRAY_DIMENSIONS"),  # xarray's convention for Zarr 2
        "tczyx" if multiscale else None,  # implied before NGFF 0.3
    )
    for declared in declarations:
        if isinstance(declared, list | tuple | str) and len(declared) == array.ndim and all(declared):
            names = tuple(map(_get_axis_code, declared))
            if {"X", "Y", "Z", "T", "C"} & set(names):  # unlike dim_0, dim_1
                return names
    if array.ndim > 2 and array.shape[-1] in (1, 3, 4) and array.shape[-3] > 4:
        return (*"Q" * (array.ndim - 3), *"YXS")
    return (*"Q" * (array.ndim - 3), *("CYX" if array.shape[-3:-2] == (3,) else "QYX"))[-array.ndim :]


def _get_axis_code(axis: Any) -> str:
    if isinstance(axis, dict):
        axis = axis["type"] if axis.get("type") in ("channel", "time") else axis["name"]
    return AXIS_CODES.get(axis.upper(), axis.upper())


def _read_pixel_size(multiscale: dict[str, Any]) -> PixelSize | None:
    with suppress(LookupError, TypeError):  # a scale without a unit is not a pixel size
        transforms = multiscale["datasets"][0].get("coordinateTransformations", [])
        transforms = transforms + multiscale.get("coordinateTransformations", [])
        scales = [transform["scale"] for transform in transforms if transform["type"] == "scale"]
        axes = multiscale["axes"]
        indices = {_get_axis_code(axis): index for index, axis in enumerate(axes)}
        x_um, y_um = (
            float(np.prod([scale[index] for scale in scales])) * get_unit_um(axes[index]["unit"])
            for index in (indices["X"], indices["Y"])
        )
        if scales and 0 < x_um < np.inf and 0 < y_um < np.inf:
            return PixelSize(x_um, y_um, "OME-Zarr")
    return None
