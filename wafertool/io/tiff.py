"""TIFF, read a tile or strip at a time."""

import logging
from functools import lru_cache
from pathlib import Path

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from wafertool.errors import WafertoolError, reading
from wafertool.io.axes import StackMode, check_single_frame
from wafertool.io.photometric import InvertedRaster, build_converter, get_photometric
from wafertool.io.raster import ArrayRaster, ChunkedRaster, Raster, check_decoded_size, upright
from wafertool.io.tiff_pixel_size import read_calibration
from wafertool.io.tiff_series import TiffFrameSource, is_artifact, list_frame_sources, select_series

RAW_STRIP_ROWS = 64  # uncompressed strips can be read in parts

# Only the planes of the named file are read, so the absence of other files of an OME set is not a problem.
logging.getLogger("tifffile").addFilter(
    lambda record: (
        not any(text in record.getMessage() for text in ("OME series failed to read", "OME series is missing"))
    )
)


def open_tiff(path: Path, series: int = 0) -> Raster:
    """Open one series of an artifact."""
    return open_tiff_frames(path, "layers", series)[0]


def open_tiff_frames(path: Path, mode: StackMode, series_index: int | None = None) -> list[Raster]:
    return [_apply_display_tags(*frame) for frame in _open_stored_frames(path, mode, series_index)]


def _open_stored_frames(
    path: Path, mode: StackMode, series_index: int | None
) -> list[tuple[Raster, tifffile.TiffPage]]:
    """Return each frame with the page that holds its tags."""
    with reading(path, "a TIFF image"), tifffile.TiffFile(path) as file:
        if not file.pages:
            raise WafertoolError(f"{path}: the file is truncated or has no image. Copy it again.")
        selected = select_series(file) if series_index is None else [file.series[series_index]]
        pages_as_channels = mode == "layers" or is_artifact(file)
        sources = [
            source
            for series in selected
            for source in list_frame_sources(file, series, pages_as_channels=pages_as_channels)
        ]
        phrases = [f"{len(selected)} series (positions or pages)"] if len(selected) > 1 else []
        check_single_frame(path, len(sources), phrases + sources[0].axes.describe_stack(), mode)
        _check_imagej_plane_count(file, path)
        read_series = lru_cache(maxsize=1)(lambda index: selected[index].asarray())
        frames: list[tuple[Raster, tifffile.TiffPage]] = []
        for frame_index, source in enumerate(sources):
            page = _get_tagged_page(source)
            raster: Raster
            if source.pages:
                raster = TiffRaster(path, source.pages, page, (mode, series_index, frame_index))
            else:
                check_decoded_size(path, source.series.nbytes)
                raster = _extract_frame(path, source, read_series(selected.index(source.series)))
            raster.pixel_size, raster.picture_height = read_calibration(file, source.series, page, path)
            raster.name = str(path)
            frames.append((raster, page))
    return frames


def _check_imagej_plane_count(file: tifffile.TiffFile, path: Path) -> None:
    """tifffile falls back to the pages that remain of a truncated stack, which may be just the first."""
    if file.is_imagej and file.series[0].kind == "generic" and file.imagej_metadata.get("images", 1) > len(file.pages):
        raise WafertoolError(
            f"{path}: the header states {file.imagej_metadata['images']} images, but the file is truncated after "
            f"{len(file.pages)}. Copy it again."
        )


def _get_tagged_page(source: TiffFrameSource) -> tifffile.TiffPage:
    page = source.pages[0] if source.pages else source.series.keyframe
    return page.keyframe if page.is_virtual else page.aspage()


def _extract_frame(path: Path, source: TiffFrameSource, series_pixels: np.ndarray) -> Raster:
    """Return a frame of a series whose declared axes differ from those of its pages, such as XY or YXT."""
    page = source.series.keyframe
    pixels = source.axes.transpose_to_cyx(series_pixels.reshape(source.axes.shape)[source.index])
    convert = build_converter(page, path)
    if len(pixels) == page.samplesperpixel:
        pixels = convert(pixels)
    elif page.samplesperpixel == 1:
        pixels = _join([convert(channel[None]) for channel in pixels])
    return ArrayRaster(pixels)


