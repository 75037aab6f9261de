from contextlib import suppress

import numpy as np
import pytest

from tests.layout.streams import (
    encode_cblock,
    encode_gds_boundary,
    encode_gds_box,
    encode_gds_element,
    encode_gds_record,
    encode_oasis_cell,
    encode_string,
    encode_unsigned,
    write_gds,
    write_oasis,
)
from tests.support import sample_data
from wafertool.describe import describe
from wafertool.errors import WafertoolError
from wafertool.layout.rasterize import raster_grid
from wafertool.layout.vector import Layout

pytestmark = pytest.mark.filterwarnings("error")
SQUARE = encode_gds_box(0, 0, 1000, 1000)
OASIS_SQUARE = encode_unsigned(20, 0x63, 1, 0, 1000, 1000)


@pytest.mark.parametrize(
    ("element", "cause"),
    [
        (encode_gds_element(0x5600, LAYER=1, DATATYPE=0, XY=(0, 0)), "unsupported record type 0x56 at byte"),
        (SQUARE[:-4] + encode_gds_record(0x6302, 1) + SQUARE[-4:], "unsupported record type 0x63"),
        (encode_gds_element(0x1400, LAYER=1, XY=(0, 0)), "XY record at byte .* is outside an element"),
        (SQUARE[:-4], "BOUNDARY record at byte .* has no ENDEL"),
        (encode_gds_element("BOUNDARY", LAYER=1, DATATYPE=0), "has no points"),
        (encode_gds_element("BOUNDARY", XY=[(0, 0), (5, 0), (0, 5)]), "has no LAYER"),
        (encode_gds_element("PATH", LAYER=1, DATATYPE=0, PATHTYPE=3, XY=(0, 0)), "PATHTYPE"),
        (encode_gds_element("SREF", SNAME=b"PAD", STRANS=0, MAG=0.0, XY=(0, 0)), "magnification 0"),
        (encode_gds_element("AREF", SNAME=b"PAD", COLROW=(0, 2), XY=[(0, 0)] * 3), "count of 0"),
        (encode_gds_element("AREF", SNAME=b"PAD", COLROW=(2, 2), XY=(0, 0)), "wrong point count"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_gdsii_element_is_reported(tmp_path, element, cause):
    with pytest.raises(WafertoolError, match=cause):
        Layout.read(write_gds(tmp_path / "a.gds", (b"PAD", SQUARE), (b"TOP", element, SQUARE)), cell="TOP")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (encode_unsigned(33, 0x03, 0, 1, 0) + encode_string(b"circle"), "XGEOMETRY"),
        (encode_cblock(encode_unsigned(32, 0) + encode_string(b"circle")), "XELEMENT"),
        (encode_unsigned(77), "unsupported record type 77"),
        (encode_unsigned(27, 0), "undefined modal variable"),
        (encode_unsigned(20, 0x04, 0), "undefined modal variable"),
        (bytes([17, 0xC0, 5]), "cell number 5 has no CELLNAME"),
        (bytes([26, 0x80, 26]), "CTRAPEZOID has an unknown type"),
        (bytes([26, 0x80, 4]), "too short"),
        (encode_oasis_cell(b"TOP"), "'TOP' is defined twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_oasis_record_is_reported(tmp_path, record, cause):
    with pytest.raises(WafertoolError, match=cause):
        Layout.read(write_oasis(tmp_path / "a.oas", encode_oasis_cell(b"TOP"), OASIS_SQUARE, record))


def test_duplicate_gdsii_cell_is_reported(tmp_path):
    with pytest.raises(WafertoolError, match="'PAD' is defined twice"):
        Layout.read(write_gds(tmp_path / "a.gds", (b"PAD", SQUARE), (b"PAD", SQUARE)))


def test_polygon_with_too_many_self_intersections_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("wafertool.layout.winding.MAX_TRAPEZOIDS", 100)
    outline = encode_gds_boundary(np.random.default_rng(0).integers(0, 10000, (80, 2)))
    with pytest.raises(WafertoolError, match="80 points has too many self-intersections"):
        Layout.read(write_gds(tmp_path / "a.gds", (b"TOP", outline)))


@pytest.mark.parametrize("cells", [[], [(b"TOP",)], [(b"A",), (b"B",)]])
def test_layout_without_shapes_is_reported(tmp_path, cells):
    for path in (
        write_gds(tmp_path / "a.gds", *cells),
        write_oasis(tmp_path / "a.oas", *(encode_oasis_cell(name) for (name,) in cells)),
    ):
        with pytest.raises(WafertoolError, match=r"no shapes|top cell"):
            Layout.read(path)


def test_latin_1_name_is_reported_and_selectable(tmp_path):
    path = write_gds(tmp_path / "a.gds", (b"pad_10\xb5m", SQUARE), (b"other", SQUARE))
    assert describe(path)["top_cells"] == ["other", "pad_10µm"]
    assert Layout.read(path, cell="pad_10µm").cell_names == ["pad_10µm"]


@pytest.mark.parametrize("name", ["layouts/ishikai_vco.gds", "layouts/siepic_bragg_heater.oas"])
def test_corrupt_file_opens_or_raises_wafertool_error(tmp_path, capfd, name):
    original, rng = np.frombuffer(sample_data(name).read_bytes(), np.uint8), np.random.default_rng(0)
    for _ in range(100):
        corrupt = original.copy()
        corrupt[rng.integers(len(corrupt), size=2)] = rng.integers(256, size=2)
        (tmp_path / "corrupt").write_bytes(corrupt.tobytes())
        with suppress(WafertoolError):
            Layout.read(tmp_path / "corrupt")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("name", "area_um2"),
    [
        ("path_reversal.gds", 88),
        ("one_point_round_path.gds", 1360),
        ("latin1_cell_name.gds", 100),
        ("ctrapezoid_modal.oas", 221),
    ],
)
def test_sample_case_has_expected_area(name, area_um2):
    layout = Layout.read(sample_data("cases") / name)
    coverage = layout.draw(*raster_grid(layout.bounds_um, 0.25))
    assert coverage.sum() / 255 * 0.25**2 == pytest.approx(area_um2, rel=0.003)


@pytest.mark.parametrize(("name", "cause"), [("raith_circle.gds", "0x56"), ("duplicate_cell.gds", "'PAD'")])
def test_sample_case_is_refused(name, cause):
    with pytest.raises(WafertoolError, match=cause):
        Layout.read(sample_data("cases") / name)
