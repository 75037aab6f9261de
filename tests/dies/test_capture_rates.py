import shutil

import pytest
from typer.testing import CliRunner

from tests.dies.synthetic_frames import Frame, read_dies
from tests.scored_wafer import read_summary, read_verdicts
from tests.support import ROOT, call
from wafertool.cli.main import app
from wafertool.dies import inspected_area
from wafertool.dies.findings import Criteria
from wafertool.dies.judgement import judge
from wafertool.dies.recipe import Recipe
from wafertool.errors import WafertoolError
from wafertool.inspection import InspectOptions, inspect
from wafertool.registration.aligned import AlignOptions
from wafertool.registration.valid_area import Exclusion
from wafertool.report.pages import report

CENTRE_DIE_UM = (-200, -200, 200, 200)  # X0Y0
FAIL_ABOVE = ["--fail-above", "9"]


def list_unjudged(result):
    return read_summary(result)["not_inspected"]


def test_the_summary_states_the_limits_at_the_threshold_in_use(run_inspect, output):
    run_inspect(Frame(binning=2))
    keys = ("capture_rate", "min_detectable_size_px", "min_detectable_size_um", "min_detectable_contrast")
    assert [read_summary(output)[key] for key in keys] == [1, 8, 32, 0.08]
    assert [judge(output, Criteria(sensitivity=2))[key] for key in keys] == [1, 4, 16, 0.04]
    assert [judge(output, Criteria(threshold=99))[key] for key in keys] == [0, None, None, None]


def test_a_die_with_a_low_capture_rate_is_not_inspected(run_inspect, output):
    process = run_inspect(Frame(weak_boxes=[CENTRE_DIE_UM]), options=FAIL_ABOVE)
    assert list_unjudged(output) == {"low capture rate": ["X0Y0"]}
    assert float(read_dies(output)["X0Y0"]["capture_rate"]) == 0
    assert process.exit_code == 3
    assert "low capture rate: X0Y0" in process.stderr
    assert "low capture rate: X0Y0" in (output / "report.html").read_text().split("</header>")[0]
    assert CliRunner().invoke(app, ["defects", str(output), *FAIL_ABOVE]).exit_code == 3
    call("judge", output, "--sensitivity", 2)
    assert read_verdicts(output)["X0Y0"] == "pass"


@pytest.mark.parametrize(
    "settings",
    [
        {"options": ["--min-capture-rate", "0.4"]},
        {"options": ["--min-capture-rate", "40%"]},
        {"recipe": "[options]\nmin-capture-rate = 0.4"},
    ],
)
def test_judge_remembers_the_minimum_capture_rate(run_inspect, output, settings):
    run_inspect(Frame(weak_boxes=[(-200, -200, 0, 200)]), **settings)
    assert judge(output)["dies"]["pass"] == 8


@pytest.mark.parametrize("text", ["80", "-1", "nan", "high"])
def test_an_invalid_minimum_capture_rate_is_a_usage_error(run_inspect, text):
    assert run_inspect(Frame(), options=["--min-capture-rate", text]).exit_code == 2


def test_borrowed_sites_excuse_only_one_of_the_nine_misses_of_a_die(run_inspect, output):
    run_inspect(Frame(weak_boxes=[CENTRE_DIE_UM], site_step_px=35))
    assert float(read_dies(output)["X0Y0"]["capture_rate"]) == pytest.approx(1 / 9, abs=5e-4)


def test_one_unrecorded_nan_score_prevents_a_pass(run_inspect, output):
    run_inspect(Frame(nan_boxes=[(0, 0, 4, 4)]))
    assert list_unjudged(output) == {"no score": ["X0Y0"]}


def test_the_score_map_is_read_once_if_its_metadata_explains_it(run_inspect, output, monkeypatch):
    monkeypatch.delattr(inspected_area, "_list_block_boxes")
    run_inspect(Frame(doubts={"saturated": (0, 0, 32, 32)}))
    assert list_unjudged(output) == {"saturated": ["X0Y0"]}


def test_a_die_whose_box_is_the_valid_polygon_passes(run_inspect, output):
    run_inspect(Frame(valid_box_um=(-695, -195, 1205, 705)), options=["--die-cells", "WAFER"])
    assert list(read_verdicts(output).values()) == ["pass"]


