import numpy as np
import pytest

from tests.support import call, rows_in
from wafertool.errors import WafertoolError
from wafertool.io.tables import save_table
from wafertool.synth.cdsem import CdsemOptions, synth_cdsem
from wafertool.vtl.coordinates import NAMES
from wafertool.vtl.monitor import monitor


def table(path, values):
    save_table(
        path,
        ["image", *NAMES],
        [{"image": n, **dict(zip(NAMES, row, strict=True))} for n, row in enumerate(values.tolist())],
    )
    return path


@pytest.mark.parametrize("count", [10, 25, 100])
def test_fifteen_coordinates_share_one_rate_of_false_alarms(tmp_path, count):
    rng, alarms = np.random.default_rng(count), []
    for _ in range(8):
        values = rng.normal(0, 0.01, (count + 500, 15)) @ (np.eye(15) + 0.5)
        alarms.append(
            monitor(table(tmp_path / "a.csv", values[count:]), table(tmp_path / "b.csv", values[:count])).distances > 1
        )
    assert np.mean(alarms) < 1 / 200


def test_a_small_drift_is_caught_over_a_run_and_a_spike_raises_one_alarm(tmp_path):
    values = np.random.default_rng(0).normal(0, 0.01, (140, 15))
    values[105, 3] += 0.2
    values[125:, 9] += 0.03
    alarms = np.flatnonzero(
        monitor(table(tmp_path / "a.csv", values[100:]), table(tmp_path / "b.csv", values[:100])).distances > 1
    )
    assert (alarms[0], 25 <= alarms[1] < 31) == (5, True)


def test_a_short_baseline_is_refused(tmp_path):
    with pytest.raises(WafertoolError, match="baseline needs"):
        monitor(*[table(tmp_path / "a.csv", np.eye(15)[:4])] * 2)


def test_focus_is_told_from_dose(tmp_path):
    options = CdsemOptions(repeats=2, baseline=40, inline=6, after=0, defocus_nm=0, dose_percent=-10)
    litho = synth_cdsem(tmp_path / "litho", options)
    for name in ("matrix", "baseline", "inline"):
        (tmp_path / name).write_text(call("vtl", litho / name))
    for matrix in (None, tmp_path / "matrix"):
        rows = monitor(tmp_path / "inline", tmp_path / "baseline", matrix=matrix).rows()
        assert {row["cause"] for row in rows if row["alarm"]} == {"resist or dose"}
    rows = {row["coordinate"]: row for row in rows_in(call("monitor", tmp_path / "matrix", "--calibrate"))}
    assert (float(rows["nils"]["focus_r2"]) > 0.8, float(rows["nils"]["focus_slope_per_nm"]) < 0) == (True, True)
    assert float(rows["delta_y"]["focus_r2"]) < 0.4


def sample_drift(baseline_count=50):
    """Return a baseline, and inline values whose last five rows drift by 50 standard deviations in column 3."""
    values = np.random.default_rng(1).normal(0.2, 0.01, (baseline_count + 10, 15))
    values[-5:, 3] += 0.5
    return values[:baseline_count], values[baseline_count:]


def find_alarms(tmp_path, baseline, inline):
    chart = monitor(table(tmp_path / "inline.csv", inline), table(tmp_path / "baseline.csv", baseline))
    return np.flatnonzero(chart.distances > 1).tolist()


@pytest.mark.parametrize(("baseline_count", "outlier_count"), [(8, 1), (50, 1), (50, 6)])
@pytest.mark.parametrize("outlier", [0.9, -9999.0])
def test_baseline_outliers_do_not_hide_a_drift(tmp_path, baseline_count, outlier_count, outlier):
    baseline, inline = sample_drift(baseline_count)
    baseline[:outlier_count, 3] = outlier
    assert find_alarms(tmp_path, baseline, inline) == [5, 6, 7, 8, 9]


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e-30, 0), (1e12, 0), (1, 1000)])
def test_alarms_do_not_depend_on_the_unit_of_a_column(tmp_path, scale, offset):
    assert find_alarms(tmp_path, *(values * scale + offset for values in sample_drift())) == [5, 6, 7, 8, 9]


def test_a_column_of_zeros_detects_a_tiny_drift(tmp_path):
    baseline, inline = sample_drift()
    baseline[:, 3], inline[:, 3] = 0, [0] * 5 + [1e-8] * 5
    assert find_alarms(tmp_path, baseline, inline) == [5, 6, 7, 8, 9]


def test_a_baseline_that_is_constant_but_for_outliers_detects_a_drift(tmp_path):
    assert find_alarms(tmp_path, np.eye(15)[:10] * 0.3, np.full((1, 15), 0.2)) == [0]


@pytest.mark.parametrize("cell", ["", "#N/A", "nan"])
def test_a_baseline_column_without_numbers_is_refused(tmp_path, cell):
    baseline, inline = (values.astype(object) for values in sample_drift())
    baseline[:, 3] = cell
    with pytest.raises(WafertoolError, match="column mu has no numbers"):
        find_alarms(tmp_path, baseline, inline)


@pytest.mark.parametrize(("sdi_shift", "mu_shift", "cause"), [(0.03, 0.02, "focus"), (0.1, 0.6, "resist or dose")])
def test_the_cause_does_not_depend_on_the_size_of_the_drift(tmp_path, sdi_shift, mu_shift, cause):
    values = np.random.default_rng(2).normal(0.2, 0.01, (120, 15))
    values[100:, [NAMES.index("sdi"), NAMES.index("mu")]] += sdi_shift, mu_shift
    rows = monitor(table(tmp_path / "a.csv", values[100:]), table(tmp_path / "b.csv", values[:100])).rows()
    assert {row["cause"] for row in rows if row["alarm"]} == {cause}
