from pathlib import Path
from typing import Annotated

from wafertool.cli import options as opt
from wafertool.cli.running import paths


def report(
    results: Annotated[
        list[Path], opt.path_argument("DIR...", "From `inspect`, `attend` or `classify-streets`; one or a lot.")
    ],
    output: Annotated[Path | None, opt.output_option("Default: DIR/report.html, or lot.html for several.")] = None,
) -> None:
    """Write the page of a wafer, or of a lot.

    \b
    Example:
      wafertool report lot7/wafer* -o lot7.html
    """
    from wafertool.report.pages import report

    print(report(paths(results), output))
