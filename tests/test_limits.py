"""Limits: what is refused before the work, what stays small at scale, and what is said when two commands meet."""

import shlex
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK
from scipy.sparse import csr_array

import hiertool
from hiertool import InputError
from hiertool.runs import Run
from hiertool.scoring.validation import Validation
from hiertool.tree import Tree, learn


def test_the_resume_hint_can_be_pasted(flat):
    moved = shutil.copytree(flat, "my runs/a (1)")
    assert shlex.split(Run.open(moved).resume_command) == ["hiertool", "train", "flat", "--resume", "my runs/a (1)"]


def test_a_huge_alpha_is_refused_by_name(flat):
    with pytest.raises(InputError, match="--alpha"):
        hiertool.train_treecnn(trunk=flat, threshold=0.1, alpha=1e308)


def test_too_many_classes_are_refused_before_the_trunk_trains(home, monkeypatch):
    monkeypatch.setattr(learn, "MAX_CLASSES", 6)
    with pytest.raises(InputError, match="up to 6 classes, not 7"):
        hiertool.train_treecnn(data=home / "shapes", threshold=0.1, out="run", backbone="base-a")
    assert not list(Path().iterdir())


def test_of_two_trainings_with_one_folder_the_later_is_told(flat, home, monkeypatch):
    create = Run.create

    def after_another(path, *arguments, **fields):
        shutil.copytree(flat, path)
        return create(path, *arguments, **fields)

    monkeypatch.setattr(Run, "create", after_another)
    with pytest.raises(hiertool.HiertoolError, match="--out"):
        hiertool.train_flat(data=home / "shapes", out="run", **QUICK)
    assert Run.open("run").manifest.id == Run.open(flat).manifest.id


def test_many_classes_are_grouped_without_a_dense_matrix():
    classes = np.arange(4000)
    similarity = csr_array((np.full(len(classes), 0.5), (classes, classes ^ 1)))  # each is like one neighbour
    tracemalloc.start()
    groups = learn.Dendrogram(similarity, "average").groups(len(classes) // 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted(map(sorted, groups)) == classes.reshape(-1, 2).tolist()
    assert peak < 4000**2  # less than a byte for each pair


def test_saved_validation_rows_do_not_grow_with_the_leaves():
    sizes = []
    for leaves in (500, 5000):
        tree, truth = Tree([(str(leaf),) for leaf in range(leaves)]), np.arange(100)
        saved = Validation.of(tree, [np.full((100, leaves), 1 / leaves)], truth, truth, np.ones(100)).to_arrays()
        sizes.append(sum(array.nbytes for array in saved.values()))
    assert sizes[0] == sizes[1]
