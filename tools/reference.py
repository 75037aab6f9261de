"""`make reference`: write man/ and completions/."""

from pathlib import Path

from tools import completions
from tools.commands import command_tree
from tools.manpages import manpage, page_name

ROOT = Path(__file__).parents[1]


def reference() -> dict[Path, str]:
    root = command_tree()
    return {ROOT / "man" / f"{page_name(each)}.1": manpage(each) for each in root.walk()} | {
        ROOT / "completions/wafertool.bash": completions.bash(root),
        ROOT / "completions/_wafertool": completions.zsh(root),
        ROOT / "completions/wafertool.fish": completions.fish(root),
    }


if __name__ == "__main__":
    for stale in ROOT.glob("man/*.1"):
        stale.unlink()
    for path, text in reference().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
