"""Selection of the images in a TIFF: its own planes at full resolution, without previews."""

import math
from dataclasses import dataclass

import numpy as np
from tifffile import TiffFile, TiffPage, TiffPageSeries

from wafertool.io.axes import Axes, is_preview_name

MAX_THUMBNAIL_SIDE_PX = 256


@dataclass(frozen=True)
class TiffFrameSource:
    """One frame of a series: the pages of its channels, or its array index if it does not consist of whole pages."""

    series: TiffPageSeries
    axes: Axes
    index: tuple[int | slice, ...]
    pages: list[TiffPage] | None


def is_artifact(file: TiffFile) -> bool:
    return "wafertool" in (file.shaped_metadata or [{}])[0]


def select_series(file: TiffFile) -> list[TiffPageSeries]:
    """Return the series that have planes in `file`, except previews."""
    if is_artifact(file):
        return [file.series[0]]  # the others are auxiliary arrays
    if "<TiffTagDescData" in file.pages.first.description:
        return [file.series[0]]  # Olympus DSX appends a thumbnail, a height map and a navigation image
    # tifffile's series for Olympus SIS fails on a thumbnail page.
    is_plain_sis = file.pages.first.is_sis and not file.is_ome and "axes" not in (file.sis_metadata or {})
    all_series = file.series(kind="generic") if is_plain_sis else file.series
    # Each file of a multi-file OME set describes the whole set.
    local_series = [
        series
        for series in all_series
        if not series.is_multifile or any(page is not None and page.parent is file for page in series)
    ]
    candidates = [series for series in local_series if not _is_marked_auxiliary(series)] or local_series
    largest = max((series.keyframe for series in candidates), key=lambda page: page.imagewidth * page.imagelength)
    return [series for series in candidates if series.kind == "ome" or not _is_thumbnail(series.keyframe, largest)]


def _is_marked_auxiliary(series: TiffPageSeries) -> bool:
    page = series.keyframe
    return page.is_reduced or page.is_mask or is_preview_name(series.name) or is_preview_name(page.description)


def _is_thumbnail(page: TiffPage, largest: TiffPage) -> bool:
    """Whether a page without the reduced-resolution flag has the size of a downscaled copy of `largest`."""
    scale = page.imagewidth / largest.imagewidth
    has_same_aspect = abs(page.imagelength - scale * largest.imagelength) <= 1.5
    side, largest_side = (max(other.imagewidth, other.imagelength) for other in (page, largest))
    return (scale <= 0.51 and has_same_aspect) or side <= min(MAX_THUMBNAIL_SIDE_PX, largest_side / 4)


def list_frame_sources(file: TiffFile, series: TiffPageSeries, *, pages_as_channels: bool) -> list[TiffFrameSource]:
    """Return the frames of `series` that are stored in `file`."""
    axes = _squeeze_axes(series.axes, series.shape)
    axes = axes.relabel_pages_as_channels() if pages_as_channels else axes
    page_axes = _squeeze_axes(series.keyframe.axes, series.keyframe.shape)
    outer_count = len(axes.names) - len(page_axes.names)
    inner_names = tuple("S" if name == "C" else name for name in axes.names[outer_count:])
    outer_axes = Axes(axes.names[:outer_count], axes.shape[:outer_count])
    is_paged = (
        Axes(inner_names, axes.shape[outer_count:]) == page_axes
        and "Z" not in page_axes.names
        and not series.is_truncated
        and math.prod(outer_axes.shape) == len(series)
    )
    if not is_paged:
        return [TiffFrameSource(series, axes, index, None) for index in axes.iterate_frames()]
    page_indices, sources = np.arange(len(series)).reshape(outer_axes.shape), []
    for index in outer_axes.iterate_frames():
        pages = [series[page_index] for page_index in np.ravel(page_indices[index])]
        if local_pages := [page for page in pages if page is not None and page.parent is file]:
            sources.append(TiffFrameSource(series, axes, index, local_pages))
    return sources


def _squeeze_axes(names: str, shape: tuple[int, ...]) -> Axes:
    pairs = [(name, length) for name, length in zip(names.upper(), shape, strict=True) if length > 1 or name in "YX"]
    return Axes(tuple(name for name, _ in pairs), tuple(length for _, length in pairs))
