"""Reading a distribution over leaves: sums up the tree, and the best leaves in order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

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
    if count == 1:
        return values.argmax(axis=1)[:, None]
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
class Ranked:
    """For each image: the best leaves in order, and the probabilities along the first one's path."""

    leaves: np.ndarray  # (images, places)
    along: np.ndarray  # (images, depth)

    @property
    def best(self) -> np.ndarray:
        return self.leaves[:, 0]

    @classmethod
    def of(cls, tree: Tree, chunks: Iterable[np.ndarray], rank: Ranking = "probability", count: int = 1) -> "Ranked":
        """From chunks of rows of probabilities."""
        leaves, along = [np.empty((0, min(count, tree.n_leaves)), np.int64)], [np.empty((0, tree.depth))]
        for probabilities in chunks:
            leaves.append(top(merits(tree, probabilities, rank), count))
            along.append(path_probabilities(tree, probabilities, leaves[-1][:, 0]))
        return cls(np.concatenate(leaves), np.concatenate(along))

    def __getitem__(self, rows: np.ndarray) -> "Ranked":
        return Ranked(self.leaves[rows], self.along[rows])

    def wrong(self, tree: Tree, truth: np.ndarray) -> np.ndarray:
        """(images, depth): whether the path has left that of the true leaf."""
        return tree.leaf_to_ancestors[self.best] != tree.leaf_to_ancestors[truth]
