from pathlib import Path
from typing import Annotated

from wafertool.cli import options as opt
from wafertool.cli.running import path, print_json


def info(
    file: Annotated[Path, opt.path_argument("PATH", "A layout, an image, an artifact, a model or a result folder.")],
    cell: opt.Cell = None,
) -> None:
    """Print as JSON what a file is and what it holds.

    \b
    Example:
      wafertool info photo.tif
    """
    from wafertool.describe import describe

    print_json(describe(path(file), cell=cell))
