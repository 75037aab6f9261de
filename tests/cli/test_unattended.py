"""Real processes that are stopped, starved or raced."""

import os
import resource
import signal
import subprocess
import time
from functools import partial

import gdstk
import pytest

from tests.support import COMMAND, json_of, run

SLOW = "synth", "maps", "--count", "9999", "-o"


def started(output):
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    process = subprocess.Popen([*COMMAND, *SLOW, output], stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c)
    while process.poll() is None and not list(output.parent.glob(".*/new/*/none/*.png")):
        time.sleep(0.02)
    return process


def quick(output, seed, **settings):
    return run("synth", "maps", "--count", 1, "--seed", seed, "-o", output, **settings)


def seed_of(output):
    return json_of(output / "truth.json")["wafertool"]["options"]["seed"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_keeps_the_earlier_result_and_blocks_no_later_run(tmp_path, number, status):
    quick(output := tmp_path / "out", seed=5)
    with started(output) as process:
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, seed_of(output)) == (status, 5)
    assert number == signal.SIGKILL or list(tmp_path.iterdir()) == [output]
    assert (quick(output, seed=6).returncode, seed_of(output), list(tmp_path.iterdir())) == (0, 6, [output])


def test_two_runs_at_one_output_leave_one_whole_result(tmp_path):
    commands = [[*COMMAND, "synth", "maps", "--count", str(count), "-o", tmp_path / "out"] for count in (60, 61)]
    assert [process.wait() for process in [subprocess.Popen(each) for each in commands]] == [0, 0]
    count = json_of(tmp_path / "out/truth.json")["wafertool"]["options"]["count"]
    assert (len(list(tmp_path.rglob("*.png"))), len(list(tmp_path.iterdir()))) == (9 * count, 1)


@pytest.mark.parametrize("name", ["out.zarr", "out.tif"])
def test_a_full_disk_keeps_the_earlier_result(tiny, tmp_path, name, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would keep bytecode that is cut short

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    output = tmp_path / name
    if name == "out.zarr":
        output.mkdir()
        (earlier := output / "zarr.json").write_text(content := '{"wafertool": {"contents": []}}')
    else:
        (earlier := output).write_text(content := "earlier")
    done = run("restore", tiny / "photo.tif", "-o", output, preexec_fn=small_files)
    assert (done.returncode, "free space" in done.stderr, len(done.stderr.splitlines())) == (1, True, 1)
    assert (earlier.read_text(), list(tmp_path.iterdir())) == (content, [output])


def test_a_closed_pipe_ends_the_run_quietly(tiny):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "vtl", tiny / "photo.tif", "--tile", "16"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_full_standard_output_is_an_error(tiny):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run([*COMMAND, "info", tiny / "photo.tif"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)


def absurd(kind):
    library = gdstk.Library()
    top = library.new_cell("0").add(gdstk.rectangle((0, 0), (1000, 1000)))
    if kind == "layers":
        top.add(*(gdstk.rectangle((0, 0), (1, 1), layer=number) for number in range(300)))
    for level in range({"depth": 3000, "shapes": 60}.get(kind, 0)):
        # Every level doubles the shapes, and all lie in one place.
        top = library.new_cell(str(level + 1)).add(*(gdstk.Reference(top) for _ in range(1 + (kind == "shapes"))))
    return library


@pytest.mark.parametrize(
    ("kind", "pixel", "cause"),
    [
        ("pixels", "1nm", "gigapixels"),
        ("layers", "10", "layers"),
        ("depth", "10", "nested"),
        ("shapes", "10", "shapes"),
    ],
)
def test_an_absurd_request_is_refused_under_a_cap_on_memory(tmp_path, kind, pixel, cause):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))

    absurd(kind).write_gds(tmp_path / "a.gds")
    done = run(
        "rasterize", "a.gds", "-o", "a.zarr", "--pixel-size", pixel, cwd=tmp_path, preexec_fn=capped, timeout=120
    )
    assert (done.returncode, cause in done.stderr, "a.gds" in done.stderr) == (1, True, True), done.stderr
    assert not (tmp_path / "a.zarr").exists()