@pytest.mark.parametrize(
    ("frame", "recipe", "exit_code"),
    [
        (Frame((-800, -300, 1000, 800)), "", 0),
        (Frame((-800, -300, 1000, 800), doubts={"out of focus": (900, 0, 932, 32)}), "", 3),
        (Frame((-100, -100, 100, 100)), "", 3),
        (Frame(valid_box_um=(-800, -300, 1000, 800)), "", 3),
        (Frame(valid_box_um=(-800, -300, 1000, 800)), "[options]\nedge-exclusion = 300", 0),
        (Frame(weak_boxes=[CENTRE_DIE_UM]), "[[ignore]]\nbox = [-210, -210, 210, 210]", 0),
        (Frame(), "[[exclude]]\nbox = [0, 0, 50, 50]", 0),
    ],
)
def test_fail_above_exempts_only_the_users_own_choices(run_inspect, frame, recipe, exit_code):
    assert run_inspect(frame, options=FAIL_ABOVE, recipe=recipe).exit_code == exit_code


@pytest.mark.parametrize(
    ("layer", "causes"),
    [("pad", ["required layer pad invisible"]), ("7/0", ["required layer 7/0 absent"]), ("1", [])],
)
def test_no_die_passes_without_a_required_layer(run_inspect, output, layer, causes):
    recipe = f'require = ["{layer}"]\n[layers]\npad = "2/0"'
    process = run_inspect(Frame(invisible_layers=["2/0"]), recipe=recipe, options=["--verbose"])
    assert list(list_unjudged(output)) == causes
    assert read_summary(output)["dies"]["pass"] == (0 if causes else 8)
    assert "Layers that the photo does not show: 2/0" in process.stderr


@pytest.mark.parametrize(
    "conditions", ['layer = "9/0"', "box = [400, 400, 450, 450]", "pixel-box = [300, 50, 320, 70]"]
)
def test_a_recipe_excludes_areas_through_the_python_api(run_inspect, output, tmp_path, conditions):
    run_inspect(Frame())
    criteria = Criteria(recipe=Recipe.parse(f"[[exclude]]\n{conditions}", "r.toml"))
    inspect(tmp_path / "layout.gds", tmp_path / "photos/a.tif", output, InspectOptions(criteria=criteria))
    assert judge(output)["not_inspected"] == {"excluded": ["X1Y1"]}
    assert '<path class="excluded"' in (output / "report.html").read_text()


def test_align_takes_the_exclusions_of_a_recipe(tmp_path, monkeypatch):
    monkeypatch.setattr("wafertool.registration.aligned.align", lambda *arguments: arguments[-1])
    (recipe := tmp_path / "r.toml").write_text('[options]\nedge-exclusion = "2mm"\n[[exclude]]\npixel-box = "0,0,9,9"')
    options = AlignOptions(edge_exclusion_um=2000.0, exclusions=(Exclusion(box_px=(0.0, 0.0, 9.0, 9.0)),))
    assert call("align", "l.gds", "p.tif", "-o", tmp_path / "a.zarr", "--recipe", recipe) == f"{options}\n"


def test_judge_reports_other_exclusions(run_inspect, output):
    run_inspect(Frame(), recipe="[[exclude]]\nbox = [0, 0, 50, 50]")
    with pytest.raises(WafertoolError, match="Run `inspect` again"):
        judge(output, Criteria(recipe=Recipe.parse("[[exclude]]\nbox = [0, 0, 60, 60]", "r.toml")))
    recipe = Recipe.parse('[options]\nedge-exclusion = "1mm"', "r.toml")
    assert len(judge(output, Criteria(recipe=recipe))["warnings"]) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[exclude]]", "empty"),
        ('[[exclude]]\nclass = "stain"', "'class'"),
        ('[[exclude]]\npixel-box = [0, 0, "1mm", 5]', "in pixels"),
        ('[layers]\nrequire = "2/0"', "before the first section"),
    ],
)
def test_an_invalid_exclusion_or_requirement_is_refused(text, cause):
    with pytest.raises(WafertoolError, match=cause):
        Recipe.parse(text, "r.toml")


def test_a_version_1_result_keeps_its_verdicts(tmp_path):
    result = shutil.copytree(ROOT / "tests/released/v1", tmp_path / "v1") / "result"
    expected = read_verdicts(result)
    assert "not measured" in report([result]).read_text()
    assert judge(result)["capture_rate"] is None
    assert read_verdicts(result) == expected
