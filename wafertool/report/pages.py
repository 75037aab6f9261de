"""Writing a report."""

from collections.abc import Sequence
from pathlib import Path

from wafertool.io.atomic import staged
from wafertool.io.results import REPORT_NAME
from wafertool.report.lot_page import lot_page
from wafertool.report.result_files import PAGE_FORMAT, register_output
from wafertool.report.sources import open_result


def report(folders: Sequence[Path], output: Path | None = None) -> Path:
    """One result's page, by default in its folder; or the page of a lot, by default lot.html."""
    folders = list({folder.resolve(): folder for folder in folders}.values())
    output = output or (folders[0] / REPORT_NAME if len(folders) == 1 else Path("lot.html"))
    wafers, (render_page, *_) = zip(*map(open_result, folders), strict=True)
    with staged(output, [path for wafer in wafers for path in wafer.inputs]) as temporary_path:
        page = lot_page(wafers, output.resolve().parent) if len(wafers) > 1 else render_page(wafers[0])
        temporary_path.write_text(page, encoding="utf-8")
    if len(wafers) == 1:
        register_output(wafers[0], output, PAGE_FORMAT, {})
    return output
