"""Scores that could flatter: changed sets, other data and changed labels, through whole commands."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from figures import write_figures
from helpers import QUICK, cli, write_images
from PIL import Image

import hiertool
from hiertool import InputError
from hiertool.data import pixels
from hiertool.model.encoder import Encoder
from hiertool.runs import Run
from hiertool.tree import Tree

RED_AND_BLUE = {"a": (200, 0, 0), "b": (0, 0, 200)}


def test_after_adding_and_moving_images_only_the_new_ones_are_read(figures, transformer, monkeypatch):
    shutil.copytree(figures, "photos")
    options = {"data": "photos", "backbone": transformer, "epochs": 1, "precision": "fp32"}
    first = Run.open(hiertool.train_bcnn(**options))
    hiertool.eval(first.path, precision="fp32")
    write_figures("photos", {"cross": 3}, seed=1)
    for path in sorted(Path("photos/rounds/disc").iterdir())[:3]:
        path.rename(f"photos/rounds/ring/moved-{path.name}")

    decoded, encoded, decode, stream = [], [], pixels.decode, Encoder.stream
    monkeypatch.setattr(pixels, "decode", lambda file, format: decoded.append(file.getvalue()) or decode(file, format))
    monkeypatch.setattr(Encoder, "stream", lambda self, images: encoded.extend(images.paths) or stream(self, images))
    second = Run.open(hiertool.train_bcnn(**options))
    new = {str(path.resolve()) for path in Path("photos/cross").glob("1-*")}
    assert encoded and set(encoded) <= new and set(decoded) == {Path(path).read_bytes() for path in encoded}
    assert len(set(first.images.part("test").ids) - set(second.images.part("test").ids)) <= 3


def test_other_data_never_gives_training_images_as_validation(flat, home):
    rows = hiertool.eval(flat, data=home / "shapes", split="val", per="image")["rows"]
    assert sorted(row["file"] for row in rows) == sorted(Run.open(flat).images.part("val").paths)


def test_a_run_remembers_its_groups_when_only_new_images_are_given():
    for seed in (0, 1):
        files = sorted(write_images(f"d{seed}", 40, RED_AND_BLUE, seed=seed).rglob("*.png"))
        lines = (f"{file},{file.parent.name},site{number % 20}\n" for number, file in enumerate(files))
        Path(f"{seed}.csv").write_text("path,label,group\n" + "".join(lines))
    old = Run.open(hiertool.train_flat(data="0.csv", **QUICK | {"epochs": 1}))
    new = Run.open(hiertool.train_flat(from_run=old.path, data="1.csv", epochs=1))
    assert set(new.images.part("test").groups) == set(old.images.part("test").groups) != set()


def test_runs_whose_test_labels_differ_are_not_compared():
    write_images("d/train", 10, RED_AND_BLUE)
    write_images("d/test", 3, RED_AND_BLUE, seed=1)
    first = hiertool.train_flat(data="d", **QUICK)
    Path("d/test/a/1-000.png").rename("d/test/b/moved.png")
    second = hiertool.train_flat(data="d", **QUICK)
    with pytest.raises(InputError, match="1 of these images different labels"):
        hiertool.compare([first, second])
    assert hiertool.compare([first, second], data="d")[1]["difference"] == 0


def test_images_of_a_parent_do_not_become_those_of_its_only_pictured_child():
    write_images("p", 20, {"bird/gull": (200, 0, 0), "bird": (200, 150, 0), "fish/cod": (0, 0, 200)})
    tree = Tree([("bird", "gull"), ("bird", "tern"), ("fish", "cod")])
    result = hiertool.eval(hiertool.train_bcnn(data="p", tree=tree, **QUICK))
    assert [level["images"] for level in result["levels"]] == [6, 4]


def test_a_copy_in_training_is_counted_where_the_splits_are_given():
    write_images("d/train", 20, RED_AND_BLUE)
    write_images("d/test", 3, RED_AND_BLUE, seed=1)
    Image.open("d/train/a/0-004.png").save("d/test/a/twin.bmp")
    result = hiertool.eval(hiertool.train_flat(data="d", **QUICK | {"epochs": 1, "val_fraction": 0}))
    assert (result["images"], result["near_copies"]) == (7, 1)


@pytest.mark.parametrize("target", ["run/weights.safetensors", "run/tree.yaml", "d/a/0-000.png"])
def test_no_output_goes_over_a_run_or_its_data(target):
    run = hiertool.train_flat(data=write_images("d", 10, RED_AND_BLUE), out="run", **QUICK | {"epochs": 1})
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for option in ("out", "plot"):
        with pytest.raises(InputError):
            hiertool.tree_build(trunk=run, groups=1, force=True, **{option: target})
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_classes_with_no_test_image_are_named_and_training_ends_with_the_next_step(capsys):
    write_images("d/train", 10, RED_AND_BLUE | {"lonely": (0, 200, 0)})
    write_images("d/test", 2, RED_AND_BLUE, seed=1)
    run = hiertool.train_flat(data="d", out="my run", **QUICK)
    said = capsys.readouterr().err
    assert "1 classes have no test image: lonely" in said and "Validation accuracy" in said
    assert said.strip().endswith("hiertool eval 'my run'")
    assert hiertool.eval(run)["untested_classes"] == ["lonely"]


def test_unseen_classes_are_scored_by_their_true_ancestors(bcnn):
    write_images("new", 6, {"warm/red/rose": (192, 60, 68), "pink": (250, 20, 250)}, seed=3)
    write_images("new", 4, {"warm/red/scarlet": (200, 60, 60)}, seed=4)
    with pytest.raises(InputError, match="not in the tree"):
        hiertool.eval(bcnn, data="new")
    result = hiertool.eval(bcnn, data="new", with_unseen=True, min_confidence=0.98)
    roses, pinks = (
        [row["answer"] for row in hiertool.predict(bcnn, f"new/{name}", min_confidence=0.98)]
        for name in ("warm/red/rose", "pink")
    )
    at_parent = roses.count(["warm", "red"])
    right = at_parent + roses.count(["warm"]) + roses.count([]) + pinks.count([])
    assert (result["images"], result["unseen"]["images"]) == (4, 12) and at_parent
    assert (result["unseen"]["accuracy"], result["unseen"]["at_parent"]) == pytest.approx((right / 12, at_parent / 12))


def test_a_larger_share_of_unseen_classes_raises_the_threshold(run):
    thresholds = [hiertool.eval(run, target_accuracy=0.9, unseen=share)["back_off"]["threshold"] for share in (0, 0.5)]
    assert thresholds[0] < thresholds[1]


def test_a_class_called_unknown_is_told_from_no_answer():
    run = hiertool.train_flat(data=write_images("d", 60, {"unknown": (200, 0, 0), "b": (0, 0, 200)}), **QUICK)
    write_images("other", 1, {"x": (0, 250, 0)})
    header, *lines = cli("predict", run, "d/unknown/0-000.png", "other").stdout.splitlines()
    rows = [dict(zip(header.split(","), line.split(","))) for line in lines]
    assert [(row["answer"], row["answer_level"]) for row in rows] == [("> unknown", "class"), ("unknown", "")]
    assert np.isclose(float(rows[1]["confidence"]), 0)
