"""Each point's nearest others, nearly always, without comparing all pairs: a forest of random splits."""

from collections.abc import Iterator
from functools import cache

import numpy as np

BUCKET = 256  # points that are compared all with all


@cache
def _directions(tree: int, width: int) -> np.ndarray:
    """One for each depth of a tree. NumPy promises that RandomState's numbers never change."""
    return np.random.RandomState(tree).normal(size=(32, width)).astype(np.float32)


def _buckets(projections: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halve `rows` at the median of one projection after another. One more point moves each median by one place."""
    if len(rows) <= BUCKET:
        yield rows
        return
    half = len(rows) // 2
    rows = rows[np.argpartition(projections[0, rows], half)]
    yield from _buckets(projections[1:], rows[:half])
    yield from _buckets(projections[1:], rows[half:])


def nearest_pairs(points: np.ndarray, rows: np.ndarray, trees: int, count: int, asking: int = 0) -> np.ndarray:
    """(pairs, 2): each of `rows` with up to `count` others of them whose points are nearest.

    With `asking`, only that many first rows ask, and only the rest can answer.
    """
    points = points[rows]
    trees = trees if len(rows) > BUCKET else 1
    half_lengths = (points**2).sum(1) / 2
    found: np.ndarray = np.zeros((asking or len(rows), trees, count), np.int32)
    closeness: np.ndarray = np.full(found.shape, -np.inf, np.float32)
    for tree in range(trees):
        directions = _directions(tree, points.shape[1])[: (len(rows) // BUCKET).bit_length()]
        for bucket in _buckets(directions @ points.T, np.arange(len(rows))):
            askers, others = (bucket[bucket < asking], bucket[bucket >= asking]) if asking else (bucket, bucket)
            scores = points[askers] @ points[others].T - half_lengths[others]
            if not asking:
                np.fill_diagonal(scores, -np.inf)
            each = np.arange(len(askers))
            for place in range(min(count, len(others))):
                best = scores.argmax(1)
                found[askers, tree, place], closeness[askers, tree, place] = others[best], scores[each, best]
                scores[each, best] = -np.inf

    found, closeness, each = found.reshape(len(found), -1), closeness.reshape(len(found), -1), np.arange(len(found))
    pairs = []
    for _ in range(count):
        place = closeness.argmax(1)
        best = found[each, place]
        pairs.append(np.stack([rows[each], rows[best]], 1)[closeness[each, place] > -np.inf])
        closeness[found == best[:, None]] = -np.inf  # several trees find the same one
    return np.concatenate(pairs)
