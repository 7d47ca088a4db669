"""Fitting the factors on heads' logits that make their probabilities honest on validation images."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from hiertool.runs import Calibration
from hiertool.scoring.answers import row_chunks
from hiertool.tree import Tree

PULL = (
    1.0  # toward the starting factors, worth about one image: it keeps a faultless split from driving them to infinity
)


def fit_weights(
    logits: Sequence[np.ndarray], columns: Sequence[np.ndarray], allowed: np.ndarray, start: Sequence[float]
) -> tuple[float, ...]:
    """The w >= 0 under which softmax(sum of w[k] * logits[k][:, columns[k]]) makes the labels likeliest.

    `allowed` is (images, 2): the range of outcomes that each label allows.
    """
    outcomes = np.arange(len(columns[0]))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = PULL / 2 * ((weights - start) ** 2).sum(), PULL * (weights - start)
        for rows in row_chunks(len(allowed), len(outcomes)):
            parts = [head[rows][:, column] for head, column in zip(logits, columns)]
            scores = np.sum([np.float32(weight) * part for weight, part in zip(weights, parts)], axis=0)
            labelled = np.where((outcomes >= allowed[rows, :1]) & (outcomes < allowed[rows, 1:]), scores, -np.inf)
            everything, inside = logsumexp(scores, 1, keepdims=True), logsumexp(labelled, 1, keepdims=True)
            excess = np.exp(scores - everything) - np.exp(labelled - inside)
            value += (everything - inside).sum(dtype=float)
            gradient += [(excess * part).sum(dtype=float) for part in parts]
        return value, gradient

    # The last factor stays above zero, so that the finest head always tells siblings apart.
    bounds = [(0, None)] * (len(start) - 1) + [(0.02, None)]
    return tuple(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6}).x.tolist())


def calibrate(tree: Tree, levels: Sequence[int], logits: Sequence[np.ndarray], nodes: np.ndarray) -> Calibration:
    """A plain product of heads would count coarse evidence several times, so each gets its own weight."""
    allowed = tree.column_ranges(nodes)
    scales = [fit_weights([z], [np.arange(z.shape[1])], allowed[:, k], [1.0])[0] for k, z in zip(levels, logits)]
    if len(levels) == 1:
        return Calibration(weights=tuple(scales), scales=tuple(scales))
    start = [0.0] * (len(levels) - 1) + scales[-1:]
    weights = fit_weights(logits, list(tree.leaf_to_columns.T[list(levels)]), allowed[:, -1], start)
    return Calibration(weights=weights, scales=tuple(scales))


def combine(tree: Tree, levels: Sequence[int], logits: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """The distribution over leaves."""
    scores = sum(weight * z[:, tree.leaf_to_columns[:, level]] for level, z, weight in zip(levels, logits, weights))
    return softmax(scores, axis=1)
