"""Tree-CNN's grouping of classes: the similarity (Equation 1), the groups, and each branch's depth (Equation 2)."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hiertool.errors import InputError
from hiertool.tree.linkage import sparse_linkage
from hiertool.tree.tree import SEPARATOR, NamePath, Tree

MAX_CLASSES = 20_000
MAX_DENSE = 3000  # classes
KEPT_PER_CLASS = 256
Group = tuple[int, ...]
Similarity = Any  # (classes, classes): a NumPy array, or past MAX_DENSE classes a sparse one of SciPy's


@dataclass(frozen=True)
class ClassMeans:
    """Row i of the paper's P, a class's mean probabilities, as its largest entries: linear in the classes."""

    columns: np.ndarray  # (classes, kept)
    values: np.ndarray  # (classes, kept)
    elsewhere: np.ndarray  # (classes,): the whole row's sum off the diagonal

    @classmethod
    def of(cls, classes: int, chunks: Iterable[tuple[np.ndarray, np.ndarray]]) -> "ClassMeans":
        """From chunks of (each image's leaf, its probabilities), in order of leaf. A class with none gets zeros."""
        kept = min(classes, KEPT_PER_CLASS)
        means = cls(np.tile(np.arange(kept), (classes, 1)), np.zeros((classes, kept)), np.zeros(classes))
        current, total, count = -1, np.zeros(classes), 0
        for leaves, probabilities in chunks:
            for leaf in np.unique(leaves):
                if leaf != current:
                    current, total, count = leaf, np.zeros(classes), 0
                total += probabilities[leaves == leaf].sum(axis=0, dtype=np.float64)
                count += int((leaves == leaf).sum())
                means.columns[leaf] = np.argpartition(-total, kept - 1)[:kept]
                means.values[leaf] = total[means.columns[leaf]] / count
                means.elsewhere[leaf] = np.delete(total, leaf).sum() / count
        return means

    def similarity(self, kind: str) -> Similarity:
        """Equation 1, with a zero diagonal. `rescaled` first scales each row to sum 1 off the diagonal."""
        from scipy.sparse import csr_array

        classes, kept = self.values.shape
        if classes > MAX_CLASSES:
            raise InputError(f"Tree-CNN handles up to {MAX_CLASSES:,} classes, not {classes:,}. Use `train bcnn`.")
        values = np.where(self.columns == np.arange(classes)[:, None], 0, self.values).astype(np.float64)
        if kind == "rescaled":
            values /= np.where(self.elsewhere > 0, self.elsewhere, 1)[:, None]
        rows = csr_array((values.ravel(), self.columns.ravel(), np.arange(classes + 1) * kept), (classes, classes))
        similarity = (rows + rows.T) / 2
        similarity.data = similarity.data.clip(max=1)
        return similarity if classes > MAX_DENSE else similarity.toarray()


class Dendrogram:
    """The order in which classes merge as the threshold falls. Single linkage gives connected components."""

    def __init__(self, similarity: Similarity, linkage: str) -> None:
        from scipy.cluster import hierarchy
        from scipy.spatial.distance import squareform

        self.similarity = similarity
        self.classes = similarity.shape[0]
        # Negated, not subtracted from 1, so that a merge's height is exactly a similarity.
        if isinstance(similarity, np.ndarray):
            self.merges = hierarchy.linkage(-squareform(similarity, checks=False), linkage)
        else:
            self.merges = sparse_linkage(similarity, linkage)
        self.heights = -self.merges[:, 2]

    def count_at(self, threshold: float) -> int:
        if not 0 <= threshold <= 1:
            raise InputError(f"The threshold {threshold} is out of range. A similarity lies between 0 and 1.")
        return self.classes - int((self.heights > threshold).sum())

    def clusters(self, count: int) -> list[list[int]]:
        """The classes of each of `count` groups, in the order in which the dendrogram draws them."""
        classes = self.classes
        if not 1 <= count <= classes:
            raise InputError(f"--groups {count} is out of range. Use 1 to {classes}, the number of classes.")
        clusters = {leaf: [leaf] for leaf in range(classes)}
        for number, (a, b) in enumerate(self.merges[: classes - count, :2].astype(int).tolist(), classes):
            clusters[number] = clusters.pop(a)
            clusters[number] += clusters.pop(b)
        return list(clusters.values())

    def picture(self, side: int = 1000) -> np.ndarray:
        """The similarity in the dendrogram's order. Past `side` classes, a cell has the largest of a block."""
        from scipy.sparse import coo_array

        side, pairs = min(side, self.classes), coo_array(self.similarity)
        class_to_cell = np.argsort(self.clusters(1)[0]) * side // self.classes
        cells = np.zeros((side, side))
        np.maximum.at(cells, (class_to_cell[pairs.row], class_to_cell[pairs.col]), pairs.data)
        return cells

    def groups(self, count: int) -> list[Group]:
        return sorted(tuple(sorted(members)) for members in self.clusters(count))

    def groups_at(self, threshold: float) -> list[Group]:
        return self.groups(self.count_at(threshold))

    def spread_thresholds(self, count: int) -> list[float]:
        """Short thresholds between merge heights, evenly spread from one group to none of two."""
        edges = np.unique([0.0, *self.heights, 1.0])
        thresholds = []
        for gap in np.unique(np.linspace(0, len(edges) - 2, count).round().astype(int)):
            low, high = float(edges[gap]), float(edges[gap + 1])
            rounded = (round((low + high) / 2, digits) for digits in range(2, 17))
            thresholds.append(next((value for value in rounded if low <= value < high), low))
        return thresholds


def _sums_within(similarity: Similarity, group: Group) -> np.ndarray:
    """Each member's summed similarity to the others."""
    members = list(group)
    return similarity[members][:, members].sum(axis=1) if len(group) > 1 else np.zeros(1)


def retrained_layers(similarity: Similarity, group: Group, alpha: float, beta: float, low: int, high: int) -> int:
    """Equation 2, rounded up and held to low < layers <= high. The classifier counts as one."""
    layers = math.ceil(round(alpha * _sums_within(similarity, group).sum() + beta, 9))
    return min(max(layers, low + 1), high)


def class_names(tree: Tree) -> list[str]:
    """Each leaf's name, or its whole path where the name is not unique."""
    counts = Counter(path[-1] for path in tree.leaves)
    return [path[-1] if counts[path[-1]] == 1 else SEPARATOR.join(path) for path in tree.leaves]


def grouped_tree(classes: Tree, similarity: Similarity, partitions: Sequence[list[Group]]) -> Tree:
    """A tree with a level for each of the nested partitions. A group is named after its most central members."""
    names = class_names(classes)
    paths: list[NamePath] = [() for _ in names]
    for groups in sorted(partitions, key=len):
        for group in groups:
            central = np.argsort(-_sums_within(similarity, group), kind="stable")[:2]
            title = " + ".join(names[group[i]] for i in sorted(central))
            for leaf in group:
                paths[leaf] += (title + (f" + {len(group) - 2} more" if len(group) > 2 else ""),)
    levels = ["group"] if len(partitions) == 1 else [f"group{n}" for n in range(1, len(partitions) + 1)]
    return Tree(((*path, name) for path, name in zip(paths, names)), [*levels, "class"])


def sibling_groups(tree: Tree, class_to_leaf: np.ndarray) -> list[Group]:
    """The classes that share a parent in `tree`. A class directly under the root stands alone."""
    parent_to_classes: dict[int, list[int]] = {}
    for index, node in enumerate(tree.leaf_to_node[class_to_leaf].tolist()):
        parent_to_classes.setdefault(int(tree.parents[node]) or node, []).append(index)
    return sorted(map(tuple, parent_to_classes.values()))


def remark(groups: Sequence[Group]) -> str | None:
    """What a grouping at either extreme means."""
    if len(groups) == 1:
        return "All classes fall in one group: its branch is only a longer-trained trunk. A higher threshold splits it."
    if all(len(group) == 1 for group in groups):
        return "Every class stands alone: with no branches, Tree-CNN is just the trunk. A lower threshold groups some."
    return None
