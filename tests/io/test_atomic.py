import fcntl
import itertools
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from wafertool.errors import WafertoolError
from wafertool.io import locks
from wafertool.io.atomic import staged
from wafertool.io.plots import plotting

KLARF = b"FileVersion 1 2;"


def test_a_failure_keeps_the_earlier_result_and_leaves_nothing(tmp_path):
    (output := tmp_path / "out").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), staged(output) as built:
        built.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_folder_of_the_users_own_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(WafertoolError, match=r"notes\.txt"), staged(tmp_path, folder=True):
        pass
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_an_input_is_never_replaced_even_through_a_link(tmp_path):
    (photo := tmp_path / "photo.tif").write_text("pixels")
    (tmp_path / "link.tif").symlink_to(photo)
    with pytest.raises(WafertoolError, match="overwrite the input"), staged(tmp_path / "link.tif", [photo]):
        pass


def test_the_stage_of_a_killed_run_is_swept_and_a_live_one_is_not(tmp_path):
    (tmp_path / ".out.abcdefgh.partial" / "new").mkdir(parents=True)
    with staged(tmp_path / "out") as slow:
        slow.write_text("slow")
        with staged(tmp_path / "out") as quick:
            quick.write_text("quick")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["slow"]


def write_result(output, content):
    with staged(output, folder=True) as built:
        (built / "sub").mkdir(parents=True)
        for name in ("a.txt", "sub/b.txt"):
            (built / name).write_text(content)
        (built / "summary.json").write_text(json.dumps({"wafertool": {"contents": ["a.txt", "sub"]}}))


def read_result(output):
    return [(output / name).read_text() for name in ("a.txt", "sub/b.txt")]


def write_file(output, content):
    with staged(output) as built:
        built.write_bytes(content)


@pytest.mark.parametrize("name", ["r.toml", "notes.txt", "out", "out.zarr"])
def test_a_directory_never_replaces_a_file(tmp_path, name):
    (output := tmp_path / name).write_text("mine")
    with pytest.raises(WafertoolError, match="this is a file"):
        write_result(output, "new")
    assert output.read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "existing", "replacement"),
    [
        ("notes.txt", b"my notes", KLARF),
        ("r.toml", b"[[ignore]]", b"<!doctype html>"),
        ("wafer.gds", b"\x00\x06\x00\x02", KLARF),
        ("photo.tif", b"II*\x00pixels", b'II*\x00{"wafertool": {}}'),
        ("photo.png", b"\x89PNG pixels", b"\x89PNG Matplotlib"),
        ("defects.csv", b"id,x_px\n", b"image,feature\n"),
        ("report.html", b"<!doctype html>", KLARF),
    ],
)
def test_a_file_of_another_type_is_not_replaced(tmp_path, name, existing, replacement):
    (output := tmp_path / name).write_bytes(existing)
    with pytest.raises(WafertoolError, match="Remove it"):
        write_file(output, replacement)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [existing]


@pytest.mark.parametrize(
    ("name", "existing"), [("map.txt", KLARF + b"old"), ("map", b"DEVICE:X"), ("tmp.x", b""), ("a.klarf", b"damaged")]
)
def test_an_earlier_result_or_an_empty_file_is_replaced(tmp_path, name, existing):
    (output := tmp_path / name).write_bytes(existing)
    write_file(output, KLARF)
    assert output.read_bytes() == KLARF


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf"])
def test_a_plot_replaces_an_earlier_plot(tmp_path, suffix):
    for _ in range(2):
        with plotting(tmp_path / f"plot{suffix}", (1, 1)):
            pass


def test_replacing_the_working_directory_keeps_it_valid(tmp_path, monkeypatch):
    write_result(tmp_path / "out", "old")
    monkeypatch.chdir(tmp_path / "out")
    write_result(Path(), "new")
    assert read_result(Path()) == ["new", "new"]


def test_a_parent_of_the_working_directory_is_refused(tmp_path, monkeypatch):
    write_result(tmp_path / "out", "old")
    monkeypatch.chdir(tmp_path / "out/sub")
    with pytest.raises(WafertoolError, match="working directory"):
        write_result(Path(".."), "new")


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("rename_count", range(10))
def test_an_interrupted_commit_leaves_one_whole_result(tmp_path, monkeypatch, rename_count, is_killed):
    write_result(output := tmp_path / "out", "old")
    counter = itertools.count()

    def rename(source, target, rename=os.rename):
        index = next(counter)
        if index == rename_count or (is_killed and index > rename_count):  # a killed run cannot clean up
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "rename", rename)
        patch.setattr(os, "replace", rename)
        write_result(output, "new")
    monkeypatch.setattr(locks, "ABANDONED_AFTER_S", -1)
    with suppress(KeyboardInterrupt), staged(output, folder=True):
        raise KeyboardInterrupt
    assert read_result(output) == (["new", "new"] if rename_count else ["old", "old"])
    assert list(tmp_path.iterdir()) == [output]


def test_concurrent_runs_leave_one_whole_result(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(write_result, tmp_path / "out"), map(str, range(24))))
    assert len(set(read_result(tmp_path / "out"))) == 1
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_a_callers_lock_on_the_parent_directory_does_not_block(tmp_path):
    descriptor = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(write_file, tmp_path / "x", KLARF).result(timeout=10)
        finally:
            os.close(descriptor)


@pytest.mark.parametrize("hostname", ["another-host", socket.gethostname()])
def test_a_live_stage_survives_where_locks_are_local_to_a_host(tmp_path, monkeypatch, hostname):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    with staged(tmp_path / "out") as slow:
        slow.write_text("slow")
        monkeypatch.setattr(socket, "gethostname", lambda: hostname)
        write_file(tmp_path / "out", b"quick")
    assert (tmp_path / "out").read_text() == "slow"


def test_a_stage_left_inside_a_result_does_not_block_its_replacement(tmp_path):
    write_result(output := tmp_path / "out", "old")
    (output / ".x.klarf.abcdefgh.partial").mkdir()
    write_result(output, "new")
    assert read_result(output) == ["new", "new"]


def test_data_is_flushed_before_the_rename_and_the_parent_after_it(tmp_path, monkeypatch):
    output, flushes = tmp_path / "out", set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushes.add((os.fstat(descriptor).st_ino, output.exists())))
    write_result(output, "new")
    expected = {(path.stat().st_ino, False) for path in (output, *output.rglob("*"))}
    assert flushes == expected | {(tmp_path.stat().st_ino, True)}
