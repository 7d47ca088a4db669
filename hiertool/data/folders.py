"""A folder of class folders as an image table."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from hiertool.console import notice
from hiertool.errors import InputError, some
from hiertool.tree import NamePath, Tree
from hiertool.tree.folders import Scan, folder_name, scan

__all__ = ["folder_name", "read_folder"]

CALTECH_BACKGROUNDS = {"BACKGROUND_Google", "257.clutter"}
CALTECH_TRAIN_SHARE = 0.8
FEW_STRAYS = 2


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


def _classes_with_strays(own: Counter[NamePath]) -> set[NamePath]:
    """The folders that are classes, although they have subfolders, as `gull` is with `gull/edited/1.png`.

    Such a folder holds most of its images itself. So may a group whose images are seldom labelled further, and what
    tells them apart is the rest of the set: whether it has classes at the folder's depth, or at its subfolders'.
    """
    below: Counter[NamePath] = Counter()
    children = defaultdict(set)
    for label, count in own.items():
        for depth in range(1, len(label)):
            below[label[:depth]] += count
            children[label[:depth]].add(label[depth])
    doubtful = {label for label in own if own[label] >= below[label] > 0}
    plain_depths = {len(label) for label in own if not below[label] and not _holder(label, doubtful)}
    subfolders = Counter(name for label in doubtful for name in children[label])
    found = set()
    for label in doubtful:
        is_alone = len(children[label]) == 1  # so it tells no class from another
        if is_alone and below[label] <= FEW_STRAYS and len(plain_depths) > 1:
            found.add(label)
        elif plain_depths and max(plain_depths) <= len(label):
            if is_alone or 5 * below[label] <= own[label]:
                found.add(label)
        elif not plain_depths and is_alone and all(subfolders[name] > 1 for name in children[label]):
            found.add(label)
    return found | {label for label in own if not below[label]}  # whose subfolders, if any, are empty


def _holder(label: NamePath, classes: set[NamePath]) -> NamePath:
    """The highest of `classes` that is above `label`, or the empty path."""
    return next((label[:depth] for depth in range(1, len(label)) if label[:depth] in classes), ())


def _without_strays(found: Scan, tree: Tree | None) -> Scan:
    """Count stray subfolders' images with their class, since a coarser label is never wrong. A tree's node is none."""
    own = Counter(label for _, label, _ in found.images)
    classes, known = _classes_with_strays(own), set(tree.names if tree else ())
    moves = {label: _holder(label, classes) for label in found.labels if label[-1] not in known}
    moves = {label: holder for label, holder in moves.items() if holder}
    if strays := sorted("/".join(label) for label in moves if label in own):
        notice(f"Counted with the class above them: {some(strays, 3)}. If these are classes, pass a --tree with them")
    images = [(file, moves.get(label, label), split) for file, label, split in found.images]
    return Scan(images, found.labels - set(moves), found.passed_over)


def read_folder(root: Path, tree: Tree | None = None, *, is_caltech: bool = False) -> Scan:
    found = scan(root)
    if is_caltech and not any(split for _, _, split in found.images):
        found = _as_in_tree_cnn(found)
    if not found.images:
        raise InputError(f"{root} has no images in class folders. Passed over: {some(found.passed_over) or 'nothing'}.")
    return _without_strays(found, tree)
