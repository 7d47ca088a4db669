"""Heads fitted on embeddings in closed form, with no run folder, and their out-of-fold predictions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import softmax

from hiertool.scoring.audit import LabelNoise, Opinions
from hiertool.scoring.order import unit_length
from hiertool.scoring.ranking import CHUNK_VALUES, row_chunks
from hiertool.tree import Tree

SHRINKAGE = 0.6  # of the covariance within classes, toward a sphere
SHARPNESS = 20  # how much more a class's nearest examples count than its others
MOST_EXAMPLES = 10_000  # that an image is compared with, so that time grows only in proportion to the images
START_FACTORS = np.array([10.0, 10.0, 0.5])
PULL = np.array([0.01, 0.01, 1.0])  # toward those: it keeps a faultless set from driving them to infinity


@dataclass(frozen=True)
class Head:
    """Compares an image with each class's mean, and with its examples, since a class may have several looks."""

    centre: np.ndarray
    whitening: np.ndarray  # (width, width): afterwards a class spreads about equally in every direction
    means: np.ndarray  # (classes, width), whitened and of unit length
    examples: np.ndarray  # (examples, width), likewise, sorted by class
    example_counts: np.ndarray  # (classes,)
    image_counts: np.ndarray  # (classes,)
    leaves: np.ndarray  # (classes,): those that had images, in order

    def evidence(self, embeddings: np.ndarray) -> np.ndarray:
        """(3, images, classes): the cosine to the mean, a soft maximum of those to the examples, and the log prior."""
        points = unit_length((unit_length(embeddings) - self.centre) @ self.whitening)
        starts = self.example_counts.cumsum() - self.example_counts
        nearness = np.add.reduceat(np.exp(SHARPNESS * (points @ self.examples.T)), starts, axis=1)
        to_examples = np.log(nearness / self.example_counts) / SHARPNESS
        parts = np.broadcast_arrays(points @ self.means.T, to_examples, np.log(self.image_counts))
        return np.stack(parts, dtype=np.float32)


def _means(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    shares = (1 / np.bincount(classes)[classes]).astype(np.float32)
    return csr_array((shares, (classes, np.arange(len(points))))) @ points


def _leaves_for(points: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Each image's leaf. One labelled at an inner node takes the nearest leaf below it, or -1 if none has images."""
    exact = ranges[:, 1] - ranges[:, 0] == 1
    leaves, inner = np.where(exact, ranges[:, 0], -1), np.flatnonzero(~exact)
    if exact.any():
        known, classes = np.unique(leaves[exact], return_inverse=True)
        means = unit_length(_means(points[exact], classes))
        for rows in (inner[chunk] for chunk in row_chunks(len(inner), len(known))):
            allowed = (known >= ranges[rows, :1]) & (known < ranges[rows, 1:])
            nearest = np.where(allowed, points[rows] @ means.T, -np.inf).argmax(axis=1)
            leaves[rows] = np.where(allowed.any(axis=1), known[nearest], -1)
    return leaves


def _examples(classes: np.ndarray) -> np.ndarray:
    """Rows sorted by class: all of them, or in a large set a sample of each class."""
    shuffled = np.random.default_rng(0).permutation(len(classes))
    rows = shuffled[np.argsort(classes[shuffled], kind="stable")]
    counts = np.bincount(classes)
    places = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    most = np.sort(places)[:MOST_EXAMPLES][-1] + 1
    return rows[places < most]


def fit(embeddings: np.ndarray, nodes: np.ndarray, tree: Tree) -> Head | None:
    """A head for the leaves that have images, or None if there is no such leaf."""
    points = unit_length(embeddings)
    centre = points.sum(axis=0) / max(1, len(points))
    points -= centre
    leaves = _leaves_for(points, tree.leaf_ranges(nodes))
    if not (leaves >= 0).any():
        return None
    points = points[leaves >= 0]
    known, classes, counts = np.unique(leaves[leaves >= 0], return_inverse=True, return_counts=True)
    means, width = _means(points, classes), points.shape[1]
    covariance = (points.T @ points - (means.T * counts) @ means) / len(points)
    sphere = np.eye(width) * (np.trace(covariance) + 1e-4) / width
    root = cholesky((1 - SHRINKAGE) * covariance + SHRINKAGE * sphere, lower=True)
    whitening = solve_triangular(root, np.eye(width), lower=True).T.astype(np.float32)
    rows = _examples(classes)
    examples = unit_length(points[rows] @ whitening)
    return Head(centre, whitening, unit_length(means @ whitening), examples, np.bincount(classes[rows]), counts, known)


def _fit_factors(samples: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The factors on the evidence that make the labels likeliest. A sample is evidence, and `LabelNoise.chances`."""

    def loss(factors: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = (PULL / 2 * (factors - START_FACTORS) ** 2).sum(), PULL * (factors - START_FACTORS)
        for evidence, chances in samples:
            probabilities = softmax(np.tensordot(factors.astype(np.float32), evidence, 1), axis=1)
            joint = probabilities * chances
            likelihoods = joint.sum(axis=1, keepdims=True)
            value -= np.log(likelihoods).sum(dtype=float)
            gradient += np.tensordot(evidence, probabilities - joint / likelihoods, 2)
        return value, gradient

    bounds = [(0, None), (0, None), (0, 1)]
    return minimize(loss, START_FACTORS, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5}).x


def out_of_fold(embeddings: np.ndarray, nodes: np.ndarray, tree: Tree, folds: np.ndarray) -> Iterator[Opinions]:
    """What heads that never saw an image's fold make of it, some images at a time. `folds` has each image's."""
    noise, rng = LabelNoise(tree, nodes), np.random.default_rng(0)
    heads = []
    for fold in np.unique(folds):
        head = fit(embeddings[folds != fold], nodes[folds != fold], tree)
        if head is not None:
            heads.append((head, np.flatnonzero(folds == fold)))

    samples = []
    for head, held_out in heads:
        judged = held_out[noise.judged_nodes(nodes[held_out], head.leaves) == nodes[held_out]]
        rows = rng.permutation(judged)[: CHUNK_VALUES // len(head.examples)]
        samples.append((head.evidence(embeddings[rows]), noise.chances(nodes[rows], head.leaves)))
    factors = _fit_factors(samples).astype(np.float32)

    for head, held_out in heads:
        for chunk in row_chunks(len(held_out), max(len(head.examples), tree.n_leaves)):
            rows = held_out[chunk]
            evidence = head.evidence(embeddings[rows])
            probabilities = np.zeros((len(rows), tree.n_leaves), np.float32)
            probabilities[:, head.leaves] = softmax(np.tensordot(factors, evidence, 1), axis=1)
            # Strays resemble each other, so only the examples of an image's own label can vouch for it.
            own = noise.holds(nodes[rows], head.leaves)
            own_nearest = evidence[1] + np.log(head.example_counts, dtype=np.float32) / SHARPNESS
            closeness = np.maximum(evidence[0], np.where(own, own_nearest, -1)).max(axis=1)
            yield Opinions(rows, probabilities, noise.judged_nodes(nodes[rows], head.leaves), closeness)
