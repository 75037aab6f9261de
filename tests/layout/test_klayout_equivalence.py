"""Seeded differential tests: every pixel's coverage equals that of KLayout's merged polygons."""

import struct

import klayout.db as db
import numpy as np
import pytest

from tests.klayout_peer import klayout_coverage
from tests.layout.streams import (
    encode_cblock,
    encode_displacement,
    encode_gds_boundary,
    encode_gds_box,
    encode_gds_element,
    encode_gds_record,
    encode_oasis_cell,
    encode_signed,
    encode_string,
    encode_unsigned,
    write_gds,
    write_oasis,
)
from wafertool.layout.rasterize import raster_grid
from wafertool.layout.vector import Layout

pytestmark = pytest.mark.filterwarnings("error")
SEEDS = range(25)


def assert_equals_klayout(path, box_um=(-40, -40, 40, 40), pixel_um=1.0, layer="1/0"):
    layout = Layout.read(path, layers=[layer])
    actual = layout.draw(*raster_grid(box_um, pixel_um))[0] / 255
    expected = klayout_coverage(path, layout.cell_names[-1], layer, pixel_um, (box_um[0], box_um[3]), actual.shape)
    assert expected.any()
    np.testing.assert_allclose(actual, expected, atol=0.012)  # 8-bit coverage, with vertices snapped to 1/256 px


def sample_centre_line(rng):
    """One to six points. On the coarse grids, duplicates, reversals and collinear points are frequent."""
    grid = rng.choice([1, 1500, 10000])
    limit = rng.choice([1, 3]) if grid > 1 else 20000
    return rng.integers(-limit, limit + 1, (rng.integers(1, 7), 2)) * grid


@pytest.mark.parametrize("end_type", [None, 0, 1, 2, 4])
def test_gdsii_paths(tmp_path, end_type):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        elements = [encode_gds_box(-2000, -30000, 2000, 30000)]
        for width in (rng.integers(1, 8000), None, -rng.integers(1, 8000), 0):
            extensions = {name: rng.integers(-3000, 5000) for name in ("BGNEXTN", "ENDEXTN") if rng.random() < 0.7}
            fields = {"PATHTYPE": end_type, "WIDTH": width, **extensions, "XY": sample_centre_line(rng)}
            elements.append(encode_gds_element("PATH", LAYER=1, DATATYPE=0, **fields))
        assert_equals_klayout(write_gds(tmp_path / f"{seed}.gds", (b"TOP", *elements)))


@pytest.mark.parametrize("end_type", [0, 2])
@pytest.mark.parametrize("width", [1, 4, 9])
def test_manhattan_paths_at_one_database_unit_per_pixel(tmp_path, end_type, width):
    rng, paths = np.random.default_rng(width), []
    for _ in range(8):
        points = np.cumsum(rng.integers(-30, 30, (5, 1)) * np.eye(2)[rng.integers(2, size=5)], axis=0)
        paths.append(encode_gds_element("PATH", LAYER=1, DATATYPE=0, PATHTYPE=end_type, WIDTH=width, XY=points))
    assert_equals_klayout(write_gds(tmp_path / "a.gds", (b"TOP", *paths)), (-0.1, -0.1, 0.1, 0.1), pixel_um=0.001)


