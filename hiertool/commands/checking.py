"""`data check`: what is in the data, and what is wrong with it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from hiertool.config.settings import Data, filled, resolve
from hiertool.data import near, preparing
from hiertool.data.decode import survey
from hiertool.data.table import SPLITS, ImageTable
from hiertool.files import PathLike
from hiertool.text.tables import Row
from hiertool.tree import Tree
from hiertool.tree.read import TreeSource, read_tree_file
from hiertool.tree.tree import SEPARATOR

PROBLEMS = ("layout", "unreadable", "unknown_labels", "duplicates", "groups_across_splits")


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


def _described(images: ImageTable) -> Row:
    labels = {SEPARATOR.join(images.label_paths[label]) for label in images.labels}
    return {
        "files": images.files.tolist(),
        "labels": sorted(labels),
        "splits": sorted(set(images.splits.tolist()) - {""}),
    }


def _duplicates(images: ImageTable, sketches: np.ndarray) -> list[Row]:
    """Identical pictures, whatever their file format, that have different labels or splits."""
    _, numbers, counts = np.unique(sketches, axis=0, return_inverse=True, return_counts=True)
    sets = np.split(np.argsort(numbers, kind="stable"), counts.cumsum()[:-1])
    found = []
    for rows in sorted((rows for rows in sets if len(rows) > 1), key=min):
        if len(set(images.labels[rows])) > 1 or len(set(images.splits[rows])) > 1:
            found.append(_described(images[rows]))
    return found


def data_check(
    *,
    data: PathLike | Sequence[PathLike] | None = None,
    tree: TreeSource | None = None,
    columns: str | None = None,
    ranks: str | None = None,
) -> dict[str, Any]:
    """Count the images for each node and split, and list the faults. `problems` is how many there are."""
    settings = resolve(Data, {"data": data, "columns": columns, "ranks": ranks})
    file = read_tree_file(tree, ranks, columns, optional=True) if tree else None
    if file and file.data:
        settings = filled(settings, Data(data=[file.data]))
    source = preparing.source_of(settings, file.tree if file else None)
    used, listed = file.tree if file else source.own_tree(), source.images
    nodes, unknown = source.resolve(used)
    images, sketches, row_to_reason = preparing.sketched(listed, survey(listed.paths).value_range)
    group_to_splits = defaultdict(set)
    for group, split in zip(listed.groups, listed.splits):
        group_to_splits[group].add(split or "train")
    near_sets = near.near_sets(images, sketches) if len(images) else []
    counts = _counts(used, nodes, listed.splits)
    report: dict[str, Any] = {
        "data": ", ".join(source.names),
        "images": len(listed),
        "levels": list(used.levels),
        "nodes": counts,
        "layout": source.problems,
        "unreadable": [{"file": listed.files[row], "error": reason} for row, reason in row_to_reason.items()],
        "unknown_labels": [{"label": SEPARATOR.join(label), "error": why} for label, why in unknown.items()],
        "empty_leaves": [counts[node - 1]["node"] for node in used.leaf_to_node if not counts[node - 1]["images"]],
        "duplicates": _duplicates(images, sketches) if len(images) else [],
        "near_duplicates": [_described(images[rows]) for rows in near_sets],
        "groups_across_splits": [group for group, splits in group_to_splits.items() if group and len(splits) > 1],
        "passed_over": source.passed_over,
    }
    return report | {"problems": sum(len(report[key]) for key in PROBLEMS)}
