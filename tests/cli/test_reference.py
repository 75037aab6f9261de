"""The manual and the completions."""

import os
import pty
import select
import shutil
import subprocess

import pytest

from tests.support import ROOT
from tools.reference import reference

TYPED = {
    "wafertool cla": "classify-streets",
    "wafertool synth cd": "cdsem",
    "wafertool train-sim a.zarr --sch": "--sched",
    "wafertool train-sim a.zarr --arch pi": "pix2pixhd",
    "wafertool synth sem --pattern ho": "holes",
}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout


def test_the_files_are_not_stale():
    stored = {path: path.read_text() for folder in ("man", "completions") for path in (ROOT / folder).iterdir()}
    assert stored == reference(), "run `make reference`"


@needs("groff")
def test_every_page_is_typeset_without_a_warning():
    assert "--pixel-size" in output_of("groff", "-man", "-Tutf8", "-ww", "-P-cbou", *sorted(ROOT.glob("man/*.1")))


@pytest.mark.parametrize(("typed", "offer"), TYPED.items())
def test_bash_completes(typed, offer):
    script = f'source "$0"; COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}; _wafertool; echo "${{COMPREPLY[*]}}"'
    assert output_of("bash", "-c", script, ROOT / "completions/wafertool.bash").startswith(offer)


@needs("fish")
@pytest.mark.parametrize(("typed", "offer"), TYPED.items())
def test_fish_completes(typed, offer):
    script = f"source $argv[1]; complete -C '{typed}'"
    assert output_of("fish", "--no-config", "-c", script, ROOT / "completions/wafertool.fish").startswith(offer)


@needs("zsh")
def test_zsh_completes():
    terminal, other_end = pty.openpty()
    with subprocess.Popen(
        ["zsh", "-fi"], stdin=other_end, stdout=other_end, stderr=other_end, start_new_session=True
    ) as shell:

        def answer(keys, awaited):
            os.write(terminal, keys.encode())
            seen = ""
            while awaited not in seen and select.select([terminal], [], [], 30)[0]:
                seen += os.read(terminal, 4096).decode(errors="replace")
            return seen

        try:
            setup = (
                f"fpath=('{ROOT}/completions' $fpath); autoload compinit; compinit -uD; wafertool() {{ echo \"<$*>\" }}"
            )
            answer(f"{setup}; unsetopt beep autolist; echo $((6*7))ready\n", "42ready")
            for typed, offer in TYPED.items():
                expected = " ".join(["<" + typed.split(maxsplit=1)[1].rpartition(" ")[0], offer]).replace("< ", "<")
                assert expected in answer(f"{typed}\t\n", expected)
        finally:
            shell.kill()


def test_make_installs_them(tmp_path):
    output_of("make", "--silent", "-C", ROOT, "install-reference", f"PREFIX={tmp_path}")
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == len(reference())
