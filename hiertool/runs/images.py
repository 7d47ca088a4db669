"""A table of labelled images: the form in which a run keeps its split."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SPLITS = ("train", "val", "test")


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

    def to_dict(self) -> dict[str, object]:
        return {
            "root": str(self.root),
            "files": self.files.tolist(),
            "nodes": self.nodes.tolist(),
            "splits": self.splits.tolist(),
            "fingerprints": [f"{value:016x}" for value in self.fingerprints.tolist()],
        }

    @classmethod
    def from_dict(cls, saved: dict) -> "Images":
        return cls(
            Path(saved["root"]),
            np.array(saved["files"], object),
            np.array(saved["nodes"], np.int64),
            np.array(saved["splits"], "U5"),
            np.array([int(text, 16) for text in saved["fingerprints"]], np.uint64),
        )


def full_paths(root: Path, files: np.ndarray | list[str]) -> list[str]:
    folder = str(root)
    return [os.path.join(folder, file) for file in files]
