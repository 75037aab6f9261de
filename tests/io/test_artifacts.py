import json
import shutil

import numpy as np
import pytest
import tifffile
import yaozarrs

from wafertool.errors import WafertoolError
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.io.artifacts import open_artifact, writing_artifact
from wafertool.io.provenance import new_record

PIXELS = np.random.default_rng(0).integers(0, 4096, (3, 600, 530), np.uint16)
PIXELS[:, 512:] = 0


def write(output, source):
    record = new_record("golden", output, {"photo": source}, {"seed": 3})
    size = PixelSize(0.5, 0.25)
    with writing_artifact(output, record, PIXELS.shape, PIXELS.dtype, size, {"spread": np.float32}) as targets:
        targets["image"].write(Window.of(PIXELS.shape), PIXELS)
        targets["spread"].write(Window.of(PIXELS.shape), PIXELS[0] / np.float32(7))
    return output


@pytest.fixture
def source(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "photo").write_text("pixels")
    return tmp_path / "run" / "photo"


@pytest.mark.parametrize("name", ["a.zarr", "a.tif"])
def test_an_artifact_reads_back_whole_after_a_move(tmp_path, source, name):
    write(source.with_name(name), source)
    moved = shutil.copytree(source.parent, tmp_path / "moved", copy_function=shutil.copy)
    artifact = open_artifact(moved / name, "golden")
    np.testing.assert_array_equal(artifact.image.read(), PIXELS)
    np.testing.assert_array_equal(artifact.companion("spread").read()[0], PIXELS[0] / np.float32(7))
    assert (artifact.image.pixel_size.x_um, artifact.image.pixel_size.y_um) == (0.5, 0.25)
    assert (artifact.record["options"], artifact.source("photo")) == ({"seed": 3}, moved / "photo")


@pytest.mark.filterwarnings("error")
def test_other_readers_accept_both_formats(source):
    yaozarrs.validate_zarr_store(write(source.with_name("a.zarr"), source))
    np.testing.assert_array_equal(tifffile.imread(write(source.with_name("a.tif"), source)), PIXELS.transpose(1, 2, 0))


def test_a_changed_source_is_noticed(source):
    artifact = open_artifact(write(source.with_name("a.zarr"), source))
    source.write_text("PIXELS")
    with pytest.raises(WafertoolError, match="has changed"):
        artifact.source("photo")


@pytest.mark.parametrize("damage", [lambda chunk: chunk.unlink(), lambda chunk: chunk.write_bytes(b"x" * 99)])
def test_a_lost_or_garbled_chunk_is_an_error(source, damage):
    output = write(source.with_name("a.zarr"), source)
    damage(output / "0/c/0/1/0")
    with pytest.raises(WafertoolError, match="chunk"):
        open_artifact(output).image.read()


def test_a_newer_format_is_refused(source):
    metadata = write(source.with_name("a.zarr"), source) / "zarr.json"
    content = json.loads(metadata.read_text())
    content["attributes"]["wafertool"]["format_version"] += 1
    metadata.write_text(json.dumps(content))
    with pytest.raises(WafertoolError, match="Upgrade"):
        open_artifact(metadata.parent)
