"""The loop of review, through the commands: audit, sort, review, and train again."""

import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from browser import enter, needs_browser, opened, press, save_corrections
from helpers import CLASS_TO_COLOUR, MARKUP, QUICK, cli, write_images
from PIL import Image
from playwright.sync_api import expect

import hiertool
from hiertool.commands import review as review_command
from hiertool.errors import InputError
from hiertool.model.extractor import Extractor
from hiertool.runs import Run
from hiertool.training import recipe

DISTINCT = {name: CLASS_TO_COLOUR[name] for name in ("scarlet", "amber", "navy", "teal")}


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """Stands for a pretrained one: random filters tell colours apart."""
    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    safetensors.torch.save_model(timm.create_model("test_resnet"), str(folder / "model.safetensors"))
    config = {"architecture": "test_resnet", "pretrained_cfg": {"input_size": [3, 32, 32], "classifier": "fc"}}
    (folder / "config.json").write_text(json.dumps(config))
    return f"local-dir:{folder}"


@pytest.fixture
def mislabelled():
    photos = write_images("photos", 20, DISTINCT)
    (photos / "navy/0-003.png").rename(photos / "amber/was-navy.png")
    return photos


@pytest.fixture
def dump():
    return write_images("dump", 2, DISTINCT, seed=5)


def page_data(file):
    return json.loads(re.search(r'id="data">(.*?)</script>', Path(file).read_text(encoding="utf-8"))[1])


def best_guesses(data):
    names = data["names"]
    return {data["folder"] + file: names[card["guesses"][0][0]] for card in data["cards"] for file in card["files"]}


def labels_of(run):
    images = Run.open(run).images
    return {Path(path): images.label_paths[label] for path, label in zip(images.paths, images.labels)}


def test_the_audit_puts_a_wrong_label_first(mislabelled, backbone):
    rows = hiertool.data_audit(data=mislabelled, backbone=backbone)
    assert len(rows) == 80 and [row["finding"] for row in rows[:2]] == ["doubted", None]
    assert Path(rows[0]["file"]).samefile("photos/amber/was-navy.png")
    assert (rows[0]["label"], rows[0]["suggestion"]) == ("amber", "navy") and rows[0]["probability"] > 0.9
    lines = cli("data", "audit", "--data=photos", f"--backbone={backbone}", "--top=3").stdout.splitlines()
    assert len(lines) == 4 and lines[0].startswith("file,label,suggestion,probability") and "was-navy" in lines[1]


def test_an_audit_of_one_group_is_refused(mislabelled, backbone):
    rows = [f"{path},{path.parent.name},north" for path in mislabelled.rglob("*.png")]
    Path("labels.csv").write_text("\n".join(["path,label,group", *rows]))
    with pytest.raises(InputError, match="one group"):
        hiertool.data_audit(data="labels.csv", backbone=backbone)


@needs_browser
def test_the_audits_doubts_are_corrected_in_the_page(mislabelled, backbone):
    first = hiertool.train_flat(data=mislabelled, **QUICK)
    with opened(hiertool.review(first, backbone=backbone)) as page:
        expect(page.locator(".card").first).to_contain_text("labelled amber")
        press(page, "Enter")
        corrections = save_corrections(page)
    second = hiertool.train_flat(from_run=first, data=[mislabelled, corrections], epochs=1)
    assert labels_of(second) == labels_of(first) | {Path("photos/amber/was-navy.png").resolve(): ("navy",)}


def test_a_run_with_no_published_weights_is_audited_by_the_default_backbone(run, backbone, monkeypatch):
    monkeypatch.setattr(recipe, "PRETRAINED_BACKBONE", backbone)
    again = hiertool.train_flat(from_run=run, epochs=1)
    for one in (run, again):
        data = page_data(hiertool.review(one))
        assert len(data["cards"]) >= 20
        assert all(data["names"][card["label"]] == Path(card["files"][0]).parent.name for card in data["cards"])


@needs_browser
def test_the_whole_loop(bcnn, home, dump):
    write_images(dump, 1, {"lime": (90, 230, 40)})
    assert len(cli("predict", bcnn, dump).stdout.splitlines()) == 10
    assert cli("review", bcnn, dump, "-o", "page.html").stdout == "page.html\n"
    wanted = {}
    with opened("page.html") as page:

        def enlarge(file):
            page.locator(f'.card img[alt="{file}"]').click()
            return (dump / file).resolve()

        for file, typed, path in [
            ("scarlet/5-000.png", "crims", ("warm", "red", "crimson")),
            ("navy/5-000.png", "sun blue", (MARKUP, "blue")),
            ("teal/5-001.png", "no", ("no",)),
        ]:
            wanted[enlarge(file)] = path
            press(page, "l")
            enter(page, typed)
            press(page, "Escape")
        wanted[enlarge("lime/0-000.png")] = ("warm", "lime, 'green'")
        press(page, "n")
        enter(page, "lime, 'green'")
        enter(page, "warm")
        press(page, "Escape")
        enlarge("amber/5-000.png")
        press(page, "s")
        page.reload()
        expect(page.locator("#progress")).to_contain_text("5 of 9")
        corrections = save_corrections(page)
    data = f"--data={home / 'shapes'}", f"--data={corrections}"
    again = cli("train", "bcnn", f"--from-run={bcnn}", *data, "--epochs=1").stdout.strip()
    assert labels_of(again) == labels_of(bcnn) | wanted


