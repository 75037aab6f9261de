import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, json_of, rows_of
from wafertool.golden.evaluation import evaluate

EXAMPLES = ROOT / "examples"
PATH = f"{Path(sys.executable).parent}:/usr/bin:/bin"


def example(folder, *command, status=0):
    """As under cron: no terminal, a bare environment, and a home that cannot be written."""
    environment = {"PATH": PATH, "HOME": "/proc/nowhere"}
    done = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done


def test_the_single_steps_and_the_api_give_the_same_defects_in_silence(tiny, tmp_path):
    inputs = tiny / "layout.gds", tiny / "photo.tif"
    piped = example(tmp_path, EXAMPLES / "pipeline.sh", *inputs)
    whole = example(tmp_path, sys.executable, EXAMPLES / "api.py", *inputs)
    assert (piped.stderr, whole.stderr) == ("", "")
    assert piped.stdout == (tmp_path / "result/defects.csv").read_text()
    assert evaluate(tmp_path / "result/defects.csv", tiny / "truth.csv")["recall"] >= 0.7


def test_make_redoes_only_what_has_changed(tiny, tmp_path):
    (tmp_path / "scans").mkdir()
    shutil.copy(tiny / "layout.gds", tmp_path / "wafer.gds")
    for name in "ab":
        shutil.copy(tiny / "photo.tif", tmp_path / f"scans/{name}.tif")
    make = "make", "-f", EXAMPLES / "lot/Makefile", "OPTIONS=--steps 60"
    example(tmp_path, *make, "-j2")
    assert "on 2 wafers" in (tmp_path / "lot.html").read_text()
    example(tmp_path, *make, "--question")
    (tmp_path / "scans/b.tif").touch()
    planned = example(tmp_path, *make, "--dry-run").stdout
    assert ("scans/a.tif" in planned, "scans/b.tif" in planned) == (False, True)


def test_the_drop_folder_takes_a_lock_waits_for_files_and_speaks_only_of_failures(tiny, tmp_path):
    (drop := tmp_path / "снимки [1]").mkdir()
    for name in ("good one.tif", "fresh.tif"):
        shutil.copy(tiny / "photo.tif", drop / name)
    (drop / "cut.tif").write_bytes((tiny / "photo.tif").read_bytes()[:9000])
    for name in ("good one.tif", "cut.tif"):
        os.utime(drop / name, (0, 0))
    command = EXAMPLES / "cron/drop-folder.sh", tiny / "layout.gds", drop, "--steps", "60"
    with (drop / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert (example(tmp_path, *command).stdout, (drop / "done").exists()) == ("", False)
    done = example(tmp_path, *command, status=1)
    assert (done.stdout, len(done.stderr.splitlines()), "cut.tif" in done.stderr) == ("", 1, True)
    assert {str(path.relative_to(drop)) for path in drop.rglob("*.tif")} == {
        "fresh.tif",
        "done/good one.tif",
        "failed/cut.tif",
    }
    assert json_of(drop / "results/good one/summary.json")["defects"] > 0
    again = example(tmp_path, *command)
    assert again.stdout + again.stderr == ""


def test_dicing(tmp_path):
    assert example(tmp_path, EXAMPLES / "dicing.sh").stderr == ""
    failed = {(row["row"], row["col"]) for row in rows_of(tmp_path / "diced/truth.csv") if row["class"] == "bad"}
    assert (tmp_path / "W01.xml").read_text().split("<Data>")[1].count("X") == len(failed) > 0


def test_sem(tmp_path):
    assert example(tmp_path, EXAMPLES / "sem.sh").stderr == ""
    (row,) = rows_of(tmp_path / "measured.csv")
    assert float(row["cd_nm"]) == pytest.approx(json_of(tmp_path / "sem/truth.json")["cd_nm"], abs=0.5)
    assert len(rows_of(tmp_path / "lines.csv")) == int(row["features"])


def test_monitoring(tmp_path):
    example(tmp_path, EXAMPLES / "monitoring.sh", status=3)
    alarms = rows_of(tmp_path / "alarms.csv")
    assert [(row["number"], row["cause"]) for row in alarms] == [(str(number), "focus") for number in range(21, 31)]
