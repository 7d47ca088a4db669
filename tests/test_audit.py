"""The audit and the order of review, on made embeddings."""

import tracemalloc

import numpy as np
import pytest

from hiertool.scoring.audit import judge
from hiertool.scoring.order import review_order
from hiertool.training.heads import out_of_fold
from hiertool.tree import Tree

TREE = Tree([(family, f"{family}{number}") for family in "abc" for number in range(3)])
NODE = {name: node for node, name in enumerate(TREE.names)}


@pytest.fixture
def made():
    """Embeddings and labels of 30 images a leaf, and each leaf's centre. Siblings lie near each other."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(3, 64)).repeat(3, axis=0) + 0.5 * rng.normal(size=(9, 64))
    leaves = np.arange(9).repeat(30)
    return centres[leaves] + 0.4 * rng.normal(size=(270, 64)), TREE.leaf_to_node[leaves], centres


def audit(embeddings, nodes, tree=TREE, folds=None):
    folds = np.arange(len(nodes)) % 5 if folds is None else folds
    return judge(tree, nodes, out_of_fold(embeddings, nodes, tree, folds))


def test_wrong_labels_at_any_node_come_first_with_their_true_leaves(made):
    embeddings, truth, _ = made
    nodes = np.where(np.arange(270) % 3 == 0, TREE.parents[truth], truth)
    nodes[[1, 40, 100]] = NODE["a1"], NODE["c2"], NODE["a"]
    found = audit(embeddings, nodes)
    assert set(found.order[:3]) == set(np.flatnonzero(found.doubted)) == {1, 40, 100}
    assert (found.suggestions == truth).all() and not found.unusual.any()


def test_an_ancestor_is_suggested_where_siblings_look_alike(made):
    embeddings, nodes, centres = made
    embeddings[:90] = centres[0] + 0.4 * np.random.default_rng(1).normal(size=(90, 64))
    nodes[0] = NODE["c0"]
    found = audit(embeddings, nodes)
    assert found.order[0] == 0 and found.suggestions[0] == NODE["a"] and found.probabilities[0] > 0.9


def test_copies_in_one_fold_do_not_vouch_for_each_other(made):
    embeddings, nodes, _ = made
    folds = np.arange(270) % 5
    embeddings[:8], nodes[:8], folds[:8] = embeddings[0], NODE["a1"], 0
    assert set(audit(embeddings, nodes, folds=folds).order[:8]) == set(range(8))


def test_a_class_of_one_image_is_judged_at_its_parent(made):
    embeddings, nodes, _ = made
    rows = np.r_[0, 30:270]
    found = audit(embeddings[rows], nodes[rows])
    assert not found.doubted.any() and np.flatnonzero(~found.checked).tolist() == [0]
    embeddings[0] = embeddings[-1]
    assert audit(embeddings[rows], nodes[rows]).doubted[0]


def test_an_only_child_is_not_suggested_where_its_parent_is_a_label(made):
    tree = Tree([("bird", "gull"), ("fish",)])
    nodes = np.r_[3, np.full(29, 1), np.full(30, 2), np.full(30, 3)]
    assert audit(made[0][np.r_[:60, 240:270]], nodes, tree).suggestions[0] == 1


def test_a_stray_picture_is_unusual(made):
    embeddings, nodes, centres = made
    stray = np.linalg.svd(centres)[2][-1]  # at right angles to every class
    embeddings[7] = embeddings.mean(axis=0) + 8 * stray
    found = audit(embeddings, nodes)
    assert np.flatnonzero(found.unusual).tolist() == [7] and found.order[0] == 7 and found.suggestions[7] == 0


@pytest.mark.parametrize("rows", [[0], [0, 30], [0, 0, 0, 0], [0, 1, 30, 31]])
def test_tiny_sets_doubt_nothing(made, rows):
    found = audit(made[0][rows], made[1][rows])
    assert np.isfinite(found.doubts).all() and not found.doubted.any()


def test_thousands_of_classes_need_no_array_of_images_by_leaves():
    rng = np.random.default_rng(0)
    tree = Tree([(str(leaf // 10), str(leaf)) for leaf in range(4000)])
    leaves = np.arange(4000).repeat(3)
    embeddings = rng.normal(size=(4000, 32))[leaves] + 0.1 * rng.normal(size=(12000, 32))
    leaves[0] = 2000
    tracemalloc.start()
    found = audit(embeddings, tree.leaf_to_node[leaves], tree)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.doubted[0] and found.doubted.sum() < 5 and peak < 12000 * 4000 * 4


def test_the_order_of_review_takes_the_doubtful_and_spreads_over_them(made):
    embeddings, nodes, _ = made
    doubts = np.select([nodes == NODE["a0"], nodes == NODE["b0"], nodes == NODE["c0"]], [1.0, 0.9, 0.8], 0.01)
    order = review_order(embeddings, doubts, 1000)
    assert sorted(order) == list(range(270))
    assert set(nodes[order[:3]]) == {NODE["a0"], NODE["b0"], NODE["c0"]} and doubts[order[:90]].min() == 0.8
    assert review_order(embeddings[:1], doubts[:1], 5).tolist() == [0]
