import pytest

from tests.scored_wafer import build_result, read_summary, read_verdicts
from tests.support import columns_of, rows_of, run
from wafertool.dies.findings import Criteria, list_defects
from wafertool.dies.judgement import judge
from wafertool.dies.recipe import Recipe
from wafertool.errors import WafertoolError
from wafertool.inspection import InspectOptions, inspect
from wafertool.io.results import BOX_UM
from wafertool.report.export import export


def judge_with(result, text):
    return judge(result, Criteria(recipe=Recipe.parse(text, "r.toml")))


def test_die_boxes_do_not_depend_on_the_inspected_layers(scored_wafer, tmp_path):
    result = build_result(tmp_path, layers=["2/0"])
    assert rows_of(result / "dies.csv") == rows_of(scored_wafer / "result/dies.csv")


@pytest.mark.parametrize("condition", ["box = [290, 290, 710, 710]", 'layer = "9/0"'])
def test_an_ignored_die_is_not_inspected(scored_result, condition):
    judge_with(scored_result, f"[[ignore]]\n{condition}")
    reasons = {row["die"]: row["unseen"] for row in rows_of(scored_result / "dies.csv") if row["unseen"]}
    assert read_verdicts(scored_result)["X1Y1"] == "not-inspected"
    assert [die for die, reason in reasons.items() if reason == "ignored by the recipe"] == ["X1Y1"]
    assert "RowData:01 0B @@ 0B" in (scored_result / "dies.sinf").read_text()


@pytest.mark.parametrize("conditions", ['layer = "9/0"\nunder = 10', 'layer = "2/0"\nwithin = 20'])
def test_a_die_passes_if_only_some_of_its_defects_are_ignored(scored_result, conditions):
    judge_with(scored_result, f"[[ignore]]\n{conditions}")
    assert read_verdicts(scored_result)["X1Y1"] == "pass"


def test_only_dies_that_a_care_area_touches_are_judged(scored_result):
    judge_with(scored_result, "[[care]]\nbox = [0, 0, 1, 1]")
    judged = {die: verdict for die, verdict in read_verdicts(scored_result).items() if verdict != "not-inspected"}
    assert judged == {"X0Y0": "pass"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[care]]\nbox = [210, 0, 290, 100]", "no .*care.* area touches a die"),
        ('[[care]]\nlayer = "2/0"\ndie-box = [0, 0, 100, 100]', "no .*care.* area touches a die"),
        ('[[kill]]\nbox = ["5mm", "5mm", "6mm", "6mm"]', "rule 1 can never match: its box"),
        ("[[kill]]\nover = 1\n[[kill]]\ndie-box = [-50, -50, -10, -10]", "rule 2 can never match: its die-box"),
        ("[[kill]]\nover = 20\nunder = 10", "can never match"),
        ("[[kill]]\nbox = [0, 100, 0, 200]", "has no area"),
    ],
)
def test_a_rule_that_selects_nothing_is_refused(scored_result, text, cause):
    with pytest.raises(WafertoolError, match=cause):
        judge_with(scored_result, text)


@pytest.mark.parametrize("conditions", ['under = "3nm"', 'over = "5m"', 'layer = "9/0"\nbox = [-100, -100, 0, 0]'])
def test_a_rule_that_cannot_match_on_this_wafer_is_reported(scored_result, conditions):
    (warning,) = judge_with(scored_result, f"[[kill]]\n{conditions}")["warnings"]
    assert "[[kill]] rule 1 can never match" in warning
    assert "rule 1 can never match" in (scored_result / "report.html").read_text()


def test_judge_remembers_the_defect_limit_and_prints_warnings(scored_result):
    judge(scored_result, Criteria(recipe=Recipe.parse('[[kill]]\nover = "5m"', "r.toml"), fail_above=4))
    process = run("judge", ".", cwd=scored_result)
    assert process.returncode == 3
    assert "warning: r.toml: [[kill]] rule 1 can never match" in process.stderr
    assert read_summary(scored_result)["criteria"]["fail_above"] == 4


@pytest.mark.parametrize(
    ("columns", "cells", "is_listed"), [("", "", True), (",area_um2", ",", True), (",size_um", ",200", False)]
)
def test_since_assumes_a_point_defect_where_no_size_is_stated(scored_result, tmp_path, columns, cells, is_listed):
    (earlier := tmp_path / "earlier.csv").write_text(f"x_um,y_um{columns}\n900,510{cells}\n-500,0{cells}\n")
    dies = [row["die"] for row in list_defects(scored_result, since=earlier)]
    assert ("X2Y1" in dies) == is_listed
    assert "X-1Y0" not in dies


def test_sizes_are_right_for_non_square_pixels(tmp_path):
    result = build_result(tmp_path, pixel_size=(2.0, 4.0))
    (scratch,) = [row for row in rows_of(result / "defects.csv") if row["die"] == "X2Y1"]
    assert columns_of([scratch], "size_um", "area_um2", *BOX_UM)[0].tolist() == [200, 3200, 892, 400, 908, 600]
    assert judge_with(result, "[[kill]]\nover = 150")["killers"] == 1


def test_the_recipe_is_never_overwritten(scored_result, tmp_path):
    (path := tmp_path / "r.toml").write_text("[[kill]]\nover = 5")
    inputs = scored_result.parent / "layout.gds", scored_result.parent / "photo.tif"
    with pytest.raises(WafertoolError, match="overwrite the input"):
        inspect(*inputs, path, InspectOptions(criteria=Criteria(recipe=Recipe.read(path))))
    with pytest.raises(WafertoolError, match="overwrite the input"):
        export(scored_result, "klarf", path, protected=[path])
