"""The report, in a real browser."""

import shutil
from pathlib import Path

from browser import needs_browser, opened
from helpers import CLASS_TO_COLOUR, MARKUP, write_images
from playwright.sync_api import expect

import hiertool
from hiertool.reports import plots
from hiertool.runs import Run


def test_a_report_escapes_names_and_holds_no_local_path(run, home):
    page = hiertool.report(run).read_text(encoding="utf-8")
    assert "<b>$x" not in page and str(home) not in page
    assert f"{hiertool.eval(run)['accuracy']:.1%}" in page


@needs_browser
def test_the_page_works_offline_and_names_stay_text(bcnn):
    with opened(hiertool.report(bcnn)) as page:
        trained = Run.open(bcnn).images.part("train")
        warm = sum(trained.label_paths[label][0] == "warm" for label in trained.labels)
        expect(page.locator("summary", has_text="warm").locator(".score").first).to_have_text(str(warm))
        assert page.locator("section img").count() == 4
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("#mistakes figure").count() == round(35 * (1 - hiertool.eval(bcnn)["accuracy"])) > 0
        page.locator("summary", has_text=MARKUP).click()
        expect(page.locator("#tree .name", has_text="blue")).to_be_visible()
        expect(page.locator("#scope")).to_have_text(MARKUP)
        page.locator("#matrix").hover(position={"x": 5, "y": 5})
        expect(page.locator("#cell")).to_contain_text(f"of 5 “{MARKUP} > blue > navy”")
        page.locator("#up").click()
        expect(page.locator("#scope")).to_have_text("all classes")


def test_a_report_names_untested_classes_and_takes_real_unseen_ones(bcnn):
    photos = write_images("photos", 3, CLASS_TO_COLOUR | {"lime": (90, 230, 40)}, seed=7)
    shutil.rmtree(photos / "crimson")
    page = hiertool.report(bcnn, data=photos, with_unseen=True).read_text(encoding="utf-8")
    assert "1 of the classes has no test image" in page and "<li>warm &gt; red &gt; crimson</li>" in page
    assert "From 3 images of classes that were never trained on" in page


def test_a_trunks_curve_is_not_drawn_as_tree_cnns(flat, treecnn, monkeypatch):
    monkeypatch.chdir(flat.parent)
    trunk, run = Run.open(Path(flat.name)), Run.open(Path(treecnn.name))

    def lines(*recipes):
        axes = plots.compared_curves(recipes).axes[0]
        return {line.get_label(): list(line.get_ydata()) for line in axes.lines}, axes.get_title()

    curve, final = lines([trunk])[0]["flat (flat)"], {"treecnn (treecnn): final": [run.validation().accuracy] * 2}
    assert lines([trunk], [run]) == ({"flat (flat)": curve} | final, "")
    assert lines([run])[0] == {"the trunk of treecnn (treecnn)": curve} | final
    assert "lowest seed to the highest" in lines([trunk, trunk])[1]
