import os
import signal
from contextlib import contextmanager

from distributed import LocalCluster

from tests.support import rows_of
from wafertool.compute import runtime
from wafertool.compute.cluster import connect
from wafertool.inspection import InspectOptions, inspect


def test_a_cluster_that_loses_a_worker_finds_the_same_defects(wafer, result, tmp_path):
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, connect(cluster.scheduler_address) as client:
        victims = list(client.run(os.getpid).values())[:1]

        @contextmanager
        def progress(label, total):
            yield lambda: label == "Simulating" and victims and os.kill(victims.pop(), signal.SIGKILL)

        with runtime.using(cluster=client, progress=progress):
            inspect(
                wafer / "layout.gds", wafer / "photo.tif", tmp_path, InspectOptions(model=result / "model.safetensors")
            )
    assert not victims
    assert rows_of(tmp_path / "defects.csv") == rows_of(result / "defects.csv")
