"""The vectorised metrics against slow plain ones, and calibration and back-off on simulated predictions."""

import numpy as np
import pytest
from helpers import random_tree
from hiclass import metrics as hiclass
from scipy.special import softmax

from hiertool import InputError
from hiertool.scoring import backoff, calibration, ranking
from hiertool.scoring.backoff import BackOff
from hiertool.scoring.intervals import accuracy_interval, paired_interval
from hiertool.scoring.metrics import Scored
from hiertool.scoring.ranking import Ranked
from hiertool.scoring.validation import Validation
from hiertool.tree import Tree


def shared(a, b):
    return next((n for n, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))


def distance(tree, a, b):
    above = a[: shared(a, b)]
    return max(len(leaf) - len(above) for leaf in tree.leaves if leaf[: len(above)] == above)


def simulate(tree, seed, images=60):
    """Calibrated by construction: each true leaf is drawn from its own distribution."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, 1.5, (images, len(tree.names)))[:, tree.leaf_to_ancestors].sum(axis=2)
    probabilities = softmax(scores, axis=1)
    return probabilities, (probabilities.cumsum(1) > rng.random((images, 1))).argmax(1)


def scored_on(tree, nodes, probabilities):
    return Scored(tree, nodes, Ranked.of(tree, [probabilities], count=20), np.full(len(nodes), np.nan))


def validated(tree, probabilities, truth, **options):
    return Validation.of(
        tree, [probabilities], truth, np.arange(len(truth)), np.full((len(truth), 2), np.nan), **options
    )


@pytest.mark.parametrize("seed", range(12))
def test_metrics_match_plain_references_on_ragged_trees(seed):
    tree = random_tree(seed, "abcd" if seed % 2 else None)
    probabilities, truth = simulate(tree, seed)
    scored = scored_on(tree, tree.leaf_to_node[truth], probabilities)
    summary, leaves = scored.summary(), tree.leaves
    true, ranked = (
        [leaves[leaf] for leaf in truth],
        [[leaves[leaf] for leaf in np.argsort(-row)] for row in probabilities],
    )
    pairs = [(row[0], path) for row, path in zip(ranked, true)]
    confidence = probabilities.max(1)
    bins = [[i for i, c in enumerate(confidence) if int(c * 15) == number] for number in range(15)]
    expected = {
        "accuracy": np.mean([a == b for a, b in pairs]),
        "macro_accuracy": np.mean([np.mean([a == b for a, b in pairs if b == leaf]) for leaf in set(true)]),
        "top5_accuracy": np.mean([path in row[:5] for row, path in zip(ranked, true)]),
        "mistake_severity": np.mean([distance(tree, a, b) for a, b in pairs if a != b]),
        "hierarchical_f1": 2 * sum(shared(a, b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs),
        "calibration_error": sum(abs(sum((pairs[i][0] == pairs[i][1]) - confidence[i] for i in b)) for b in bins)
        / len(pairs),
    }
    assert {key: summary[key] for key in expected} == pytest.approx(expected)
    at_5 = np.mean([distance(tree, a, path) for row, path in zip(ranked, true) for a in row[:5]])
    assert summary["distance_at_k"]["5"] == pytest.approx(at_5)
    by_level = [np.mean([a[:k] == b[:k] for a, b in pairs]) for k in range(1, tree.depth + 1)]
    assert [level["accuracy"] for level in summary["levels"]] == pytest.approx(by_level)
    for node, row in zip(tree.paths[1:], scored.node_rows()):
        under = [a[: len(node)] == node for a, b in pairs if b[: len(node)] == node]
        assert (row["images"], row["recall"]) == (len(under), pytest.approx(np.mean(under)) if under else None)
    matrix = np.array([[distance(tree, a, b) for a in leaves] for b in leaves])
    assert ranking.expected_distances(tree, probabilities) == pytest.approx(probabilities @ matrix)
    if not seed % 2:  # HiClass needs names that do not repeat
        said, real = (np.array([[*path, *[""] * (tree.depth - len(path))] for path in paths]) for paths in zip(*pairs))
        assert summary["hierarchical_precision"] == pytest.approx(hiclass.precision(real, said))
        assert summary["hierarchical_recall"] == pytest.approx(hiclass.recall(real, said))


def test_an_inner_label_is_scored_at_the_levels_that_it_has():
    tree = Tree(["xa", "xb", "yc"])
    summary = scored_on(tree, np.array([1, 1, 2]), np.eye(3)[[1, 2, 0]]).summary()
    assert [(level["images"], level["accuracy"]) for level in summary["levels"]] == [(3, 2 / 3), (1, 1.0)]


@pytest.mark.parametrize("target", [0.8, 0.95, 0.99])
def test_a_threshold_from_some_images_holds_on_others(target):
    tree = random_tree(3, paths=60)
    (seen, seen_truth), (new, new_truth) = simulate(tree, 1, 5000), simulate(tree, 2, 5000)
    threshold = validated(tree, seen, seen_truth).threshold(target, unseen=0)
    result = scored_on(tree, tree.leaf_to_node[new_truth], new).back_off(BackOff(threshold))
    assert result["accuracy"] == pytest.approx(target, abs=0.015)
    assert result["unknown"] + sum(level["share"] for level in result["levels"]) == pytest.approx(1)


def test_a_target_needs_enough_images():
    assert backoff.threshold_for(0.99, np.arange(99.0), np.empty(0), 0) == 98
    with pytest.raises(InputError, match="at least 99 validation images"):
        backoff.check_support(0.99, 98)


def test_calibration_finds_the_temperature_and_does_not_count_a_coarse_head_twice():
    tree = Tree([(group, name) for group in "abcd" for name in "xyz"])
    probabilities, truth = simulate(tree, 0, 6000)
    logits = [np.log(ranking.level_probabilities(tree, probabilities, 0)), 2 * np.log(probabilities)]
    fitted = calibration.calibrate(tree, [0, 1], logits, tree.leaf_to_node[truth])
    assert fitted.weights == pytest.approx((0, 0.5), abs=0.06)
    assert fitted.scales == pytest.approx((1, 0.5), abs=0.06)


def test_intervals_on_worked_examples():
    assert accuracy_interval(np.repeat([1.0, 0.0], [81, 182])) == pytest.approx([0.2553, 0.3662], abs=1e-4)
    won, lost = np.repeat([1.0, 0, 1], [9, 3, 88]), np.repeat([0.0, 1, 1], [9, 3, 88])
    half = 1.96 * np.sqrt((14 / 102 - (6 / 102) ** 2) / 102)
    assert paired_interval(won, lost) == pytest.approx([6 / 102 - half, 6 / 102 + half], abs=1e-4)
