"""Formats, photometric interpretations, palettes and the white level."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from matplotlib import colormaps
from PIL import Image
from skimage import data

from tests.support import pixels_of
from wafertool.errors import WafertoolError
from wafertool.io.depth import white_of
from wafertool.io.images import image_files
from wafertool.io.raster import ArrayRaster

RGB = np.random.default_rng(0).integers(0, 256, (40, 57, 3), np.uint8)
GREY = RGB[..., 0]


@pytest.mark.parametrize("name", ["a.bmp", "a.BMP", "a.webp", "a.jp2", "a.j2k"])
def test_format_is_found_in_a_directory_and_decoded(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name, lossless=True)
    (path,) = image_files([tmp_path])
    np.testing.assert_array_equal(pixels_of(path), RGB.transpose(2, 0, 1))


@pytest.mark.parametrize("name", ["a.bmp", "a.webp", "a.jp2"])
def test_truncated_file_is_rejected(tmp_path, name):
    Image.fromarray(RGB).save(path := tmp_path / name, lossless=True)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(WafertoolError, match=name):
        pixels_of(path)


def test_jpeg_2000_keeps_16_bit_colour(tmp_path):
    pixels = RGB.astype(np.uint16) * 201
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(pixels, reversible=True))
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.jp2"), pixels.transpose(2, 0, 1))


def test_bilevel_bmp_is_black_and_white(tmp_path):
    Image.fromarray(GREY > 127).save(tmp_path / "a.bmp")
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.bmp")[0], 255 * (GREY > 127))


@pytest.mark.parametrize("suffix", ["tif", "png", "bmp"])
@pytest.mark.parametrize("name", ["jet", "viridis", "hot", "turbo", "hsv"])
def test_display_lut_is_not_applied(tmp_path, suffix, name):
    image = Image.fromarray(GREY)
    image.putpalette(colormaps[name](np.arange(256), bytes=True)[:, :3].tobytes())
    image.save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(pixels_of(tmp_path / f"a.{suffix}"), GREY[None])


@pytest.mark.parametrize("suffix", ["tif", "png", "bmp"])
@pytest.mark.parametrize("colour_count", [4, 64, 256])
def test_quantized_colours_are_applied(tmp_path, suffix, colour_count):
    image = Image.fromarray(data.astronaut()[::8, ::8]).quantize(colour_count)
    image.save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(pixels_of(tmp_path / f"a.{suffix}").transpose(1, 2, 0), image.convert("RGB"))


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (GREY / np.float32(255), {}, 1 - GREY / 255),
        (GREY.astype(np.float32), {}, 255 - GREY),
        (GREY.astype(np.uint16), {"byteorder": ">"}, 65535 - GREY.astype(int)),
        (GREY.astype(np.int16), {}, -1 - GREY.astype(int)),
        (GREY // 16, {"bitspersample": 4}, 255 - GREY // 16 * 17),
    ],
    ids=["float to 1", "float to 255", "big-endian", "signed", "4 bits"],
)
def test_min_is_white_is_inverted_for_every_type(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite", **options)
    np.testing.assert_allclose(pixels_of(tmp_path / "a.tif")[0], expected, atol=1e-6)


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_ycbcr_is_converted_as_pillow_converts_it(tmp_path, planarconfig):
    image = Image.fromarray(RGB).convert("YCbCr")
    stored = np.asarray(image) if planarconfig == "contig" else np.asarray(image).transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="ycbcr", planarconfig=planarconfig, subsampling=(1, 1))
    np.testing.assert_allclose(pixels_of(tmp_path / "a.tif").transpose(1, 2, 0), np.int16(image.convert("RGB")), atol=1)


def test_lab_is_rejected_by_name(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB, photometric="cielab")
    with pytest.raises(WafertoolError, match="CIELAB"):
        pixels_of(tmp_path / "a.tif")


@pytest.mark.parametrize("white_level", [1, 255, 4095, 65535])
@pytest.mark.parametrize("outlier", [1.05, 40, np.inf, np.nan])
def test_one_float_pixel_does_not_change_the_white_level(white_level, outlier):
    pixels = GREY * np.float32(white_level / 255)
    pixels[0, 0] = outlier * white_level
    assert white_of(ArrayRaster(pixels)) == white_level


def test_widespread_overshoot_does_not_change_the_white_level():
    assert white_of(ArrayRaster(GREY / np.float32(220))) == 1


def test_sparse_float_mask_keeps_its_white_level():
    pixels = np.zeros((300, 300), np.float32)
    pixels[5, 5] = 255
    assert white_of(ArrayRaster(pixels)) == 255
