"""A run's answers on a set of images: what `eval`, `report` and `compare` share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hiertool.config.settings import Data, Hardware
from hiertool.console import notice
from hiertool.data import near, preparing, splits
from hiertool.data.sources import Source
from hiertool.data.table import SPLITS, ImageTable
from hiertool.errors import InputError, some
from hiertool.methods import method_of
from hiertool.runs import Run
from hiertool.runs.folder import FOLDS, OTHER_CLASSES
from hiertool.scoring.metrics import DISTANCE_KS, Scored
from hiertool.scoring.ranking import Ranked, Ranking, row_chunks
from hiertool.scoring.unseen import Unseen
from hiertool.scoring.validation import Validation
from hiertool.tree import NamePath, Tree
from hiertool.tree.labels import Labels, match_leaves, translate
from hiertool.tree.tree import ROOT, SEPARATOR


@dataclass(frozen=True)
class Selection:
    """The images to score. Those in `images` are labelled with the nodes of the trunk's tree."""

    images: ImageTable
    unreadable: int
    unseen: ImageTable | None = None  # those whose label, as typed, is not in that tree


def _own_images(run: Run, split: str) -> Selection:
    saved = run.images.part(split)
    found = preparing.found_again(saved, run.recipe, run.trunk.tree)
    if len(lost := saved[~np.isin(saved.ids, found.ids)]):
        notice(f"Left out {len(lost):,} images that have changed or gone since training: {some(lost.paths, 3)}")
    images = preparing.prepared(found, run.manifest.preprocessing.value_range, link=False)
    return Selection(images, len(saved) - len(images))


def _fair_rows(run: Run, images: ImageTable, split: str, is_given: bool) -> np.ndarray:
    """Which of some other images may be scored as `split`. With `is_given`, the data marks that split itself."""
    known = run.known
    is_own = np.isin(images.ids, known.part(split).ids)
    if split == "train" or (split == "val" and not is_given):
        return images.splits == split if is_given else is_own
    chosen = images.splits == split if is_given else np.ones(len(images), bool)
    used = ["train", "val"] if split == "test" else ["train"]
    if is_given:  # the user's split is kept, but for the very images that the run has used
        is_used = np.isin(images.ids, known.ids[np.isin(known.splits, used)])
    else:
        is_used = np.isin(splits.seen(images, known), used)
    if left_out := (chosen & is_used & ~is_own).sum():
        notice(f"Leaving out {left_out:,} images that the run has used, or whose copies or groups it has")
    return chosen & (is_own | ~is_used)


def _unseen_rows(source: Source, tree: Tree) -> np.ndarray:
    """Those whose label is not in the tree. A label that names several of its nodes is still an error."""
    nodes, problems = source.resolve(tree)
    lookup = Labels(tree)
    for label, problem in problems.items():
        if len(lookup.candidates(label)) > 1:
            raise InputError(f"In {some(source.names)}, the label {problem}")
    return nodes == ROOT


def _other_images(run: Run, data: Data, split: str, with_unseen: bool) -> Selection:
    tree = run.trunk.tree
    source = preparing.source_of(data, tree)
    if with_unseen:
        listed = source.images
        label_to_node = np.full(len(listed.label_paths), ROOT)
        label_to_node[listed.labels] = np.where(_unseen_rows(source, tree), ROOT, source.resolve(tree)[0])
    else:
        listed = source.labelled(tree)
    is_given = split in listed.splits
    if is_given:
        listed = listed.part(split)
    readable = preparing.prepared(listed, run.manifest.preprocessing.value_range, link=not is_given)
    images, unreadable = readable[_fair_rows(run, readable, split, is_given)], len(listed) - len(readable)
    if not with_unseen:
        return Selection(images, unreadable)
    nodes = label_to_node[images.labels]
    return Selection(images.in_tree(tree, nodes)[nodes != ROOT], unreadable, images[nodes == ROOT])


