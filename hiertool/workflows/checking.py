"""`data check`: what is in the data, and what is wrong with it."""

import hashlib
import os
from collections import defaultdict
from itertools import chain
from typing import Any

import numpy as np

from hiertool.console import progress
from hiertool.data.decode import PixelFormat, decode
from hiertool.data.listing import Listing, read_listing
from hiertool.data.parallel import in_parallel
from hiertool.errors import InputError
from hiertool.files import PathLike
from hiertool.runs.images import SPLITS, full_paths
from hiertool.text.tables import Row
from hiertool.tree import Tree
from hiertool.tree.read import TreeSource
from hiertool.tree.tree import SEPARATOR
from hiertool.workflows.inputs import tree_and_data

COMPARED_SIDE = 64
PROBLEMS = ("unreadable", "unknown_labels", "duplicates", "groups_across_splits")


def _content(path: str) -> bytes | str:
    """A digest of the picture, so that copies match whatever their file format; or why there is none."""
    pixels = decode(path, PixelFormat(COMPARED_SIDE, 3))
    return pixels if isinstance(pixels, str) else hashlib.sha256(pixels.tobytes()).digest()


def _counts(tree: Tree, nodes: np.ndarray, splits: np.ndarray) -> list[Row]:
    """For each node, the images at or under it."""
    names = [split for split in (*SPLITS, "") if (splits == split).any()]
    counts = np.stack([np.bincount(nodes[splits == split], minlength=len(tree.names)) for split in names], axis=1)
    for depth in range(tree.depth, 0, -1):
        np.add.at(counts, tree.parents[tree.depths == depth], counts[tree.depths == depth])
    return [
        {"node": tree.text(node), "images": sum(own)} | {split or "unsplit": n for split, n in zip(names, own)}
        for node, own in enumerate(counts.tolist()[1:], 1)
    ]


def _duplicates(listing: Listing, contents: list[bytes | str]) -> list[Row]:
    content_to_rows = defaultdict(list)
    for row, content in enumerate(contents):
        if isinstance(content, bytes):
            content_to_rows[content].append(row)
    found = []
    for rows in content_to_rows.values():
        labels, splits = {SEPARATOR.join(listing.labels[row]) for row in rows}, {listing.splits[row] for row in rows}
        if len(labels) > 1 or len(splits) > 1:
            found.append(
                {
                    "files": [listing.files[row] for row in rows],
                    "labels": sorted(labels),
                    "splits": sorted(splits - {""}),
                }
            )
    return found


def data_check(*, data: PathLike | None = None, tree: TreeSource | None = None) -> dict[str, Any]:
    """Count the images for each node and split, and list the faults. `problems` is how many there are."""
    given, source = tree_and_data(tree, None if data is None else os.fspath(data))
    if source is None:
        raise InputError("Which images? Pass --data.")
    listing = read_listing(source, given)
    used = given or listing.own_tree()
    nodes, unknown = listing.resolve(used)
    paths = full_paths(listing.root, listing.files)
    with progress("Reading images", len(paths)) as advance:
        contents = []
        for content in chain.from_iterable(in_parallel(_content, paths, 64)):
            contents.append(content)
            advance(1)
    group_to_splits = defaultdict(set)
    for group, split in zip(listing.groups, listing.splits):
        group_to_splits[group].add(split or "train")
    counts = _counts(used, nodes, np.array(listing.splits))
    report: dict[str, Any] = {
        "data": listing.source,
        "images": len(paths),
        "levels": list(used.levels),
        "nodes": counts,
        "unreadable": [{"file": file, "error": c} for file, c in zip(listing.files, contents) if isinstance(c, str)],
        "unknown_labels": [{"label": SEPARATOR.join(label), "error": why} for label, why in unknown.items()],
        "empty_leaves": [counts[node - 1]["node"] for node in used.leaf_to_node if not counts[node - 1]["images"]],
        "duplicates": _duplicates(listing, contents),
        "groups_across_splits": [group for group, splits in group_to_splits.items() if group and len(splits) > 1],
        "passed_over": listing.passed_over,
    }
    return report | {"problems": sum(len(report[key]) for key in PROBLEMS)}
