"""Giving every image a split: inherited, given or carved; and cutting splits down for trials."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from hiertool.console import notice
from hiertool.runs import Images
from hiertool.runs.images import SPLITS, Usage

TEST_FRACTION = 0.1
KEEP_FOR_TRAINING = 2  # a class gives up no image that would leave it with fewer


def _units(images: Images, groups: list[str]) -> list[list[int]]:
    """The rows that must stay together: those of one group, and copies of one file."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first: dict[int | str, int] = {}
    links = [
        (row, first.setdefault(key, row))
        for keys in (images.fingerprints.tolist(), groups)
        for row, key in enumerate(keys)
        if key != ""
    ]
    count, labels = connected_components(
        coo_array((np.ones(len(links)), np.transpose(links)), (len(images),) * 2), directed=False
    )
    units: list[list[int]] = [[] for _ in range(count)]
    for row, label in enumerate(labels.tolist()):
        units[label].append(row)
    return units


def _carve(units: list[list[int]], nodes: list[int], fraction: float, counts: Counter[int]) -> list[int]:
    """Rows that make up `fraction` of each class. What a small class cannot give is owed by the next, up to a point."""
    taken: list[int] = []

    def take(unit: list[int]) -> bool:
        needs = Counter(nodes[row] for row in unit)
        if can_spare := all(counts[node] - count >= KEEP_FOR_TRAINING for node, count in needs.items()):
            counts.subtract(needs)
            taken.extend(unit)
        return can_spare

    owed, most_owed = 0.0, 2 * max(map(len, units), default=0)
    for unit in units:
        owed = min(owed + fraction * len(unit), most_owed)
        if owed >= len(unit) / 2 and take(unit):
            owed -= len(unit)
    if fraction and not taken:  # a few large groups: the smallest that can go is better than no split
        for unit in sorted(units, key=len):
            if take(unit):
                break
    return taken


def _inherit(images: Images, earlier: Usage) -> np.ndarray:
    """The split that an earlier run gave each image, by content; "" for a new one."""
    content_to_splits = defaultdict(list)
    for fingerprint, split in zip(earlier.fingerprints.tolist(), earlier.splits.tolist()):
        content_to_splits[fingerprint].append(split)
    found = (content_to_splits.get(fingerprint, [""]) for fingerprint in images.fingerprints.tolist())
    return np.array([own if own in old else old[0] for own, old in zip(images.splits.tolist(), found)], "U5")


def assign(images: Images, groups: list[str], val_fraction: float, seed: int, earlier: Usage | None = None) -> Images:
    """Carve out, stratified, the test and validation splits that the data does not have."""
    wanted = {"test": TEST_FRACTION, "val": val_fraction}
    missing = [split for split in wanted if not (images.splits == split).any()]
    inherited = _inherit(images, earlier) if earlier else np.full(len(images), "", "U5")
    splits = np.where(inherited != "", inherited, images.splits).astype("U5")
    if moved := (np.isin(images.splits, list(wanted)) & (splits != images.splits)).sum():
        notice(f"{moved:,} images that the data marks val or test keep the split that the earlier run gave them")
    nodes, given, is_old = images.nodes.tolist(), splits.tolist(), (inherited != "").tolist()

    free, straddling = [], 0
    for unit in _units(images, groups):
        settled = {given[row] for row in unit if is_old[row] or given[row] in wanted}
        if not settled:
            free.append(unit)
        elif len(unit) > 1:  # new members of a group follow the old
            splits[[row for row in unit if not given[row] or (not is_old[row] and earlier)]] = min(settled)
            straddling += len(set(splits[unit])) > 1
    if straddling:
        notice(f"The given splits share {straddling} groups or identical files; `hiertool data check` lists them")

    splits[splits == ""] = "train"
    counts = Counter(images.nodes[splits == "train"].tolist())
    free = [free[index] for index in np.random.default_rng(seed).permutation(len(free))]
    free.sort(key=lambda unit: nodes[unit[0]])
    pool = int(((splits == "train") & (inherited == "")).sum())
    for split in missing:
        taken = set(_carve(free, nodes, wanted[split] * pool / max(1, sum(map(len, free))), counts))
        splits[list(taken)] = split
        free = [unit for unit in free if unit[0] not in taken]
    return replace(images, splits=splits)


def limited(images: Images, limit: int, seed: int) -> Images:
    """At most `limit` images of each split: one of each class first, then in proportion."""
    kept = []
    for split in SPLITS:
        rng = np.random.default_rng(seed)
        rows = rng.permutation(np.flatnonzero(images.splits == split))
        rows = rows[np.argsort(images.nodes[rows], kind="stable")]
        _, starts, counts = np.unique(images.nodes[rows], return_index=True, return_counts=True)
        place = (np.arange(len(rows)) - np.repeat(starts, counts)) / np.repeat(counts, counts)
        kept.append(rows[np.lexsort((rng.random(len(rows)), place))[:limit]])
    return images[np.sort(np.concatenate(kept))]
