import shutil

import g85
import pytest
from klarf_reader.klarf import Klarf
from klayout import rdb

from tests.scored_wafer import edit_table, read_summary, read_verdicts, set_cells
from tests.support import ROOT, call, rows_in, rows_of
from wafertool.dies.findings import Criteria
from wafertool.dies.floorplan import DieOptions
from wafertool.dies.judgement import judge
from wafertool.dies.recipe import Recipe
from wafertool.dies.review import Edit, Review, Tables, apply_review
from wafertool.errors import WafertoolError
from wafertool.io.maps import FAIL, PASS, read_maps
from wafertool.io.results import parse_rows, read_tables
from wafertool.report.export import export
from wafertool.report.pages import report

UNEDITED = {
    **dict.fromkeys(("X-1Y1", "X1Y1", "X0Y0", "X1Y0"), "pass"),
    **dict.fromkeys(("X-1Y0", "X0Y1", "X2Y1"), "fail"),
    "X2Y0": "not-inspected",
}


def delete_defects(result, die):
    edit_table(result / "defects.csv", lambda rows: [row for row in rows if row["die"] != die])


def add_defect(result, **cells):
    edit_table(result / "defects.csv", lambda rows: [*rows, cells])


def assert_files_agree(result, expected_verdicts, defect_count):
    verdicts, summary = list(expected_verdicts.values()), read_summary(result)
    passed, failed = verdicts.count("pass"), verdicts.count("fail")
    assert read_verdicts(result) == expected_verdicts
    assert summary["yield"] == passed / (passed + failed)
    assert summary["defects"] == len(rows_of(result / "defects.csv")) == defect_count
    assert f"{failed} of {passed + failed} judged dies fail" in (result / "report.html").read_text()
    assert len(Klarf.load_from_file(result / "defects.klarf").wafers[0].defects) == defect_count
    (markers := rdb.ReportDatabase("")).load(str(result / "defects.lyrdb"))
    assert markers.num_items() == defect_count
    with (result / "dies.g85.xml").open() as stream:
        assert sum(row.count("X") for row in g85.read(stream)[0].devices[0].map) == failed
    for name in ("dies.csv", "defects.klarf", "dies.g85.xml", "dies.sinf"):
        (dies,) = read_maps(result / name, (result / name).read_bytes()[:16]).values()
        assert ((dies == PASS).sum(), (dies == FAIL).sum()) == (passed, failed), name


def test_an_unedited_result_agrees_and_is_not_rewritten(scored_result, tmp_path):
    times = {path: path.stat().st_mtime_ns for path in scored_result.iterdir()}
    export(scored_result, "g85", tmp_path / "map.xml")
    assert {path: path.stat().st_mtime_ns for path in scored_result.iterdir()} == times
    assert_files_agree(scored_result, UNEDITED, 5)


@pytest.mark.parametrize("command", ["report", "export", "judge"])
def test_edits_reach_every_file_and_survive_judge(scored_result, command):
    delete_defects(scored_result, "X-1Y0")
    add_defect(scored_result, x_um=-100, y_um=-100, comment="seen at 50x")
    set_cells(scored_result / "dies.csv", "X1Y1", verdict="Fail")
    expected = UNEDITED | {"X-1Y0": "pass", "X0Y0": "fail", "X1Y1": "fail"}
    call(command, scored_result)
    assert_files_agree(scored_result, expected, 5)
    judge(scored_result, Criteria(threshold=6))
    assert_files_agree(scored_result, expected | {"X1Y0": "fail"}, 6)
    assert rows_of(scored_result / "defects.csv")[-1]["comment"] == "seen at 50x"
    assert rows_in(call("defects", scored_result)) == rows_of(scored_result / "defects.csv")
    call("judge", scored_result, "--discard-edits", "--threshold", 10)
    assert_files_agree(scored_result, UNEDITED, 5)


@pytest.mark.parametrize(("cells", "defect_count"), [({"killer": "FALSE"}, 5), ({"class": "Nuisance"}, 4)])
def test_a_defect_can_be_cleared(scored_result, cells, defect_count):
    set_cells(scored_result / "defects.csv", "X0Y1", **cells)
    report([scored_result])
    assert_files_agree(scored_result, UNEDITED | {"X0Y1": "pass"}, defect_count)


