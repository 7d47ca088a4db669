"""What a DATA argument holds: each image's file, label, and any split and group that came with it."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hiertool.console import notice
from hiertool.data import named
from hiertool.errors import InputError, nearest, some
from hiertool.files import PathLike, read_text
from hiertool.text import tables
from hiertool.tree import NamePath, Tree
from hiertool.tree.folders import NAME_TO_SPLIT, Scan, scan
from hiertool.tree.labels import Labels, noting_twins, split_path
from hiertool.tree.tree import SEPARATOR, clean

CALTECH_BACKGROUNDS = {"BACKGROUND_Google", "257.clutter"}
CALTECH_TRAIN_SHARE = 0.8


def _agrees(label: NamePath, path: NamePath) -> bool:
    return set(label) - {""} <= set(path) or SEPARATOR.join(label) == path[-1]


@dataclass(frozen=True)
class Listing:
    source: str  # a name, or an absolute path
    root: Path
    files: list[str]
    labels: list[NamePath]
    splits: list[str]  # "" where none is given
    groups: list[str] = field(default_factory=list)
    levels: list[str] | None = None
    class_folders: set[NamePath] = field(default_factory=set)
    passed_over: list[str] = field(default_factory=list)

    def own_tree(self) -> Tree:
        """The tree that the labels spell out themselves."""
        return noting_twins(Tree(sorted(set(self.labels) | self.class_folders), self.levels))

    def resolve(self, tree: Tree) -> tuple[np.ndarray, dict[NamePath, str]]:
        """Each image's node, with the root for a label that is not in the tree; and what is wrong with those."""
        lookup, distinct = Labels(tree), dict.fromkeys(self.labels, 0)
        nested = bool(self.levels) or (bool(self.class_folders) and any(len(label) > 1 for label in distinct))
        problems: dict[NamePath, str] = {}
        for label in distinct:
            if len(found := lookup.candidates(label, whole_paths=nested)) == 1:
                distinct[label] = found[0]
            else:  # suggestions are slow in a large tree, so only the first few get them
                problems[label] = lookup.explain(label, found, suggest=len(problems) < 10)
        problems |= self._doubtful(distinct, lookup)
        return np.array([distinct[label] * (label not in problems) for label in self.labels], np.int64), problems

    def _doubtful(self, label_to_node: dict[NamePath, int], lookup: Labels) -> dict[NamePath, str]:
        """Labels found by their last name alone that may be another class of that name: `Parus > major`, say.

        Folders may follow an older taxonomy than the tree, but a manifest that uses the tree's groups must agree.
        """
        tree, claims = lookup.tree, Counter(label_to_node.values())
        loose = {label: n for label, n in label_to_node.items() if n and not _agrees(label, tree.paths[n])}
        groups = set() if self.class_folders else {tree.names[node] for node in np.flatnonzero(tree.leaf_counts > 1)}
        doubtful = {
            label: f"'{SEPARATOR.join(label)}' is not in the tree. Nearest: {tree.text(node)}."
            for label, node in loose.items()
            if claims[node] > 1 or label[0] in groups
        }
        if loose and not doubtful:
            label, node = next(iter(loose.items()))
            notice(f"{len(loose)} labels go by their last name: '{SEPARATOR.join(label)}' is '{tree.text(node)}'")
        return doubtful

    def nodes(self, tree: Tree) -> np.ndarray:
        nodes, problems = self.resolve(tree)
        if problems:
            more = f" `hiertool data check` lists {len(problems) - 1} more such labels." if len(problems) > 1 else ""
            raise InputError(f"In {self.source}, the label {next(iter(problems.values()))}{more}")
        return nodes


def _as_in_tree_cnn(found: Scan) -> Scan:
    """Caltech without its background class and strays, the first 80% of each class by file name for training."""
    label_to_files: dict[NamePath, list[str]] = defaultdict(list)
    for file, label, _ in found.images:
        if len(label) == 1 and label[0] not in CALTECH_BACKGROUNDS:
            label_to_files[(re.sub(r"^\d{3}\.", "", label[0]),)].append(file)
    images = [
        (file, label, "train" if number < int(len(files) * CALTECH_TRAIN_SHARE) else "test")
        for label, files in label_to_files.items()
        for number, file in enumerate(sorted(files))
    ]
    strays = [file for file, label, _ in found.images if len(label) > 1]
    others = [file for file in found.passed_over if file.partition("/")[0] not in CALTECH_BACKGROUNDS]
    return Scan(images, set(label_to_files), others + strays)


