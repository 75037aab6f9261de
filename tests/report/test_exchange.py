import subprocess

import g85
import klarfio
import numpy as np
import pytest
from klarf_reader.klarf import Klarf

from tests.scored_wafer import edit_table, set_cells
from tests.support import ROOT, call, columns_of, rows_of, sample_data
from wafertool.dies.findings import Criteria
from wafertool.dies.floorplan import DieOptions
from wafertool.dies.judgement import judge
from wafertool.errors import WafertoolError
from wafertool.io.maps import FAIL, read_maps
from wafertool.report.export import export

KLARF_HEADER = "FileVersion 1 2;\nDefectRecordSpec 3 DEFECTID XINDEX YINDEX;\n"


def read_file(path):
    return read_maps(path, path.read_bytes()[:16])


def read_text(tmp_path, text):
    (tmp_path / "map").write_text(text)
    return {name: dies.tolist() for name, dies in read_file(tmp_path / "map").items()}


def read_test_plan(path):
    plan = Klarf.load_from_file(path).sample_plan_test
    return set(zip(plan.x, plan.y, strict=True))


def test_the_test_plan_has_the_judged_dies_only(scored_result):
    path = scored_result / "defects.klarf"
    assert read_test_plan(path) == {(x, y) for x in range(-1, 3) for y in range(2)} - {(2, 0)}
    assert Klarf.load_from_file(path).wafers[0].summary.number_of_dies == 7
    assert len(klarfio.klarf(str(path)).data["FileRecord_1.2"]["DefectList"]["Data"]) == 5


def test_a_failed_die_without_a_defect_is_not_in_the_test_plan(scored_result):
    set_cells(scored_result / "dies.csv", "X1Y1", verdict="fail")
    assert (1, 1) not in read_test_plan(export(scored_result, "klarf"))


def test_a_klarf_without_judged_dies_loads(scored_result):
    edit_table(scored_result / "dies.csv", lambda rows: [row | {"verdict": "not-inspected"} for row in rows])
    assert len(Klarf.load_from_file(export(scored_result, "klarf")).wafers[0].defects) == 5


@pytest.mark.parametrize("dies", [DieOptions(), DieOptions(cells=["WAFER"]), DieOptions(pitch_um=(300, 700))])
def test_offsets_lie_within_the_pitch(scored_result, dies):
    grid = judge(scored_result, Criteria(dies=dies))["die_grid"]
    defects = Klarf.load_from_file(scored_result / "defects.klarf").wafers[0].defects
    offsets = np.array([(defect.x_rel, defect.y_rel) for defect in defects])
    assert ((offsets >= 0) & (offsets < grid["pitch_um"])).all()
    expected = columns_of(rows_of(scored_result / "defects.csv"), "x_um", "y_um") - grid["centre_um"]
    np.testing.assert_allclose([defect.point for defect in defects], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("notch", "turns", "fnloc"), [("down", 0, 180), ("left", 1, 270), ("up", 2, 0), ("right", 3, 90)]
)
def test_the_notch_and_the_wafer_size_are_written_and_read(scored_result, notch, turns, fnloc):
    call("judge", scored_result, "--notch", notch, "--wafer-size", "4inch")
    klarf = Klarf.load_from_file(scored_result / "defects.klarf")
    assert (klarf.orientation_mark_location, klarf.sample_size) == (notch.upper(), 102)
    with (scored_result / "dies.g85.xml").open() as stream:
        device = g85.read(stream)[0].devices[0]
    assert (device.Orientation, device.WaferSize) == (90 * turns, 102)
    assert f"FNLOC:{fnloc}\n" in (scored_result / "dies.sinf").read_text()
    expected = np.rot90([[1, 2, 1, 2], [2, 1, 1, 0]], turns).tolist()
    for name in ("defects.klarf", "dies.g85.xml", "dies.sinf"):
        assert read_file(scored_result / name)["W1"].tolist() == expected, name