@needs_browser
def test_every_method_learns_new_classes_wherever_the_page_puts_them(run, home, dump):
    places = [("lime", "top of the tree"), ("greens > olive", "top of the tree"), ("dark > rust", "warm red")]
    with opened(hiertool.review(run, dump)) as page:
        for name, parent in places:
            press(page, "n")
            enter(page, name)
            enter(page, parent)
        corrections = save_corrections(page)
        method = page.locator("#help code").text_content().split()[2]
    assert method == Run.open(run).manifest.method
    again = getattr(hiertool, f"train_{method}")(from_run=run, data=[home / "shapes", corrections], epochs=1)
    new = {("lime",), ("greens", "olive"), ("warm", "red", "dark", "rust")}
    assert set(Run.open(again).trunk.tree.leaves) == {*Run.open(run).trunk.tree.leaves, *new}


def test_the_suggested_command_keeps_an_earlier_rounds_corrections(flat, home, dump, capsys):
    def correct(run, name, file):
        hiertool.review(run, dump)
        Path(name).write_text(f"path,label,split\n{file},> no,\n")
        words = shlex.split(capsys.readouterr().err.partition(f"as {name}, and run: hiertool ")[2])
        return cli(*words, "--epochs=1").stdout.strip()

    files = [(dump / name / "5-000.png").resolve() for name in ("navy", "teal")]
    last = correct(correct(flat, "corrections.csv", files[0]), "corrections-2.csv", files[1])
    assert labels_of(last) == labels_of(flat) | dict.fromkeys(files, ("no",))


def test_a_page_shows_every_methods_answers_in_the_users_own_classes(run, dump):
    data, rows = page_data(hiertool.review(run, dump)), hiertool.predict(run, dump)
    assert data["names"] == list(Run.open(run).trunk.tree.names) and len(data["examples"]) == 7
    assert best_guesses(data) == {str(Path(row["file"]).resolve()): row["path"][-1].split(" > ")[-1] for row in rows}


def test_copies_share_a_card_and_a_large_dump_says_what_it_left_out(flat, dump, monkeypatch, capsys):
    shutil.copy(dump / "navy/5-000.png", dump / "copy.png")
    Image.open(dump / "navy/5-000.png").save(dump / "copy.bmp")
    (dump / "empty.png").touch()
    cards = page_data(hiertool.review(flat, dump))["cards"]
    assert len(cards) == 8 and "empty.png" in capsys.readouterr().err
    assert [sorted(card["files"]) for card in cards if card["frames"]] == [["copy.bmp", "copy.png", "navy/5-000.png"]]
    monkeypatch.setattr(review_command, "MOST_CARDS", 3)
    page = hiertool.review(flat, dump)
    assert [card["key"] for card in page_data(page)["cards"]] == [card["key"] for card in cards[:3]]
    assert "the 3 pictures most worth a look, of 11" in page.read_text(encoding="utf-8")


def test_a_second_review_of_a_dump_encodes_nothing(mislabelled, backbone, monkeypatch):
    run = hiertool.train_flat(data=mislabelled, backbone=backbone, train_stages=0, epochs=2)
    dump = write_images("dump", 10, DISTINCT, seed=5)
    data = page_data(hiertool.review(run, dump))
    assert best_guesses(data) == {
        str(Path(row["file"]).resolve()): row["path"][-1] for row in hiertool.predict(run, dump)
    }
    monkeypatch.delattr(Extractor, "forward")
    assert page_data(hiertool.review(run, dump)) == data


def test_a_page_does_without_training_images_that_are_gone(mislabelled, dump):
    run = hiertool.train_flat(data=mislabelled, **QUICK | {"epochs": 1})
    mislabelled.rename("moved")
    assert not page_data(hiertool.review(run, dump))["examples"]
    assert len(page_data(hiertool.review(run, dump, data="moved"))["examples"]) == 4


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ("missing", {}, "no file or folder missing"),
        ("-", {}, "no images to review"),
        ("empty.png", {}, "None of the images can be read"),
        ("dump", {"out": "dump/navy/5-000.png"}, "must end in .html"),
        ("dump", {"min_confidence": 2}, "out of range"),
        (None, {"target_accuracy": 0.9}, "need images"),
        ([np.zeros((8, 8, 3), np.uint8)], {}, "works on files"),
    ],
)
def test_bad_input_to_review_writes_nothing(flat, dump, images, options, message, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))
    Path("empty.png").touch()
    with pytest.raises(InputError, match=message):
        hiertool.review(flat, images, **options)
    assert not Path("review.html").exists()


def test_a_tree_cnns_sorted_dump_is_data_too(treecnn, home, dump):
    rows = hiertool.predict(treecnn, dump, min_confidence=0, unseen=0, sort_into="sorted")
    run = hiertool.train_flat(from_run=treecnn, data=[home / "shapes", "sorted"], epochs=1)
    found = {path.read_bytes(): label[-1] for path, label in labels_of(run).items() if "sorted" in path.parts}
    assert found == {Path(row["file"]).read_bytes(): row["answer"][-1].split(" > ")[-1] for row in rows}


def test_a_sorted_dump_is_data_with_the_answers_as_labels(bcnn, home):
    dump = write_images("dump", 6, CLASS_TO_COLOUR | {"lime": (90, 230, 40)}, seed=5)
    rows = hiertool.predict(bcnn, dump, min_confidence=0.8, sort_into="sorted")
    assert {len(row["answer"]) for row in rows} > {0, 3}
    run = hiertool.train_flat(from_run=bcnn, data=[home / "shapes", "sorted"], epochs=1)
    found = {path.read_bytes(): label for path, label in labels_of(run).items() if "sorted" in path.parts}
    assert found == {Path(row["file"]).read_bytes(): tuple(row["answer"]) for row in rows if row["answer"]}


def test_sorting_keeps_out_of_the_data_and_the_run(bcnn, home, dump):
    for folder in (home / "shapes/new", bcnn / "new"):
        assert "overlaps" in cli("predict", bcnn, dump, f"--sort-into={folder}", code=2).stderr
        assert not folder.exists()
