import gzip

import gdstk
import klayout.db as db
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.klayout_peer import klayout_coverage
from tests.support import pixels_of, rows_of, sample_data
from wafertool.errors import WafertoolError
from wafertool.layout.rasterize import raster_grid, rasterize
from wafertool.layout.vector import Layout


def save(path, *cells, **units):
    library = gdstk.Library(**units)
    library.add(*cells)
    (library.write_oas if path.suffix == ".oas" else library.write_gds)(path)
    return path


def cell_of(name, *shapes):
    return gdstk.Cell(name).add(*shapes)


def drawn(path, box, pixel_um, **choice):
    return Layout.read(path, **choice).draw(*raster_grid(box, pixel_um))[0] / 255


def random_cells(rng):
    """Overlapping polygons and a path, placed turned, mirrored, magnified and in a skewed array."""
    angles = np.sort(rng.uniform(0, 2 * np.pi, (4, 7)))
    stars = [gdstk.Polygon(rng.uniform(0.5, 3, 7) * np.exp(1j * each) + rng.normal() * 2) for each in angles]
    unit = cell_of("UNIT", *stars, gdstk.FlexPath([(-4, -2), (0, -2), (0, 3)], 0.4, simple_path=True))
    array = gdstk.Reference(unit, (4, 4))
    array.repetition = gdstk.Repetition(3, 2, v1=(6, rng.integers(-1, 2)), v2=(rng.integers(-2, 3), 7))
    turned = gdstk.Reference(unit, rng.uniform(5, 20, 2).round(3), rng.uniform(0, 7), 1.5, bool(rng.integers(2)))
    return cell_of("TOP", array, turned, gdstk.rectangle((1, 1), (20.25, 2.5))), unit


@given(seed=st.integers(0, 999), suffix=st.sampled_from([".gds", ".oas"]))
def test_random_layouts_agree_with_klayout(tmp_path_factory, seed, suffix):
    path = save(tmp_path_factory.mktemp("layout") / f"a{suffix}", *random_cells(np.random.default_rng(seed)))
    ours, theirs = drawn(path, (0, 0, 24, 20), 0.4), klayout_coverage(path, "TOP", "0/0", 0.4, (0, 20), (50, 60))
    assert np.abs(ours - theirs)[theirs > 0].mean() < 0.003


def test_abutting_and_overlapping_shapes_leave_no_seam(tmp_path):
    shapes = [gdstk.Polygon([(0, 0), (9, 0), (9, 9)]), gdstk.Polygon([(0, 0), (9, 9), (0, 9)])]
    path = save(
        tmp_path / "a.gds",
        cell_of("TOP", *shapes, gdstk.rectangle((0, 0), (9.5, 9)), gdstk.rectangle((2, 0), (9.5, 9))),
    )
    coverage = drawn(path, (0, 0, 10, 9), 1.0)
    assert (coverage[:, :9] == 1).all()
    assert coverage[:, 9] == pytest.approx(0.5, abs=0.003)


def test_a_trillion_shapes_are_never_flattened(tmp_path):
    cells = [cell_of("DOT", gdstk.rectangle((0, 0), (0.01, 0.01)))]
    for pitch in (0.02, 20):
        cells.append(cell_of(f"A{pitch}", gdstk.Reference(cells[-1], columns=1000, rows=1000, spacing=(pitch, pitch))))
    assert drawn(save(tmp_path / "a.gds", *cells), (0, 0, 2e4, 2e4), 400) == pytest.approx(0.25, abs=0.01)


def test_units_gzip_and_klayouts_context_cell_change_nothing(tmp_path):
    def rasterized(path):
        return pixels_of(rasterize(path, tmp_path / "out.tif", 0.5))

    def top(scale=1.0):
        return cell_of("TOP", gdstk.Polygon(scale * np.array([(0, 0), (9, 1), (4, 7)])))

    expected = rasterized(plain := save(tmp_path / "a.gds", top()))
    (tmp_path / "a.gds.gz").write_bytes(gzip.compress(plain.read_bytes()))
    context = cell_of("$$$CONTEXT_INFO$$$", gdstk.rectangle((0, 0), (50, 50)))
    for path in (
        tmp_path / "a.gds.gz",
        save(tmp_path / "mm.gds", top(1e-3), unit=1e-3, precision=0.25e-9),
        save(tmp_path / "context.gds", top(), context),
    ):
        np.testing.assert_allclose(rasterized(path), expected, atol=1)


def test_window_layers_and_binary(tmp_path):
    shapes = gdstk.rectangle((0, 0), (2.6, 1), layer=1), gdstk.rectangle((0, 1), (1.4, 2), layer=2, datatype=3)
    path = save(tmp_path / "a.gds", cell_of("TOP", *shapes))
    output = rasterize(path, tmp_path / "a.zarr", 1.0, layers=["2/3", "1"], window_um=(0, 0, 4, 2), binary=True)
    assert (pixels_of(output) // 255).tolist() == [[[1, 0, 0, 0], [0, 0, 0, 0]], [[0, 0, 0, 0], [1, 1, 1, 0]]]


def square():
    return gdstk.rectangle((0, 0), (1, 1))


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        ([cell_of("A", square()), cell_of("B", square())], {}, "--cell with one of: A, B"),
        ([cell_of("A", square(), gdstk.Reference("LOST"))], {}, "'LOST' is placed but never defined"),
        ([cell_of("A", gdstk.Reference("B")), cell_of("B", gdstk.Reference("B"))], {}, "place each other"),
        ([cell_of("A", square())], {"layers": ["7/0"]}, "no shapes on layer 7/0"),
    ],
)
def test_a_faulty_layout_names_the_cause(tmp_path, cells, options, cause):
    with pytest.raises(WafertoolError, match=cause):
        Layout.read(save(tmp_path / "a.gds", *cells), **options)


@pytest.mark.parametrize("name", ["a.gds", "a.oas"])
def test_a_layout_cut_short_is_an_error(tmp_path, name):
    path = save(tmp_path / name, *random_cells(np.random.default_rng(0)))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(WafertoolError, match=name):
        Layout.read(path)


def test_a_pixel_size_in_the_wrong_unit_is_refused_at_once(tmp_path):
    with pytest.raises(WafertoolError, match="unit"):
        rasterize(save(tmp_path / "a.gds", cell_of("A", square())), tmp_path / "a.zarr", 1e-6)


def test_real_layouts_have_klayouts_area():
    folder = sample_data("layouts")
    for row in (row for row in rows_of(folder / "index.csv") if int(row["flat_shapes"]) < 5000):
        ours = Layout.read(folder / row["file"], cell=row["top_cell"], layers=[row["layer"]])
        pixel_um, theirs = 4 * float(row["suggested_pixel_um"]), db.Layout()
        theirs.read(str(folder / row["file"]))
        shapes = theirs.cell(row["top_cell"]).begin_shapes_rec(theirs.layer(*map(int, row["layer"].split("/"))))
        area = ours.draw(*raster_grid(ours.bounds_um, pixel_um)).sum() / 255 * pixel_um**2
        assert area == pytest.approx(db.Region(shapes).merged().area() * theirs.dbu**2, rel=0.005), row["file"]
