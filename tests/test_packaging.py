import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.support import ROOT


def test_the_wheel_holds_all_that_a_report_needs(own_result, tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path)
    (own_result / "report.html").unlink()
    # Python looks in the working folder first, and so finds the wheel's copy.
    subprocess.run([sys.executable, "-m", "wafertool", "report", own_result], cwd=tmp_path, check=True)
    assert "Wafer map" in (own_result / "report.html").read_text()
    assert not (tmp_path / "tests").exists()
