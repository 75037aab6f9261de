import os
import shutil
import subprocess
import sys

from tests.support import ROOT


def test_compiled_code_runs_where_no_cache_can_be_written(tmp_path):
    package = shutil.copytree(ROOT / "wafertool", tmp_path / "wafertool", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "layout" / "__pycache__").touch()  # a file in the way stops root too
    script = "import numpy; from wafertool.layout.index import box_at; print(box_at(numpy.eye(4), 1))"
    for home, cached in ((tmp_path / "home", True), (os.devnull, False)):
        output = subprocess.check_output(
            [sys.executable, "-B", "-c", script], cwd=tmp_path, env={"HOME": home}, text=True
        )
        assert (output, any(tmp_path.rglob("*.nbi"))) == ("(0.0, 1.0, 0.0, 0.0)\n", cached)
        shutil.rmtree(tmp_path / "home", ignore_errors=True)
