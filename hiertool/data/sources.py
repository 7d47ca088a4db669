"""What --data holds: each image's file and label, and any split and group that came with it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hiertool.console import notice
from hiertool.data import named
from hiertool.data.folders import read_folder
from hiertool.data.manifests import Listing, read_manifest
from hiertool.data.roles import SKIP
from hiertool.data.table import NO_ID, ImageTable
from hiertool.errors import InputError, nearest, some
from hiertool.files import PathLike
from hiertool.text.tables import ByHand
from hiertool.text.titles import split_in, words
from hiertool.tree import NamePath, Tree
from hiertool.tree.folders import split_names
from hiertool.tree.labels import Labels, noting_twins, resolve_labels, without_anchor
from hiertool.tree.tree import SEPARATOR


@dataclass(frozen=True)
class Source:
    names: list[str]  # each DATA, as a set's name or an absolute path
    images: ImageTable  # with the labels as typed
    passed_over: list[str]
    problems: list[str]  # faults of layout, which stop training but not scoring
    is_nested: bool = False  # so that a label of one name is a node at the top, and no bare name
    levels: list[str] | None = None
    class_folders: set[NamePath] = field(default_factory=set)

    def own_tree(self) -> Tree:
        """The tree that the labels spell out themselves."""
        return noting_twins(self._spelled_tree())

    def _spelled_tree(self) -> Tree:
        labels = {*self.images.label_paths, *self.class_folders}
        paths = {without_anchor(label) for label in labels if self.is_nested or len(label) > 1}
        known = {name for path in paths for name in path}
        paths |= {label for label in labels if len(label) == 1 and label[0] not in known}  # the others are bare names
        depth = max(map(len, paths))
        return Tree(sorted(paths), self.levels if self.levels and len(self.levels) == depth else None)

    def resolve(self, tree: Tree) -> tuple[np.ndarray, dict[NamePath, str]]:
        """Each image's node, with the root for a label that is not in the tree; and what is wrong with those."""
        nodes, problems = resolve_labels(tree, self.images.label_paths, whole_paths=self.is_nested)
        return nodes[self.images.labels], problems

    def labelled(self, tree: Tree) -> ImageTable:
        """The images, labelled with the tree's nodes."""
        nodes, problems = self.resolve(tree)
        if problems:
            more = f" `hiertool data check` lists {len(problems) - 1} more such labels." if len(problems) > 1 else ""
            raise InputError(f"In {' and '.join(self.names)}, the label {next(iter(problems.values()))}{more}")
        return self.images.in_tree(tree, nodes)


def _from_folder(name: str, root: Path, tree: Tree | None) -> Listing:
    found = read_folder(root, tree, is_caltech=name in named.CALTECH_FOLDERS)
    if found.passed_over:
        count = len(found.passed_over)
        notice(f"Passed over {count} files that are not images in a class folder: {some(found.passed_over, 3)}")
    files, labels, splits = zip(*found.images)
    images = ImageTable.of(root, files, labels, splits)
    is_nested = any(len(label) > 1 for label in images.label_paths)
    return Listing(name, images, is_nested, class_folders=found.labels, passed_over=found.passed_over)


def _listing(data: PathLike, tree: Tree | None, by_hand: ByHand, optional: bool) -> Listing:
    path = Path(data).expanduser()
    if data in named.NAMES:
        if path.exists() and path.resolve() != (named.data_folder() / path).resolve():
            notice(f"Using the named set {data}. For the folder of that name, write ./{data}")
        return _from_folder(str(data), named.locate(str(data)).absolute(), tree)
    if path.is_dir():
        return _from_folder(str(path.resolve()), path.resolve(), tree)
    if path.is_file():
        return read_manifest(path.absolute(), tree, by_hand, optional=optional)
    raise InputError(
        f"There is no folder, manifest or data set '{data}'. Nearest names: {nearest(str(data), named.NAMES)}."
    )


def _named_splits(listings: list[Listing]) -> list[Listing]:
    """`--data train.csv --data test.csv` gives the splits by its names."""
    stems = [Path(listing.name).stem for listing in listings]
    stem_to_split = split_names(stems)
    if len(set(stem_to_split.values())) < 2:
        return listings
    for stem, listing in zip(stems, listings):
        if stem in stem_to_split and (listing.images.splits == "").all():
            listing.images.splits[:] = split_in(stem)
            notice(f"Taking {listing.name} as the {split_in(stem)} split")
    return listings


def _stacked(listings: list[Listing]) -> ImageTable:
    """All the rows, with files named from the first source's folder, and a nested source's top nodes as `> name`."""
    root, files, labels = listings[0].images.root, list(listings[0].images.files), []
    prefix = os.path.join(root, "")
    for listing in listings[1:]:
        files += [path.removeprefix(prefix) for path in listing.images.paths]
    for listing in listings:
        paths = [("", *path) if listing.is_nested and len(path) == 1 else path for path in listing.images.label_paths]
        labels += [paths[label] for label in listing.images.labels.tolist()]
    splits = np.concatenate([listing.images.splits for listing in listings]).tolist()
    groups = np.concatenate([listing.images.groups for listing in listings]).tolist()
    return ImageTable.of(root, files, labels, splits, groups)


