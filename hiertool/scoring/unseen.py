"""Scoring the answers for images of classes that a run was never trained on."""

from dataclasses import dataclass, replace

import numpy as np

from hiertool.scoring.backoff import BackOff
from hiertool.scoring.metrics import Scored, mean
from hiertool.scoring.ranking import Ranked
from hiertool.scoring.validation import Validation
from hiertool.text.tables import Row
from hiertool.tree import Tree
from hiertool.tree.tree import ROOT

CURVE_POINTS = 60


@dataclass(frozen=True)
class Unseen:
    tree: Tree
    parents: np.ndarray  # for each image, the lowest node of the tree that is above its class; the root if none is
    ranked: Ranked
    familiarity: np.ndarray

    @classmethod
    def simulated(cls, validation: Validation) -> "Unseen":
        """The validation images, each with its own class hidden."""
        tree = validation.tree
        parents = tree.leaf_to_node[validation.truth]
        for _ in range(tree.depth):  # a node with no other leaf is hidden too
            parents = np.where(tree.leaf_counts[parents] == 1, tree.parents[parents], parents)
        return cls(tree, parents, Ranked.of(tree, validation.chunks(hide_truth=True)), validation.familiarity[:, 1])

    def summary(self, rule: BackOff) -> Row:
        """An answer is right if it is a true ancestor, or "unknown"."""
        tree, levels = self.tree, rule.levels(self.ranked.along, self.familiarity)
        answers = np.where(levels > 0, tree.leaf_to_ancestors[self.ranked.best, levels - 1], ROOT)
        above = np.where(levels > 0, tree.leaf_to_ancestors[tree.first_leaf[self.parents], levels - 1], ROOT)
        right = (answers == above) & (tree.depths[answers] <= tree.depths[self.parents])
        return {
            "images": len(levels),
            "accuracy": mean(right),
            "at_parent": mean((answers == self.parents) & (levels > 0)),
            "unknown": mean(levels == 0),
        }


def trade_off(known: Scored, unseen: Unseen, rule: BackOff) -> list[Row]:
    """As the threshold rises: the share of known images answered rightly at leaf level, and unseen ones' accuracy."""
    thresholds = np.quantile(known.ranked.along[:, -1], np.linspace(0, 1, CURVE_POINTS))
    points = []
    for threshold in np.unique([0.0, *thresholds]).tolist():
        at = replace(rule, threshold=threshold)
        reaches_leaf = at.levels(known.ranked.along, known.familiarity) == known.tree.depth
        points.append(
            {
                "threshold": threshold,
                "known_accuracy": mean(known.leaf_hits * reaches_leaf),
                "unseen_accuracy": unseen.summary(at)["accuracy"],
            }
        )
    return points
