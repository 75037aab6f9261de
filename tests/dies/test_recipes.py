import json

import pytest

from tests.support import json_of, rows_of, run
from wafertool.dies.findings import Criteria, list_defects
from wafertool.dies.judgement import judge
from wafertool.dies.recipe import Recipe
from wafertool.errors import WafertoolError
from wafertool.io.tables import save_table


def listed(result, text):
    return list_defects(result, Criteria(recipe=Recipe.parse(text, "r.toml")))


def places(rows):
    return {(row["x_px"], row["y_px"]) for row in rows}


def test_by_default_a_defect_fails_its_die_and_an_unseen_die_never_passes(result):
    hit = {die for row in rows_of(result / "defects.csv") for die in row["dies"].split()}
    dies = rows_of(result / "dies.csv")
    for row in dies:
        can_pass = float(row["inspected_fraction"]) == 1 and float(row["capture_rate"]) >= 0.8
        assert row["verdict"] == ("fail" if row["die"] in hit else "pass" if can_pass else "not-inspected")
    assert any(row["unseen"] == "outside the photo" for row in dies)


def test_care_and_ignore_boxes_split_the_defects(result):
    everything, box = listed(result, ""), 'box = [0, "-1m", "1m", "1m"]'
    assert places(listed(result, f"[[care]]\n{box}")) == places(row for row in everything if row["x1_um"] > 2)
    assert places(listed(result, f"[[ignore]]\n{box}")) >= places(row for row in everything if row["x_um"] < 0)
    assert not any(row["x0_um"] > 0 for row in listed(result, f"[[ignore]]\n{box}"))


def test_a_kill_rule_goes_by_size_and_by_distance_from_a_named_layer(result):
    def killers(conditions):
        rows = listed(result, f'[layers]\nmetal = "3/0"\n[[kill]]\nlayer = "Metal"\n{conditions}')
        return [row for row in rows if row["killer"]]

    touching, near = killers(""), killers('within = "0.1mm"')
    assert 0 < len(touching) < len(near) < len(listed(result, ""))
    assert all("metal" in row["layers"].split() for row in touching)
    assert places(killers('within = 100\nover = "30um"')) == places(row for row in near if row["size_um"] > 30)


def test_judging_again_keeps_the_score_and_remembers_the_recipe(own_result, tmp_path):
    (recipe := tmp_path / "r.toml").write_bytes(
        '\ufeff[Options]\r\nlot = "L7"\r\nfail_above = 1\r\n[[kill]]\r\nover = "1m"\r\n'.encode()
    )
    done = run("judge", own_result, "--recipe", recipe, "--slot", 4)
    assert (done.returncode, done.stdout) == (3, f"{own_result}\n")
    summary = json_of(own_result / "summary.json")
    assert (summary["killers"], summary["dies"]["fail"], summary["identity"]["slot"]) == (0, 0, 4)
    assert 'LotID "L7";' in (own_result / "defects.klarf").read_text()
    assert json.dumps(judge(own_result)["dies"]) == json.dumps(summary["dies"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[kill]]\nsize = 5", "'size'"),
        ("[[kil]]\nover = 5", "'kil'"),
        ('[[kill]]\nlayer = "metal"', "neither a layer"),
        ('[[kill]]\nlayer = "77/0"', "not there"),
        ("[[kill]]\nover = 5um", "line 2"),
        ("[[ignore]]\nbox = [1, 2, 3]", "four lengths"),
        ("[[ignore]]", "empty"),
    ],
)
def test_a_faulty_recipe_names_the_cause(result, text, cause):
    with pytest.raises(WafertoolError, match=cause):
        listed(result, text)


def test_since_lists_only_what_is_new_or_much_larger(result, tmp_path):
    rows = rows_of(result / "defects.csv")
    largest = max(range(len(rows)), key=lambda index: float(rows[index]["area_um2"]))
    earlier = [row | {"x_um": float(row["x_um"]) + 4} for row in rows]
    earlier[largest]["area_um2"] = 20
    save_table(tmp_path / "earlier.csv", rows[0], earlier[: len(rows) - 3])
    expected = {int(row["id"]) for row in [rows[largest], *rows[-3:]]}
    assert {row["id"] for row in list_defects(result, since=tmp_path / "earlier.csv")} == expected
    assert list_defects(result, since=result) == []
