"""Giving every image a split: inherited, given or carved. Also cutting splits down for trials, and into folds.

Images are put in order by a hash of their content, never by name, row or label, and each class gives from the front
of its queue. So one more image moves only the few that stand at a cut.
"""

from dataclasses import replace

import numpy as np

from hiertool.console import notice
from hiertool.data.copies import near_matches
from hiertool.data.table import NO_ID, SPLITS, ImageTable

TEST_FRACTION = 0.1
KEEP_FOR_TRAINING = 2  # a class gives up no image that would leave it with fewer
MIXED = -1  # stands for the class of a unit that holds several
PURPOSES = ("test", "val", "limit", "folds")
SPLIT_TO_WORD = {"test": "test", "val": "validation"}


def _tickets(values: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """A random-looking uint64 for each of `values`, by SplitMix64's mixer. Different values get different tickets."""
    salt = ((int(seed) * len(PURPOSES) + PURPOSES.index(purpose) + 1) * 0x9E3779B97F4A7C15) % 2**64
    mixed = values + np.uint64(salt)
    mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> 31)


def _units(images: ImageTable) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each unit's value, size and class (or MIXED), and the unit of each row."""
    values, first_rows, row_to_unit, sizes = np.unique(images.units, True, True, True)
    classes = images.labels[first_rows]
    classes[row_to_unit[images.labels != classes[row_to_unit]]] = MIXED
    return values, sizes, classes, row_to_unit


