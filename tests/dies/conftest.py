import pytest
from typer.testing import CliRunner

from tests.dies.synthetic_frames import install_frames
from wafertool.cli.main import app


@pytest.fixture
def run_inspect(monkeypatch, tmp_path):
    """Inspects `Frame`s, named a.tif, b.tif and so on, into tmp_path/result. Returns the command's outcome."""

    def run_command(*frames, options=(), recipe=""):
        inputs = install_frames(monkeypatch, tmp_path, {f"{chr(97 + i)}.tif": each for i, each in enumerate(frames)})
        if recipe:
            (tmp_path / "r.toml").write_text(recipe)
            options = [*options, "--recipe", tmp_path / "r.toml"]
        arguments = ["inspect", *inputs, "-o", tmp_path / "result", *options]
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return run_command


@pytest.fixture
def output(tmp_path):
    return tmp_path / "result"
