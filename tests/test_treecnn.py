"""Tree-CNN: its equations, its branches and its sweep."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, read_json, same_weights, write_images

import hiertool
from hiertool import InputError
from hiertool.commands.sweep import parse_thresholds
from hiertool.engine.processes import Processes
from hiertool.methods.treecnn import specialists as branching
from hiertool.methods.treecnn.branches import FastBranch, redivided
from hiertool.methods.treecnn.settings import BranchSettings
from hiertool.model.network import saved_weights
from hiertool.runs import Run
from hiertool.tree import Tree, learn

P = np.array([[0.90, 0.08, 0.01, 0.01], [0.12, 0.80, 0.06, 0.02], [0.00, 0.01, 0.98, 0.01], [0.01, 0.01, 0.02, 0.96]])
MEANS = learn.ClassMeans.of(4, [(np.arange(4), P)])


def test_equation_1_raw_and_rescaled():
    assert MEANS.similarity("raw")[0] == pytest.approx([0, 0.10, 0.005, 0.01])
    assert MEANS.similarity("rescaled")[0] == pytest.approx([0, (0.8 + 0.6) / 2, (0.1 + 0) / 2, (0.1 + 0.25) / 2])


def test_class_means_span_chunks_and_keep_only_the_largest_entries(monkeypatch):
    monkeypatch.setattr(learn, "KEPT_PER_CLASS", 2)
    means = learn.ClassMeans.of(4, [(np.array([0]), P[:1]), (np.array([0, 1]), P[:2])])
    assert means.similarity("rescaled")[0] == pytest.approx([0, 0.7, 0, 0])


def test_groups_are_the_components_above_the_threshold():
    similarity = MEANS.similarity("rescaled")  # 0-1: 0.7, 2-3: 0.5, 1-2: 0.4, and the rest lower
    single, average = learn.Dendrogram(similarity, "single"), learn.Dendrogram(similarity, "average")
    assert single.groups_at(0.6) == [(0, 1), (2,), (3,)]
    assert single.groups_at(similarity[0, 1]) == [(0,), (1,), (2,), (3,)]
    assert single.groups_at(0.39) == [(0, 1, 2, 3)]
    assert average.groups_at(0.39) == single.groups(2) == [(0, 1), (2, 3)]
    assert [single.count_at(threshold) for threshold in single.spread_thresholds(20)] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("alpha", "beta", "layers"), [(0.5, 0, 1), (1, 0, 2), (1, 0.6, 2), (1, 0.7, 3), (9, 0, 3), (0, 0, 1)]
)
def test_equation_2(alpha, beta, layers):
    assert learn.retrained_layers(MEANS.similarity("rescaled"), (0, 1), alpha, beta, 0, 3) == layers  # the sum is 1.4


def test_a_branch_shares_out_the_trunks_probability_of_its_group():
    shared = redivided(torch.tensor([[0.64, 0.2, 0.16]]), torch.tensor([0, 2]), torch.tensor([[1.0, 36.0]]).log())
    assert shared[0].tolist() == pytest.approx([0.2, 0.2, 0.6])  # 4 to 1 and 1 to 36 meet at 1 to 3


def test_a_learned_tree_groups_the_confused_classes_and_trains_a_bcnn(flat):
    tree = hiertool.tree_build(trunk=flat, groups=[2, 5], out="learned.yaml", plot="map.png").tree
    assert tree.levels == ("group1", "group2", "class")
    assert {"scarlet + crimson", "navy + azure"} < set(tree.names)
    assert Path("map.png").stat().st_size > 1000
    assert Run.open(hiertool.train_bcnn(tree="learned.yaml", **QUICK | {"epochs": 1})).tree == tree


def test_classes_of_one_name_stay_apart_in_a_learned_tree():
    write_images("d", 12, {"x/other": (200, 0, 0), "x/a": (200, 90, 0), "y/other": (0, 0, 200)})
    run = hiertool.train_treecnn(data="d", threshold=0.4, **QUICK)
    assert {path[-1] for path in Run.open(run).tree.leaves} == {"x > other", "a", "y > other"}
    assert hiertool.eval(run, tree="d")["accuracy"] == hiertool.eval(run, data="d")["accuracy"] == 1.0


def test_training_branches_leaves_the_trunk_unchanged(flat, treecnn):
    trunk = Run.open(flat)
    trainer = branching.Specialists(trunk, trunk.images, np.ones((7, 7)), BranchSettings(seed=5, branch_epochs=1))
    trainer.try_all([(0, 1)], Processes())
    before, after, branch = (
        trunk.arrays("weights.safetensors"),
        saved_weights(trainer.network),
        saved_weights(trainer.trained((0, 1), trainer.trials.final)),
    )
    assert all(np.array_equal(before[name], after[name]) for name in before)
    assert not np.array_equal(branch["backbone.conv2_2.weighted.weight"], before["backbone.conv2_2.weighted.weight"])
    assert same_weights(flat, treecnn / "trunk")
    assert not any("conv1_1" in name for name in Run.open(treecnn).arrays("weights.safetensors"))


def test_only_the_picked_branch_runs(treecnn, monkeypatch):
    run, batches = Run.open(treecnn), []
    paths = run.images.part("test").paths
    best = [run.trunk.tree.leaves.index(tuple(row["path"])) for row in hiertool.predict(run.trunk.path, paths)]
    monkeypatch.setattr(
        FastBranch, "logits", lambda self, x, own=FastBranch.logits: batches.append(len(x)) or own(self, x)
    )
    hiertool.predict(treecnn, paths)
    assert batches == [np.isin(best, saved.classes).sum() for saved in run.manifest.branches]


def test_a_sweep_trains_each_group_once_and_equals_train_treecnn(flat, monkeypatch, tmp_path):
    fits = []
    monkeypatch.setattr(branching, "fit", lambda *arguments, fit=branching.fit: fits.append(fit(*arguments)))
    options = {"trunk": flat, "epochs": 1, "seed": 3}
    assert [row["groups"] for row in hiertool.sweep_threshold(groups_only=True, **options)] == [1, 2, 3, 4, 5, 6, 7]
    assert not fits
    rows = hiertool.sweep_threshold(out="sweep", **options)
    (best,) = (row for row in rows if row["recommended"])
    assert best["val_accuracy"] == max(row["val_accuracy"] for row in rows)
    assert rows[-1]["test_accuracy"] == rows[0]["trunk_test_accuracy"] == hiertool.eval(flat)["accuracy"]
    assert {file.name for file in Path("sweep").iterdir()} == {"sweep.csv", "sweep.png", "sweep-tree.yaml"}
    reused = hiertool.train_treecnn(threshold=rows[2]["threshold"], **options)
    assert hiertool.sweep_threshold(**options) == rows
    assert len(fits) == 6
    for number, row in enumerate(rows):
        monkeypatch.setenv("HIERTOOL_CACHE", str(tmp_path / f"empty{number}"))
        run = hiertool.train_treecnn(threshold=row["threshold"], **options)
        assert [hiertool.eval(run, split=split)["accuracy"] for split in ("val", "test")] == [
            row["val_accuracy"],
            row["test_accuracy"],
        ]
        assert len(read_json(run / "run.json")["branches"]) == row["branches"]
        assert number != 2 or same_weights(run, reused)


def test_a_branch_that_validation_shows_worse_is_dropped(flat, capsys, monkeypatch):
    monkeypatch.setattr(FastBranch, "logits", lambda self, x, logits=FastBranch.logits: -1e4 * logits(self, x))
    (row,) = hiertool.sweep_threshold(trunk=flat, thresholds=[0], epochs=1)
    assert row["branches"] == 0 and row["paper_test_accuracy"] < row["test_accuracy"] == row["trunk_test_accuracy"]
    assert "one group" in capsys.readouterr().err


def test_a_manual_tree_and_a_named_layer(flat, home):
    run = Run.open(
        hiertool.train_treecnn(trunk=flat, tree=home / "tree.yaml", branch="pool1", epochs=1, keep_all_branches=True)
    )
    assert [(branch.classes, branch.after) for branch in run.manifest.branches] == [
        ((0, 1), "pool1"),
        ((3, 4), "pool1"),
    ]


@pytest.mark.parametrize(("backbone", "size"), [("googlenet", 32), ("caffenet", 67)])
def test_the_papers_other_backbones_pass_the_whole_flow(backbone, size, home):
    options = {
        "backbone": backbone,
        "image_size": size,
        "pretrained": False,
        "epochs": 1,
        "limit": 14,
        "batch_size": 14,
    }
    run = hiertool.train_treecnn(
        data=home / "shapes", threshold=0, branch_epochs=1, max_layers=2, keep_all_branches=True, **options
    )
    (row,) = hiertool.sweep_threshold(trunk=run / "trunk", thresholds="0", branch_epochs=1, max_layers=2, batch_size=14)
    result = hiertool.eval(run, baseline=run / "trunk")
    assert (result["accuracy"], result["baseline"]["accuracy"]) == (
        row["control_test_accuracy"],
        row["trunk_test_accuracy"],
    )
    shutil.rmtree(run)


def test_bad_trunks_trees_and_thresholds_are_refused(flat, treecnn):
    for options, message in [
        ({"trunk": treecnn}, "is a Tree-CNN"),
        ({"trunk": "."}, "not a run folder"),
        ({"trunk": flat, "threshold": 1.5}, "--threshold is 1.5"),
        ({"trunk": flat, "tree": "cifar10.yaml"}, "does not match"),
        ({"trunk": flat, "tree": Tree("ab"), "threshold": 0.1}, "only one"),
        ({"trunk": flat, "branch": "pool9"}, "Nearest"),
        ({"trunk": flat, "backbone": "vgg16"}, "--backbone is set by"),
    ]:
        with pytest.raises(InputError, match=message):
            hiertool.train_treecnn(**options)
    with pytest.raises(InputError, match="out of range"):
        hiertool.sweep_threshold(trunk=flat, thresholds="0.5,2")
    with pytest.raises(InputError, match="which this command reads"):
        hiertool.tree_build(trunk=flat, groups=2, out=flat / "tree.yaml")
    assert not list(Path().iterdir())


def test_a_range_of_thresholds_includes_its_end():
    assert parse_thresholds("0.05:0.2:0.05") == [0.05, 0.1, 0.15, 0.2]
    with pytest.raises(InputError, match="start:stop:step"):
        parse_thresholds("0:1:0")


def test_a_trunk_whose_images_are_gone_is_refused_before_anything_is_written():
    folder = write_images("photos", 6)
    trunk = hiertool.train_flat(data=folder, **QUICK | {"epochs": 1})
    shutil.rmtree(folder)
    folder.mkdir()  # as a disk that is not mounted leaves it
    with pytest.raises(InputError, match="Pass --data"):
        hiertool.train_treecnn(trunk=trunk, out="run")
    assert not Path("run").exists()


def test_a_run_records_how_each_branch_was_trained(treecnn):
    recipes = [branch.recipe for branch in Run.open(treecnn).manifest.branches]
    assert {(recipe.epochs, recipe.batch_size, recipe.label_smoothing) for recipe in recipes} == {(2, 32, 0.1)}


def test_a_trunks_own_schedule_may_be_named_again(home):
    trunk = hiertool.train_bcnn(tree=home / "tree.yaml", schedule="bt.yaml", **QUICK)
    assert Run.open(hiertool.train_treecnn(trunk=trunk, schedule="bt.yaml", epochs=1)).manifest.finished
    with pytest.raises(InputError, match="--schedule is set by"):
        hiertool.train_treecnn(trunk=trunk, schedule="even.yaml")
