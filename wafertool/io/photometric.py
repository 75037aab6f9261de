"""Conversion of a TIFF page's stored samples to grey or RGB, in which greater values are brighter."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from tifffile import PHOTOMETRIC, PLANARCONFIG, TIFF, TiffPage

from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.io.depth import as_type, white_of
from wafertool.io.palettes import build_lookup_table
from wafertool.io.raster import Raster

Converter = Callable[[np.ndarray], np.ndarray]  # (sample, y, x) to (channel, y, x)

BT601_LUMA = (0.299, 0.587, 0.114)


def build_converter(page: TiffPage, path: Path) -> Converter:
    """Floating-point MinIsWhite is left as stored, since its white level depends on the data: see `InvertedRaster`."""
    photometric = get_photometric(page)
    if page.dtype is None or page.dtype.kind not in "biuf":
        raise WafertoolError(f"{path}: the sample type {page.dtype} is not supported. Save it as integer or float.")
    if photometric == PHOTOMETRIC.PALETTE:
        colours = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        return partial(_apply_lookup_table, build_lookup_table(colours, is_imagej=page.parent.is_imagej))
    if photometric == PHOTOMETRIC.YCBCR and not _codec_returns_rgb(page):
        return _build_ycbcr_converter(page, path)
    if photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        return lambda samples: samples[:3]
    if photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MASK):
        is_alpha = [False, *map(bool, page.extrasamples), *[False] * page.samplesperpixel][: page.samplesperpixel]
        indices = [index for index, flag in enumerate(is_alpha) if not flag] if any(is_alpha) else slice(None)
        return partial(_convert_grey, indices, page.bitspersample, photometric == PHOTOMETRIC.MINISWHITE)
    name = getattr(photometric, "name", photometric)
    raise WafertoolError(f"{path}: PhotometricInterpretation {name} is not supported. Save it as RGB or grey.")


def get_photometric(page: TiffPage) -> int:
    """tifffile reports an absent tag as MinIsWhite, which is the convention only for bilevel images."""
    is_absent = "PhotometricInterpretation" not in page.tags and page.photometric == PHOTOMETRIC.MINISWHITE
    return PHOTOMETRIC.MINISBLACK if is_absent and page.bitspersample != 1 else page.photometric


def _codec_returns_rgb(page: TiffPage) -> bool:
    return page.compression in TIFF.IMAGE_COMPRESSIONS and page.planarconfig == PLANARCONFIG.CONTIG


def _apply_lookup_table(table: np.ndarray | None, samples: np.ndarray) -> np.ndarray:
    return samples[:1] if table is None else table[:, samples[0].astype(np.intp)]


def _convert_grey(indices: list[int] | slice, bit_count: int, is_inverted: bool, samples: np.ndarray) -> np.ndarray:
    samples, maximum = samples[indices], 2**bit_count - 1
    if samples.dtype.kind == "f":
        return samples
    if samples.dtype.kind == "i":
        return ~samples if is_inverted else samples
    if bit_count < 8:
        samples, maximum = (samples.astype(np.uint16) * 255 // maximum).astype(np.uint8), 255
    return maximum - samples if is_inverted else samples


def _build_ycbcr_converter(page: TiffPage, path: Path) -> Converter:
    """Follows TIFF 6.0, sections 20 and 21."""
    if page.is_subsampled:
        raise WafertoolError(f"{path}: YCbCr with chroma subsampling is supported only as JPEG. Save it as RGB.")
    maximum, midpoint = 2**page.bitspersample - 1, 2 ** (page.bitspersample - 1)
    red, green, blue = _read_rationals(page, "YCbCrCoefficients", BT601_LUMA)
    reference = _read_rationals(page, "ReferenceBlackWhite", (0, maximum, midpoint, maximum, midpoint, maximum))
    black, white = reference.reshape(3, 2).T
    to_red, to_blue = np.array([1, 0, 2 - 2 * red]), np.array([1, 2 - 2 * blue, 0])
    to_green = (np.array([1, 0, 0]) - red * to_red - blue * to_blue) / green
    matrix = np.array([to_red, to_green, to_blue]) * np.array([maximum, midpoint - 1, midpoint - 1]) / (white - black)

    def convert(samples: np.ndarray) -> np.ndarray:
        centred = samples[:3] - black.astype(np.float32)[:, None, None]
        return as_type(np.tensordot(matrix.astype(np.float32), centred, 1).clip(0, maximum), samples.dtype)

    return convert


def _read_rationals(page: TiffPage, tag_name: str, default: tuple[float, ...]) -> np.ndarray:
    pairs = page.tags.valueof(tag_name)
    return np.array(default, float) if pairs is None else np.divide(pairs[::2], pairs[1::2])


class InvertedRaster(Raster):
    """A floating-point MinIsWhite image, subtracted from its estimated white level."""

    def __init__(self, stored: Raster) -> None:
        self.stored, self.shape, self.dtype, self.name = stored, stored.shape, stored.dtype, stored.name
        self.pixel_size, self.picture_height = stored.pixel_size, stored.picture_height

    @cached_property
    def white_level(self) -> float:
        return white_of(self.stored)

    def _read(self, window: Window) -> np.ndarray:
        return self.white_level - self.stored.read(window)
