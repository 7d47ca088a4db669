"""`eval` and `compare`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, write_images

import hiertool
from hiertool import InputError
from hiertool.runs import Run
from hiertool.tree import Tree

KEYS = {"images", "split", "accuracy", "macro_accuracy", "top5_accuracy", "mistake_severity", "distance_at_k"}


def test_every_method_learns_and_gives_the_same_keys(run):
    result = hiertool.eval(run, per="class")
    assert KEYS | {"hierarchical_f1", "calibration_error", "levels"} < result.keys()
    assert result["images"] == sum(row["images"] for row in result["rows"]) == 35
    assert result["levels"][0]["accuracy"] > 0.9 and result["accuracy"] == result["levels"][-1]["accuracy"] > 0.7
    assert ("head_consistency" in result) == ("head_accuracy" in result["levels"][0]) == (result["method"] == "bcnn")


def test_another_tree_changes_the_levels_but_not_the_accuracy(run):
    other = Tree(
        [
            ("cool", "teal"),
            *(("dull", name) for name in ("no", "navy", "crimson", "unseen")),
            *(("bright", name) for name in ("azure", "amber", "scarlet")),
        ]
    )
    result, own = hiertool.eval(run, tree=other, target_accuracy=0.9), hiertool.eval(run)
    assert [level["name"] for level in result["levels"]] == ["level1", "class"]
    assert result["accuracy"] == own["accuracy"]


def test_other_data_is_scored_without_the_images_that_the_run_used(flat, home):
    shutil.copytree(home / "shapes", "moved")
    Path("moved/navy/0-000.png").rename("moved/navy/renamed.png")
    assert hiertool.eval(flat, data="moved")["accuracy"] == hiertool.eval(flat)["accuracy"]
    assert hiertool.eval(flat, data="moved")["images"] == 35
    write_images("same-names", 4, {"navy": (50, 60, 190)}, size=17)
    assert hiertool.eval(flat, data="same-names")["images"] == 4


def test_other_data_is_scored_without_the_groups_that_the_run_used(home):
    files = sorted(home.glob("shapes/*/*.png"))
    file_to_group = {str(file): number // 5 for number, file in enumerate(files)}
    lines = (f"{file},{file.parent.name},burst{file_to_group[str(file)]}\n" for file in files)
    Path("m.csv").write_text("path,label,group\n" + "".join(lines))
    run = hiertool.train_flat(data="m.csv", limit=30, **QUICK | {"epochs": 1})
    images = Run.open(run).images
    used = {file_to_group[file] for file in images[images.splits != "test"].paths}
    scored = [file_to_group[row["file"]] for row in hiertool.eval(run, data="m.csv", per="image")["rows"]]
    assert len(scored) == len(files) - 5 * len(used) and not used & set(scored)


def test_images_that_an_ancestor_trained_on_are_never_scored_as_test(flat, home):
    options = {"epochs": 1, "val_fraction": 0.25}
    child = hiertool.train_flat(from_run=flat, limit=10, **options)
    grandchild = hiertool.train_bcnn(from_run=child, split_seed=9, **options)
    assert Run.open(grandchild).images.part("test").paths == Run.open(flat).images.part("test").paths
    for run in (child, hiertool.train_treecnn(trunk=flat, limit=10, epochs=1)):
        assert hiertool.eval(run, data=home / "shapes")["images"] == 35


def test_runs_trained_on_other_images_are_not_seeds_of_one_recipe():
    colours = {"a": (200, 0, 0), "b": (0, 0, 200)}
    for seed, name in enumerate("xy"):
        write_images(f"{name}/train", 8, colours, seed=seed)
        write_images(f"{name}/test", 2, colours, seed=9)
    runs = [hiertool.train_flat(data=name, seed=seed, **QUICK) for seed, name in enumerate("xy")]
    assert [row["seeds"] for row in hiertool.compare(runs)] == [1, 1]


def test_a_seed_that_is_run_twice_is_not_two_seeds(flat, home):
    again = hiertool.train_flat(tree=home / "tree.yaml", **QUICK)
    assert [(row["seeds"], row["accuracy_sd"]) for row in hiertool.compare([flat, again])] == [(1, None)] * 2
    assert [row["verdict"] for row in hiertool.compare([flat, again])] == [None, "within noise"]


def test_a_baseline_gives_each_class_and_image_that_changed(treecnn, bcnn):
    result = hiertool.eval(treecnn, baseline=bcnn, plot="changes.svg")
    against = result["baseline"]
    assert against["accuracy"] == hiertool.eval(bcnn)["accuracy"]
    gain = (len(against["corrected"]) - len(against["spoiled"])) / result["images"]
    assert against["difference"] == pytest.approx(gain) == result["accuracy"] - against["accuracy"]
    assert sum(row["change"] * row["images"] for row in against["classes"]) / result["images"] == pytest.approx(gain)
    assert against["interval"][0] < gain < against["interval"][1]
    assert Path("changes.svg").read_text().startswith("<?xml")


def test_compare_takes_seeds_together_and_refuses_other_images(flat, bcnn, treecnn, home):
    again = hiertool.train_flat(tree=home / "tree.yaml", seed=1, **QUICK)
    rows = hiertool.compare([flat, bcnn, again, treecnn], plot="curves.png")
    accuracies = [hiertool.eval(run)["accuracy"] for run in (flat, again)]
    assert [(row["method"], row["seeds"]) for row in rows] == [("flat", 2), ("bcnn", 1), ("treecnn", 1)]
    assert (rows[0]["accuracy"], rows[0]["accuracy_sd"]) == pytest.approx(
        (np.mean(accuracies), np.std(accuracies, ddof=1))
    )
    assert rows[1]["low"] < rows[1]["difference"] == pytest.approx(rows[1]["accuracy"] - rows[0]["accuracy"])
    other = hiertool.train_flat(tree=home / "tree.yaml", split_seed=1, **QUICK | {"epochs": 1})
    assert Run.open(other).images.part("test").paths != Run.open(flat).images.part("test").paths
    with pytest.raises(InputError, match="different images"):
        hiertool.compare([flat, other])
    with pytest.raises(InputError, match="was trained on"):
        hiertool.eval(flat, baseline=other)
