"""The form in which a run keeps its image table: the contents of `split.json`."""

import base64
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hiertool.data.table import ImageTable, joined
from hiertool.tree import Tree


def _identities(images: ImageTable) -> dict[str, object]:
    """What is enough to know the images again, without their files."""
    return {
        "splits": images.splits.tolist(),
        "fingerprints": [f"{number:016x}" for number in images.ids.tolist()],
        "groups": images.groups.tolist(),
        "signatures": base64.b64encode(images.signatures.tobytes()).decode(),
    }


def to_saved(images: ImageTable, earlier: ImageTable | None) -> dict[str, object]:
    """`earlier` is all that the run which this one is made from knows."""
    saved = {"root": str(images.root), "files": images.files.tolist(), "nodes": images.labels.tolist()}
    if earlier is None:
        return saved | _identities(images)
    return saved | _identities(images) | {"ancestors": _identities(earlier[~np.isin(earlier.ids, images.ids)])}


def from_saved(saved: dict[str, Any], tree: Tree) -> ImageTable:
    ids = np.array([int(text, 16) for text in saved["fingerprints"]], np.uint64)
    files = saved.get("files", [""] * len(ids))
    table = ImageTable.of(Path(saved.get("root", "")), files, [()] * len(ids), saved["splits"], saved.get("groups", ()))
    signatures = np.frombuffer(base64.b64decode(saved.get("signatures", "")), np.uint8)
    width = len(signatures) // max(1, len(ids))
    table = replace(table, ids=ids, units=ids, signatures=signatures.reshape(len(ids), width))
    return table.in_tree(tree, np.array(saved.get("nodes", table.labels), np.int64))


def known_images(saved: dict[str, Any], own: ImageTable, tree: Tree) -> ImageTable:
    """With those that only the runs it was made from have used. These have no file, and the root as their label."""
    return joined(own, from_saved(saved["ancestors"], tree)) if "ancestors" in saved else own