@pytest.mark.parametrize("grid", [1, 8000])
def test_self_intersecting_polygons_over_other_shapes(tmp_path, grid):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        outlines = [rng.integers(-32000 // grid, 32000 // grid, (rng.integers(4, 14), 2)) * grid for _ in range(3)]
        unit = b"UNIT", *map(encode_gds_boundary, outlines[:2])
        mirrored = encode_gds_element("SREF", SNAME=b"UNIT", STRANS=0x8000, XY=(500, 0))
        top = b"TOP", mirrored, encode_gds_boundary(outlines[2]), encode_gds_box(-9000, -35000, 9000, 35000)
        assert_equals_klayout(write_gds(tmp_path / f"{seed}.gds", unit, top))


def test_long_outline_with_one_reversed_lobe(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    for seed in SEEDS:
        figure_eight = np.column_stack([30000 * np.cos(angles + 0.01), 15000 * np.sin(2 * angles)]).round()
        outline = encode_gds_boundary(np.roll(figure_eight, 12 * seed + seed % 4, axis=0))
        assert_equals_klayout(write_gds(tmp_path / "a.gds", (b"TOP", outline, encode_gds_box(-35000, 0, 35000, 4000))))


def test_references_and_skewed_arrays(tmp_path):
    unit = b"UNIT", encode_gds_boundary([(0, 0), (4000, 0), (1000, 2500)])
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        references = []
        for _ in range(4):
            counts, origin = rng.integers(1, 5, 2), rng.integers(-20000, 20000, 2)
            steps = rng.integers(-6000, 6000, (2, 2)) * (rng.random((2, 2)) < 0.6)
            transform = {
                "STRANS": rng.choice([0, 0x8000]) | rng.choice([0, 2, 4, 6]),  # with the absolute flags
                "MAG": rng.choice([None, 0.5, 2.25]),
                "ANGLE": rng.choice([None, 90.0, 180.0, -90.0, 33.3]),
            }
            corners = [origin, *(origin + steps * counts[:, None] + rng.integers(0, 2, (2, 2)))]
            references.append(encode_gds_element("AREF", SNAME=b"UNIT", **transform, COLROW=counts, XY=corners))
        placed = encode_gds_element("SREF", SNAME=b"ARRAYS", STRANS=0, MAG=0.75, ANGLE=90.0, XY=(0, 0))
        assert_equals_klayout(write_gds(tmp_path / f"{seed}.gds", (b"TOP", placed), (b"ARRAYS", *references), unit))


@pytest.mark.parametrize("counts", [(32767, 2), (32768, 2), (3, 50000), (65535, 1)])
def test_arrays_with_16_bit_counts(tmp_path, counts):
    size_x, size_y = 2000 * np.array(counts)
    array = encode_gds_element("AREF", SNAME=b"DOT", COLROW=counts, XY=[(0, 0), (size_x, 0), (0, size_y)])
    path = write_gds(tmp_path / "a.gds", (b"DOT", encode_gds_box(0, 0, 1300, 700)), (b"TOP", array))
    assert_equals_klayout(path, (size_x / 1000 - 20, size_y / 1000 - 20, size_x / 1000 + 5, size_y / 1000 + 5))


def test_interleaved_and_overlapping_subpixel_arrays(tmp_path):
    dot = b"DOT", encode_gds_box(0, 0, 10, 10), encode_gds_box(0, 0, 10, 8)
    arrays = [
        encode_gds_element("AREF", SNAME=b"DOT", COLROW=(100, 100), XY=[(x, x), (x + 2500, x), (x, x + 2500)])
        for x in (0, 12)
    ]
    assert_equals_klayout(write_gds(tmp_path / "a.gds", dot, (b"TOP", *arrays)), (0, 0, 3, 3))


def test_rare_standard_records(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 12000)
    circle = (15000 * np.column_stack([np.cos(angles), np.sin(angles)])).round()
    square = [(20000, 0), (30000, 0), (30000, 9000), (20000, 9000), (20000, 0)]
    long_boundary = [("BOUNDARY",), ("LAYER", 40000), ("DATATYPE", 50000), ("XY", circle[:8000]), ("XY", circle[8000:])]
    layer = {"LAYER": 40000}
    elements = (
        *(encode_gds_record(*record) for record in [*long_boundary, ("ENDEL",)]),
        encode_gds_element("BOX", ELFLAGS=1, PLEX=7, **layer, BOXTYPE=50000, XY=square, PROPATTR=1, PROPVALUE=b"a"),
        encode_gds_element("BOUNDARY", **layer, DATATYPE=50000, XY=-np.array(square[:4])),  # not closed
        encode_gds_element("NODE", **layer, NODETYPE=50000, XY=np.flip(square, axis=1)),
        encode_gds_element("TEXT", **layer, TEXTTYPE=50000, WIDTH=9000, XY=(0, -30000), STRING=b"\xb5m"),
    )
    assert_equals_klayout(write_gds(tmp_path / "a.gds", (b"TOP", *elements)), layer="40000/50000")


@pytest.mark.parametrize("suffix", [".gds", ".oas"])
@pytest.mark.parametrize("name", [b"pad_10\xb5m", "配線".encode(), b"a b/c$1", b"top", b"x" * 999, b"\x82\xa0\x01"])
def test_unusual_cell_names(tmp_path, name, suffix):
    if suffix == ".gds":
        top = b"TOP", encode_gds_element("SREF", SNAME=name, XY=(0, 0))
        path = write_gds(tmp_path / "a.gds", top, (name, encode_gds_box(0, 0, 9500, 9500)))
    else:
        top = encode_oasis_cell(b"TOP"), b"\x11\x80", encode_string(name)
        path = write_oasis(
            tmp_path / "a.oas", *top, encode_oasis_cell(name), encode_unsigned(20, 0x63, 1, 0, 9500, 9500)
        )
    assert_equals_klayout(path)


@pytest.mark.parametrize("shape_type", range(26))
def test_oasis_ctrapezoid_and_its_modal_size(tmp_path, shape_type):
    width, height = (9000, 4000) if shape_type < 8 else (4000, 9000)
    has_width, has_height = shape_type not in (20, 21), shape_type < 16 or shape_type in (20, 21, 24)
    sizes = [width] * has_width + [height] * has_height
    path = write_oasis(
        tmp_path / "a.oas",
        encode_oasis_cell(b"TOP"),
        encode_unsigned(20, 0x63, 1, 0, 1000, 2000),
        bytes([26, 0x90 | has_width << 6 | has_height << 5])
        + encode_unsigned(shape_type, *sizes)
        + encode_signed(-30000),
        encode_unsigned(20, 0x10) + encode_signed(10000),
    )
    assert_equals_klayout(path)


def sample_repetition(rng, is_defined):
    repetition_type, count = rng.integers(not is_defined, 12), rng.integers(0, 3)
    spaces = rng.integers(0, 3000, count + 2)
    displacements = [encode_displacement(*rng.integers(-2, 3, 2) * 1700) for _ in range(count + 2)]
    fields = {
        0: b"",
        1: encode_unsigned(count, 1, *spaces[:2]),
        **dict.fromkeys((2, 3), encode_unsigned(count, spaces[0])),
        **dict.fromkeys((4, 6), encode_unsigned(count, *spaces[1:])),
        **dict.fromkeys((5, 7), encode_unsigned(count, 3, *spaces[1:])),
        8: encode_unsigned(count, 1) + b"".join(displacements[:2]),
        9: encode_unsigned(count) + displacements[0],
        10: encode_unsigned(count) + b"".join(displacements[1:]),
        11: encode_unsigned(count, 2) + b"".join(displacements[1:]),
    }
    return encode_unsigned(repetition_type) + fields[repetition_type]


def sample_point_list(rng, is_polygon):
    list_type = rng.integers(6)
    if list_type < 2:
        return encode_unsigned(list_type, 4) + encode_signed(*rng.integers(-6000, 6000, 4))
    if list_type < 4:
        directions = [0, 1, 2] if is_polygon else rng.integers(1 << list_type, size=3)
        return encode_unsigned(list_type, 3, *(3000 << list_type | direction for direction in directions))
    return encode_unsigned(list_type, 4) + b"".join(
        encode_displacement(*rng.integers(-3, 4, 2) * 900) for _ in range(4)
    )


def sample_oasis_element(rng, record, is_defined):
    """A random element. Once `is_defined`, it leaves a random part of its fields to the modal variables."""
    size = [encode_unsigned(value) for value in rng.integers(4000, 7000, 2)]
    deltas = [encode_signed(value) for value in rng.integers(-2000, 2000, 2)]
    layer = [(0x01, encode_unsigned(1)), (0x02, encode_unsigned(rng.random() < 0.1))]
    schemes = rng.integers(not is_defined, 4, 2)
    extensions = encode_unsigned(schemes[0] << 2 | schemes[1]) + b"".join(deltas[: (schemes == 3).sum()])
    reals = [
        b"\x00\x02",
        b"\x02\x02",
        b"\x04\x03\x02",
        b"\x06" + struct.pack("<f", 1.25),
        b"\x07" + struct.pack("<d", 0.7),
    ]
    angles = [*reals, b"\x01\x5a", b"\x03\x02", b"\x05\x64\x03"]
    trapezoid = [*layer, (0x40, size[0]), (0x20, size[1])]
    info, fields = {
        17: (rng.integers(8), [(0x80, encode_string(b"UNIT"))]),
        18: (0x40 | rng.integers(2), [(0x80, b"\x00"), (4, reals[rng.integers(5)]), (2, angles[rng.integers(8)])]),
        19: (0, [(0x40, encode_string(b"label")), (0x01, b"\x05"), (0x02, b"\x06")]),
        20: (0, trapezoid) if rng.random() < 0.7 else (0x80, trapezoid[:3]),
        21: (0, [*layer, (0x20, sample_point_list(rng, is_polygon=True))]),
        22: (0, [*layer, (0x40, encode_unsigned(900)), (0x80, extensions), (0x20, sample_point_list(rng, False))]),
        23: (rng.choice([0, 0x80]), [*trapezoid, (0, b"".join(deltas))]),
        24: (rng.choice([0, 0x80]), [*trapezoid, (0, deltas[0])]),
        25: (rng.choice([0, 0x80]), [*trapezoid, (0, deltas[1])]),
        27: (0, [*layer, (0x20, encode_unsigned(rng.integers(500, 4000)))]),
    }[record]
    shift = record < 19
    fields = [*fields, *((mask << shift, encode_signed(rng.integers(-20000, 20000))) for mask in (0x10, 0x08))]
    fields.append((0x04 << shift, sample_repetition(rng, is_defined)))
    fields = [(mask, data) for mask, data in fields if not (mask and is_defined) or rng.random() < 0.6]
    return bytes([record, info + sum(mask for mask, _ in fields)]) + b"".join(data for _, data in fields)


def test_oasis_records_with_modal_variables(tmp_path):
    record_types = [20, 17, 18, 19, 21, 22, 23, 24, 25, 27]
    values = b"\x08\x05" + b"\x09\x07" + b"\x0a" + encode_string(b"text") + b"\x07" + bytes(8)
    property_records = b"\x1c\x44" + encode_string(b"name") + values + b"\x1d\x1c\x08\x00"
    layer_name = b"\x0b" + encode_string(b"metal") + encode_unsigned(4, 1, 2, 3, 0)
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        records = [sample_oasis_element(rng, record, is_defined=False) for record in record_types]
        for record in rng.choice(record_types, 12):
            element = sample_oasis_element(rng, record, is_defined=True) + property_records * (rng.random() < 0.2)
            element = bytes([15 if rng.random() < 0.7 else 16]) + element  # XYABSOLUTE or XYRELATIVE
            records.append(encode_cblock(element) if rng.random() < 0.3 else element)
        unit = b"\x0d\x00", encode_unsigned(20, 0x63, 1, 0, 3000, 1000)
        cell_name = b"\x04" + encode_string(b"UNIT") + b"\x00" if seed % 2 else b"\x03" + encode_string(b"UNIT")
        path = write_oasis(tmp_path / f"{seed}.oas", cell_name, layer_name, encode_oasis_cell(b"TOP"), *records, *unit)
        assert_equals_klayout(path)


@pytest.mark.parametrize("compression_level", [0, 2, 10])
@pytest.mark.parametrize("is_strict", [False, True])
def test_oasis_written_by_klayout(tmp_path, compression_level, is_strict):
    rng, layout = np.random.default_rng(compression_level), db.Layout()
    top, unit, layer = layout.create_cell("TOP"), layout.create_cell("UNIT"), layout.layer(1, 0)
    for x, y in (rng.integers(-12, 12, (60, 2)) * 2500).tolist():
        top.shapes(layer).insert(db.Box(x, y, x + 1500, y + 700), layout.properties_id([[1, "net"]]))
        top.insert(db.CellInstArray(unit.cell_index(), db.Trans(x % 8, y, x)))
    unit.shapes(layer).insert(db.Path([db.Point(0, 0), db.Point(1500, 900)], 600, 300, 300, True))
    unit.shapes(layer).insert(db.Text("label", 0, 0))
    options = db.SaveLayoutOptions()
    options.format, options.oasis_compression_level = "OASIS", compression_level
    options.oasis_strict_mode = options.oasis_write_cblocks = is_strict
    layout.write(str(tmp_path / "a.oas"), options)
    assert_equals_klayout(tmp_path / "a.oas")


def test_dense_array_past_exact_limit_keeps_its_area(tmp_path):
    array = encode_gds_element("AREF", SNAME=b"DOT", COLROW=(40000, 40000), XY=[(0, 0), (800000, 0), (0, 800000)])
    path = write_gds(tmp_path / "a.gds", (b"DOT", encode_gds_box(0, 0, 10, 10)), (b"TOP", array))
    assert Layout.read(path).draw(*raster_grid((0, 0, 800, 800), 40)) / 255 == pytest.approx(0.25, abs=0.01)
