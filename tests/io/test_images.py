import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.support import pixels_of, rows_of, sample_data
from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.io import tiff_writer
from wafertool.io.images import open_image
from wafertool.io.raster import ArrayRaster

RGB = np.random.default_rng(0).integers(0, 256, (150, 203, 3), np.uint8)
PLANES = RGB.transpose(2, 0, 1)
WRITERS = {
    "tiled.tif": lambda path: tifffile.imwrite(path, RGB, tile=(32, 48), compression="zlib"),
    "lzw.tif": lambda path: tifffile.imwrite(path, RGB, rowsperstrip=7, compression="lzw", predictor=True),
    "one-strip.tif": lambda path: tifffile.imwrite(path, RGB, rowsperstrip=150),
    "raw-strips.tif": lambda path: tifffile.imwrite(path, RGB, rowsperstrip=11, byteorder=">"),
    "planar.tif": lambda path: tifffile.imwrite(path, PLANES, photometric="rgb", planarconfig="separate"),
    "alpha.tif": lambda path: tifffile.imwrite(path, np.dstack([RGB, RGB[..., 0]]), extrasamples=["unassalpha"]),
    "big.TIFF": lambda path: tifffile.imwrite(path, RGB, bigtiff=True),
    "picture.png": lambda path: Image.fromarray(RGB).save(path),
    "plain.zarr": lambda path: zarr.create_array(path, data=RGB, chunks=(64, 50, 3)),
}


@pytest.fixture(scope="module", params=WRITERS)
def saved(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / request.param
    WRITERS[request.param](path)
    return open_image(path)


@given(top=st.integers(-20, 160), left=st.integers(-20, 210), height=st.integers(1, 90), width=st.integers(1, 90))
def test_any_window_of_any_format_has_the_right_pixels(saved, top, left, height, width):
    padded = np.pad(PLANES, ((0, 0), (120, 120), (120, 120)), mode="edge")
    expected = padded[Window.of((height, width), top + 120, left + 120).index]
    np.testing.assert_array_equal(saved.read(Window.of((height, width), top, left)), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_as_pillow_applies_it(tmp_path, orientation):
    tifffile.imwrite(tmp_path / "a.tif", RGB, extratags=[(274, "H", 1, orientation)])
    picture = Image.fromarray(RGB)
    picture.getexif()[274] = orientation
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.tif").transpose(1, 2, 0), ImageOps.exif_transpose(picture))


def test_sixteen_bit_colour_png_keeps_its_depth(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(RGB.astype(np.uint16) * 201))
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.png"), PLANES.astype(np.uint16) * 201)


def test_min_is_white_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB[..., 0], photometric="miniswhite")
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.tif")[0], 255 - RGB[..., 0])


@pytest.mark.parametrize(
    ("options", "um"),
    [
        ({"resolution": (2000, 2000), "resolutionunit": "CENTIMETER"}, 5.0),
        ({"resolution": (4, 4), "imagej": True, "metadata": {"unit": "um"}}, 0.25),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.7, "PhysicalSizeY": 0.7}}, 0.7),
        ({"resolution": (72, 72), "resolutionunit": "INCH"}, None),
        ({}, None),
    ],
)
def test_pixel_size_is_read_and_never_assumed(tmp_path, options, um):
    tifffile.imwrite(tmp_path / "a.tif", RGB[..., 0], **options)
    size = open_image(tmp_path / "a.tif").pixel_size
    assert (size and size.x_um) == pytest.approx(um)