def _apply_display_tags(raster: Raster, page: tifffile.TiffPage) -> Raster:
    if raster.dtype.kind == "f" and get_photometric(page) == PHOTOMETRIC.MINISWHITE:
        raster = InvertedRaster(raster)
    return upright(raster, int(page.tags.valueof("Orientation", 1)))


class TiffRaster(ChunkedRaster):
    """One frame at full resolution. Its channels are the converted samples of each of `pages`."""

    def __init__(
        self,
        path: Path,
        pages: list[tifffile.TiffPage],
        page: tifffile.TiffPage,
        frame_key: tuple[StackMode, int | None, int],
    ) -> None:
        self.path, self.pages, self.page, self.frame_key, self.name = path, pages, page, frame_key, str(path)
        self.convert, self.decoder = build_converter(page, path), page.decode
        self.stored_dtype = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
        if max(np.add(other.dataoffsets, other.databytecounts).max() for other in pages) > path.stat().st_size:
            raise WafertoolError(f"{path}: the file is truncated. Copy it again, or wait until it is written.")
        self.planes = page.samplesperpixel if page.planarconfig == 2 else 1
        self.raw = (
            (page.compression, page.predictor, page.fillorder) == (1, 1, 1)
            and not page.is_tiled
            and page.bitspersample == 8 * page.dtype.itemsize
        )
        height, width = page.imagelength, page.imagewidth
        self.segment_shape = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
        sample = self.convert(np.zeros((page.samplesperpixel, 1, 1), page.dtype))
        self.shape, self.dtype = (len(pages) * len(sample), height, width), sample.dtype
        super().__init__((RAW_STRIP_ROWS, width) if self.raw else self.segment_shape)

    def __reduce__(self) -> tuple:
        return _reopen_frame, (self.path.absolute(), self.path.stat().st_mtime_ns, *self.frame_key)

    def _decode(self, row: int, column: int) -> np.ndarray:
        read = self._raw_rows if self.raw else self._segment
        with reading(self.path, "a TIFF image"):
            pages = [_join([read(page, plane, row, column) for plane in range(self.planes)]) for page in self.pages]
        return _join([self.convert(samples) for samples in pages])

    def _segment(self, page: tifffile.TiffPage, plane: int, row: int, column: int) -> np.ndarray:
        rows, columns = (-(-size // step) for size, step in zip(self.shape[1:], self.segment_shape, strict=True))
        index = (plane * rows + row) * columns + column
        if not page.databytecounts[index]:  # scanners leave out the tiles that they skipped
            return np.zeros((self.page.samplesperpixel // self.planes, *self.segment_shape), self.page.dtype)
        data = self._bytes(page.dataoffsets[index], page.databytecounts[index])
        return self.decoder(data, index, jpegtables=page.jpegtables)[0][0].transpose(2, 0, 1)

    def _raw_rows(self, page: tifffile.TiffPage, plane: int, row: int, column: int) -> np.ndarray:
        (_, height, width), strip_rows = self.shape, self.segment_shape[0]
        samples = self.page.samplesperpixel // self.planes
        row_bytes = width * samples * self.stored_dtype.itemsize
        top, bottom = row * RAW_STRIP_ROWS, min((row + 1) * RAW_STRIP_ROWS, height)
        parts = []
        while top < bottom:
            strip, skipped = divmod(top, strip_rows)
            count = min(strip_rows - skipped, bottom - top)
            start = page.dataoffsets[plane * -(-height // strip_rows) + strip]
            parts.append(self._bytes(start + skipped * row_bytes, count * row_bytes))
            top += count
        pixels = np.frombuffer(b"".join(parts), self.stored_dtype).astype(self.page.dtype, copy=False)
        return pixels.reshape(-1, width, samples).transpose(2, 0, 1)

    def _bytes(self, offset: int, count: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(count)


def _join(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _reopen_frame(path: Path, modified_ns: int, mode: StackMode, series_index: int | None, frame_index: int) -> Raster:
    return _open_cached_frames(path, modified_ns, mode, series_index)[frame_index]


@lru_cache(maxsize=4)
def _open_cached_frames(path: Path, modified_ns: int, mode: StackMode, series_index: int | None) -> list[Raster]:
    return [raster for raster, _ in _open_stored_frames(path, mode, series_index)]
