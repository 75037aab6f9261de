"""A result in the formats that other tools read."""

from collections.abc import Iterable
from pathlib import Path

from wafertool.io.atomic import staged
from wafertool.io.results import EXPORT_NAMES
from wafertool.report.formats import format_export
from wafertool.report.result_files import register_output
from wafertool.report.sources import open_result


def export(
    folder: Path, format: str, output: Path | None = None, *, protected: Iterable[Path] = (), **identity: str | int
) -> Path:
    """Write the result in `folder` as one of EXPORT_NAMES, by default inside it.

    `identity` overrides fields of `Identity`. `protected` are further inputs that `output` must not replace.
    """
    results, _ = open_result(folder)
    text = format_export(results, format, identity)
    with staged(output := output or folder / EXPORT_NAMES[format], [*results.inputs, *protected]) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
    register_output(results, output, format, identity)
    return output
