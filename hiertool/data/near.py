"""Which images must stay in one split: copies, near copies, the frames of a burst, and the user's groups."""

from dataclasses import replace

import numpy as np

from hiertool.console import notice
from hiertool.data.bursts import burst_links, distances, looks
from hiertool.data.copies import copy_links, near_matches
from hiertool.data.sketch import SKETCH, fields, signatures
from hiertool.data.table import ImageTable

__all__ = ["linked", "near_matches", "near_sets"]

SMALLEST_CROWD = 5  # fewer linked images are always believed
MANY = 12  # more copies of one picture than this are believed only if they are a small part of one class
MOST_COPIES = 100


def _sets(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` rows, the number of the set that `pairs` join it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _rows_of_each(values: np.ndarray) -> list[np.ndarray]:
    """The rows of each value that occurs more than once, in order."""
    _, numbers, counts = np.unique(values, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(counts[numbers] > 1)
    return np.split(rows[np.argsort(numbers[rows], kind="stable")], np.cumsum(counts[counts > 1]))[:-1]


def _equal_pairs(values: np.ndarray) -> np.ndarray:
    _, first_rows, numbers = np.unique(values, return_index=True, return_inverse=True)
    return np.stack([np.arange(len(values)), first_rows[numbers]], 1)


def _crowds(sets: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each set: whether it is most of some class, whether it is much of one, and whether it mixes classes."""
    class_sizes, sizes = np.bincount(labels), np.bincount(sets)
    cells, counts = np.unique(sets * len(class_sizes) + labels, return_counts=True)
    cell_sets, cell_labels = np.divmod(cells, len(class_sizes))
    shares = counts / class_sizes[cell_labels]
    most = np.bincount(cell_sets, (counts >= SMALLEST_CROWD) & (shares > 0.5)) > 0
    much = np.bincount(cell_sets, (counts > MANY) & (shares > 0.22)) > 0
    mixed = (sizes > MANY) & (np.bincount(cell_sets, counts > 0.8 * sizes[cell_sets]) == 0)
    return most, much, mixed


def _firm(sets: np.ndarray, crowds: np.ndarray, pairs: np.ndarray, slack: np.ndarray, factor: float) -> np.ndarray:
    """Which links stay: all outside `crowds`, and in one those with under `factor` of its loosest link's `slack`."""
    link_sets, loosest = sets[pairs[:, 0]], np.zeros(len(crowds))
    np.maximum.at(loosest, link_sets, slack)
    return ~crowds[link_sets] | (slack < factor * loosest[link_sets])


def _copies(images: ImageTable, greys: np.ndarray) -> np.ndarray:
    """Pairs of near copies. A crowd of them is only how a class or a background looks, so its bar is raised."""
    pairs, mismatches = copy_links(images.signatures, greys, _rows_of_each(images.labels))
    while True:
        sets = _sets(len(images), pairs)
        most, much, mixed = _crowds(sets, images.labels)
        firm = _firm(sets, most | much | mixed | (np.bincount(sets) > MOST_COPIES), pairs, mismatches, 0.35)
        if firm.all():
            return pairs
        pairs, mismatches = pairs[firm], mismatches[firm]


def _bursts(images: ImageTable, colours: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Pairs of frames. A run that is much of its class is a fixed scene, unless it changes as it goes along."""
    points = looks(colours)
    pairs, unlike = burst_links(images, points, times, _rows_of_each(images.labels))
    sets = _sets(len(images), pairs)
    _, much, _ = _crowds(sets, images.labels)
    link_sets = sets[pairs[:, 0]]
    order = np.argsort(sets, kind="stable")
    any_other = np.empty_like(order)  # the next of its set by id, which is as good as a random one
    any_other[order] = np.where(sets[np.roll(order, -1)] == sets[order], np.roll(order, -1), order)
    beside = np.bincount(link_sets, distances(points, *pairs.T), len(much))
    apart = np.bincount(link_sets, distances(points, pairs[:, 0], any_other[pairs[:, 0]]), len(much))
    firm = ~(much & (beside > 0.8 * apart))[link_sets]
    while True:
        pairs, unlike = pairs[firm], unlike[firm]
        sets = _sets(len(images), pairs)
        most, _, _ = _crowds(sets, images.labels)
        firm = _firm(sets, most, pairs, unlike, 0.9)
        if firm.all():
            return pairs


def _links(images: ImageTable, sketches: np.ndarray) -> np.ndarray:
    """(pairs, 2): rows that are copies, near copies or frames of one burst. `images` has its signatures."""
    if not len(images):
        return np.zeros((0, 2), np.int64)
    records = fields(sketches, SKETCH)
    order = np.argsort(images.files, kind="stable")
    order = order[np.argsort(images.ids[order], kind="stable")]  # so that the order of the rows cannot matter
    distinct = order[np.unique(images.ids[order], return_index=True)[1]]
    copies = _copies(images[distinct], records["grey"][distinct])
    bursts = _bursts(images[order], records["colours"][order], records["time"][order])
    return np.concatenate([_equal_pairs(images.ids), distinct[copies], order[bursts]])


def near_sets(images: ImageTable, sketches: np.ndarray) -> list[np.ndarray]:
    """The rows of each set of copies, near copies and frames of one burst. The user's groups play no part."""
    images = replace(images, signatures=signatures(sketches))
    return _rows_of_each(_sets(len(images), _links(images, sketches)))


def linked(images: ImageTable, sketches: np.ndarray) -> ImageTable:
    """The images, which have ids, with their signatures and units. A unit's value is the smallest id in it."""
    images = replace(images, signatures=signatures(sketches))
    pairs = _links(images, sketches)
    sizes = np.bincount(_sets(len(images), pairs))
    if (sizes > 1).any():
        notice(
            f"Found {sizes[sizes > 1].sum():,} copies, near copies or frames of a burst, in {(sizes > 1).sum():,} "
            "sets; no carved split divides a set, and `hiertool data check` lists them"
        )
    grouped = np.flatnonzero(images.groups != "")
    sets = _sets(len(images), np.concatenate([pairs, grouped[_equal_pairs(images.groups[grouped])]]))
    smallest_ids = np.full(len(images), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(smallest_ids, sets, images.ids)
    return replace(images, units=smallest_ids[sets])
