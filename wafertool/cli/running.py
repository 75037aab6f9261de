"""What all commands share: the options for how to run, `-` for standard input, and how results are printed."""

import functools
import inspect
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import typer

from wafertool.cli.options import Device, Scheduler, Threads, Verbose
from wafertool.compute import runtime
from wafertool.errors import WafertoolError

_SHARED = {
    "device": (Device, "auto"),
    "threads": (Threads, None),
    "scheduler": (Scheduler, None),
    "verbose": (Verbose, False),
}


def runnable(command: Callable[..., None]) -> Callable[..., None]:
    """The command with the shared options added."""

    @functools.wraps(command)
    def run(device: str, threads: int | None, scheduler: str | None, verbose: bool, **own: Any) -> None:
        from wafertool.compute.threads import limit_process_threads

        runtime.keep_freed_memory()
        threads = threads or runtime.available_cores()
        progress = _bar if sys.stderr.isatty() else _log if verbose else runtime.no_progress
        with ExitStack() as stack:
            stack.enter_context(runtime.using(device=device, threads=threads, progress=progress))
            stack.enter_context(limit_process_threads(threads))
            if device not in ("auto", "cpu"):
                from wafertool.compute.devices import current_device

                current_device()  # an absent device should fail before any work is done
            if scheduler:
                from wafertool.compute.cluster import connect

                stack.enter_context(runtime.using(cluster=stack.enter_context(connect(scheduler))))
            try:
                command(**own)
            except BrokenPipeError:  # Typer would exit 1, which means a failure
                stack.close()
                os._exit(128 + signal.SIGPIPE)

    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default)
        for name, (kind, default) in _SHARED.items()
    ]
    run.__signature__ = inspect.Signature([*inspect.signature(command).parameters.values(), *shared])  # type: ignore
    run.__annotations__ = command.__annotations__ | {name: kind for name, (kind, _) in _SHARED.items()}
    return run


@contextmanager
def _bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield functools.partial(progress.advance, progress.add_task(f"{label:<14}", total=total))


@contextmanager
def _log(label: str, total: int) -> Iterator[Callable[[], None]]:
    start = time.perf_counter()
    yield lambda: None
    print(f"{label}: {time.perf_counter() - start:.1f} s", file=sys.stderr)


@contextmanager
def usage_errors() -> Iterator[None]:
    """Options that do not go together are wrong usage, whoever notices."""
    try:
        yield
    except WafertoolError as error:
        raise typer.BadParameter(str(error)) from None


def note(text: str) -> None:
    """A remark for a person: shown on a terminal, or with --verbose."""
    if runtime.current().progress is not runtime.no_progress:
        print(text, file=sys.stderr)


def paths(arguments: Sequence[Path]) -> list[Path]:
    """The arguments, with the lines of standard input in place of `-`."""
    found = []
    for argument in arguments:
        if str(argument) != "-":
            found.append(argument)
        elif lines := [line for line in sys.stdin.read().splitlines() if line.strip()]:
            found += map(Path, lines)
        else:
            raise WafertoolError(
                "Standard input is empty, where a path was expected. Did the step before this one fail?"
            )
    return found


def path(argument: Path) -> Path:
    if len(found := paths([argument])) > 1:
        raise WafertoolError(
            f"Standard input has {len(found)} lines, and this command takes one path. Run it once for each."
        )
    return found[0]


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))


class Failures:
    """In a batch, a file that cannot be done is named and the rest go on."""

    count = 0

    def without(self, outcomes: Iterable[Any]) -> Iterator[Any]:
        for outcome in outcomes:
            if isinstance(outcome, WafertoolError):
                print(f"wafertool: {outcome}", file=sys.stderr)
                self.count += 1
            else:
                yield outcome

    def exit(self) -> None:
        if self.count:
            raise typer.Exit(1)