def test_only_a_written_verdict_passes_an_uninspected_die(scored_result):
    delete_defects(scored_result, "X2Y1")
    report([scored_result])
    assert read_verdicts(scored_result)["X2Y1"] == "not-inspected"
    set_cells(scored_result / "dies.csv", "X2Y1", inspected_fraction=1, unseen="")
    with pytest.raises(WafertoolError, match="inspected_fraction, which is computed"):
        report([scored_result])
    set_cells(scored_result / "dies.csv", "X2Y1", verdict="pass")
    judge(scored_result)
    assert read_verdicts(scored_result)["X2Y1"] == "pass"
    set_cells(scored_result / "dies.csv", "X2Y1", verdict="")
    report([scored_result])
    assert read_verdicts(scored_result)["X2Y1"] == "not-inspected"


def test_a_restored_row_fails_its_die_again(scored_result):
    original = (scored_result / "defects.csv").read_text()
    delete_defects(scored_result, "X-1Y0")
    report([scored_result])
    (scored_result / "defects.csv").write_text(original)
    report([scored_result])
    assert_files_agree(scored_result, UNEDITED, 5)
    assert read_summary(scored_result)["edits"]["defects"] == 0


def test_an_outdated_copy_of_the_dies_does_not_pass_a_failed_die(scored_result):
    outdated = (scored_result / "dies.csv").read_text()
    add_defect(scored_result, x_px=175, y_px=225)
    report([scored_result])
    (scored_result / "dies.csv").write_text(outdated)
    report([scored_result])
    assert_files_agree(scored_result, UNEDITED | {"X0Y0": "fail"}, 6)


def test_a_copied_row_is_placed_by_the_coordinates_that_changed(scored_result):
    add_defect(scored_result, **rows_of(scored_result / "defects.csv")[0] | {"x_um": 500})
    report([scored_result])
    added = rows_of(scored_result / "defects.csv")[-1]
    assert (added["id"], added["x_px"], added["dies"], added["x0_um"]) == ("6", "325.0", "X1Y0", "492.0")


def test_a_defect_outside_the_photo_can_be_added(scored_result):
    add_defect(scored_result, x_um=1190, y_um=0)
    report([scored_result])
    assert_files_agree(scored_result, UNEDITED | {"X2Y0": "fail"}, 6)


def test_a_street_defect_can_be_assigned_to_a_die(scored_result):
    edit_table(scored_result / "defects.csv", lambda rows: [*rows[:3], rows[3] | {"die": "X0Y0"}, rows[4]])
    report([scored_result])
    assert_files_agree(scored_result, UNEDITED | {"X0Y0": "fail"}, 5)


def test_kill_rules_apply_to_an_edited_class_which_outlasts_a_higher_threshold(scored_result):
    recipe = Recipe.parse('[[kill]]\nclass = "missing"', "r.toml")
    judge(scored_result, Criteria(recipe=recipe))
    assert read_verdicts(scored_result)["X0Y1"] == "pass"
    set_cells(scored_result / "defects.csv", "X0Y1", **{"class": "missing"})
    report([scored_result])
    assert read_verdicts(scored_result)["X0Y1"] == "fail"
    judge(scored_result, Criteria(threshold=35, recipe=recipe))
    assert read_verdicts(scored_result)["X0Y1"] == "fail"


def test_an_added_defect_merges_with_a_later_detection(scored_result):
    add_defect(scored_result, x_um=504, y_um=-96, **{"class": "extra"})
    judge(scored_result)
    judge(scored_result, Criteria(threshold=6))
    assert [row["class"] for row in rows_of(scored_result / "defects.csv") if row["die"] == "X1Y0"] == ["extra"]


def test_a_deleted_die_leaves_the_yield_and_the_maps(scored_result):
    edit_table(scored_result / "dies.csv", lambda rows: [row for row in rows if row["die"] != "X0Y1"])
    judge(scored_result)
    assert_files_agree(scored_result, {die: verdict for die, verdict in UNEDITED.items() if die != "X0Y1"}, 5)


def test_a_verdict_is_kept_while_its_die_does_not_exist(scored_result):
    set_cells(scored_result / "dies.csv", "X1Y1", verdict="fail")
    assert judge(scored_result, Criteria(dies=DieOptions(cells=["WAFER"])))["edits"]["unmatched_dies"] == ["X1Y1"]
    judge(scored_result, Criteria())
    assert read_verdicts(scored_result)["X1Y1"] == "fail"


def test_sorting_and_saving_in_another_locale_is_no_edit(scored_result):
    for name in ("defects.csv", "dies.csv"):
        header, *lines = (scored_result / name).read_text().replace(",", ";").replace(".", ",").splitlines()
        (scored_result / name).write_text("\r\n".join([header, *reversed(lines)]), encoding="utf-8-sig")
    assert judge(scored_result)["edits"] == {"defects": 0, "verdicts": [], "unmatched_dies": []}


