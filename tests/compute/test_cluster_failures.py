"""Loopback clusters that fail, or whose workers have another working directory."""

import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import dask
import pytest
from distributed import LocalCluster

from tests.compute.test_runtime import get_settings
from wafertool.compute import cluster, runtime
from wafertool.compute.blocks import map_blocks
from wafertool.errors import WafertoolError

SCRIPT = "from wafertool.compute import cluster; cluster.TIMEOUT_S = 3; from wafertool.cli.main import main; main()"
COMMAND = sys.executable, "-c", SCRIPT


def start_cluster(**options):
    return LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        **options,
    )


@pytest.fixture(scope="module")
def client():
    with start_cluster() as local_cluster, cluster.connect(local_cluster.scheduler_address) as client:
        yield client


def test_workers_inherit_the_runtime(client):
    with runtime.using(cluster=client, device="cpu", threads=3):
        assert list(map_blocks(get_settings, [0], "")) == [("cpu", 3, 512)]


def test_relative_paths_start_from_the_clients_working_directory(client, tmp_path, monkeypatch):
    worker_directories = client.run(os.getcwd)
    (tmp_path / "a.txt").write_text("content")
    monkeypatch.chdir(tmp_path)
    with runtime.using(cluster=client):
        assert list(map_blocks(Path.read_text, [Path("a.txt")], "")) == ["content"]
    assert client.run(os.getcwd) == worker_directories


def test_a_tasks_own_error_is_not_taken_for_a_lost_connection(client, tmp_path):
    with runtime.using(cluster=client), pytest.raises(FileNotFoundError):
        list(map_blocks(Path.read_text, [tmp_path / "missing"], ""))


def test_the_run_fails_when_the_last_worker_leaves(monkeypatch):
    with start_cluster(processes=False) as local_cluster, cluster.connect(local_cluster.scheduler_address) as client:
        monkeypatch.setattr(cluster, "TIMEOUT_S", 1)
        with runtime.using(cluster=client), pytest.raises(WafertoolError, match="no worker for 1 s"):
            results = map_blocks(time.sleep, [0.05] * 50, "")
            next(results)
            local_cluster.scale(0)
            list(results)


def test_a_stopped_scheduler_gives_one_line_and_no_output(tmp_path):
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}), start_cluster(processes=False) as local_cluster:
        arguments = "synth", "wafer", "--size", "20000", "-o", "out", "--scheduler", local_cluster.scheduler_address
        with subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            while process.poll() is None and len(local_cluster.scheduler.tasks) < 3:
                time.sleep(0.02)
            local_cluster.sync(local_cluster.scheduler.close)
            message = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert len(message.splitlines()) == 1, message
    assert "connection to the Dask scheduler was lost" in message
    assert list(tmp_path.iterdir()) == []
