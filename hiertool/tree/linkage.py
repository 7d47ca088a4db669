"""Agglomerative clustering on a sparse similarity. SciPy's own needs every pair: 3 GB at 20,000 classes."""

from typing import Any

import numpy as np


def sparse_linkage(similarity: Any, linkage: str) -> np.ndarray:
    """SciPy's linkage matrix for `-similarity`, a symmetric CSR array, by following chains of nearest neighbours.

    A cluster goes by one of its classes. Its row holds its summed (`average`) or largest (`single`) similarities.
    """
    from scipy.cluster.hierarchy import DisjointSet

    classes, cuts = similarity.shape[0], similarity.indptr[1:-1]
    rows = dict(enumerate(zip(np.split(similarity.indices, cuts), np.split(similarity.data, cuts))))
    class_to_cluster, sizes = np.arange(classes), np.ones(classes)
    gather = np.add.at if linkage == "average" else np.maximum.at

    def totals(cluster: int) -> np.ndarray:
        found = np.zeros(classes)
        gather(found, class_to_cluster[rows[cluster][0]], rows[cluster][1])
        return found

    merges: list[tuple[float, int, int]] = []
    chain: list[int] = []
    while len(rows) > 1:
        chain = chain or [next(iter(rows))]
        last = chain[-1]
        scores = totals(last)
        if linkage == "average":
            scores /= np.maximum(sizes, 1) * sizes[last]
        scores[sizes == 0] = scores[last] = -1
        nearest = int(scores.argmax())
        if len(chain) < 2 or scores[nearest] > scores[chain[-2]] and nearest not in chain:
            chain.append(nearest)
            continue
        gone, kept = chain.pop(), chain.pop()
        merges.append((scores[kept], gone, kept))
        joined = totals(gone) + totals(kept) if linkage == "average" else np.maximum(totals(gone), totals(kept))
        rows[kept] = np.flatnonzero(joined), joined[joined > 0]
        del rows[gone]
        class_to_cluster[class_to_cluster == gone] = kept
        sizes[kept], sizes[gone] = sizes[kept] + sizes[gone], 0

    # SciPy lists the merges from the closest, and numbers each new cluster after the classes.
    sets, root_to_number, matrix = DisjointSet(range(classes)), dict(enumerate(range(classes))), []
    for number, (height, a, b) in enumerate(sorted(merges, key=lambda merge: -merge[0]), classes):
        pair = sorted((root_to_number[sets[a]], root_to_number[sets[b]]))
        sets.merge(a, b)
        root_to_number[sets[a]] = number
        matrix.append((*pair, -height, sets.subset_size(a)))
    return np.array(matrix)
