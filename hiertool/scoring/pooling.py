"""Class means that borrow from their relatives, so that a class with few images is still placed well."""

import numpy as np

from hiertool.tree import Tree

SPREAD = 0.5  # the variance of a node around its parent, as a share of an image's around its class


def pooled_means(tree: Tree, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(leaves, width): the likeliest means, if each node is its parent plus a term of its own, and the root is zero.

    `sums` and `counts` are those of each leaf's images. A leaf with many keeps its own mean, and one with none takes
    its parent's. Evidence is passed up the tree, and then estimates are passed down.
    """
    size = len(tree.parents)
    node_sums, node_counts = np.zeros((size, sums.shape[1])), np.zeros(size)
    node_sums[tree.leaf_to_node], node_counts[tree.leaf_to_node] = sums, counts
    # An only child is its parent by another name, so it has no term.
    spreads = np.where(tree.leaf_counts == tree.leaf_counts[tree.parents], 0, SPREAD)
    layers = [np.flatnonzero(tree.depths == depth) for depth in range(1, tree.depth + 1)]
    for nodes in reversed(layers):
        passed_on = 1 / (1 + spreads[nodes] * node_counts[nodes])
        np.add.at(node_sums, tree.parents[nodes], node_sums[nodes] * passed_on[:, None])
        np.add.at(node_counts, tree.parents[nodes], node_counts[nodes] * passed_on)
    means = np.zeros_like(node_sums)
    for nodes in layers:
        spread, count = spreads[nodes, None], node_counts[nodes, None]
        means[nodes] = (means[tree.parents[nodes]] + spread * node_sums[nodes]) / (1 + spread * count)
    return means[tree.leaf_to_node]
