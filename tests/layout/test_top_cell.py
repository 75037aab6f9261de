import gdstk
import pytest

from tests.support import rows_of, sample_data
from wafertool.describe import describe
from wafertool.errors import WafertoolError
from wafertool.layout.library import read_library
from wafertool.layout.top_cell import find_dominant_cell
from wafertool.layout.vector import Layout


def write_top_cells(path, *extra_cells, **sizes):
    """Write one top cell for each `name=(side_um, column_count)`: an array of squares that spans `side_um`."""
    library = gdstk.Library()
    for name, (side_um, column_count) in sizes.items():
        pitch_um = side_um / column_count
        unit = library.new_cell(f"{name}_UNIT").add(gdstk.rectangle((0, 0), (pitch_um, pitch_um)))
        array = gdstk.Reference(unit, columns=column_count, rows=column_count, spacing=(pitch_um, pitch_um))
        library.new_cell(name).add(array)
    library.add(*extra_cells).write_gds(path)
    return path


def test_dominant_cell_is_selected(tmp_path):
    path = write_top_cells(tmp_path / "a.gds", A=(4, 2), CHIP=(1000, 50), PAD=(100, 4))
    assert Layout.read(path).cell_names[-1] == "CHIP"
    assert describe(path)["cell"] == "CHIP"


def test_cell_option_overrides_dominant_cell(tmp_path):
    path = write_top_cells(tmp_path / "a.gds", CHIP=(1000, 50), PAD=(100, 4))
    assert Layout.read(path, cell="PAD").cell_names[-1] == "PAD"


def test_texts_and_invalid_stray_cells_do_not_affect_selection(tmp_path):
    stray_cells = (
        gdstk.Cell("NOTES").add(gdstk.Label("a", (0, 0)), gdstk.Label("b", (1e5, 1e5))),
        gdstk.Cell("INCOMPLETE").add(gdstk.Reference("UNDEFINED")),
        gdstk.Cell("RECURSIVE").add(gdstk.Reference("LOOP")),
        gdstk.Cell("LOOP").add(gdstk.Reference("LOOP")),
    )
    assert Layout.read(write_top_cells(tmp_path / "a.gds", *stray_cells, CHIP=(100, 5))).cell_names[-1] == "CHIP"


@pytest.mark.parametrize(
    "sizes",
    [
        pytest.param({"A": (500, 25), "B": (1000, 50)}, id="comparable"),
        pytest.param({"A": (900, 2), "B": (1000, 500)}, id="comparable area"),
        pytest.param({"A": (1000, 50), "B": (100000, 1)}, id="outline and chip"),
    ],
)
def test_ambiguous_top_cells_are_listed_largest_first(tmp_path, sizes):
    with pytest.raises(WafertoolError, match="--cell with one of: B, A"):
        Layout.read(write_top_cells(tmp_path / "a.gds", **sizes))


def test_real_chips_are_dominant():
    directory = sample_data("optical")
    expected = {row["layout"]: row["cell"] for row in rows_of(directory / "poses.csv")}
    assert {name: find_dominant_cell(read_library(directory / name)) for name in expected} == expected


@pytest.mark.parametrize("name", ["gdsfactory_3top_cells.gds", "gdspy_photonics.gds", "gdspy_test.gds"])
def test_real_libraries_have_no_dominant_cell(name):
    with pytest.raises(WafertoolError, match="--cell"):
        Layout.read(sample_data("layouts") / name)
