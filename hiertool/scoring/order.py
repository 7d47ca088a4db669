"""The order of review: first the pictures whose labels would teach the most."""

import heapq

import numpy as np

POOL = 6000  # the pictures that are compared with each other; a larger dump is sampled, by doubt
LEAST_DOUBT = 1e-3  # so that sure pictures too are ordered for variety


def unit_length(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors, np.float32)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)


def doubts_of(best: np.ndarray, second: np.ndarray, unfamiliar: np.ndarray) -> np.ndarray:
    """From the two best leaves' probabilities: 0 for a clear winner, and 1 for a tie or an unfamiliar picture."""
    return np.where(unfamiliar, 1, 1 - best + second)


def review_order(embeddings: np.ndarray, doubts: np.ndarray, count: int) -> np.ndarray:
    """The rows of the `count` pictures most worth a look, the best first.

    A label settles the doubt about the pictures that look like its own. So each pick is the doubtful picture that
    would settle most of the doubt that is left, and twenty alike get one place near the top, not twenty.
    """
    doubts = np.maximum(doubts, LEAST_DOUBT).astype(np.float32)
    lots = np.random.default_rng(0).exponential(size=len(doubts)) / doubts**2
    pool = np.sort(np.argsort(lots)[: max(POOL, count)])
    points, doubts = unit_length(embeddings[pool]), doubts[pool]
    points = unit_length(points - points.mean(axis=0))
    likeness = points @ points.T
    np.square(np.maximum(likeness, 0, out=likeness), out=likeness)
    np.fill_diagonal(likeness, 1)

    # A picture's gain only ever falls, so an old gain is worked out again only when it comes to the top.
    queue = list(zip((-doubts * (likeness @ doubts)).tolist(), range(len(pool))))
    heapq.heapify(queue)
    settled, order = np.zeros(len(pool), np.float32), list[int]()
    while queue and len(order) < count:
        _, row = heapq.heappop(queue)
        gain = float(doubts[row] * (np.maximum(likeness[row] - settled, 0) @ doubts))
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, row))
        else:
            order.append(row)
            np.maximum(settled, likeness[row], out=settled)
    return pool[order]
