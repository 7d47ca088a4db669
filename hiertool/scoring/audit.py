"""Judging labels by out-of-fold predictions: how doubtful each is, what to suggest, and which pictures are strays."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hiertool.scoring.ranking import path_probabilities, top
from hiertool.tree import Tree
from hiertool.tree.tree import ROOT

WRONG_SHARE = 0.05  # of labels, as expected before any picture is looked at
DOUBTED = 0.5  # above this, a label is more likely wrong than right
SURE = 0.7  # a suggestion is the deepest node that is at least this probable
GUESSES = 3


@dataclass(frozen=True)
class Opinions:
    """What a head makes of some images that it never saw."""

    rows: np.ndarray
    probabilities: np.ndarray  # (images, leaves)
    judged_nodes: np.ndarray  # each label, or if the head knew no image of it, its lowest ancestor that it knew
    closeness: np.ndarray  # a cosine to the most alike of what the head knew


def images_under(tree: Tree, nodes: np.ndarray) -> np.ndarray:
    """For each node, how many of these labels are at or under it."""
    counts = np.bincount(nodes, minlength=len(tree.names))
    for depth in range(tree.depth, 0, -1):
        np.add.at(counts, tree.parents[tree.depths == depth], counts[tree.depths == depth])
    return counts


class LabelNoise:
    """How labels go wrong: half to a close relative and half to any class, to each as often as it is used."""

    def __init__(self, tree: Tree, nodes: np.ndarray) -> None:
        self.tree = tree
        self.counts = images_under(tree, nodes)
        self.families = np.full(len(tree.names), ROOT)  # each node's lowest ancestor that has other leaves too
        for node, parent in enumerate(tree.parents[1:].tolist(), 1):
            is_only_child = tree.leaf_counts[parent] == tree.leaf_counts[node]
            self.families[node] = self.families[parent] if is_only_child else parent

    def holds(self, nodes: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """(nodes, leaves): whether the leaf is under the node."""
        ranges = self.tree.leaf_ranges(nodes)
        return (leaves >= ranges[:, :1]) & (leaves < ranges[:, 1:])

    def chances(self, nodes: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """(nodes, leaves): the chance that a picture of the leaf gets the label."""
        families, counts = self.families[nodes], self.counts[nodes, None]
        from_relative = self.holds(families, leaves) * counts / self.counts[families, None]
        wrong = WRONG_SHARE / 2 * (from_relative + counts / self.counts[ROOT])
        return np.where(self.holds(nodes, leaves), 1 - WRONG_SHARE, wrong).astype(np.float32)

    def judged_nodes(self, nodes: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """Each node's lowest ancestor, itself included, that has one of these sorted leaves under it."""
        for _ in range(self.tree.depth):
            start, stop = np.searchsorted(leaves, self.tree.leaf_ranges(nodes)).T
            nodes = np.where(start == stop, self.tree.parents[nodes], nodes)
        return nodes


@dataclass(frozen=True)
class Audit:
    """Arrays with a row for each image."""

    doubts: np.ndarray  # the probability that the label is wrong
    suggestions: np.ndarray  # nodes; the root where no node is sure
    probabilities: np.ndarray  # of the suggestions; 0 for none
    guesses: np.ndarray  # (images, GUESSES): the likeliest leaves' nodes
    guess_probabilities: np.ndarray
    checked: np.ndarray  # whether the other folds had an image of the label itself
    unusual: np.ndarray  # whether the picture looks like nothing else in the set

    @property
    def doubted(self) -> np.ndarray:
        return self.doubts > DOUBTED

    @property
    def order(self) -> np.ndarray:
        """The worst first: doubted labels, then unusual pictures, then the rest."""
        return np.lexsort((-self.doubts, ~(self.doubted | self.unusual)))


def _unusual(closeness: np.ndarray) -> np.ndarray:
    """Those below Tukey's fence, which is held to between 30% and 45% of the median. NaN is never unusual."""
    if np.isnan(closeness).all():
        return np.zeros(len(closeness), bool)
    low, median, high = np.nanquantile(closeness, [0.25, 0.5, 0.75])
    return closeness < np.clip(low - 1.5 * (high - low), 0.3 * median, 0.45 * median)


def judge(tree: Tree, nodes: np.ndarray, opinions: Iterable[Opinions]) -> Audit:
    """Weigh each label in `nodes` against the opinions. An image that has none is neither checked nor doubted."""
    noise, leaves, count = LabelNoise(tree, nodes), np.arange(tree.n_leaves), len(nodes)
    doubts, probabilities, closeness = np.zeros(count), np.zeros(count), np.full(count, np.nan)
    suggestions, checked = np.full(count, ROOT), np.zeros(count, bool)
    guesses = np.full((count, min(GUESSES, tree.n_leaves)), ROOT)
    guess_probabilities = np.zeros(guesses.shape)
    for part in opinions:
        rows = part.rows
        joint = part.probabilities * noise.chances(part.judged_nodes, leaves).astype(float)
        doubts[rows] = np.where(noise.holds(part.judged_nodes, leaves), 0, joint).sum(axis=1) / joint.sum(axis=1)
        checked[rows], closeness[rows] = part.judged_nodes == nodes[rows], part.closeness
        best = top(part.probabilities, GUESSES)
        guesses[rows] = tree.leaf_to_node[best]
        guess_probabilities[rows] = np.take_along_axis(part.probabilities, best, axis=1)
        along = path_probabilities(tree, part.probabilities, best[:, 0])
        depths = (along >= SURE).sum(axis=1)
        suggestions[rows] = np.where(depths > 0, tree.leaf_to_ancestors[best[:, 0], depths - 1], ROOT)
        probabilities[rows] = np.where(depths > 0, along[np.arange(len(rows)), depths - 1], 0)

    # An only child has all of its parent's probability. Where the parent is a label too, that shows nothing.
    labelled = set(nodes.tolist())
    node_to_suggestion = np.arange(len(tree.names))
    for node, parent in enumerate(tree.parents[1:].tolist(), 1):
        if tree.leaf_counts[parent] == 1 and node_to_suggestion[parent] in labelled:
            node_to_suggestion[node] = node_to_suggestion[parent]
    # A head must give a stray some class, so its probabilities there say little.
    unusual = _unusual(closeness)
    suggestions = np.where(unusual, ROOT, node_to_suggestion[suggestions])
    probabilities[unusual] = 0
    return Audit(doubts, suggestions, probabilities, guesses, guess_probabilities, checked, unusual)
