"""Axes, stacks, series and previews."""

import pickle

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from tests.support import pixels_of
from wafertool.errors import WafertoolError
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.io.artifacts import open_artifact, writing_artifact
from wafertool.io.images import open_frames, open_image
from wafertool.io.provenance import new_record

STACK = np.random.default_rng(0).integers(0, 256, (3, 40, 56), np.uint8)
GREY = {"photometric": "minisblack"}


def write_pages(path, pages, **options):
    with tifffile.TiffWriter(path, ome=options.pop("ome", False)) as file:
        for page in pages:
            file.write(page, **options)


def write_ngff(path, pixels, names, units=None, scale=None):
    axes = [{"name": name} | ({"unit": units[name]} if name in (units or {}) else {}) for name in names]
    dataset = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale or [1] * len(names)}]}
    group = zarr.create_group(path, attributes={"ome": {"multiscales": [{"axes": axes, "datasets": [dataset]}]}})
    group.create_array("0", data=np.ascontiguousarray(pixels), chunks=(16,) * pixels.ndim)


def write_collection(path, frames):
    zarr.create_group(path, attributes={"ome": {"bioformats2raw.layout": 3}})
    for index, frame in enumerate(frames):
        write_ngff(path / str(index), frame, "yx")


def write_plate(path):
    zarr.create_group(path, attributes={"ome": {"plate": {"wells": [{"path": "A/1"}]}}})
    zarr.create_group(path / "A/1", attributes={"ome": {"well": {"images": [{"path": name} for name in "012"]}}})
    for index, frame in enumerate(STACK):
        write_ngff(path / "A/1" / str(index), frame, "yx")


def write_animation(path):
    first, *others = map(Image.fromarray, STACK)
    first.save(path, save_all=True, append_images=others)


STACK_WRITERS = {
    "time.tif": ("axis T", lambda path: tifffile.imwrite(path, STACK, imagej=True, metadata={"axes": "TYX"})),
    "one-ifd.tif": (
        "axis T",
        lambda path: tifffile.imwrite(path, STACK, imagej=True, truncate=True, metadata={"axes": "TYX"}),
    ),
    "depth.ome.tif": ("axis Z", lambda path: tifffile.imwrite(path, STACK, metadata={"axes": "ZYX"}, **GREY)),
    "volume.tif": ("axis Z", lambda path: tifffile.imwrite(path, STACK, volumetric=True, metadata=None, **GREY)),
    "time-last.tif": (
        "axis T",
        lambda path: tifffile.imwrite(path, STACK.transpose(1, 2, 0), metadata={"axes": "YXT"}, **GREY),
    ),
    "pages.tif": ("3 pages", lambda path: write_pages(path, STACK, metadata=None)),
    "series.tif": ("3 series", lambda path: write_pages(path, STACK)),
    "positions.ome.tif": ("positions", lambda path: write_pages(path, STACK, ome=True)),
    "time.zarr": ("axis T", lambda path: write_ngff(path, STACK[:, None, None], "tczyx")),
    "depth.zarr": ("axis Z", lambda path: zarr.create_array(path, data=STACK, dimension_names=list("zyx"))),
    "positions.zarr": ("positions", lambda path: write_collection(path, STACK)),
    "plate.zarr": ("positions", write_plate),
    "animation.png": ("axis T", write_animation),
}


@pytest.fixture(params=STACK_WRITERS)
def stack_path(request, tmp_path):
    STACK_WRITERS[request.param][1](tmp_path / request.param)
    return tmp_path / request.param


def test_open_image_rejects_a_stack_and_names_the_axis(stack_path):
    with pytest.raises(WafertoolError, match=f"contains .*{STACK_WRITERS[stack_path.name][0]}"):
        open_image(stack_path)


def test_open_frames_returns_every_frame(stack_path):
    np.testing.assert_array_equal([frame.read() for frame in open_frames(stack_path)], STACK[:, None])


def test_pickled_frame_keeps_its_index(stack_path):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(open_frames(stack_path)[2])).read()[0], STACK[2])


def test_open_frames_groups_channels_by_dimension_order(tmp_path):
    pixels = np.stack([STACK, ~STACK], axis=1)
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, metadata={"axes": "CTYX"}, **GREY)
    np.testing.assert_array_equal(open_frames(tmp_path / "a.ome.tif")[1].read(), ~STACK)


def test_pages_as_layers_reads_a_stack_of_masks(tmp_path):
    write_pages(tmp_path / "a.tif", STACK, metadata=None)
    np.testing.assert_array_equal(open_image(tmp_path / "a.tif", pages_as_layers=True).read(), STACK)


def test_truncated_imagej_stack_is_rejected(tmp_path):
    STACK_WRITERS["time.tif"][1](path := tmp_path / "a.tif")
    path.write_bytes(path.read_bytes()[: STACK.nbytes // 2])
    with pytest.raises(WafertoolError, match="truncated"):
        open_image(path)


@pytest.mark.parametrize("names", ["cyx", "yxc", "cxy", "xyc"])
@pytest.mark.parametrize("suffix", ["tif", "zarr", "ngff"])
def test_declared_axis_order_is_applied(tmp_path, names, suffix):
    pixels, path = np.einsum(f"cyx->{names}", STACK).copy(), tmp_path / f"a.{suffix}"
    if suffix == "tif":
        tifffile.imwrite(path, pixels, metadata={"axes": names.upper()}, **GREY)
    elif suffix == "zarr":
        zarr.create_array(path, data=pixels, dimension_names=list(names))
    else:
        write_ngff(path, pixels, names)
    np.testing.assert_array_equal(pixels_of(path), STACK)


def test_ngff_units_follow_their_axes(tmp_path):
    write_ngff(tmp_path / "a.zarr", STACK.T, "xyc", {"x": "nanometer", "y": "micrometer"}, [500, 2, 1])
    assert open_image(tmp_path / "a.zarr").pixel_size == PixelSize(0.5, 2, "OME-Zarr")


def test_big_endian_zarr_is_read_in_native_order(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=STACK[0].astype(">u2"), zarr_format=2)
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.zarr")[0], STACK[0].astype(np.uint16), strict=True)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize(("step", "subfiletype"), [(1.25, 1), (2, 1), (2, 0), (5, 0)])
def test_preview_is_skipped(tmp_path, is_first, metadata, step, subfiletype):
    preview = np.asarray(Image.fromarray(STACK[0]).resize((round(56 / step), round(40 / step))))
    pages = [(preview, subfiletype, 1e4 / step), (STACK[0], 0, 1e4)]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for pixels, flag, per_cm in pages if is_first else pages[::-1]:
            file.write(pixels, subfiletype=flag, resolution=(per_cm, per_cm), resolutionunit=3, metadata=metadata)
    image = open_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.read()[0], STACK[0])
    assert image.pixel_size.x_um == 1


@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
@pytest.mark.parametrize("layer_count", [1, 2, 3, 4, 7])
def test_multi_layer_artifact_round_trips(tmp_path, suffix, layer_count):
    layers, path = np.resize(STACK, (layer_count, 40, 56)), tmp_path / f"a{suffix}"
    record = new_record("aligned", path, {}, {}) | {"layers": list(map(str, range(layer_count)))}
    with writing_artifact(path, record, layers.shape, np.uint8, None, {"valid": np.uint8}) as targets:
        targets["image"].write(Window.of(layers.shape), layers)
        targets["valid"].write(Window.of(layers.shape), STACK[1])
    artifact = open_artifact(path)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(artifact.image)).read(), layers)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(artifact.companion("valid"))).read()[0], STACK[1])
