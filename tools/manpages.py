"""A man page for each command."""

from tools.commands import Command

EXITS = {
    0: "Done.",
    1: "Could not be done. One message names the file, the cause and the way out.",
    2: "Wrong usage.",
    3: "Done, and a limit that you set was passed.",
}


def page_name(command: Command) -> str:
    return "-".join(["wafertool", *command.words])


def manpage(command: Command) -> str:
    needed = [
        f"{each.names[0]} {each.value}" if each.names else each.value
        for each in command.parameters
        if each.required or not each.names
    ]
    usage = " ".join([*needed, "COMMAND" if command.children else "[OPTIONS]"])
    lines = [f'.TH {page_name(command).upper()} 1 "" wafertool', ".SH NAME"]
    lines += [f"{_text(page_name(command))} \\- {_text(command.summary)}", ".SH SYNOPSIS"]
    lines += [f".B {_text(' '.join(['wafertool', *command.words]))}", _text(usage), ".SH DESCRIPTION"]
    lines.append("\n.PP\n".join(map(_text, command.paragraphs)))
    lines += _section("COMMANDS", {f"{page_name(each)}(1)": each.summary for each in command.children})
    lines += _section("ARGUMENTS", {each.value: each.help for each in command.parameters if not each.names})
    lines += _section(
        "OPTIONS", {f"{', '.join(each.names)} {each.value}".strip(): each.help for each in command.options}
    )
    if command.example:
        lines += [".SH EXAMPLE", ".nf", _text(command.example), ".fi"]
    if command.words:
        lines += [".SH SEE ALSO", ".BR wafertool (1)"]
    else:
        lines += _section("EXIT STATUS", {str(status): meaning for status, meaning in EXITS.items()})
        lines += _section("ENVIRONMENT", {"WAFERTOOL_VGG16": "The weights for LPIPS, where they cannot be fetched."})
    return "\n".join(lines) + "\n"


def _section(title: str, entries: dict[str, str]) -> list[str]:
    items = [f".TP\n\\fB{_text(name)}\\fR\n{_text(meaning)}" for name, meaning in entries.items()]
    return [f".SH {title}", *items] if items else []


def _text(text: str) -> str:
    text = text.replace("\\", "\\e").replace("-", "\\-").replace("`", "").replace("'", "\\(aq")
    text = "".join(each if each.isascii() else f"\\[u{ord(each):04X}]" for each in text)
    return f"\\&{text}" if text.startswith(".") else text
