from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import columns_of, pixels_of, rows_of
from wafertool.compute import runtime
from wafertool.synth.wafer import WaferOptions, synth_wafer
from wafertool.synth.wafer_model import sample_wafer_model


def test_table_and_mask_tell_the_same_truth(wafer):
    mask, rows = pixels_of(wafer / "mask.tif")[0] > 0, rows_of(wafer / "truth.csv")
    assert len({row["class"] for row in rows}) >= 5
    assert columns_of(rows, "area_px").sum() == mask.sum()
    for x0, y0, x1, y1 in columns_of(rows, "x0_px", "y0_px", "x1_px", "y1_px").astype(int):
        mask[y0:y1, x0:x1] = False
    assert not mask.any()


def test_a_seed_gives_one_wafer_with_any_number_of_threads(wafer, wafer_options, tmp_path):
    with runtime.using(threads=3):
        again = synth_wafer(tmp_path, wafer_options)
    for name in ("layout.gds", "photo.tif", "truth.csv"):
        assert (again / name).read_bytes() == (wafer / name).read_bytes()


def test_the_next_wafer_shares_the_layout_and_not_the_photo(wafer, wafer_options, tmp_path):
    following = synth_wafer(tmp_path, replace(wafer_options, wafer=1, bits=12))
    assert (following / "layout.gds").read_bytes() == (wafer / "layout.gds").read_bytes()
    assert rows_of(following / "truth.csv") != rows_of(wafer / "truth.csv")
    assert 255 < np.max(pixels_of(following / "photo.tif")) < 4096


@pytest.mark.parametrize("seed", range(12))
def test_a_small_round_wafer_has_dies_inside_its_edge(seed, tmp_path):
    wafer = sample_wafer_model(WaferOptions(900, 900, round=True, seed=seed), tmp_path / "layout.gds")
    assert np.abs(wafer.layout.bounds_um).max() < wafer.radius_um


@given(size=st.tuples(st.integers(640, 2500), st.integers(640, 2500)), seed=st.integers(0, 2**32))
def test_every_round_size_has_a_layout(size, seed, tmp_path_factory):
    layout_path = tmp_path_factory.mktemp("round") / "layout.gds"
    assert sample_wafer_model(WaferOptions(*size, round=True, designs=2, seed=seed), layout_path).layout.layers


@settings(max_examples=12)
@given(
    st.builds(
        WaferOptions,
        width=st.integers(256, 660),
        height=st.integers(256, 400),
        pixel_size_um=st.sampled_from([0.002, 0.5, 40.0]),
        layers=st.integers(3, 12),
        seed=st.integers(0, 2**32),
        distortion=st.sampled_from([0.0, -0.05, 0.05]),
        jpeg_quality=st.sampled_from([None, 80]),
        **dict.fromkeys(("stitched", "grey", "published", "tray", "undrawn", "mask_defect"), st.booleans()),
        **dict.fromkeys(("grain", "glow", "saturation"), st.sampled_from([0.0, 1.0])),
    )
)
def test_every_small_wafer_is_written(tmp_path_factory, options):
    output = synth_wafer(tmp_path_factory.mktemp("small"), options)
    assert pixels_of(next(output.glob("photo.*"))).shape[1:] == (options.height, options.width)
