"""The figures of an evaluation. An image counts wherever its label settles the matter, and is NaN elsewhere."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hiertool.scoring.backoff import BackOff
from hiertool.scoring.intervals import accuracy_interval
from hiertool.scoring.ranking import Ranked
from hiertool.text.tables import Row
from hiertool.tree import Tree

DISTANCE_KS = (1, 5, 20)
CALIBRATION_BINS = 15


def mean(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else None


def macro_mean(values: np.ndarray, classes: np.ndarray) -> float | None:
    known = ~np.isnan(values)
    counts = np.bincount(classes[known])
    return mean(np.bincount(classes[known], values[known])[counts > 0] / counts[counts > 0])


def hits(tree: Tree, nodes: np.ndarray, level: int, columns: np.ndarray) -> np.ndarray:
    """1 where the column is the label's at this level, else 0; NaN where the label stops above it."""
    own = tree.leaf_to_columns[tree.first_leaf[nodes], level]
    return np.where(tree.known_levels(nodes)[:, level], columns == own, np.nan)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


@dataclass(frozen=True)
class Scored:
    """A model's answers beside the labels. `heads` is each B-CNN head's own best column, (images, depth)."""

    tree: Tree
    nodes: np.ndarray
    ranked: Ranked
    familiarity: np.ndarray  # NaN where the run cannot tell
    heads: np.ndarray | None = None

    @cached_property
    def at_leaf(self) -> np.ndarray:
        return self.tree.is_leaf(self.nodes)

    @cached_property
    def truth(self) -> np.ndarray:
        """The true leaf where `at_leaf`; elsewhere some leaf under the label."""
        return self.tree.first_leaf[self.nodes]

    def level_hits(self, level: int) -> np.ndarray:
        return hits(self.tree, self.nodes, level, self.tree.leaf_to_columns[self.ranked.best, level])

    @cached_property
    def leaf_hits(self) -> np.ndarray:
        return self.level_hits(self.tree.depth - 1)

    @cached_property
    def distances(self) -> np.ndarray:
        """(images, places): from each ranked leaf to the true one."""
        columns = [self.tree.distance(leaves, self.truth) for leaves in self.ranked.leaves.T]
        return np.where(self.at_leaf[:, None], np.stack(columns, axis=1), np.nan)

    def _hierarchical(self) -> Row:
        tree, best, truth = self.tree, self.ranked.best[self.at_leaf], self.truth[self.at_leaf]
        shared = tree.depths[tree.common_ancestor(best, truth)].sum()
        said, true = tree.depths[tree.leaf_to_node[best]].sum(), tree.depths[tree.leaf_to_node[truth]].sum()
        return {
            "hierarchical_precision": _ratio(shared, said),
            "hierarchical_recall": _ratio(shared, true),
            "hierarchical_f1": _ratio(2 * shared, said + true),
        }

    def _calibration_error(self) -> float | None:
        confidence, right = self.ranked.along[self.at_leaf, -1], self.leaf_hits[self.at_leaf]
        bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        return _ratio(np.abs(np.bincount(bins, right - confidence)).sum(), len(right))

    def summary(self) -> Row:
        tree, distances = self.tree, self.distances
        levels: list[Row] = []
        for level, name in enumerate(tree.levels):
            right = self.level_hits(level)
            levels.append({"name": name, "accuracy": mean(right), "images": int((~np.isnan(right)).sum())})
            if self.heads is not None:
                levels[-1]["head_accuracy"] = mean(hits(tree, self.nodes, level, self.heads[:, level]))
        summary = {
            "accuracy": mean(self.leaf_hits),
            "macro_accuracy": macro_mean(self.leaf_hits, self.truth),
            "top5_accuracy": mean((distances[self.at_leaf, :5] == 0).any(axis=1)),
            "mistake_severity": mean(distances[self.leaf_hits == 0, 0]),
            "distance_at_k": {str(k): mean(distances[:, :k]) for k in DISTANCE_KS},
            **self._hierarchical(),
            "calibration_error": self._calibration_error(),
            "levels": levels,
        }
        if self.heads is not None:
            summary["head_consistency"] = mean((tree.leaf_to_columns[self.heads[:, -1]] == self.heads).all(axis=1))
        return summary

    def back_off(self, rule: BackOff) -> Row:
        """What backing off gives, on the images labelled to a leaf. "Unknown" is never wrong."""
        levels = rule.levels(self.ranked.along, self.familiarity)[self.at_leaf]
        right_levels = (~self.ranked.wrong(self.tree, self.truth)).sum(axis=1)[self.at_leaf]
        return {
            "threshold": max(0.0, rule.threshold),
            "accuracy": mean(levels <= right_levels),
            "accuracy_interval": accuracy_interval((levels <= right_levels).astype(float)),
            "unknown": mean(levels == 0),
            "at_leaf": mean(levels >= self.tree.depths[self.tree.leaf_to_node[self.ranked.best[self.at_leaf]]]),
            "levels": [{"name": name, "share": mean(levels == k)} for k, name in enumerate(self.tree.levels, 1)],
        }

    def untested_classes(self) -> list[str]:
        """The leaves that no image here is labelled with."""
        return [self.tree.text(node) for node in np.setdiff1d(self.tree.leaf_to_node, self.nodes)]

    def node_rows(self) -> list[Row]:
        """For each node but the root. An image counts for a node when its label says whether it lies under it."""
        tree = self.tree
        counts = np.zeros((3, len(tree.names)), np.int64)
        for level in range(tree.depth):
            right = self.level_hits(level)
            true, said = tree.leaf_to_ancestors[self.truth, level], tree.leaf_to_ancestors[self.ranked.best, level]
            own = tree.depths == level + 1  # not again where a leaf is carried down
            for count, nodes in zip(counts, (true[~np.isnan(right)], said[~np.isnan(right)], true[right == 1])):
                count += np.bincount(nodes, minlength=len(tree.names)) * own
        return [
            {
                "node": tree.text(node),
                "level": tree.levels[tree.depths[node] - 1],
                "images": images,
                "precision": _ratio(right, said),
                "recall": _ratio(right, images),
                "f1": _ratio(2 * right, images + said),
            }
            for node, (images, said, right) in enumerate(counts.T.tolist()[1:], 1)
        ]

    def confusions(self) -> np.ndarray:
        """(pairs, 3): true leaf, answered leaf and count, for the pairs that occur."""
        pairs = np.stack([self.truth, self.ranked.best], axis=1)[self.at_leaf]
        return np.column_stack(np.unique(pairs, axis=0, return_counts=True))

    def class_rows(self) -> list[Row]:
        tree, rows, confusions = self.tree, self.node_rows(), self.confusions()
        by_count = confusions[np.argsort(confusions[:, 2], kind="stable")].tolist()
        leaf_to_rival = {true: tree.text(tree.leaf_to_node[said]) for true, said, _ in by_count if true != said}
        return [
            {
                "class": rows[node - 1]["node"],
                "images": rows[node - 1]["images"],
                "accuracy": rows[node - 1]["recall"],
                "precision": rows[node - 1]["precision"],
                "f1": rows[node - 1]["f1"],
                "mistaken_for": leaf_to_rival.get(leaf),
            }
            for leaf, node in enumerate(tree.leaf_to_node.tolist())
        ]
