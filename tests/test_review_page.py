"""The review page, made from plain cards, in a real browser."""

import base64
import csv
import io
from pathlib import Path

import numpy as np
import pytest
from browser import enter, needs_browser, opened, press, save_corrections
from helpers import MARKUP
from PIL import Image
from playwright.sync_api import expect

from hiertool.reports import review
from hiertool.reports.pictures import thumbnail
from hiertool.tree import Tree

SCRIPT = '</script><img src=x onerror="throw 1">'
TREE = Tree([("bird", "gull"), ("bird", "Tölpel, a>b"), (MARKUP, SCRIPT), ("gull",)])
BIRD, GULL, GANNET, MARKED, SCRIPTED, TOP_GULL = range(1, 7)


def photo(name, size=(40, 30), **options):
    pixels = np.random.default_rng(len(name)).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).save(name, **options)
    return str(Path(name).resolve())


def card(names, node, confidence, label=None):
    guesses = [(GULL, 0.5), (GANNET, 0.3), (SCRIPTED, 0.2)]
    return review.Card([photo(name) for name in names.split()], 1, node, confidence, guesses, node == 0, label)


def write_page(cards):
    examples = {GULL: [photo("gull1.png"), photo("gull2.png")], GANNET: [photo("gannet.png")]}
    page = review.render(cards, TREE, examples, title=SCRIPT, about="About.", run_id="1", method="flat")
    Path("review.html").write_bytes(page)
    return "review.html"


@pytest.fixture
def dump():
    bursts = card("c1.png c2.png c3.png", GULL, 0.6)
    return write_page([card("a.png", 0, 0), card("b.png", BIRD, 0.8), bursts, card("d.png", SCRIPTED, 0.9)])


def saved(page):
    header, *rows = csv.reader(save_corrections(page).read_text(encoding="utf-8-sig").splitlines())
    assert header == ["path", "label", "split"] and all(Path(path).is_absolute() for path, _, _ in rows)
    return {Path(path).stem: label or split for path, label, split in rows}


@needs_browser
def test_by_keyboard_with_undo_and_a_reload(dump):
    burst = dict.fromkeys(("c1", "c2", "c3"), "skip")
    with opened(dump) as page:
        press(page, "Enter")  # there is no answer to accept, so it asks
        enter(page, "tolpel")
        press(page, "Enter", "s", "a")
        expected = {"a": r"bird > Tölpel, a\>b", "b": "> bird", "d": "'" + MARKUP.replace(">", r"\>") + " > "}
        expected["d"] += SCRIPT.replace(">", r"\>")
        assert saved(page) == expected | burst
        press(page, "z", "z", "z", "Shift+Z")
        page.reload()
        expect(page.locator("#progress")).to_have_text("2 of 4 pictures decided · not saved yet")
        press(page, "Delete", "End", "n")
        enter(page, "sea ducks > eider")
        enter(page, "bird")
        press(page, "Home", "l")
        enter(page, "eid")
        eider = "bird > sea ducks > eider"
        assert saved(page) == {"a": eider, "b": "> bird", "d": eider}


@needs_browser
def test_by_mouse_with_filters_and_a_burst_taken_apart(dump):
    with opened(dump, viewport={"width": 380, "height": 700}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 380
        page.locator(".card img").nth(2).click()
        expect(page.locator("#frames img")).to_have_count(2)
        expect(page.locator(".choice", has_text="gull").locator("img")).to_have_count(2)
        page.locator("#whole").uncheck()
        page.locator(".choice", has_text="Tölpel").click()
        expect(page.locator("#file")).to_have_text("d.png")
        expect(page.locator(".choice").first).to_contain_text(f"{MARKUP} › {SCRIPT}")
        page.locator("#viewer [data-do=close]").click()

        page.get_by_role("button", name="Select all").click()
        page.get_by_role("button", name="Filter").click()
        page.locator(".node", has_text="bird").click()
        expect(page.locator(".card:visible")).to_have_count(2)
        page.locator("#low").fill("70")
        expect(page.locator(".card:visible")).to_have_count(1)
        page.locator("footer [data-do=skip]").click()  # which must not reach the selected cards that are hidden
        assert saved(page) == {"b": "skip", "c1": r"bird > Tölpel, a\>b"}


@needs_browser
def test_a_selection_of_an_audit_is_accepted_or_kept():
    file = write_page([card(f"{name}.png", GULL, 0.9, TOP_GULL) for name in "abcd"])
    with opened(file) as page:
        press(page, "Shift+ArrowRight", "Enter", "k", "n")
        enter(page, "GULL > young")
        enter(page, "bird")
        expect(page.locator("#refusal")).to_contain_text("“bird › gull” is a class")
        press(page, "Escape")
        assert saved(page) == {"a": "bird > gull", "b": "bird > gull", "c": "> gull"}


@needs_browser
def test_an_enlarged_picture_leads_to_its_original():
    with opened(write_page([card("nest#1%?é.png", GULL, 0.9)])) as page:
        press(page, "Space")
        with page.context.expect_page() as original:
            page.locator("#file").click()
        expect(original.value.locator("img")).to_have_js_property("naturalWidth", 40)


def test_a_page_keeps_to_its_size_and_names_no_training_file(monkeypatch):
    monkeypatch.setattr(review, "PAGE_BYTES", 200_000)
    cards = [review.Card([photo(f"{n}.jpg", (600, 400))], n, GULL, 1, [(GULL, 1)], False) for n in range(20)]
    page = Path(write_page(cards)).read_text(encoding="utf-8")
    assert 100_000 < len(page) < 260_000
    assert "gannet.png" not in page and page.count(str(Path.cwd())) == 1


def test_a_thumbnail_is_upright_and_holds_no_metadata():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010E: "the nest is behind the barn"})
    content = base64.b64decode(thumbnail(photo("nest.jpg", exif=exif), 100_000))
    assert Image.open(io.BytesIO(content)).size == (30, 40) and b"barn" not in content
    assert thumbnail("missing.jpg", 1000) is None
