"""Reading a distribution over leaves: sums up the tree, rankings, and backing off to a target accuracy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from hiertool.errors import InputError
from hiertool.tree import Tree

CHUNK_VALUES = 2_000_000
Ranking = Literal["probability", "distance"]


def row_chunks(rows: int, width: int) -> Iterator[slice]:
    """Slices small enough that working on one takes bounded memory."""
    size = max(1, CHUNK_VALUES // width)
    return (slice(start, start + size) for start in range(0, rows, size))


def level_probabilities(tree: Tree, probabilities: np.ndarray, level: int) -> np.ndarray:
    """(images, columns): a node's probability is the sum of its leaves'."""
    return np.add.reduceat(probabilities, tree.first_leaf[tree.level_nodes(level)], axis=1)


def path_probabilities(tree: Tree, probabilities: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """(images, depth): the probability of each image's leaf's node at every level. It never rises along a row."""
    sums = np.pad(probabilities.cumsum(axis=1, dtype=float), ((0, 0), (1, 0)))
    start, stop = np.moveaxis(tree.leaf_ranges(tree.leaf_to_ancestors[leaves]), -1, 0)
    return (np.take_along_axis(sums, stop, 1) - np.take_along_axis(sums, start, 1)) / sums[:, -1:]


def expected_distances(tree: Tree, probabilities: np.ndarray) -> np.ndarray:
    """(images, leaves): the mean tree distance to the truth, were that leaf the answer."""
    distances = np.full(probabilities.shape, float(tree.depth))
    for level in range(tree.depth):
        nodes = tree.level_nodes(level)
        drop = (tree.heights[tree.parents[nodes]] - tree.heights[nodes]) * (tree.depths[nodes] == level + 1)
        distances -= (level_probabilities(tree, probabilities, level) * drop)[:, tree.leaf_to_columns[:, level]]
    return distances


def merits(tree: Tree, probabilities: np.ndarray, rank: Ranking) -> np.ndarray:
    """(images, leaves), higher for a better answer."""
    return -expected_distances(tree, probabilities) if rank == "distance" else probabilities


def top(values: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's `count` highest values, best first. The first is always `argmax`."""
    count = min(count, values.shape[1])
    values = values.astype(float)
    np.put_along_axis(values, values.argmax(axis=1)[:, None], np.inf, axis=1)
    best = np.sort(np.argpartition(-values, count - 1, axis=1)[:, :count], axis=1)
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(values, best, 1), axis=1, kind="stable"), 1)


def restricted(tree: Tree, probabilities: np.ndarray, node: int) -> np.ndarray:
    """The distribution, given that the truth lies under `node`."""
    inside = slice(*tree.leaf_ranges(np.array(node)))
    kept = np.zeros(probabilities.shape)
    kept[:, inside] = probabilities[:, inside].astype(float) + 1e-300
    return kept / kept.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Paths:
    """For each image: the best leaves in order, and the probabilities along the first one's path."""

    ranked: np.ndarray
    probabilities: np.ndarray

    @property
    def best(self) -> np.ndarray:
        return self.ranked[:, 0]

    @classmethod
    def of(cls, tree: Tree, probabilities: np.ndarray, rank: Ranking = "probability", count: int = 1) -> "Paths":
        ranked, along = [], []
        for rows in row_chunks(len(probabilities), tree.n_leaves):
            ranked.append(top(merits(tree, probabilities[rows], rank), count))
            along.append(path_probabilities(tree, probabilities[rows], ranked[-1][:, 0]))
        return cls(np.concatenate(ranked), np.concatenate(along))

    def wrong(self, tree: Tree, truth: np.ndarray) -> np.ndarray:
        """(images, depth): whether the path has left that of the true leaf."""
        return tree.leaf_to_ancestors[self.best] != tree.leaf_to_ancestors[truth]


def check_support(target: float, images: int) -> int:
    """The rank of the conformal quantile, if there are enough images to have one."""
    if not 0 < target < 1:
        raise InputError(f"--target-accuracy {target} is out of range. Give a share between 0 and 1, such as 0.95.")
    share = Fraction(str(target))
    if (rank := math.ceil((images + 1) * share)) > images:
        raise InputError(
            f"--target-accuracy {target} needs at least {math.ceil(share / (1 - share))} validation images labelled "
            f"to a leaf, and there are {images}. Lower the target, or train with a larger --val-fraction."
        )
    return rank


def threshold_for(target: float, along: np.ndarray, wrong: np.ndarray) -> float:
    """The lowest threshold that keeps a share `target` of answers right, when an answer's probability must exceed it.

    An image is answered rightly exactly when the threshold reaches the probability of its first wrong node.
    """
    rank = check_support(target, len(along))
    return float(np.sort((along * wrong).max(axis=1))[rank - 1])


def answered_levels(along: np.ndarray, threshold: float) -> np.ndarray:
    """How many levels of each path stand. 0 is "unknown"."""
    return (along > threshold).sum(axis=1)
