"""Which images must stay in one split: copies, near copies, the frames of a burst, and the user's groups."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hiertool.console import notice
from hiertool.data.bursts import burst_links, distances, looks
from hiertool.data.copies import copy_links, near_matches, twin_links
from hiertool.data.sketch import SIGNATURE, SKETCH, fields, signatures
from hiertool.data.table import ImageTable

__all__ = ["linked", "near_matches", "near_sets"]

SMALLEST_CROWD = 5  # fewer linked images are always believed
MANY = 12  # more copies of one picture than this are believed only if they are a small part of one class
MOST_COPIES = 100


class Crowds(NamedTuple):
    """For each set of linked images, the signs that they are only alike, and would starve the splits."""

    most: np.ndarray  # it is over half of some class
    much: np.ndarray  # it is MANY, and about a third of some class
    mixed: np.ndarray  # it is MANY, of several classes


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


def _crowds(sets: np.ndarray, labels: np.ndarray) -> Crowds:
    class_sizes, sizes = np.bincount(labels), np.bincount(sets)
    cells, counts = np.unique(sets * len(class_sizes) + labels, return_counts=True)
    cell_sets, cell_labels = np.divmod(cells, len(class_sizes))
    shares = counts / class_sizes[cell_labels]
    most = np.bincount(cell_sets, (counts >= SMALLEST_CROWD) & (shares > 0.5)) > 0
    much = np.bincount(cell_sets, (counts > MANY) & (shares > 0.3)) > 0
    mixed = (sizes > MANY) & (np.bincount(cell_sets, counts > 0.8 * sizes[cell_sets]) == 0)
    return Crowds(most, much, mixed)


def _thinned(
    pairs: np.ndarray, slack: np.ndarray, factor: float, find_crowds: Callable[[np.ndarray], tuple[np.ndarray, ...]]
) -> np.ndarray:
    """Which of `pairs` stay. While there is a crowd, it keeps the links with under `factor` of its largest `slack`.

    `find_crowds` takes the pairs that are left, and gives each row's set and whether each set is a crowd.
    """
    kept = np.arange(len(pairs))
    while True:
        sets, is_crowd = find_crowds(pairs[kept])
        link_sets, largest = sets[pairs[kept, 0]], np.zeros(len(is_crowd))
        np.maximum.at(largest, link_sets, slack[kept])
        is_firm = ~is_crowd[link_sets] | (slack[kept] < factor * largest[link_sets])
        if is_firm.all():
            return kept
        kept = kept[is_firm]


def _is_still(points: np.ndarray, pairs: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """For each set, whether its linked frames are hardly more alike than any two of it. Rows are in order of id."""
    order = np.argsort(sets, kind="stable")
    following = np.roll(order, -1)
    any_other = np.empty_like(order)  # the next of its set by id, which is as good as a random one
    any_other[order] = np.where(sets[following] == sets[order], following, order)
    first = pairs[:, 0]
    beside = np.bincount(sets[first], distances(points, first, pairs[:, 1]), sets.max() + 1)
    apart = np.bincount(sets[first], distances(points, first, any_other[first]), sets.max() + 1)
    return beside > 0.8 * apart


def _bursts(images: ImageTable, colours: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Pairs of frames. A run that is much of its class is a fixed scene, unless it changes as it goes along."""
    points = looks(colours)
    pairs, unlike = burst_links(images, points, times, _rows_of_each(images.labels))
    sets = _sets(len(images), pairs)
    crowds = _crowds(sets, images.labels)
    is_scene = crowds.much & _is_still(points, pairs, sets)
    if divided := (is_scene | crowds.most)[sets].sum():
        notice(
            f"{divided:,} images are runs of one scene, too large a part of their class to keep whole; "
            "scores may be too good unless you give a `group` column or a test split"
        )
    is_burst = ~is_scene[sets[pairs[:, 0]]]
    pairs, unlike = pairs[is_burst], unlike[is_burst]

    def find_crowds(left: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sets = _sets(len(images), left)
        return sets, _crowds(sets, images.labels).most

    return pairs[_thinned(pairs, unlike, 0.9, find_crowds)]


def _copies(images: ImageTable, greys: np.ndarray, bursts: np.ndarray) -> np.ndarray:
    """Pairs of near copies. A crowd of them is only how a class or a background looks, so its bar is raised."""
    pairs, mismatches = copy_links(images.signatures, greys, _rows_of_each(images.labels))

    def find_crowds(left: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sets, with_bursts = _sets(len(images), left), _sets(len(images), np.concatenate([left, bursts]))
        is_crowd = np.any(_crowds(sets, images.labels), axis=0) | (np.bincount(sets) > MOST_COPIES)
        is_crowd[sets[_crowds(with_bursts, images.labels).most[with_bursts]]] = True
        return sets, is_crowd

    return pairs[_thinned(pairs, mismatches, 0.35, find_crowds)]


def _links(images: ImageTable, sketches: np.ndarray) -> np.ndarray:
    """(pairs, 2): rows that are copies, near copies or frames of one burst. `images` has its signatures."""
    if not len(images):
        return np.zeros((0, 2), np.int64)
    records = fields(sketches, SKETCH)
    # One row for each content, in order of id, so that the order of the rows cannot matter.
    by_name = np.argsort(images.files, kind="stable")
    rows = by_name[np.unique(images.ids[by_name], return_index=True)[1]]
    bursts = _bursts(images[rows], records["colours"][rows], records["time"][rows])
    copies = _copies(images[rows], records["grey"][rows], bursts)
    twins = twin_links(fields(images.signatures[rows], SIGNATURE))
    return np.concatenate([_equal_pairs(images.ids), rows[bursts], rows[copies], rows[twins]])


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
