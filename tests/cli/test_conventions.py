"""What holds for every command."""

import shlex

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from tools.commands import command_tree
from wafertool.cli.main import app
from wafertool.errors import WafertoolError

COMMANDS = {" ".join(each.words): each for each in command_tree().walk() if not each.children}
# The least that each needs. IN is the input under test.
USAGE = {
    "inspect": "IN IN -o out",
    "rasterize": "IN -o out.zarr --pixel-size 1",
    "align": "IN IN -o out.zarr",
    "train-sim": "IN -o out",
    "simulate": "IN --model IN -o out.zarr",
    "evaluate": "IN IN",
    "attend": "IN -o out",
    "train-streets": "IN --labels IN -o out",
    "monitor": "IN --baseline IN",
    **dict.fromkeys(("quantize", "tile", "scoremap", "restore"), "IN -o out.zarr"),
    **dict.fromkeys(
        ("defects", "judge", "report", "export", "info", "classify-streets", "measure", "vtl", "probe"), "IN"
    ),
}


def invoke(name, arguments=""):
    return CliRunner().invoke(app, shlex.split(f"{name} {arguments}"), input="")


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_has_an_example_that_parses_and_the_shared_options(name):
    shown = invoke(name, "--help")
    assert shown.exit_code == 0
    assert all(option in shown.stdout for option in ("--device", "--threads", "--verbose", "Example:"))
    assert all(each.help for each in COMMANDS[name].parameters)
    command = get_command(app)
    for word in name.split():
        command = command.commands[word]
    example = COMMANDS[name].example.split(f"wafertool {name} ")[1].split(" >")[0]
    assert command.make_context(name, shlex.split(example), resilient_parsing=True).args == []


@pytest.mark.parametrize("name", COMMANDS)
def test_wrong_usage_exits_2(name):
    for arguments in ("", "--no-such-option"):
        done = invoke(name, arguments)
        assert (done.exit_code, done.stdout) == (2, "")


@pytest.mark.parametrize("name", [name for name in COMMANDS if not name.startswith("synth")])
@pytest.mark.parametrize("kind", ["missing", "empty", "junk", "cut short", "folder", "no input"])
def test_a_bad_input_is_named_and_nothing_is_written(name, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "вход [1].tif"
    if kind == "folder":
        path.mkdir()
    elif kind != "missing":
        path.write_bytes({"junk": bytes(range(256)), "cut short": b"II*\0\x08\0\0\0\x0c"}.get(kind, b""))
    before = list(tmp_path.iterdir())
    done = invoke(name, USAGE[name].replace("IN", "-" if kind == "no input" else f"'{path.name}'"))
    assert (done.exit_code, done.stdout, list(tmp_path.iterdir())) == (1, "", before)
    message = str(done.exception) if isinstance(done.exception, WafertoolError) else done.stderr
    assert ("Standard input is empty" if kind == "no input" else path.name) in message, done.exception
