"""Completions for bash, zsh and fish. They hold the whole tree, so a Tab starts no Python."""

import re
from shlex import quote

from tools.commands import Command, Parameter


def bash(root: Command) -> str:
    cases = []
    for command in reversed(root.walk()):  # the longest match first
        path = " ".join(["", *command.words, ""])
        words = (
            [child.words[-1] for child in command.children],
            [name for each in command.options for name in each.names],
        )
        values = [
            f"        {'|'.join(each.names)}) words={quote(' '.join(each.choices))} ;;"
            for each in command.options
            if each.choices
        ]
        cases += [
            f"    {quote(path)}*)",
            f"      words={quote(' '.join(words[0]))} options={quote(' '.join(words[1]))}",
        ]
        cases += ["      case $previous in", *values, "      esac"] if values else []
        cases.append("      ;;")
    return "\n".join(
        [
            "_wafertool() {",
            "  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]} words options",
            '  case " ${COMP_WORDS[*]:1:COMP_CWORD-1} " in',
            *cases,
            "  esac",
            "  [[ $current == -* ]] && words=$options",
            '  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")',
            "}",
            "complete -o default -F _wafertool wafertool\n",
        ]
    )


def zsh(root: Command) -> str:
    lines = ["#compdef wafertool"]
    for command in root.walk():
        specs = [_zsh_option(name, each) for each in command.options for name in each.names]
        specs += ["1: :->command", "*:: :->rest"] if command.children else ["*:file:_files"]
        lines += ["", f"{_zsh_name(command.words)}() {{"]
        lines += ["  local context state state_descr line", "  local -A opt_args"] if command.children else []
        lines.append(" \\\n    ".join(["  _arguments", *map(quote, specs)]))
        if command.children:
            names = "\n".join(f"    {quote(f'{each.words[-1]}:{each.summary}')}" for each in command.children)
            lines += [f"  local -a names=(\n{names}\n  )", "  case $state in"]
            lines.append("    command) _describe command names ;;")
            lines += [f"    rest) _call_function - {_zsh_name(command.words)}_$words[1] ;;", "  esac"]
        lines.append("}")
    return "\n".join([*lines, "", '_wafertool_tree "$@"\n'])


def _zsh_name(words: tuple[str, ...]) -> str:
    return "_".join(["_wafertool_tree", *words])


def _zsh_option(name: str, option: Parameter) -> str:
    action = f"({' '.join(option.choices)})" if option.choices else "_files" if option.is_path else " "
    help = re.sub(r"[\[\]:]", r"\\\g<0>", option.help.replace("`", ""))
    return f"{name}[{help}]" + (f":{option.value}:{action}" if option.value else "")


def fish(root: Command) -> str:
    lines = [
        "function __wafertool_within",
        "    set -l given (commandline -opc)",
        '    string match -q -- "$argv *" "$given[2..] "',
        "end",
        "function __wafertool_at",
        "    set -l given (commandline -opc)",
        '    test "$argv" = "$given[2..]"',
        "end",
    ]
    for command in root.walk():
        condition = quote(" ".join(["__wafertool_at" if command.children else "__wafertool_within", *command.words]))
        start = f"complete -c wafertool -n {condition}"
        lines += [f"{start} -f -a {each.words[-1]} -d {quote(each.summary)}" for each in command.children]
        for each in command.options:
            names = " ".join(f"-l {name[2:]}" if name.startswith("--") else f"-s {name[1:]}" for name in each.names)
            value = f" -x -a {quote(' '.join(each.choices))}" if each.choices else " -r" if each.is_path else " -x"
            lines.append(f"{start} {names}{value if each.value else ''} -d {quote(each.help)}")
    return "\n".join(lines) + "\n"
