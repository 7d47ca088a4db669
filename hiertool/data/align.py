"""Laying one thumbnail over another, whatever was cropped from each, to see how much they still differ."""

from functools import cache

import numpy as np

MOST_CROPPED = 0.14  # of a side, at each edge
MARGIN = 0.03  # of a side, left out at each edge, where smoothing sees only one way
DAMPING = 0.85  # slopes taken from samples are too gentle, so a full step overshoots
STEPS_PER_PIXEL = 16
# Points along a side at which a pair is compared, and the share of its variance that may stay unexplained there.
ROUNDS = ((8, 0.25), (12, 0.12), (16, 0.06), (24, 0.06))


@cache
def _kernels(side: int, points: int) -> np.ndarray:
    """For each position along a side, the weights that read a smoothed value there."""
    positions = np.arange(side * STEPS_PER_PIXEL + 1) / STEPS_PER_PIXEL
    width = 0.7 * max(1.15, side / points)
    weights = np.exp(-0.5 * ((positions[:, None] - np.arange(side) - 0.5) / width) ** 2)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _sampled(thumbnails: np.ndarray, crops: np.ndarray, points: int) -> np.ndarray:
    """(n, points, points) from inside `crops` (top, bottom, left, right), with mean 0 and length 1."""
    side = thumbnails.shape[1]
    crops = crops.clip(0) + np.float32(MARGIN)
    along = (np.arange(points, dtype=np.float32) + 0.5) / points
    positions = crops[:, 0::2, None] * (1 - along) + (1 - crops[:, 1::2, None]) * along
    weights = _kernels(side, points)[np.rint(positions * side * STEPS_PER_PIXEL).astype(np.intp)]
    values = weights[:, 0] @ thumbnails @ weights[:, 1].transpose(0, 2, 1)
    values -= values.mean((1, 2), keepdims=True)
    return values / np.sqrt(_energy(values) + 1e-3)[:, None, None]


def _energy(values: np.ndarray) -> np.ndarray:
    return np.einsum("nij,nij->n", values, values)


@cache
def _edge_movers(points: int) -> np.ndarray:
    """Two matrices that give how a row of samples changes as its first or its last edge moves inward."""
    along = (np.arange(points) + 0.5)[:, None] / points
    slope = np.asarray(np.gradient(np.eye(points), 1 / points, axis=0))
    return np.stack([slope * (1 - along), -slope * along]).astype(np.float32)


def _step(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One Gauss-Newton step: how much more to crop from each edge of `first`, and the difference that would be left."""
    count, points, _ = first.shape
    middle, movers = (first + second) / 2, _edge_movers(points)
    effects = np.stack([movers[0] @ middle, movers[1] @ middle, middle @ movers[0].T, middle @ movers[1].T], 1)
    effects = effects.reshape(count, 4, points**2)
    effects -= effects.mean(2, keepdims=True)
    middle = middle.reshape(count, 1, points**2)
    effects -= (effects @ middle.transpose(0, 2, 1)) * middle  # brightness and contrast are free to differ
    difference = second - first
    pull = effects @ difference.reshape(count, points**2, 1)
    step = np.linalg.solve(effects @ effects.transpose(0, 2, 1) + 0.1 * np.eye(4, dtype=np.float32), pull)
    return step[:, :, 0], _energy(difference) - (step * pull).sum((1, 2))


def overlaid(first: np.ndarray, second: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of pairs of thumbnails, those that can be made to agree, and the part that each shares with the other."""
    kept = np.arange(len(first))
    first, second = first.astype(np.float32), second.astype(np.float32)
    crops = np.zeros((len(first), 4), np.float32)  # positive where the first is cropped, negative for the second
    for coarse, bar in ROUNDS:
        coarse = min(coarse, points)
        step, left = _step(_sampled(first, crops, coarse), _sampled(second, -crops, coarse))
        close = left < 2 * bar
        crops = (crops + DAMPING * step)[close].clip(-MOST_CROPPED, MOST_CROPPED)
        kept, first, second = kept[close], first[close], second[close]
    return kept, _sampled(first, crops, points), _sampled(second, -crops, points)
