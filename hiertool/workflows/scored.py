"""A run's answers on a set of images: what `eval`, `report` and `compare` share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hiertool.config.settings import Hardware
from hiertool.console import notice
from hiertool.errors import InputError
from hiertool.files import PathLike
from hiertool.runs import Images, Run
from hiertool.runs.folder import VALIDATION
from hiertool.runs.images import SPLITS
from hiertool.scoring import answers
from hiertool.scoring.answers import Paths, Ranking
from hiertool.scoring.metrics import DISTANCE_KS, Scored
from hiertool.tree import Tree
from hiertool.tree.labels import match_leaves, translate
from hiertool.tree.tree import ROOT
from hiertool.workflows.inputs import labelled_for, saved_images


def _from_other_data(run: Run, data: PathLike, split: str) -> Images:
    inputs = labelled_for(run, data)
    images, own = inputs.images(), run.usage

    def among(*splits: str) -> np.ndarray:
        return np.isin(images.fingerprints, own.of(*splits))

    given = images.splits == split
    if split != "test":
        return images[given if given.any() else among(split)]
    used = among("train", "val")
    if len(groups := np.array(inputs.listing.groups)):
        used |= np.isin(groups, groups[used]) & (groups != "") & ~given
    used &= ~among("test")
    chosen = given if given.any() else np.ones(len(images), bool)
    if (chosen & used).any():
        notice(f"Leaving out {(chosen & used).sum():,} images that the run trained or validated on, or on their group")
    return images[chosen & ~used]


def select(run: Run, data: PathLike | None, split: str) -> Images:
    """The images to score, labelled with the nodes of the trunk's tree."""
    if split not in SPLITS:
        raise InputError(f"--split is '{split}'. Choose from {', '.join(SPLITS)}.")
    images = saved_images(run, split) if data is None else _from_other_data(run, data, split)
    if not len(images):
        raise InputError(f"There are no {split} images for {run.path}. Choose another --split, or pass other --data.")
    return images


@dataclass(frozen=True)
class Result:
    images: Images
    scored: Scored
    unreadable: int


class _Columns:
    """A large array with its columns reordered, a chunk at a time."""

    def __init__(self, array: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        self.array, self.rows, self.columns = array, rows, columns

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.array[self.rows[rows]][:, self.columns]


def leaf_order(run: Run, tree: Tree) -> np.ndarray:
    """For each leaf of `tree`, its column in the run's probabilities."""
    if tree == run.tree:
        return np.arange(tree.n_leaves)
    return match_leaves(run.tree, tree)[1].argsort()


def score(
    run: Run, images: Images, hardware: Hardware, tree: Tree, rank: Ranking = "probability", labels: Tree | None = None
) -> Result:
    """Score against `tree`. `labels` is the tree that the images are labelled in, if not the run's trunk's."""
    from hiertool.data.store import Decoded
    from hiertool.engine.device import choose
    from hiertool.methods.classifier import predictions

    labels, columns = labels or run.trunk.tree, leaf_order(run, tree)
    device = choose(hardware)
    decoded = Decoded.of(images, run.manifest.preprocessing)
    nodes = decoded.images.nodes
    if labels != tree:
        nodes = translate(nodes, labels, tree, match_leaves(labels, tree)[1])
    if not len(rows := np.flatnonzero(nodes != ROOT)):
        raise InputError(f"None of the {len(images)} images to score can be read. If they have moved, pass --data.")
    outputs = predictions(run, decoded, device)
    probabilities: Any = _Columns(outputs["probabilities"], rows, columns)
    heads = outputs["heads"][rows] if run.manifest.method == "bcnn" and tree == run.tree else None
    scored = Scored(tree, nodes[rows], Paths.of(tree, probabilities, rank, max(DISTANCE_KS)), heads)
    return Result(decoded.images[rows], scored, len(images) - len(decoded.images))


@dataclass(frozen=True)
class Validation:
    """The predictions saved with a run, for the validation images whose leaf is known."""

    tree: Tree
    probabilities: np.ndarray
    truth: np.ndarray

    @classmethod
    def of(cls, run: Run, tree: Tree | None = None) -> "Validation":
        tree, saved = tree or run.tree, run.arrays(VALIDATION)
        if not saved:
            return cls(tree, np.empty((0, tree.n_leaves)), np.empty(0, np.int64))
        known, columns = run.tree.leaf_counts[saved["nodes"]] == 1, leaf_order(run, tree)
        truth = columns.argsort()[run.tree.first_leaf[saved["nodes"][known]]]
        return cls(tree, saved["probabilities"][known][:, columns], truth)

    @classmethod
    def of_head(cls, run: Run, level: int) -> "Validation":
        """For a B-CNN's coarse head alone, whose columns are the leaves of the tree cut at its level."""
        tree, saved = run.tree.down_to(level), run.arrays(VALIDATION)
        if not saved:
            return cls(tree, np.empty((0, tree.n_leaves)), np.empty(0, np.int64))
        start, stop = run.tree.column_ranges(saved["nodes"])[:, level].T
        return cls(tree, saved[f"head{level}"][stop - start == 1], start[stop - start == 1])

    def under(self, node: int) -> "Validation":
        start, stop = self.tree.leaf_ranges(np.array(node))
        inside = (self.truth >= start) & (self.truth < stop)
        return Validation(
            self.tree, answers.restricted(self.tree, self.probabilities[inside], node), self.truth[inside]
        )

    def threshold(self, target: float, rank: Ranking = "probability", levels: slice = slice(None)) -> float:
        """For answers that may come from these `levels`."""
        answers.check_support(target, len(self.truth))
        paths = Paths.of(self.tree, self.probabilities, rank)
        return answers.threshold_for(
            target, paths.probabilities[:, levels], paths.wrong(self.tree, self.truth)[:, levels]
        )
