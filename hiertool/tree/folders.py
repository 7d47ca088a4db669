"""Class folders on disk: which files are images, and what their folders say about them."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from hiertool.console import notice
from hiertool.errors import InputError, some
from hiertool.files import is_image
from hiertool.text.titles import NAME_TO_SPLIT, split_in, words
from hiertool.tree.labels import is_within
from hiertool.tree.tree import CONTROL, NamePath, check_size, clean

CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
SYSTEM_FOLDERS = {"lost+found", "$recycle.bin", "system volume information"}
WRAPPERS = {"images", "image", "imgs", "img", "photos", "pictures", "pics", "jpg", "jpegimages"}
ANNOTATIONS = {"masks", "labels", "annotations"}  # folders that stand beside a wrapper
SPECIAL_NAMES = CLUTTER | SYSTEM_FOLDERS | WRAPPERS | {"runs"}
SPLIT_FILLERS = re.compile(r"(set|data|dataset|images?|imgs?|split|\d+| )*")
UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|%(?=[0-9A-Fa-f]{2})|[. ]$')
DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)  # Windows keeps these names
MAX_NAME_BYTES = 255


def _escaped(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())


def folder_name(name: str) -> str:
    """A class's name as a folder on any system, with percent-escapes where it would be unsafe, hidden or misread."""
    folder = UNSAFE.sub(lambda match: _escaped(match[0]), name)
    is_special = name.startswith(".") or name.casefold() in SPECIAL_NAMES or DEVICE.fullmatch(name) or split_in(name)
    if is_special and not UNSAFE.match(name):
        folder = _escaped(folder[0]) + folder[1:]
    if len(folder.encode()) > MAX_NAME_BYTES:  # no disk holds it, so it stays distinct but does not read back
        folder = f"{folder.encode()[:240].decode(errors='ignore')}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return folder


def class_name(folder: str) -> str:
    """Undo `folder_name`. Any other folder, such as `100% juice` or `a%20b`, is its own name."""
    folder = clean(folder)
    name = unquote(folder)
    if name == folder or CONTROL.search(name):
        return folder
    return name if folder in (folder_name(name), _escaped(name[0]) + name[1:]) else folder


def _holds_runs(entry: os.DirEntry[str]) -> bool:
    """Training from inside the data's folder leaves `runs/` there."""
    return entry.name == "runs" and any(Path(entry).glob("**/run.json"))


def _can_enter(entry: os.DirEntry[str], inside: tuple[str, ...]) -> bool:
    """Whether it is a folder that can be read, and not a link back to one that we are `inside`."""
    try:
        if not entry.is_dir() or entry.name.casefold() in SYSTEM_FOLDERS:
            return False
        os.scandir(entry).close()
    except OSError:
        return False
    return not entry.is_symlink() or not any(Path(real).is_relative_to(os.path.realpath(entry)) for real in inside)


def walk(
    folder: str | Path, below: NamePath = (), inside: tuple[str, ...] = ()
) -> Iterator[tuple[NamePath, list[str]]]:
    """Each folder's path from `folder`, and the names of all else in it: files, link loops, unreadable folders.

    Hidden entries and the clutter that other programs leave are not given.
    """
    check_size(0, len(below) - 1)
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if entry.name[0] != "." and entry.name.casefold() not in CLUTTER]
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    inside = (*inside, os.path.realpath(folder))
    folders = {entry.name: entry for entry in entries if _can_enter(entry, inside)}
    yield below, sorted(entry.name for entry in entries if entry.name not in folders)
    for name in sorted(folders):
        if not _holds_runs(folders[name]):
            yield from walk(folders[name].path, (*below, name), inside)


@dataclass
class Scan:
    """`images` has (file relative to the folder, label, split or ""). `labels` has every class folder, empty or not."""

    images: list[tuple[str, NamePath, str]] = field(default_factory=list)
    labels: set[NamePath] = field(default_factory=set)
    passed_over: list[str] = field(default_factory=list)


def split_names(names: list[str]) -> dict[str, str]:
    """The folders among siblings that are named as splits: `val`, `test_set`, or `my_train` beside `my_test`."""
    rest_to_names = defaultdict(list)
    for name in names:
        if split_in(name) and not name.startswith("%"):
            rest = " ".join(word for word in words(name).split() if word not in NAME_TO_SPLIT)
            rest_to_names["" if SPLIT_FILLERS.fullmatch(rest) else rest].append(name)
    for _, alike in sorted(rest_to_names.items())[:1]:
        if "" in rest_to_names or len(set(map(split_in, alike))) > 1:
            return {name: split_in(name) for name in alike}
    return {}


