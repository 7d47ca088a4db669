"""A run's predictions on images that it did not learn from, kept so that any threshold can be set later."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

from hiertool.scoring import backoff
from hiertool.scoring.backoff import MIN_FAMILIARITY
from hiertool.scoring.ranking import Ranked, Ranking, restricted, row_chunks
from hiertool.tree import Tree

KEPT_LEAVES = 48  # for each image; the others share what is left evenly
# A model that has learned a class has learned to keep it from its siblings, so hiding the class leaves it less sure
# than one that never saw it. This factor on the remaining logits makes up for that; docs/defaults.md has the trial.
HIDDEN_SHARPNESS = 1.25


def _prefix(level: int | None) -> str:
    return "" if level is None else f"head{level}."


@dataclass(frozen=True)
class Validation:
    """A row for each image whose leaf is known. Its size grows with the images alone, whatever the tree."""

    tree: Tree
    ids: np.ndarray
    truth: np.ndarray  # the true leaf
    leaves: np.ndarray  # (images, kept): the likeliest, and always the true one
    shares: np.ndarray  # (images, kept): their probabilities
    rest: np.ndarray  # the probability of each other leaf
    familiarity: np.ndarray  # (images, 2): as it is, and with the image's own class hidden; NaN if it is not known
    only: int | None = None  # a node that the images are known to lie under

    @classmethod
    def of(
        cls,
        tree: Tree,
        chunks: Iterable[np.ndarray],
        truth: np.ndarray,
        ids: np.ndarray,
        familiarity: np.ndarray,
        kept: int = KEPT_LEAVES,
    ) -> "Validation":
        """From chunks of rows of probabilities. Rows whose `truth` is -1 are left out."""
        kept = min(kept, tree.n_leaves)
        leaves, shares = np.zeros((len(truth), kept), np.int32), np.zeros((len(truth), kept), np.float32)
        rest, done = np.zeros(len(truth), np.float32), 0
        for probabilities in chunks:
            rows = slice(done, done + len(probabilities))
            done = rows.stop
            others = np.array(probabilities, np.float32)
            np.put_along_axis(others, truth[rows, None], np.inf, axis=1)
            leaves[rows] = np.argpartition(-others, kept - 1, axis=1)[:, :kept]
            shares[rows] = np.take_along_axis(probabilities, leaves[rows], axis=1)
            np.put_along_axis(others, leaves[rows], 0, axis=1)
            rest[rows] = others.sum(axis=1) / max(1, tree.n_leaves - kept)
        return cls(tree, ids, truth, leaves, shares, rest, familiarity.astype(np.float32))[truth >= 0]

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def to_arrays(self, level: int | None = None) -> dict[str, np.ndarray]:
        return {_prefix(level) + name: array for name, array in self._arrays().items()}

    @classmethod
    def from_arrays(cls, saved: Mapping[str, np.ndarray], tree: Tree, level: int | None) -> "Validation":
        """With a `level`, those of its head alone, whose columns are the leaves of the tree cut there."""
        cut = tree if level is None else tree.down_to(level)
        if "truth" in saved:
            names = ("ids", "truth", "leaves", "shares", "rest", "familiarity")
            ids, truth, leaves, shares, rest, familiarity = (saved[_prefix(level) + name] for name in names)
            return cls(cut, ids, truth, leaves, shares, rest, familiarity)
        # Format 1 kept every probability. A run with no validation keeps nothing.
        nodes = saved.get("nodes", np.empty(0, np.int64))
        chunks = [saved["probabilities" if level is None else f"head{level}"]] if len(nodes) else []
        truth = true_columns(tree, nodes, tree.depth - 1 if level is None else level)
        return cls.of(
            cut, chunks, truth, np.zeros(len(nodes), np.uint64), np.full((len(nodes), 2), np.nan), cut.n_leaves
        )

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: np.ndarray) -> "Validation":
        return replace(self, **{name: array[rows] for name, array in self._arrays().items()})  # type: ignore[arg-type]

    def in_tree(self, tree: Tree, leaf_to_leaf: np.ndarray) -> "Validation":
        """For another tree over the same classes."""
        return replace(self, tree=tree, truth=leaf_to_leaf[self.truth], leaves=leaf_to_leaf[self.leaves])

    def under(self, node: int) -> "Validation":
        start, stop = self.tree.leaf_ranges(np.array(node))
        return replace(self, only=node)[(self.truth >= start) & (self.truth < stop)]

    def chunks(self, *, hide_truth: bool = False) -> Iterator[np.ndarray]:
        """Whole distributions. With the true leaf hidden, one is what a model that never knew that class would say."""
        for rows in row_chunks(len(self), self.tree.n_leaves):
            probabilities = np.repeat(self.rest[rows, None].astype(float), self.tree.n_leaves, axis=1)
            np.put_along_axis(probabilities, self.leaves[rows], self.shares[rows], axis=1)
            probabilities += 1e-45
            if hide_truth:
                np.put_along_axis(probabilities, self.truth[rows, None], 0, axis=1)
                probabilities **= HIDDEN_SHARPNESS
            yield restricted(self.tree, probabilities, self.only or 0)

    @property
    def accuracy(self) -> float | None:
        best = np.take_along_axis(self.leaves, self.shares.argmax(axis=1)[:, None], axis=1)[:, 0]
        return float((best == self.truth).mean()) if len(self) else None

    @property
    def can_hide(self) -> bool:
        """With one of two classes hidden, the other gets all the probability, which shows nothing."""
        return self.tree.leaf_counts[self.only or 0] > 2

    def needs(self, rank: Ranking, levels: slice, *, hide_truth: bool, checks_familiarity: bool) -> np.ndarray:
        """For each image, the threshold from which it is answered rightly: the probability of its first wrong node."""
        ranked = Ranked.of(self.tree, self.chunks(hide_truth=hide_truth), rank)
        needs = (ranked.along * ranked.wrong(self.tree, self.truth))[:, levels].max(axis=1)
        if checks_familiarity:
            needs[self.familiarity[:, int(hide_truth)] < MIN_FAMILIARITY] = 0
        return needs

    def threshold(
        self, target: float, unseen: float, rank: Ranking = "probability", levels: slice = slice(None)
    ) -> float:
        """For answers that may come from these `levels`, when a share `unseen` of the images is of unseen classes."""
        backoff.check_support(target, len(self))
        known = self.needs(rank, levels, hide_truth=False, checks_familiarity=unseen > 0)
        if not unseen or not self.can_hide:
            return backoff.threshold_for(target, known, np.empty(0), 0)
        hidden = self.needs(rank, levels, hide_truth=True, checks_familiarity=True)
        return backoff.threshold_for(target, known, hidden, unseen)


def true_columns(tree: Tree, nodes: np.ndarray, level: int) -> np.ndarray:
    """Each label's column at a level, or -1 where the label stops above it."""
    return np.where(tree.known_levels(nodes)[:, level], tree.leaf_to_columns[tree.first_leaf[nodes], level], -1)
