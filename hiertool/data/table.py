"""The image table: a row for each image. Every source gives one, and a run saves one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hiertool.tree import NamePath, Tree

SPLITS = ("train", "val", "test")
NO_ID = 0
COLUMNS = ("files", "labels", "splits", "groups", "ids", "signatures", "units")


@dataclass(frozen=True)
class ImageTable:
    """Parallel arrays. A source fills the first four; reading the files fills the others."""

    root: Path
    label_paths: Sequence[NamePath]  # what each label's number stands for
    files: np.ndarray  # str objects: relative to `root`, or absolute
    labels: np.ndarray  # int64, into `label_paths`. After `in_tree`, these are the tree's nodes
    splits: np.ndarray  # one of SPLITS, or "" while it has none
    groups: np.ndarray  # str objects: the user's site, sequence or patient, or ""
    ids: np.ndarray  # uint64, a hash of the file's bytes; NO_ID until the file has been read
    signatures: np.ndarray  # uint8 (images, bytes): alike for near copies, and too short to show the picture
    units: np.ndarray  # uint64, equal for images that must stay in one split: copies, bursts and groups

    @classmethod
    def of(
        cls,
        root: Path,
        files: Sequence[str],
        labels: Sequence[NamePath],
        splits: Sequence[str] = (),
        groups: Sequence[str] = (),
    ) -> "ImageTable":
        """A table of files that have not been read yet."""
        count = len(files)
        path_to_label = {path: label for label, path in enumerate(dict.fromkeys(labels))}
        return cls(
            root=root,
            label_paths=list(path_to_label),
            files=np.array(files, object),
            labels=np.array([path_to_label[path] for path in labels], np.int64),
            splits=np.array(splits if len(splits) else [""] * count, "U5"),
            groups=np.array(groups if len(groups) else [""] * count, object),
            ids=np.full(count, NO_ID, np.uint64),
            signatures=np.zeros((count, 0), np.uint8),
            units=np.full(count, NO_ID, np.uint64),
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: np.ndarray | slice) -> "ImageTable":
        return replace(self, **{column: getattr(self, column)[rows] for column in COLUMNS})

    def part(self, split: str) -> "ImageTable":
        return self[self.splits == split]

    @property
    def paths(self) -> list[str]:
        folder = str(self.root)
        return [os.path.join(folder, file) for file in self.files]

    def in_tree(self, tree: Tree, nodes: np.ndarray) -> "ImageTable":
        """The same images, labelled with a tree's `nodes`."""
        return replace(self, label_paths=tree.paths, labels=nodes)


def joined(first: ImageTable, second: ImageTable) -> ImageTable:
    """The rows of two tables that have one root and one tree. Where a table has no signatures, they are zeros."""
    width = max(first.signatures.shape[1], second.signatures.shape[1])
    parts = [
        part if part.signatures.shape[1] == width else replace(part, signatures=np.zeros((len(part), width), np.uint8))
        for part in (first, second)
    ]
    columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in COLUMNS}
    return replace(first, **columns)