def select(run: Run, data: Data, split: str, *, with_unseen: bool = False) -> Selection:
    if split not in SPLITS:
        raise InputError(f"--split is '{split}'. Choose from {', '.join(SPLITS)}.")
    if with_unseen and not data.data:
        raise InputError("--with-unseen needs --data, with images of classes that the run was not trained on.")
    selection = _other_images(run, data, split, with_unseen) if data.data else _own_images(run, split)
    if len(selection.images) or (selection.unseen and len(selection.unseen)):
        return selection
    if selection.unreadable:
        raise InputError(
            f"None of the {selection.unreadable} images to score can be read. If they have moved, pass --data."
        )
    if split == "val" and run.trunk.has(FOLDS):
        raise InputError(
            f"{run.path} was validated on folds of its training images, so it has no val split. Score test."
        )
    raise InputError(f"There are no {split} images for {run.path}. Choose another --split, or pass other --data.")


def near_copies_in_training(run: Run, images: ImageTable) -> int:
    trained = run.known.part("train")
    return int(
        (np.isin(images.ids, trained.ids) | (near.near_matches(images.signatures, trained.signatures) >= 0)).sum()
    )


def _class_to_leaf(run: Run, tree: Tree) -> np.ndarray:
    return np.arange(tree.n_leaves) if tree == run.tree else match_leaves(run.tree, tree)[1]


def validation_in(run: Run, tree: Tree) -> Validation:
    return run.validation().in_tree(tree, _class_to_leaf(run, tree))


def _predicted(
    run: Run, images: ImageTable, hardware: Hardware, tree: Tree, rank: Ranking
) -> tuple[Ranked, np.ndarray, np.ndarray]:
    """The ranked leaves of `tree`, the familiarity, and each head's best column."""
    if not len(images):
        return Ranked.of(tree, [], rank, max(DISTANCE_KS)), np.empty(0), np.empty((0, len(run.head_levels)), np.int64)
    probabilities, familiarity, heads = method_of(run).model(run, hardware).predictions(images)
    columns = _class_to_leaf(run, tree).argsort()
    chunks: Iterator[np.ndarray] = (probabilities[rows][:, columns] for rows in row_chunks(len(images), tree.n_leaves))
    return Ranked.of(tree, chunks, rank, max(DISTANCE_KS)), familiarity[:], heads[:]


@dataclass(frozen=True)
class Result:
    images: ImageTable
    scored: Scored


def labelled_in(tree: Tree, images: ImageTable, own: Tree) -> ImageTable:
    """Images labelled in `own`, for another tree over its classes. Those whose label says nothing there go."""
    if own == tree:
        return images
    nodes = translate(images.labels, own, tree, match_leaves(own, tree)[1])
    return images.in_tree(tree, nodes)[nodes != ROOT]


def score(run: Run, images: ImageTable, hardware: Hardware, tree: Tree, rank: Ranking = "probability") -> Result:
    """For images that are labelled in `tree`."""
    ranked, familiarity, heads = _predicted(run, images, hardware, tree, rank)
    has_heads = bool(run.manifest.taps) and tree == run.tree
    return Result(images, Scored(tree, images.labels, ranked, familiarity, heads if has_heads else None))


def _parent(label: NamePath, tree: Labels, fuller: list[Labels]) -> int:
    """The lowest node of the tree above an unseen class: by a fuller tree that has the class, or by its own path."""
    for other in fuller:
        if len(found := other.candidates(label)) == 1:
            label = other.tree.paths[found[0]]
            break
    above = [tree.path_to_node.get(label[:length], ROOT) for length in range(len(label))]
    return max(above)


def score_unseen(
    run: Run, images: ImageTable, hardware: Hardware, tree: Tree, rank: Ranking, given: Tree | None
) -> Unseen:
    """`given` is the whole of a --tree, of which `tree` is the part that the run knows."""
    fuller = [Labels(given)] if given else []
    if run.trunk.has(OTHER_CLASSES):
        fuller.append(Labels(Tree(run.trunk.json(OTHER_CLASSES))))
    lookup = Labels(tree)
    label_to_parent = {label: _parent(images.label_paths[label], lookup, fuller) for label in np.unique(images.labels)}
    if outside := [
        SEPARATOR.join(images.label_paths[label]) for label, node in label_to_parent.items() if node == ROOT
    ]:
        notice(
            f'{len(outside)} unseen classes lie under no node of the tree, so only "unknown" is right: {some(outside)}'
        )
    parents = np.array([label_to_parent[label] for label in images.labels], np.int64)
    ranked, familiarity, _ = _predicted(run, images, hardware, tree, rank)
    return Unseen(tree, parents, ranked, familiarity)