def _totals(classes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each unit, the images in all units of its class."""
    return np.bincount(classes - MIXED, sizes)[classes - MIXED]


def _ahead(classes: np.ndarray, sizes: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """For each unit, the images ahead of it when its class queues by `keys`, the first of which counts most."""
    order = np.lexsort((*reversed(keys), classes))
    before = np.cumsum(sizes[order]) - sizes[order]
    ahead = np.empty_like(before)
    ahead[order] = before - before[np.searchsorted(classes[order], classes[order])]
    return ahead


def _carve(free: ImageTable, split: str, share: float, spare: np.ndarray, seed: int, at_least_one: bool) -> np.ndarray:
    """Which of the `free` rows go to `split`: whole units, `share` of each class, and no more than it can `spare`."""
    values, sizes, classes, row_to_unit = _units(free)
    tickets, totals = _tickets(values, seed, split), _totals(classes, sizes)
    bulk = np.maximum(sizes, 2 * share * totals)  # a unit of over twice its class's share waits at the back
    # A unit's turn comes when half of it is within its class's share, as seats are apportioned to parties.
    turns = (_ahead(classes, sizes, bulk, tickets) + sizes / 2) / totals
    queue = np.lexsort((tickets, turns))

    labels = free.labels[np.argsort(row_to_unit, kind="stable")].tolist()
    ends, left = np.cumsum(sizes).tolist(), spare.tolist()
    is_taken = np.zeros(len(values), bool)

    def take(unit: int, size: int) -> bool:
        members = labels[ends[unit] - size : ends[unit]]
        for label in members:
            left[label] -= 1
        if all(left[label] >= 0 for label in members):
            is_taken[unit] = True
            return True
        for label in members:
            left[label] += 1
        return False

    wanted, count = share * len(free), 0
    for unit, size in zip(queue.tolist(), sizes[queue].tolist()):
        if count + size / 2 <= wanted:
            count += size if take(unit, size) else 0
        elif count >= 0.9 * wanted:
            break
    if at_least_one and not count:  # a few large groups: the smallest that can go is better than no split
        for unit in np.lexsort((tickets, sizes)).tolist():
            if take(unit, int(sizes[unit])):
                break
    return is_taken[row_to_unit]


def _through_units(images: ImageTable, split_to_rows: dict[str, np.ndarray]) -> np.ndarray:
    """For each row, the first of SPLITS whose marked rows include one of its unit, or ""."""
    splits = np.full(len(images), "", "U5")
    for split in reversed(SPLITS):
        splits[np.isin(images.units, images.units[split_to_rows[split]])] = split
    return splits


def _by_content(images: ImageTable, earlier: ImageTable) -> dict[str, np.ndarray]:
    """For each split, which images the earlier run had in it. Splits that were given may share an image."""
    is_read = images.ids != NO_ID
    return {split: is_read & np.isin(images.ids, earlier.ids[earlier.splits == split]) for split in SPLITS}


def seen(images: ImageTable, earlier: ImageTable) -> np.ndarray:
    """The split in which an earlier run has seen each image, or "". `images` has ids, signatures and units.

    An image's own content counts first; then anything of its unit, by content, group or near copy. Within either,
    train comes before val, and val before test.
    """
    known = _by_content(images, earlier)
    own = np.select([known[split] for split in SPLITS], SPLITS, "")
    new = np.flatnonzero(own == "")
    related = {}
    for split in SPLITS:
        part = earlier.part(split)
        groups = set(part.groups) - {""}
        related[split] = known[split] | np.array([group in groups for group in images.groups], bool)
        related[split][new] |= near_matches(images.signatures[new], part.signatures) >= 0
    return np.where(own != "", own, _through_units(images, related)).astype("U5")


def _inherited(images: ImageTable, earlier: ImageTable) -> np.ndarray:
    """As `seen`, but a file that the earlier run had in two splits stays in whichever of them it is given."""
    splits = seen(images, earlier)
    for split, is_known in _by_content(images, earlier).items():
        splits[is_known & (images.splits == split)] = split
    moved = (np.isin(images.splits, ["val", "test"]) & (splits != "") & (splits != images.splits)).sum()
    if moved:
        notice(f"{moved:,} images that the data marks val or test take the split that the earlier run gave their like")
    return splits


def _why_none(images: ImageTable, is_free: np.ndarray) -> str:
    units = len(np.unique(images.units))
    if not is_free.any() and units > len(SPLITS):
        return "every image already has a split, or must stay with one that has; add new images"
    if units < len(images):
        return (
            f"the images form {units:,} group{'s' if units > 1 else ''} that must stay whole (given groups, copies or "
            f"bursts), and no more can leave without leaving a class under {KEEP_FOR_TRAINING} training images; "
            "add images of other groups"
        )
    return f"each class keeps {KEEP_FOR_TRAINING} images to train on, and none has more to spare; add images"


def assign(images: ImageTable, val_fraction: float, seed: int, earlier: ImageTable | None = None) -> ImageTable:
    """Give every image a split, carving out the test and validation splits that the data does not have."""
    inherited = np.full(len(images), "", "U5") if earlier is None else _inherited(images, earlier)
    splits = np.where(inherited != "", inherited, images.splits).astype("U5")
    pool = (np.isin(splits, ["", "train"]) & (inherited == "")).sum()
    is_settled = (inherited != "") | np.isin(splits, ["val", "test"])
    is_free = ~np.isin(images.units, images.units[is_settled])
    followed = _through_units(images, {split: splits == split for split in SPLITS})
    splits = np.where(splits != "", splits, np.where(followed != "", followed, "train")).astype("U5")
    if shared := len(np.unique(images.units[(followed != "") & (followed != splits)])):
        notice(f"The given splits share {shared:,} groups, copies or bursts; `hiertool data check` lists them")

    for split, fraction in (("test", TEST_FRACTION), ("val", val_fraction)):
        if not fraction or (images.splits == split).any():
            continue
        rows = np.flatnonzero(is_free)
        if len(rows):
            spare = np.bincount(images.labels[splits == "train"]) - KEEP_FOR_TRAINING
            share = fraction * pool / len(rows)
            taken = rows[_carve(images[rows], split, share, spare, seed, not (splits == split).any())]
            splits[taken], is_free[taken] = split, False
        if not (splits == split).any():
            notice(f"There is no {SPLIT_TO_WORD[split]} split: {_why_none(images, is_free)}")
    return replace(images, splits=splits)


def limited(images: ImageTable, limit: int, seed: int) -> ImageTable:
    """At most `limit` images of each split: one of each class first, then in proportion."""
    kept = []
    for split in SPLITS:
        rows = np.flatnonzero(images.splits == split)
        labels, ones = images.labels[rows], np.ones(len(rows), np.int64)
        tickets = _tickets(images.ids[rows], seed, "limit")
        turns = _ahead(labels, ones, tickets) / _totals(labels, ones)
        kept.append(rows[np.lexsort((tickets, turns))[:limit]])
    return images[np.sort(np.concatenate(kept))]


def folds(images: ImageTable, count: int, seed: int) -> np.ndarray:
    """Each image's fold, below `count`: stratified, with units kept whole. With few units, a fold may be empty."""
    values, sizes, classes, row_to_unit = _units(images)
    tickets = _tickets(values, seed, "folds")
    ahead = _ahead(classes, sizes, tickets)
    # Each class's queue is cut into equal lengths. It is first nudged by under one unit, by an amount of its own,
    # so that classes with fewer units than folds do not all land in the same ones.
    nudges = np.zeros(classes.max(initial=0) + 1 - MIXED)
    nudges[classes[ahead == 0] - MIXED] = (tickets[ahead == 0] % 2**20 + 0.5) / 2**20 - 0.5
    smallest = np.full(len(nudges), len(images))
    np.minimum.at(smallest, classes - MIXED, sizes)
    middles = ahead + sizes / 2 + (nudges * smallest)[classes - MIXED]
    return (middles * count / _totals(classes, sizes)).astype(np.int64)[row_to_unit]