def _merged(listings: list[Listing]) -> tuple[ImageTable, list[tuple[int, int]]]:
    """One table, in which a later source's row updates the earlier rows of the same picture, by path or by content.

    Also gives the label before and after, for each row that was updated.
    """
    from hiertool.data.identity import content_ids

    images = _stacked(listings)
    paths = images.paths
    keys = [os.path.realpath(path) if key == NO_ID else key for path, key in zip(paths, content_ids(paths).tolist())]
    key_to_rows: dict[int | str, list[int]] = {}
    kept, updates, start = np.ones(len(images), bool), [], 0
    for listing in listings:
        rows = range(start, start + len(listing.images))
        for row in rows:
            earlier = key_to_rows.get(keys[row], [])
            kept[row] = not earlier
            for first in earlier:
                if images.splits[row] != SKIP:
                    updates.append((images.labels[first], images.labels[row]))
                    images.labels[first] = images.labels[row]
                if images.splits[row] or images.splits[first] == SKIP:
                    images.splits[first] = images.splits[row]
                images.groups[first] = images.groups[row] or images.groups[first]
        for row in filter(kept.__getitem__, rows):  # copies within one source stay, for `data check` to report
            key_to_rows.setdefault(keys[row], []).append(row)
        start = rows.stop
    return images[kept], updates


def _note_updates(labels: Sequence[NamePath], updates: list[tuple[int, int]]) -> None:
    def differ(a: NamePath, b: NamePath) -> bool:
        return a[-1] != b[-1] if 1 in (len(a), len(b)) else without_anchor(a) != without_anchor(b)

    if updates:
        changed = sum(differ(labels[before], labels[after]) for before, after in updates)
        notice(f"{len(updates)} images are in several sources. The later label wins, which changes {changed} of them")


def _without_skipped(images: ImageTable) -> ImageTable:
    """The rows that are not skipped, and only the labels that they use."""
    if skipped := np.count_nonzero(images.splits == SKIP):
        notice(f"Left out {skipped} images whose split is skip")
        images = images[images.splits != SKIP]
    used, labels = np.unique(images.labels, return_inverse=True)
    return replace(images, label_paths=[images.label_paths[label] for label in used.tolist()], labels=labels)


def _untrained_classes(source: Source, tree: Tree | None) -> list[str]:
    """Classes that only val or test has. Most often the folders are not what they seem: `test/unknown`, say."""
    images = source.images
    is_held_out = np.isin(images.splits, ("val", "test"))
    if is_held_out.all() or not is_held_out.any():
        return []
    lookup = Labels(tree or source._spelled_tree())
    paths = []
    for label in images.label_paths:
        found = lookup.candidates(label, whole_paths=source.is_nested)
        paths.append(lookup.tree.paths[found[0]] if len(found) == 1 else without_anchor(label))
    trained = [paths[label] for label in np.unique(images.labels[~is_held_out]).tolist()]
    covered = {path[:depth] for path in trained for depth in range(1, len(path) + 1)}
    problems = []
    for split in ("val", "test"):
        labels = np.unique(images.labels[images.splits == split]).tolist()
        if lacking := [SEPARATOR.join(paths[label]) for label in labels if paths[label] not in covered]:
            problems.append(
                f"These classes of the {split} split have no training images: {some(lacking)}. If those images have no "
                "labels, move them out. Otherwise name the classes as in train, or add training images of them."
            )
    return problems


def read_source(
    data: PathLike | Sequence[PathLike],
    tree: Tree | None = None,
    *,
    columns: str | None = None,
    ranks: str | None = None,
) -> Source:
    """Read named sets, folders and manifests as one table. Where two hold one picture, the later label wins.

    `columns` and `ranks` apply to each manifest that has those titles. They may also have been meant for `tree`.
    """
    given = [data] if isinstance(data, str | os.PathLike) else list(data)
    if not given:
        raise InputError("Which images? Pass --data.")
    by_hand = ByHand.of(columns, ranks)
    # Ranks that named the levels of a tree's table have had their use.
    was_for_tree = tree is not None and list(map(words, by_hand.ranks)) == list(map(words, tree.levels))
    listings = [_listing(item, tree, by_hand, optional=len(given) > 1 or was_for_tree) for item in given]
    manifests = [listing for listing in listings if not listing.class_folders]
    if (
        by_hand.titles
        and not any(listing.took_choices for listing in manifests)
        and not (tree and not manifests or was_for_tree)
    ):
        raise InputError(f"--columns or --ranks names {some(by_hand.titles)}, but no manifest has all of those.")

    images = listings[0].images
    if len(listings) > 1:
        images, updates = _merged(_named_splits(listings))
        _note_updates(images.label_paths, updates)
    images = _without_skipped(images)
    if not len(images):
        raise InputError(f"Every image of {some(listing.name for listing in listings)} is skipped.")
    source = Source(
        names=[listing.name for listing in listings],
        images=images,
        passed_over=[file for listing in listings for file in listing.passed_over],
        problems=[],
        is_nested=len(listings) == 1 and listings[0].is_nested,
        levels=next((listing.levels for listing in listings if listing.levels), None),
        class_folders=listings[0].class_folders if len(listings) == 1 else set(),
    )
    return replace(source, problems=_untrained_classes(source, tree))
