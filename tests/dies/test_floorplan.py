import gdstk
import numpy as np
import pytest

from tests.support import ROOT, sample_data
from wafertool.dies.floorplan import DieOptions, find_floorplan
from wafertool.errors import WafertoolError
from wafertool.layout.vector import Layout


def die(name, width=1000, height=800):
    block = gdstk.Cell(f"{name}_BLOCK").add(gdstk.rectangle((0, 0), (250, 250)))
    return gdstk.Cell(name).add(
        gdstk.rectangle((0, 0), (width, height), layer=1),
        gdstk.Reference(block, (100, 100), columns=2, spacing=(300, 0)),
    )


def array(cell, origin, columns, rows, spacing=(1100, 900)):
    return gdstk.Reference(cell, origin, columns=columns, rows=rows, spacing=spacing)


def floorplan(tmp_path, *contents, **options):
    top, library = gdstk.Cell("TOP").add(*contents), gdstk.Library()
    library.add(top, *top.dependencies(True)).write_gds(tmp_path / "a.gds")
    return find_floorplan(Layout.read(tmp_path / "a.gds"), 3.7, DieOptions(**options))


def test_dies_are_told_from_the_outline_marks_and_their_own_blocks(tmp_path):
    outline = gdstk.Cell("OUTLINE").add(gdstk.ellipse((0, 0), 4000, layer=9))
    mark = gdstk.Cell("MARK").add(gdstk.rectangle((0, 0), (60, 60)))
    others = gdstk.Reference(outline), gdstk.Reference(mark, (3000, 0))
    plan = floorplan(tmp_path, array(die("A"), (-2150, -850), 4, 2), *others)
    assert plan.cells == ["A"] * 8
    assert (plan.names[0], plan.names[-1]) == ("X-1Y1", "X2Y0")
    assert (plan.grid.pitch_um, plan.grid.centre_um) == ((1100, 900), (0, 0))


def test_reticles_are_opened_and_dies_may_differ_in_size(tmp_path):
    reticle = gdstk.Cell("RETICLE").add(array(die("SMALL"), (0, 0), 2, 1), gdstk.Reference(die("WIDE", 2100), (0, 900)))
    wrapper = gdstk.Cell("WAFER").add(array(reticle, (0, 0), 2, 2, (2200, 1800)))
    plan = floorplan(tmp_path, gdstk.Reference(wrapper))
    assert sorted(plan.cells) == ["SMALL"] * 8 + ["WIDE"] * 4
    assert len(set(plan.names)) == 12


def test_a_turned_die_has_its_own_coordinates(tmp_path):
    plan = floorplan(tmp_path, gdstk.Reference(cell := die("A")), gdstk.Reference(cell, (3000, 0), np.pi / 2))
    turned = plan.boxes[:, 0].argmax()
    assert plan.boxes[turned] == pytest.approx([2200, 0, 3000, 1000])
    assert plan.to_cell[turned] @ (2900, 10, 1) == pytest.approx([10, 100, 1])


def test_a_flat_layout_is_one_die_unless_a_pitch_is_given(tmp_path):
    shapes = [gdstk.rectangle((x, y), (x + 900, y + 700)) for x, y in ((0, 0), (1000, 0), (0, 800))]
    assert floorplan(tmp_path, *shapes).cells == ["TOP"]
    assert floorplan(tmp_path, *shapes, pitch_um=(1000, 800)).boxes[:, :2].tolist() == [[0, 800], [0, 0], [1000, 0]]


def test_dies_can_be_named(tmp_path):
    dies = array(die("A"), (0, 0), 3, 1)
    assert floorplan(tmp_path, dies, cells=["*_BLOCK"]).cells == ["A_BLOCK"] * 6
    with pytest.raises(WafertoolError, match="'B'"):
        floorplan(tmp_path, dies, cells=["A", "B"])


def test_blocks_that_wires_connect_are_one_die(tmp_path):
    wires = [gdstk.rectangle((x + 950, y + 400), (x + 1150, y + 402), layer=1) for x in (0, 1100) for y in (0, 900)]
    assert floorplan(tmp_path, array(die("A"), (0, 0), 3, 2), *wires).cells == ["TOP"]


def test_blocks_that_connect_by_abutment_are_one_die(tmp_path):
    tile = gdstk.Cell("TILE").add(gdstk.rectangle((0, 0), (400, 400)), gdstk.rectangle((0, 200), (400, 205), layer=2))
    assert floorplan(tmp_path, array(tile, (0, 0), 4, 4, (400, 400))).cells == ["TOP"]


def test_an_unwired_pad_ring_is_one_die(tmp_path):
    pad = gdstk.Cell("PAD").add(gdstk.rectangle((0, 0), (200, 200)))
    ring = array(pad, (0, 0), 10, 2, (250, 2250)), array(pad, (0, 250), 2, 8, (2250, 250))
    assert floorplan(tmp_path, *ring).cells == ["TOP"]


def test_the_die_of_a_chip_includes_the_pads_around_its_core(tmp_path):
    plan = floorplan(tmp_path, gdstk.Reference(die("CORE")), gdstk.rectangle((-200, -200), (-100, -100)))
    assert plan.boxes.tolist() == [[-200, -200, 1000, 800]]


def test_abutting_dies_under_scribe_lines_and_an_outline_are_found(tmp_path):
    lines = [gdstk.rectangle((x - 20, -100), (x + 20, 1700), layer=1) for x in range(0, 3001, 1000)]
    outline = gdstk.ellipse((1500, 800), 1500, inner_radius=1490, layer=9)
    assert floorplan(tmp_path, array(die("A"), (0, 0), 3, 2, (1000, 800)), *lines, outline).cells == ["A"] * 6


def test_dies_on_a_plating_bus_are_found_on_a_wafer(tmp_path):
    bus = [gdstk.rectangle((0, y + 2000), (44_000, y + 2050), layer=1) for y in range(0, 44_000, 5500)]
    assert floorplan(tmp_path, array(die("A", 5000, 5000), (0, 0), 8, 8, (5500, 5500)), *bus).cells == ["A"] * 64


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("optical/ptc06-2/layout.gds.gz", "chip18_V9_OR1"),
        ("optical/tr10-1/layout.gds.gz", "frame_ishikai"),
        ("optical/tr10-2/layout.gds.gz", "TOP"),
        ("optical/ee628/layout.gds.gz", "UHEE628_S2024"),
        ("layouts/UBC_static.oas", "UBC"),
        ("layouts/EBL_Framework_1cm_SiN.oas", "EBL_Framework_1cm_SiN"),
        ("layouts/siepic_bragg_heater.oas", "EBeam_BraggGratingwithHeater"),
        ("layouts/siepic_cblock_arrays.oas", "EBeam_julios_v1"),
    ],
)
@pytest.mark.filterwarnings("ignore:Empty path")
def test_a_real_chip_is_one_die_at_any_pixel_size(name, cell):
    layout = Layout.read(sample_data(name), cell=cell)
    assert [find_floorplan(layout, size, DieOptions()).cells for size in (0.3, 1.8, 3.5)] == [[cell]] * 3


@pytest.mark.parametrize(("name", "die_count"), [("simulated/wafer/layout.gds", 20), ("cases/mosaic.gds", 12)])
def test_the_dies_of_sample_wafers_are_found(name, die_count):
    assert len(find_floorplan(Layout.read(sample_data(name)), 3.7, DieOptions()).names) == die_count


def test_dies_without_a_drawn_outline_are_found():
    assert len(find_floorplan(Layout.read(ROOT / "tests/released/v1/layout.gds"), 3.7, DieOptions()).names) == 4