@pytest.mark.parametrize(
    ("name", "die_count", "failed_count"),
    [
        ("cases/repeated_defect_list.klarf", 317, 17),
        ("cases/no_test_plan.klarf", 317, 17),
        ("exchange/CPS3TwithoutReview.001", 4988, 15),
        ("exchange/klarf12DefectListExample.klarf", 5, 2),
        ("exchange/klarf12Example.klarf", 2, 2),
        ("exchange/simple12.klarf", 1, 1),
        ("exchange/klarfWithImagelist.klarf", 5, 4),
        ("exchange/SEMI_G85_1101_ALL.xml", 2808, 43),
    ],
)
def test_sample_files_are_read(name, die_count, failed_count):
    (dies,) = read_file(sample_data(name)).values()
    assert (np.count_nonzero(dies), (dies == FAIL).sum()) == (die_count, failed_count)


def test_a_wafer_of_a_nested_klarf_without_a_test_plan_is_named():
    with pytest.raises(WafertoolError, match="'SecondWaferId' has no SampleTestPlan"):
        read_file(sample_data("exchange/simple18.klarf"))


def test_test_plans_and_defect_lists_accumulate_within_a_wafer(tmp_path):
    first = 'WaferID "A";SampleTestPlan 2 0 0 1 0;SampleTestPlan 1 2 0;DefectList 1 0 0;DefectList 2\n2 0;'
    second = 'WaferID "B";SampleTestPlan 2 0 0 1 0;DefectList;'
    assert read_text(tmp_path, f"{KLARF_HEADER}{first}{second}EndOfFile;") == {"A": [[2, 1, 2]], "B": [[1, 1]]}


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ("DefectList 1 0 0;EndOfFile;", "no SampleTestPlan"),
        ("SampleTestPlan 1 0 0;DefectList 1 0 0", "truncated"),
        ("SampleTestPlan 2 0 0;EndOfFile;", "announces 2 dies"),
        ("SampleTestPlan 1 0 0;DefectList 1 0;EndOfFile;", "ends within a defect"),
    ],
)
def test_an_incomplete_klarf_is_refused(tmp_path, records, cause):
    with pytest.raises(WafertoolError, match=cause):
        read_text(tmp_path, KLARF_HEADER + records)


@pytest.mark.parametrize(
    ("bin_type", "null_bin", "pass_bin", "row"),
    [
        ("Decimal", "0", "1", "000 001 012"),
        ("Decimal", "255", "001", "255001012"),
        ("Decimal", "255", "1", "255 1 12"),
        ("HexaDecimal", "ff", "1", "FF010C"),
        ("Integer2", "FFFF", "0001", "FFFF 0001 000C"),
        ("ASCII", " ", "1", " 1X"),
        ("ASCII", ".", "1", ". 1 X"),
    ],
)
def test_g85_codes_follow_the_bin_type(tmp_path, bin_type, null_bin, pass_bin, row):
    device = f'<Device BinType="{bin_type}" NullBin="{null_bin}" Rows="1" Columns="3">'
    text = f'<Map>{device}<Bin BinCode="{pass_bin}" BinQuality="Pass"/><Data><Row>{row}</Row></Data></Device></Map>'
    assert read_text(tmp_path, text) == {"1": [[0, 1, 2]]}


@pytest.mark.parametrize(("names", "slots"), [(("W03", "W11"), ["3", "11"]), (("a1", "b1", "c"), ["1", "2", "3"])])
def test_each_wafer_of_the_example_lot_has_its_own_slot(tmp_path, names, slots):
    (tmp_path / "scans").mkdir()
    for name in ("wafer.gds", *(f"scans/{name}.tif" for name in names)):
        (tmp_path / name).touch()
    command = "make", "--dry-run", "-f", ROOT / "examples/lot/Makefile"
    words = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    assert [words[index + 1] for index, word in enumerate(words) if word == "--slot"] == slots