@pytest.mark.parametrize("name", ["tiled.tif", "one-strip.tif", "picture.png"])
def test_a_file_cut_short_is_named(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(WafertoolError, match=name):
        pixels_of(path)


def test_instrument_files_open_with_their_size_and_scale():
    folder = sample_data("tiff")
    for row in rows_of(folder / "index.csv"):
        image = open_image(folder / row["file"])
        assert image.read().shape[1:] == (int(row["height"]), int(row["width"])), row["file"]
        expected = pytest.approx(float(row["pixel_size_um"]), rel=1e-3) if row["pixel_size_um"] else None
        assert (image.pixel_size and image.pixel_size.x_um) == expected, row["file"]


@pytest.mark.parametrize(
    ("notes", "encoding", "um"),
    [
        ("[SemImageFile]\r\nMagnification=50000\r\nPixelSize=1.984375\r\n", "utf-16", 0.001984375),
        ("$CM_FORMAT JEOL-SEM\r\n$$SM_MICRON_BAR 80\r\n$$SM_MICRON_MARKER 100nm\r\n", "ascii", 0.00125),
    ],
)
def test_the_scale_is_read_from_the_notes_beside_an_image(tmp_path, notes, encoding, um):
    tifffile.imwrite(tmp_path / "a.tif", RGB[..., 0], resolution=(256, 256), resolutionunit="INCH")
    (tmp_path / "a.txt").write_text(notes, encoding)
    assert open_image(tmp_path / "a.tif").pixel_size.x_um == pytest.approx(um)


@pytest.mark.parametrize(
    ("tag", "text", "um"),
    [
        (34682, "[Scan]\r\nPixelWidth=2.5e-09\r\nPixelHeight=2.5e-09\r\n", 0.0025),
        # The Zeiss value is for a picture 1024 px wide, so that on this one it would double every length.
        (34118, "0\r\n0\r\n0\r\n4.0e-009\r\nAP_PIXEL_SIZE\r\nPixel Size = 4.0 nm\r\n", 0.002),
    ],
)
def test_the_scale_is_read_from_an_instruments_tag(tmp_path, tag, text, um):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 2048), np.uint8), extratags=[(tag, "s", 0, text)])
    assert open_image(tmp_path / "a.tif").pixel_size.x_um == pytest.approx(um)


def test_a_slide_scanners_jpeg_pyramid_opens_at_its_finest_level(tmp_path):
    smooth = np.dstack([*np.indices((200, 240)), np.full((200, 240), 90)]).astype(np.uint8)
    with tifffile.TiffWriter(tmp_path / "a.svs") as file:
        for step, tile in (1, (64, 64)), (8, None), (2, (64, 64)):  # the second is the thumbnail
            text = "Aperio Image Library v12\r\n240x200 (64x64) JPEG/RGB Q=90|AppMag = 20|MPP = 0.4990"
            file.write(smooth[::step, ::step], tile=tile, compression="jpeg", description=text, metadata=None)
    image = open_image(tmp_path / "a.svs")
    assert image.pixel_size.x_um == pytest.approx(0.499)
    assert np.abs(image.read().transpose(1, 2, 0).astype(int) - smooth).mean() < 2


def test_a_single_strip_larger_than_memory_is_read_by_windows(tmp_path):
    tifffile.memmap(tmp_path / "a.tif", shape=(400_000, 100_000), dtype=np.uint8, bigtiff=True)[-1, -1] = 7
    assert open_image(tmp_path / "a.tif").read(Window(399_999, 99_998, 400_000, 100_000)).tolist() == [[[0, 7]]]


def test_a_compressed_strip_too_large_to_decode_is_refused_with_the_remedy(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif",
        iter([b"x"]),
        shape=(60_000, 60_000),
        dtype=np.uint8,
        compression="zlib",
        rowsperstrip=60_000,
    )
    with pytest.raises(WafertoolError, match="tiled TIFF"):
        open_image(tmp_path / "a.tif")


def test_a_large_export_is_a_bigtiff_whose_last_tile_reads_back(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_writer, "CLASSIC_TIFF_BYTES", PLANES.nbytes - 1)
    tiff_writer.write_tiff(tmp_path / "a.tif", [ArrayRaster(PLANES)], {})
    assert (tmp_path / "a.tif").read_bytes()[:3] == b"II+"
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.tif"), PLANES)
