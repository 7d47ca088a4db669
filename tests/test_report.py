"""The report, in a real browser."""

import os
import shutil

import pytest
from helpers import MARKUP
from playwright.sync_api import expect, sync_playwright

import hiertool

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def test_a_report_escapes_names_and_holds_no_local_path(run, home):
    page = hiertool.report(run).read_text(encoding="utf-8")
    assert "<b>$x" not in page and str(home) not in page
    assert f"{hiertool.eval(run)['accuracy']:.1%}" in page


@pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium on the PATH")
def test_the_page_works_offline_and_names_stay_text(bcnn):
    url, faults = hiertool.report(bcnn).resolve().as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page(offline=True)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
        page.goto(url)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("#mistakes figure").count() == round(35 * (1 - hiertool.eval(bcnn)["accuracy"])) > 0
        page.locator("summary", has_text=MARKUP).click()
        expect(page.locator("#tree .name", has_text="blue")).to_be_visible()
        expect(page.locator("#scope")).to_have_text(MARKUP)
        page.locator("#matrix").hover(position={"x": 5, "y": 5})
        expect(page.locator("#cell")).to_contain_text(f"of 5 “{MARKUP} > blue > navy”")
        page.locator("#up").click()
        expect(page.locator("#scope")).to_have_text("all classes")
    assert not faults
