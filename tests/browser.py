"""Opening a page in a real browser, offline, where a script's error or a request to the network fails the test."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
needs_browser = pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium on the PATH")


@contextmanager
def opened(file, **options):
    faults = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_context(offline=True, **options).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or faults.append(sent.url))
        page.goto(Path(file).resolve().as_uri())
        yield page
    assert not faults


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def enter(page, text):
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def save_corrections(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save").click()
    download.value.save_as(download.value.suggested_filename)
    return Path(download.value.suggested_filename)
