"""Charts as files, whole or not at all."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from wafertool.errors import WafertoolError
from wafertool.io.atomic import staged

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "font.size": 9.5,
    "legend.frameon": False,
    "text.parse_math": False,  # a user's `$` is a dollar
    "axes.formatter.useoffset": False,
}


def check_plot_output(output: Path | None) -> None:
    if output and output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise WafertoolError(f"{output}: the suffix picks a picture's format. End it in .png, .svg or .pdf.")


@contextmanager
def plotting(output: Path, inches: tuple[float, float], inputs: Iterable[Path] = ()) -> Iterator["Figure"]:
    check_plot_output(output)
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # under cron it would mail that it has no home
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(STYLE), staged(output, inputs) as built:  # type: ignore[arg-type]
        yield (figure := Figure(inches, dpi=130, layout="constrained"))
        figure.savefig(built)


def plain_log_axes(*axes: object) -> None:
    """Label logarithmic axes with plain numbers."""
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    for axis in axes:
        low, high = axis.get_view_interval()  # type: ignore[attr-defined]
        axis.set(  # type: ignore[attr-defined]
            major_locator=LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)),
            major_formatter=StrMethodFormatter("{x:g}"),
            minor_formatter=NullFormatter(),
        )
