"""A table of labelled images: the form in which a run keeps its split."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Usage:
    """Which split each image has had, by content alone."""

    fingerprints: np.ndarray
    splits: np.ndarray

    def of(self, *splits: str) -> np.ndarray:
        return self.fingerprints[np.isin(self.splits, splits)]

    def without(self, fingerprints: np.ndarray) -> "Usage":
        rows = ~np.isin(self.fingerprints, fingerprints)
        return Usage(self.fingerprints[rows], self.splits[rows])

    def to_dict(self) -> dict[str, list[str]]:
        return {"splits": self.splits.tolist(), "fingerprints": [f"{n:016x}" for n in self.fingerprints.tolist()]}

    @classmethod
    def from_dict(cls, *parts: dict) -> "Usage":
        fingerprints = [int(text, 16) for part in parts for text in part["fingerprints"]]
        return cls(np.array(fingerprints, np.uint64), np.array([s for part in parts for s in part["splits"]], "U5"))


@dataclass(frozen=True)
class Images:
    """Parallel arrays, one entry for each image."""

    root: Path
    files: np.ndarray  # objects: paths relative to `root`, or absolute
    nodes: np.ndarray  # the label, at any node of the tree
    splits: np.ndarray  # one of SPLITS, or "" while it has none
    fingerprints: np.ndarray  # uint64, of the file's bytes

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: np.ndarray) -> "Images":
        return Images(self.root, self.files[rows], self.nodes[rows], self.splits[rows], self.fingerprints[rows])

    def part(self, split: str) -> "Images":
        return self[self.splits == split]

    @property
    def paths(self) -> list[str]:
        return full_paths(self.root, self.files)

    def usage(self) -> Usage:
        return Usage(self.fingerprints, self.splits)

    def to_dict(self) -> dict[str, object]:
        own = {"root": str(self.root), "files": self.files.tolist(), "nodes": self.nodes.tolist()}
        return own | self.usage().to_dict()

    @classmethod
    def from_dict(cls, saved: dict) -> "Images":
        usage = Usage.from_dict(saved)
        files, nodes = np.array(saved["files"], object), np.array(saved["nodes"], np.int64)
        return cls(Path(saved["root"]), files, nodes, usage.splits, usage.fingerprints)


def full_paths(root: Path, files: np.ndarray | list[str]) -> list[str]:
    folder = str(root)
    return [os.path.join(folder, file) for file in files]
