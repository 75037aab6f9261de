"""Opening a result directory for a page or an export, after propagating any edits to its tables."""

from collections.abc import Callable
from pathlib import Path

from wafertool.io.manifests import read_manifest
from wafertool.io.results import Results

PageRenderer = Callable[[Results], str]


def open_result(directory: Path) -> tuple[Results, PageRenderer]:
    """Return the result and the function that renders its page. If it was edited, first update all its files."""
    if read_manifest(directory, "inspection", "dicing", "streets")["wafertool"]["kind"] == "inspection":
        from wafertool.dies.judgement import open_inspection

        return open_inspection(directory)
    from wafertool.dicing.outcome import open_dicing_result

    return open_dicing_result(directory)