def _top_splits(root: Path, children: dict[NamePath, list[str]]) -> dict[str, str]:
    """CIFAR-100 has a class called "train", so a split is known by its name and by holding folders."""
    tops, splits = children[()], split_names(children[()])
    others = [name for name in tops if name not in splits]
    if any(children[name,] for name in splits):
        if len(splits) == 1 and others:
            (name,) = splits
            raise InputError(
                f"In {root}, '{name}' looks like a split, but stands beside {some(others)}. Name the other splits val "
                f"and test, pass {root / name} itself, or, if it is a group, call the folder {folder_name(name)}."
            )
        return splits
    if len(splits) > 1 and not others:
        raise InputError(
            f"In {root}, {some(splits)} look like splits, but hold no class folders. Put each image in a folder named "
            "for its class, or pass a manifest that gives the labels."
        )
    for name, split in splits.items():
        if split != "train" and name.casefold() not in ("valid", "dev"):
            raise InputError(
                f"In {root}, '{name}' looks like a split with no labels, but stands among the classes. Move it out, "
                f"or, if it is a class, call the folder {folder_name(name)}."
            )
    return {}


def _places(root: Path, folders: list[NamePath]) -> dict[NamePath, tuple[NamePath, str]]:
    """For each folder, given from the top down, its class folders and its split. One beside the splits has neither."""
    children: dict[NamePath, list[str]] = defaultdict(list)
    for folder in folders[1:]:
        children[folder[:-1]].append(folder[-1])
    places: dict[NamePath, tuple[NamePath, str]] = {(): ((), "")}
    for folder in filter(places.__contains__, folders):
        label, split = places[folder]
        splits = _top_splits(root, children) if not folder else {} if split else split_names(children[folder])
        if folder and not {"train"} < set(splits.values()):  # further down, as in `gull/train`, it takes two
            splits = {}
        if splits and all(len(children[folder[:depth]]) == 1 for depth in range(len(folder))):
            label = ()  # the folders above only wrap the set
        for name in splits or children[folder]:
            places[*folder, name] = (label, splits[name]) if splits else ((*label, name), split)
    return places


def _unwrapped(labels: set[NamePath]) -> dict[NamePath, NamePath]:
    """Each folder's class, without a folder such as `images` that only wraps its files. Masks beside it have none."""
    children = defaultdict(set)
    for label in filter(None, labels):
        children[label[:-1]].add(label[-1].casefold())
    wrapped = {label for label, names in children.items() if len(names - ANNOTATIONS) == 1 and names & WRAPPERS}
    found: dict[NamePath, NamePath] = {}
    for label in labels:
        steps = [(name, label[:depth] in wrapped) for depth, name in enumerate(label)]
        if not any(is_wrapper and name.casefold() in ANNOTATIONS for name, is_wrapper in steps):
            found[label] = tuple(class_name(name) for name, is_wrapper in steps if not is_wrapper)
    return found


def _follow_training(found: Scan) -> Scan:
    """A class that val or test files with more or fewer parents takes its place from train. Other parents never do."""
    used = {(label, split) for _, label, split in found.images}
    name_to_trained = defaultdict(list)
    for label in {label for label, split in used if split == "train"}:
        name_to_trained[label[-1]].append(label)
    claims = defaultdict(list)
    for label, split in sorted(used):
        trained = name_to_trained[label[-1]]
        if len(trained) == 1 and (is_within(label, trained[0]) or is_within(trained[0], label)):
            claims[trained[0], split].append(label)
    moves = {(labels[0], split): to for (to, split), labels in claims.items() if len(labels) == 1 and labels != [to]}
    for (label, split), to in moves.items():
        notice(f"Taking {split}/{'/'.join(label)} as the class that train has at {'/'.join(to)}")
    images = [(file, moves.get((label, split), label), split) for file, label, split in found.images]
    vacated = {label[:depth] for label, _ in moves for depth in range(1, len(label) + 1)}
    return Scan(images, (found.labels - vacated) | {label for _, label, _ in images}, found.passed_over)


def scan(root: Path) -> Scan:
    """Read `root/CLASS/...`, `root/SPLIT/CLASS/...` or `root/CLASS/SPLIT`, where a class may be nested to any depth."""
    folder_to_names = dict(walk(root))
    places = _places(root, list(folder_to_names))
    classes = _unwrapped({label for label, _ in places.values()})
    found = Scan(labels=set(classes.values()) - {()})
    for folder, names in folder_to_names.items():
        class_folders, split = places.get(folder, ((), ""))
        label = classes.get(class_folders)
        prefix = "".join(f"{name}/" for name in folder)
        for name in names:
            if label and is_image(name):
                found.images.append((prefix + name, label, split))
            else:
                found.passed_over.append(prefix + name)
    if not found.labels:
        raise InputError(f"{root} has no class folders. Put each image in a folder named for its class.")
    return _follow_training(found) if any(split for _, split in places.values()) else found