def test_a_review_needs_only_approximate_positions(scored_result):
    generated = Tables(*map(parse_rows, read_tables(scored_result)))
    edits = [Edit({"x_px": 77, "y_px": 199}, is_deleted=True), Edit({"x_px": 207, "y_px": 90}, is_deleted=True)]
    assert [row["id"] for row in apply_review(generated, Review(edits)).defects] == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("name", "edit", "cause"),
    [
        ("dies.csv", lambda rows: [], "has a header and no dies"),
        ("dies.csv", lambda rows: [*rows, rows[0]], "line 10 repeats the die"),
        ("dies.csv", lambda rows: [rows[0] | {"verdict": "ok"}], "'ok' for verdict"),
        ("defects.csv", lambda rows: [{"class": "stain"}], "line 2 is a new defect with no x_px"),
        ("defects.csv", lambda rows: [rows[0] | {"size_um": 0}], "0 for size_um"),
        ("defects.csv", lambda rows: [rows[0] | {"x0_px": 999}], "x0_px greater than x1_px"),
        ("defects.csv", lambda rows: [rows[0] | {"die": "X9Y9"}], "'X9Y9'"),
    ],
)
@pytest.mark.parametrize("command", [judge, lambda result: report([result]), lambda result: export(result, "sinf")])
def test_a_faulty_table_names_the_cause_and_is_kept(scored_result, name, edit, cause, command):
    edit_table(scored_result / name, edit)
    text = (scored_result / name).read_text()
    with pytest.raises(WafertoolError, match=cause):
        command(scored_result)
    assert (scored_result / name).read_text() == text


def test_judge_keeps_foreign_files_and_updates_exports_under_any_name(scored_result):
    (scored_result / "notes.txt").write_text("mine")
    (scored_result / ".~lock.defects.csv#").write_text("editor")
    export(scored_result, "sinf", scored_result / "W1.txt", lot="L7")
    inode = scored_result.stat().st_ino
    delete_defects(scored_result, "X-1Y0")
    judge(scored_result)
    assert (scored_result / "notes.txt").read_text() == "mine"
    assert scored_result.stat().st_ino == inode
    assert (scored_result / "W1.txt").read_text().count("0B") == 2
    assert "LOT:L7" in (scored_result / "W1.txt").read_text()


@pytest.mark.parametrize("edited", ["defects.csv", "dies.csv"])
def test_edits_to_a_result_of_format_version_1_survive(tmp_path, edited):
    result = shutil.copytree(ROOT / "tests/released/v1", tmp_path / "v1") / "result"
    if edited == "defects.csv":
        delete_defects(result, "")
    else:
        set_cells(result / "dies.csv", "X1Y1", verdict="pass")
    judge(result)
    summary = judge(result)
    assert (summary["defects"], summary["dies"]["pass"]) == ((0, 0) if edited == "defects.csv" else (1, 1))


@pytest.fixture
def dicing_result(diced, tmp_path):
    call("classify-streets", diced.parent / "streets", "-o", tmp_path / "result")
    call("export", tmp_path / "result", "--format", "sinf")
    return tmp_path / "result"


@pytest.mark.parametrize("command", ["report", "export", "judge"])
def test_edits_to_a_dicing_result_reach_every_file(dicing_result, command):
    verdicts = read_verdicts(dicing_result)
    cleared = next(die for die, verdict in verdicts.items() if verdict == "fail")
    damaged, rejected = [die for die, verdict in verdicts.items() if verdict == "pass"][:2]

    def get_die(row):
        return f"r{row['row']}c{row['col']}"

    delete_defects(dicing_result, cleared)
    set_cells(dicing_result / "dies.csv", rejected, verdict="fail")
    edit_table(
        dicing_result / "streets.csv",
        lambda rows: [row | {"class": "bad"} if get_die(row) == damaged else row for row in rows],
    )
    verdicts |= {cleared: "pass", damaged: "fail", rejected: "fail"}
    failed = list(verdicts.values()).count("fail")
    for _ in range(2):
        call(command, dicing_result)
        assert read_verdicts(dicing_result) == verdicts
    streets = rows_of(dicing_result / "streets.csv")
    assert {row["class"] for row in streets if get_die(row) == cleared} == {"good"}
    assert read_summary(dicing_result)["killers"] == sum(row["class"] == "bad" for row in streets)
    assert f"damaged {failed} of" in (dicing_result / "report.html").read_text()
    assert (dicing_result / "dies.sinf").read_text().count("0B") == failed
