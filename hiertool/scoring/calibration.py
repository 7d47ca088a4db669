"""Fitting the factors on heads' logits that make their probabilities honest on validation images."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hiertool.config.checked import Strict
from hiertool.scoring.ranking import row_chunks
from hiertool.tree import Tree

# A pull toward the starting factors, worth about one image. It keeps a faultless split from driving them to infinity.
PULL = 1.0
# A few factors need only so many images. In a large tree, more would cost images times leaves at every iteration.
FITTED_VALUES, FITTED_IMAGES = 1_000_000, 1000


class Calibration(Strict):
    """Factors on each head's logits, coarse to fine: `weights` when the heads are combined, `scales` for one alone."""

    weights: tuple[float, ...]
    scales: tuple[float, ...]

    @classmethod
    def none(cls, heads: int) -> "Calibration":
        return cls(weights=(0.0,) * (heads - 1) + (1.0,), scales=(1.0,) * heads)


def combined(logits: Sequence[Any], columns: Sequence[Any], weights: Sequence[float]) -> Any:
    """A score for each leaf: the weighted sum of the logits along its path. It takes arrays or tensors."""
    scores = [weight * head[:, column] for weight, head, column in zip(weights, logits, columns)]
    return sum(scores[:-1], scores[-1])


def head_columns(tree: Tree, levels: Sequence[int]) -> np.ndarray:
    """(heads, leaves): each leaf's column in each head."""
    return np.ascontiguousarray(tree.leaf_to_columns[:, list(levels)].T)


def allowed_columns(tree: Tree, nodes: np.ndarray) -> np.ndarray:
    """(images, depth, 2): the columns that each label allows. A parent says nothing about its only child."""
    ranges = tree.column_ranges(nodes)
    says_nothing = ~tree.known_levels(nodes) & (ranges[..., 1] - ranges[..., 0] == 1)
    everything = np.stack([np.zeros(tree.depth, np.int64), tree.leaf_to_columns[-1] + 1], axis=1)
    return np.where(says_nothing[..., None], everything, ranges)


def softmax(scores: np.ndarray) -> np.ndarray:
    """Along each row. SciPy has one, but importing it would double the time that `predict` takes to start."""
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)


def fit_weights(
    logits: Sequence[np.ndarray], columns: Sequence[np.ndarray], allowed: np.ndarray, start: Sequence[float]
) -> tuple[float, ...]:
    """The w >= 0 under which softmax(sum of w[k] * logits[k][:, columns[k]]) makes the labels likeliest.

    `allowed` is (images, 2): the range of outcomes that each label allows.
    """
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    outcomes = np.arange(len(columns[0]))
    step = max(1, len(allowed) // max(FITTED_IMAGES, FITTED_VALUES // len(outcomes)))
    logits, allowed = [head[::step] for head in logits], allowed[::step]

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
    allowed = allowed_columns(tree, nodes)
    scales = [fit_weights([z], [np.arange(z.shape[1])], allowed[:, k], [1.0])[0] for k, z in zip(levels, logits)]
    if len(levels) == 1:
        return Calibration(weights=tuple(scales), scales=tuple(scales))
    start = [0.0] * (len(levels) - 1) + scales[-1:]
    weights = fit_weights(logits, list(head_columns(tree, levels)), allowed[:, -1], start)
    return Calibration(weights=weights, scales=tuple(scales))


def probability_chunks(
    logits: Sequence[np.ndarray], columns: np.ndarray, weights: Sequence[float]
) -> Iterator[np.ndarray]:
    """The distribution over leaves, some rows at a time."""
    for rows in row_chunks(len(logits[0]), columns.shape[1]):
        yield softmax(combined([head[rows] for head in logits], list(columns), weights))
