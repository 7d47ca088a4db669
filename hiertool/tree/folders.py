"""Class folders on disk: which files are images, and what their folders say about them."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hiertool.console import notice
from hiertool.errors import InputError, some
from hiertool.tree.tree import NamePath, check_size, clean

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm"),
)
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
NAME_TO_SPLIT = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def _holds_runs(entry: os.DirEntry[str]) -> bool:
    """Training from inside the data's folder leaves `runs/` there."""
    return entry.name == "runs" and any(Path(entry).glob("**/run.json"))


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, without hidden entries and the clutter that other programs leave."""
    try:
        with os.scandir(folder) as found:
            visible = [entry for entry in found if entry.name[0] != "." and entry.name.casefold() not in CLUTTER]
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    return sorted((entry for entry in visible if not _holds_runs(entry)), key=lambda entry: entry.name)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def walk(folder: str | Path, below: NamePath = (), seen: tuple[str, ...] = ()) -> Iterator[tuple[NamePath, list[str]]]:
    """Each folder's path from `folder`, and its files' names. Links are followed, except round a loop."""
    if (real := os.path.realpath(folder)) in seen:
        return
    check_size(0, len(below) - 1)
    found = entries(folder)
    yield below, [entry.name for entry in found if not entry.is_dir()]
    for entry in found:
        if entry.is_dir():
            yield from walk(entry.path, (*below, entry.name), (*seen, real))


@dataclass
class Scan:
    """`images` has (file relative to the folder, label, split or ""). `labels` has every class folder, empty or not."""

    images: list[tuple[str, NamePath, str]] = field(default_factory=list)
    labels: set[NamePath] = field(default_factory=set)
    passed_over: list[str] = field(default_factory=list)


def _follow_training(found: Scan) -> Scan:
    """A class that val or test files under other parents takes its place from train, where its name leaves no doubt."""
    used = {(label, split) for _, label, split in found.images}
    name_to_trained = defaultdict(list)
    for label in {label for label, split in used if split == "train"}:
        name_to_trained[label[-1]].append(label)
    moves = {}
    for label, split in sorted(used):
        trained = name_to_trained[label[-1]]
        if len(trained) == 1 and (trained[0], split) not in used:
            moves[label, split] = trained[0]
            notice(f"Taking {split}/{'/'.join(label)} as the class that train has at {'/'.join(trained[0])}")
    images = [(file, moves.get((label, split), label), split) for file, label, split in found.images]
    vacated = {label[:depth] for label, _ in moves for depth in range(1, len(label) + 1)}
    return Scan(images, (found.labels - vacated) | {label for _, label, _ in images}, found.passed_over)


def _has_splits(root: Path) -> bool:
    """CIFAR-100 has a class called "train", so a split is known by its name and by holding folders."""
    tops = [entry.name for entry in entries(root) if entry.is_dir()]
    splits = [name for name in tops if name.casefold() in NAME_TO_SPLIT]
    if not any(entry.is_dir() for split in splits for entry in entries(root / split)):
        return False
    if len(splits) == 1 and len(tops) > 1:
        raise InputError(
            f"In {root}, '{splits[0]}' looks like a split, but stands beside {some(sorted({*tops} - {*splits}))}. "
            f"Name the other splits val and test, pass {root / splits[0]} itself, or rename it if it is a group."
        )
    return True


def scan(root: Path) -> Scan:
    """Read `root/CLASS/...` or `root/SPLIT/CLASS/...`, where a class may be nested to any depth."""
    is_split = _has_splits(root)
    found = Scan()
    for folders, names in walk(root):
        split = NAME_TO_SPLIT.get(folders[0].casefold(), "") if is_split and folders else ""
        label = tuple(map(clean, folders[1:] if split else folders)) if split or not is_split else ()
        if label:
            found.labels.add(label)
        prefix = "".join(f"{folder}/" for folder in folders)
        for name in names:
            if label and is_image(name):
                found.images.append((prefix + name, label, split))
            else:
                found.passed_over.append(prefix + name)
    if not found.labels:
        raise InputError(f"{root} has no class folders. Put each image in a folder named for its class.")
    return _follow_training(found) if is_split else found
