"""The command tree, and the one path by which errors reach the user."""

import os
import signal
import sys
from typing import Annotated

import typer

from wafertool import __version__
from wafertool.cli import (
    align,
    attend,
    classify_streets,
    defects,
    evaluate,
    export,
    info,
    inspect,
    judge,
    measure,
    monitor,
    probe,
    quantize,
    rasterize,
    report,
    restore,
    scoremap,
    simulate,
    synth,
    tile,
    train_sim,
    train_streets,
    vtl,
)
from wafertool.cli.running import runnable
from wafertool.errors import WafertoolError

_SETTINGS: dict = {
    "no_args_is_help": True,
    "rich_markup_mode": None,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}

app = typer.Typer(name="wafertool", add_completion=False, pretty_exceptions_enable=False, **_SETTINGS)
for command in (
    inspect.inspect,
    rasterize.rasterize,
    align.align,
    quantize.quantize,
    tile.tile,
    train_sim.train_sim,
    simulate.simulate,
    scoremap.scoremap,
    defects.defects,
    judge.judge,
    report.report,
    export.export,
    evaluate.evaluate,
    info.info,
    attend.attend,
    train_streets.train_streets,
    classify_streets.classify_streets,
    restore.restore,
    measure.measure,
    vtl.vtl,
    probe.probe,
    monitor.monitor,
):
    app.command()(runnable(command))

simulators = typer.Typer(help="Simulate data with exact truth.", **_SETTINGS)
for simulator in (synth.wafer, synth.dicing, synth.sem, synth.cdsem, synth.maps):
    simulators.command()(runnable(simulator))
app.add_typer(simulators, name="synth")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"wafertool {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find defects on a wafer from its layout and one photo, with no labels.

    Also judge dicing streets, restore and measure SEM images, and classify and monitor images and wafer maps.

    Exit status: 0 done; 1 could not be done; 2 wrong usage; 3 done, and a limit that you set was passed.
    """


def main() -> None:
    # Unlike the signal itself, an exception lets half-written results be cleared away.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    for stream in filter(None, (sys.stdin, sys.stdout)):  # tables are UTF-8, and a path need not be text at all
        stream.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    try:
        try:
            app(prog_name="wafertool")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except WafertoolError as error:
        sys.exit(f"wafertool: {error}")
    except OSError as error:
        sys.exit(
            f"wafertool: {error.filename or 'writing the result'}: {error.strerror or error}. "
            "Check the path, its permissions and the free space."
        )
    except MemoryError:
        sys.exit("wafertool: out of memory. Pass fewer --threads, or save the photo as a tiled TIFF.")
