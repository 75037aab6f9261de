import builtins
import io
import os
import subprocess
import sys

import pytest

from wafertool.compute import runtime
from wafertool.compute.blocks import map_blocks, thread_pool


def get_settings(_=None):
    settings = runtime.current()
    return settings.device, settings.threads, settings.block_px


@pytest.mark.parametrize("max_threads", [None, 1], ids=["threads", "processes"])
def test_workers_inherit_the_runtime(max_threads):
    with runtime.using(device="cpu", threads=3, block_px=1024):
        assert set(map_blocks(get_settings, range(9), "", threads_help=max_threads)) == {("cpu", 3, 1024)}


def test_a_thread_pool_inherits_the_runtime():
    with runtime.using(device="cpu", threads=3), thread_pool(2) as pool:
        assert pool.submit(get_settings).result() == ("cpu", 3, 512)


@pytest.mark.parametrize(("block_count", "expected"), [(1, 4), (2, 2), (20, 1)])
def test_nested_pools_share_the_threads(block_count, expected):
    with runtime.using(threads=4):
        assert set(map_blocks(lambda _: runtime.current().thread_budget, range(block_count), "")) == {expected}


def test_the_default_thread_count_respects_a_cpu_quota(monkeypatch):
    quota_path, open_file, exists = "/sys/fs/cgroup/cpu.max", open, os.path.exists

    def open_mock(path, *arguments, **options):
        return io.StringIO("250000 100000") if path == quota_path else open_file(path, *arguments, **options)

    runtime.available_cores()  # imports before `open` is mocked
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota_path or exists(path))
    monkeypatch.setattr(builtins, "open", open_mock)
    assert runtime.Runtime().threads == 3


def test_threads_option_limits_libraries_that_a_command_imports():
    script = """
from wafertool.cli.running import runnable

def command():
    import cv2, scipy.linalg, threadpoolctl, torch
    print({cv2.getNumThreads(), torch.get_num_threads(), *(p["num_threads"] for p in threadpoolctl.threadpool_info())})

runnable(command)(device="cpu", threads=1, scheduler=None, verbose=False)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{1}\n"
