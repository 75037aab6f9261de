import pytest

from tests.browser import chromium
from tests.support import json_of, rows_of
from wafertool.dies.judgement import judge
from wafertool.io.tables import save_table
from wafertool.report.pages import report

NASTY = '</script><img src=x onerror="throw 1">'


@pytest.fixture
def visit():
    """Opens a page, and fails on any error in it or any request beyond it."""
    with chromium() as browser:
        page, faults = browser.new_page(offline=True), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request)
        )
        yield lambda path: page.goto(path.as_uri()) and page
    assert faults == []


def shown_ids(page):
    return [text[1:] for text in page.locator("article .id").all_inner_texts()]


def test_the_gallery_filters_sorts_and_marks(result, visit):
    page, rows = visit(result / "report.html"), rows_of(result / "defects.csv")
    assert shown_ids(page) == [row["id"] for row in rows]

    die = next(row["die"] for row in rows if row["die"])
    page.locator(f'#dies [data-die="{die}"]').dispatch_event("click")
    assert shown_ids(page) == [row["id"] for row in rows if die in row["dies"].split()]

    page.keyboard.press("Escape")
    page.select_option("#sort", "size")
    by_size = [row["id"] for row in sorted(rows, key=lambda row: -float(row["size_um"]))]
    assert shown_ids(page) == by_size

    for key in ("ArrowRight", "f", "ArrowRight", "f", "f"):
        page.keyboard.press(key)
    page.reload()
    with page.expect_download() as download:
        page.click("#download")
    assert [(row["id"], row["mark"]) for row in rows_of(download.value.path())] == [(by_size[1], "false-alarm")]


def test_names_stay_text(own_result, visit):
    judge(own_result, lot=NASTY, wafer=NASTY)
    rows = [row | {"layers": NASTY} for row in rows_of(own_result / "defects.csv")]
    save_table(own_result / "defects.csv", rows[0], rows)
    page = visit(report([own_result]))
    assert NASTY in page.inner_text("header")
    assert NASTY in page.inner_text("article")
    assert page.locator("img").count() == 0


def test_a_wafer_with_no_defects_says_so(own_result, visit):
    save_table(own_result / "defects.csv", rows_of(own_result / "defects.csv")[0], [])
    assert "No defects are listed" in visit(report([own_result])).inner_text("main")


def test_the_lot_page_adds_up_its_wafers_and_links_to_them(result, own_result, tmp_path, visit):
    page, summary = visit(report([result, own_result], tmp_path / "lot.html")), json_of(result / "summary.json")
    assert page.inner_text("h1").startswith(f"{2 * summary['dies']['fail']} of")
    assert page.locator("#stack rect").count() == sum(summary["dies"].values())
    page.locator(".wafers a").first.click()
    assert page.url == (result / "report.html").as_uri()
