"""The command tree, as plain records."""

import inspect
from dataclasses import dataclass
from typing import Literal, get_args, get_origin

from typer.main import get_command

from wafertool.cli.main import app

PATH_WORDS = ("PATH", "FILE", "DIR", "CSV", "TOML", "TABLE", "IMAGE", "EARLIER")


@dataclass(frozen=True)
class Parameter:
    names: list[str]  # none for an argument
    value: str  # what it is called; empty for a flag
    choices: list[str]
    help: str
    required: bool

    @property
    def is_path(self) -> bool:
        return self.value in PATH_WORDS


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]  # after "wafertool"
    paragraphs: list[str]
    example: str
    parameters: list[Parameter]
    children: list["Command"]

    @property
    def summary(self) -> str:
        return self.paragraphs[0]

    @property
    def options(self) -> list[Parameter]:
        return [each for each in self.parameters if each.names]

    def walk(self) -> list["Command"]:
        return [self, *(each for child in self.children for each in child.walk())]


def command_tree() -> Command:
    return _command(get_command(app), ())


def _command(command, words: tuple[str, ...]) -> Command:
    text, _, example = inspect.cleandoc(command.help).replace("\b\n", "").partition("Example:")
    parameters = [
        _parameter(each, inspect.signature(command.callback).parameters[each.name].annotation)
        for each in command.params
    ]
    parameters.append(Parameter(["-h", "--help"], "", [], "Print the help.", False))
    children = [_command(child, (*words, name)) for name, child in getattr(command, "commands", {}).items()]
    paragraphs = [" ".join(each.split()) for each in text.strip().split("\n\n")]
    return Command(words, paragraphs, example.strip(), parameters, children)


def _parameter(param, annotation) -> Parameter:
    """Choices and flags are read from the annotation, as Typer's own types change from release to release."""
    kind = get_args(annotation)[0]
    choices = [choice for each in (kind, *get_args(kind)) if get_origin(each) is Literal for choice in get_args(each)]
    value = "" if kind is bool else param.metavar or "|".join(choices) or "NUMBER"
    default = "" if kind is bool or param.required or param.default is None else f" Default: {param.default}."
    names = [*param.opts, *param.secondary_opts] if param.param_type_name == "option" else []
    return Parameter(names, value, choices, (param.help or "") + default, param.required)