def _from_folder(source: str, root: Path) -> Listing:
    found = scan(root)
    if source in named.CALTECH_FOLDERS and not any(split for _, _, split in found.images):
        found = _as_in_tree_cnn(found)
    if not found.images:
        raise InputError(f"{root} has no images in class folders. Passed over: {some(found.passed_over) or 'nothing'}.")
    files, labels, splits = (list(column) for column in zip(*found.images))
    return Listing(source, root, files, labels, splits, class_folders=found.labels, passed_over=found.passed_over)


def _named_ranks(table: tables.Table, tree: Tree, group: int | None) -> list[str]:
    """The tree's levels that are columns, if the last is one and holds leaves: `class` is also a rank above species."""
    if (last := table.column(tree.levels[-1])) is None or last == group:
        return []
    inner = set(tree.names[1:]) - {path[-1] for path in tree.leaves}
    if any(clean(cells[last]) in inner for _, cells in table.rows):
        return []
    return [name for name in tree.levels if table.column(name) not in (None, group)]


def _from_manifest(path: Path, tree: Tree | None) -> Listing:
    table = tables.parse(read_text(path), str(path))
    file, label, split, group = map(table.column, ("path", "label", "split", "group"))
    if file is None:
        raise InputError(f"{path} needs a 'path' column. Its header is: {some(table.header, 8)}.")
    levels = None
    if label is None:
        ranks = _named_ranks(table, tree, group) if tree else []
        columns = table.rank_columns(ranks, taken=(file, split, group))
        if not columns:
            raise InputError(f"{path} needs a 'label' column, or a column for each rank.")
        labels = [tuple(map(clean, names)) for names in table.rank_paths(columns)]
        titles = [table.header[column] for column in columns]
        if not ranks:
            tables.check_coarse_to_fine(labels, titles)
        levels = titles[: max(map(len, labels))] if len(columns) > 1 else None
    else:
        labels = [split_path(cells[label]) for _, cells in table.rows]

    files, splits = [], []
    file_to_line: dict[str, int] = {}
    for (line, cells), names in zip(table.rows, labels):
        given = "" if split is None else cells[split].casefold()
        if not cells[file] or not names[-1]:
            raise InputError(f"{path}, line {line} has no {'label' if cells[file] else 'path'}. Fill it or remove it.")
        if given and given not in NAME_TO_SPLIT:
            raise InputError(f"{path}, line {line}: the split '{given}' is not train, val or test.")
        files.append(cells[file].replace("\\", "/"))
        splits.append(NAME_TO_SPLIT.get(given, ""))
        if (first := file_to_line.setdefault(files[-1], line)) != line:
            raise InputError(f"{path} lists {files[-1]} twice, on lines {first} and {line}. Keep one.")
    if not any((path.parent / name).is_file() for name in files):
        raise InputError(f"None of the files in {path} exists, such as {files[0]}. Paths start from its own folder.")
    groups = [] if group is None else [clean(cells[group]).casefold() for _, cells in table.rows]
    if len(set(groups)) > 1 and all(groups) and len(set(zip(labels, groups))) == len(set(labels)) <= len(labels) / 2:
        raise InputError(
            f"In {path}, each class lies in one group, so that column looks like a rank. But 'group' is for sites, "
            "bursts or patients, whose images must stay in one split. Give the column another title."
        )
    return Listing(str(path), path.parent, files, labels, splits, groups, levels)


def read_listing(data: PathLike, tree: Tree | None = None) -> Listing:
    """List a named set, a folder or a manifest. A tree's level names pick a manifest's rank columns."""
    path = Path(data).expanduser()
    if data in named.NAMES:
        if path.exists() and path.resolve() != (named.data_folder() / path).resolve():
            notice(f"Using the named set {data}. For the folder of that name, write ./{data}")
        listing = _from_folder(str(data), named.locate(str(data)).absolute())
    elif path.is_dir():
        listing = _from_folder(str(path.resolve()), path.resolve())
    elif path.is_file():
        listing = _from_manifest(path.absolute(), tree)
    else:
        raise InputError(
            f"There is no folder, manifest or data set '{data}'. Nearest names: {nearest(str(data), named.NAMES)}."
        )
    if listing.passed_over:
        count = len(listing.passed_over)
        notice(f"Passed over {count} files that are not images in a class folder: {some(listing.passed_over, 3)}")
    return listing
