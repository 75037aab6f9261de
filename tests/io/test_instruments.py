"""Pixel sizes and data bar heights from instrument metadata."""

import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support import sample_data
from wafertool.io.data_bar import picture_rows
from wafertool.io.images import open_frames, open_image
from wafertool.io.raster import ArrayRaster

PIXELS = np.random.default_rng(0).integers(60, 200, (120, 160), np.uint8)
PHENOM = (
    '<?xml version="1.0"?><FeiImage><databarHeight>20</databarHeight><pixelHeight unit="um">0.003</pixelHeight>'
    '<pixelWidth unit="nm">2</pixelWidth></FeiImage>'
)
TESCAN = "Device=MIRA3\r\nImageStripSize=20\r\nPixelSizeX=2.0000e-9\r\nPixelSizeY=3.0000e-9\r\n"
OLYMPUS = (
    "<TiffTagDescData><ImageDataPerPixelX>1000</ImageDataPerPixelX><ColorImageData><ColorDataPerPixelX>2000"
    "</ColorDataPerPixelX><ColorDataPerPixelY>3000</ColorDataPerPixelY></ColorImageData></TiffTagDescData>"
)
FEI = "[Scan]\r\nPixelWidth=2e-09\r\nPixelHeight=3e-09\r\n[Image]\r\nResolutionX=160\r\nResolutionY=100\r\n"
HITACHI = "[SemImageFile]\r\nDataSize=160x100\r\nPixelSize=2,5\r\n"
JEOL = "$CM_FULL_SIZE 160 100\r\n$$SM_MICRON_BAR 40\r\n$$SM_MICRON_MARKER 0.1µm\r\n"


def read_size_nm(path):
    size = open_image(path).pixel_size
    return size and pytest.approx((1e3 * size.x_um, 1e3 * size.y_um))


@pytest.mark.parametrize(
    ("code", "datatype", "value", "row_count"),
    [
        (34682, "s", FEI, 100),
        (34683, "s", PHENOM, 100),
        (50431, "B", b"\0\xff\x4f\xff\x51\xff\xd9\x80\0\0\0\x02\0" + TESCAN.encode(), 100),
        (50431, "s", TESCAN, 100),
        (270, "s", OLYMPUS, 120),
    ],
    ids=["FEI", "Phenom", "Tescan binary", "Tescan text", "Olympus DSX"],
)
def test_tiff_tag_is_read(tmp_path, code, datatype, value, row_count):
    options = {"description": value} if code == 270 else {"extratags": [(code, datatype, len(value), value)]}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, metadata=None, **options)
    assert read_size_nm(tmp_path / "a.tif") == (2, 3)
    assert picture_rows(open_image(tmp_path / "a.tif")) == row_count


@pytest.mark.parametrize(("exponent", "sizes", "expected"), [(-9, (2, 3), (2, 3)), (0, (1, 1), None)])
def test_olympus_sis_tag_is_read_and_its_thumbnail_skipped(tmp_path, exponent, sizes, expected):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(PIXELS, metadata=None, extratags=[(33560, "B", 180, b"SIS0" + bytes(176))])
        file.write(PIXELS[::4, ::4], metadata=None)
    content = bytearray(path.read_bytes())
    offset = content.index(b"SIS0")
    struct.pack_into("<HhhI10xhdd", content, offset + 58, 1, 1, 1, offset + 68, exponent, *sizes)
    path.write_bytes(content)
    assert read_size_nm(path) == expected


@pytest.mark.parametrize("text", [PHENOM, OLYMPUS], ids=["Phenom", "Olympus"])
def test_jpeg_header_is_read(tmp_path, text):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", comment=text)
    assert read_size_nm(tmp_path / "a.jpg") == (2, 3)


@pytest.mark.parametrize("suffix", ["tif", "jpg", "png", "bmp"])
@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a-{}.hdr", f"[MAIN]\r\n{TESCAN}".encode(), (2, 3)),
        ("a.xml", PHENOM.encode(), (2, 3)),
        ("a.txt", HITACHI.encode("utf-16"), (2.5, 2.5)),
        ("a.txt", JEOL.encode("cp1252"), (2.5, 2.5)),
    ],
    ids=["Tescan", "Phenom", "Hitachi", "JEOL"],
)
def test_sidecar_is_read(tmp_path, suffix, name, content, expected):
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}")
    (tmp_path / name.format(suffix)).write_bytes(content)
    assert read_size_nm(path) == expected
    assert picture_rows(open_image(path)) == 100


@pytest.mark.parametrize("text", [HITACHI.replace("160x100", "320x200"), "PixelSize=0.5"], ids=["resized", "user note"])
def test_unrelated_sidecar_is_ignored(tmp_path, text):
    Image.fromarray(PIXELS).save(tmp_path / "a.tif")
    (tmp_path / "a.txt").write_text(text)
    assert read_size_nm(tmp_path / "a.tif") is None


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (0.5, 1 / 0.003), "metadata": {"unit": "nm", "yunit": "\\u00B5m"}},
        {"ome": True, "metadata": {"PhysicalSizeX": 20, "PhysicalSizeXUnit": "Å", "PhysicalSizeY": 0.003}},
    ],
    ids=["ImageJ", "OME"],
)
def test_each_axis_has_its_own_unit(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    assert read_size_nm(tmp_path / "a.tif") == (2, 3)


def test_each_ome_position_has_its_own_pixel_size(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for size_um in (2, 5):
            file.write(np.stack([PIXELS] * 2), metadata={"axes": "TYX", "PhysicalSizeX": size_um, "PhysicalSizeY": 1})
    assert [frame.pixel_size.x_um for frame in open_frames(tmp_path / "a.ome.tif")] == [2, 2, 5, 5]


def test_ome_without_physical_size_has_no_pixel_size(tmp_path):
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS, resolution=(72, 72), resolutionunit="INCH")
    assert read_size_nm(tmp_path / "a.ome.tif") is None


@pytest.mark.parametrize(("noise_sigma", "expected"), [(0, 100), (0.6, 120)], ids=["data bar", "unpatterned wafer"])
def test_grey_band_is_a_data_bar_only_without_noise(noise_sigma, expected):
    pixels = PIXELS.copy()
    pixels[100:] = np.random.default_rng(0).normal(128, noise_sigma, (20, 160)).round()
    pixels[106:112, 10:60:2] = 255
    assert picture_rows(ArrayRaster(pixels)) == expected


def test_real_phenom_jpeg_is_read():
    path = sample_data("sem-frames") / "test_stack1.jpg"
    assert read_size_nm(path) == (15.9673, 15.9673)
    assert picture_rows(open_image(path)) == 2048
