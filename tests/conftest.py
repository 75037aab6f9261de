import os
import shutil

import pytest
from hypothesis import settings

from tests.scored_wafer import build_result
from wafertool.compute import runtime
from wafertool.compute.blocks import use_threads
from wafertool.dicing.attend import attend
from wafertool.inspection import inspect
from wafertool.registration.aligned import align
from wafertool.synth.dicing import DicingOptions, synth_dicing
from wafertool.synth.wafer import WaferOptions, synth_wafer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
runtime.keep_freed_memory()
if worker := os.environ.get("PYTEST_XDIST_WORKER"):  # each keeps to its own cores, and so do the commands that it runs
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker[2:]) % len(cores) :: count])
    use_threads()


@pytest.fixture(scope="session")
def wafer_options():
    return WaferOptions(1100, 840, defects_per_mpx=35, seed=21)


@pytest.fixture(scope="session")
def wafer(wafer_options, tmp_path_factory):
    """A folder with layout.gds, photo.tif and the truth."""
    return synth_wafer(tmp_path_factory.mktemp("wafer"), wafer_options)


@pytest.fixture(scope="session")
def result(wafer, tmp_path_factory):
    """The folder that `inspect` writes for that wafer, with default settings. Tests must not change it."""
    output = tmp_path_factory.mktemp("result")
    inspect(wafer / "layout.gds", wafer / "photo.tif", output)
    return output


@pytest.fixture
def own_result(result, tmp_path_factory):
    """A copy of `result` to change. It lies as deep, so its sources are still found."""
    return shutil.copytree(result, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A wafer that is quick to learn, with aligned.zarr beside its folder."""
    folder = synth_wafer(
        tmp_path_factory.mktemp("tiny") / "wafer",
        WaferOptions(520, 390, layers=5, defects_per_mpx=40, stitched=False, seed=12),
    )
    align(folder / "layout.gds", folder / "photo.tif", folder.parent / "aligned.zarr")
    return folder


@pytest.fixture(scope="session")
def diced(tmp_path_factory):
    """A diced wafer, with the folder streets from `attend` beside its own."""
    folder = synth_dicing(tmp_path_factory.mktemp("diced") / "wafer", DicingOptions(1700, 200, faults=0.1, seed=8))
    attend([folder / "photo.tif"], folder.parent / "streets")
    return folder


@pytest.fixture(scope="session")
def scored_wafer(tmp_path_factory):
    """A directory with a layout, a photo and their result, made without training. Tests must not change it."""
    return build_result(tmp_path_factory.mktemp("scored")).parent


@pytest.fixture
def scored_result(scored_wafer, tmp_path):
    """A copy of that result to change."""
    return shutil.copytree(scored_wafer, tmp_path / "scored") / "result"
