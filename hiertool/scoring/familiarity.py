"""Familiarity: how much an image's embedding looks like those of the classes that were trained on.

An image's closeness is its best cosine to a class's mean, after whitening, and less if it lies far beyond them all.
Its familiarity is the share of validation images that are less close.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hiertool.scoring.pooling import pooled_means
from hiertool.scoring.ranking import row_chunks
from hiertool.tree import Tree

WIDEST = 768  # a wider embedding is first projected at random, to keep the run small
SHRINKAGE = 0.5  # of the within-class covariance, toward a sphere
FAR = 2.0  # times the usual distance from the centre, which known images hardly reach
MARKS = 1000
FEWEST_IMAGES = 20  # of validation; with fewer, a run cannot tell


def unit(rows: Any) -> Any:
    """Rows of length one. It takes an array or a tensor."""
    return rows / ((rows * rows).sum(1)[:, None] + 1e-12) ** 0.5


def cosines(embeddings: Any, centre: Any, whitening: Any, directions: Any) -> Any:
    """(images, classes). It takes arrays or tensors."""
    return unit((unit(embeddings) - centre) @ whitening) @ directions


def closeness_to_classes(embeddings: Any, centre: Any, whitening: Any, directions: Any) -> Any:
    """As `cosines`, but fading past FAR, since a strange image may lie in a class's direction by chance."""
    points = (unit(embeddings) - centre) @ whitening
    excess = ((points * points).sum(1)[:, None] / FAR**2).clip(min=1)
    return unit(points) @ directions / excess


def share_below(closeness: Any, marks: Any) -> Any:
    return (closeness[:, None] > marks).sum(1) / MARKS


@dataclass(frozen=True)
class Familiarity:
    centre: np.ndarray  # (width,)
    whitening: np.ndarray  # (width, at most WIDEST): afterwards the farthest class's images are about 1 from the centre
    directions: np.ndarray  # (at most WIDEST, classes): toward each class's mean; zero for a class with no images
    marks: np.ndarray  # (MARKS,): the quantiles of the validation images' closeness

    def closeness(self, embeddings: np.ndarray, own: np.ndarray) -> np.ndarray:
        """(images, 2): to all classes, and with the class in `own` hidden."""
        result = np.zeros((len(own), 2), np.float32)
        for rows in row_chunks(len(own), self.directions.shape[1]):
            values = closeness_to_classes(embeddings[rows], self.centre, self.whitening, self.directions)
            result[rows, 0] = values.max(axis=1)
            np.put_along_axis(values, own[rows, None], -1, axis=1)
            result[rows, 1] = values.max(axis=1)
        return result

    def marked_by(self, closeness: np.ndarray) -> "Familiarity":
        """With the marks that validation images give."""
        values, count = np.sort(closeness), len(closeness)
        places = np.arange(1, MARKS + 1) / MARKS * (count + 1)  # a new image falls below value i one time in so many
        marks = np.interp(places, np.arange(1, count + 1), values)
        # Fewer than a hundred images hold no 1% quantile. Below the lowest, the tail is taken to fall exponentially.
        tail = values[: max(5, count // 10) + 1]
        marks += np.mean(tail[-1] - tail[:-1]) * np.log(places.clip(max=1))
        return replace(self, marks=marks.astype(np.float32))


class ClassMoments:
    """Sums over the training images' embeddings, from which a `Familiarity` is fitted. It keeps no image."""

    def __init__(self, width: int, classes: int) -> None:
        self.projection = np.eye(width, dtype=np.float32)
        if width > WIDEST:
            self.projection = np.random.default_rng(0).standard_normal((width, WIDEST), np.float32)
        self.counts, self.sums = np.zeros(classes), np.zeros((classes, width))
        self.products = np.zeros((min(width, WIDEST),) * 2)

    def add(self, embeddings: np.ndarray, classes: np.ndarray) -> None:
        """A class of -1 is left out."""
        rows, classes = unit(embeddings[classes >= 0].astype(float)), classes[classes >= 0]
        np.add.at(self.counts, classes, 1)
        np.add.at(self.sums, classes, rows)
        projected = rows @ self.projection if rows.shape[1] > WIDEST else rows
        self.products += projected.T @ projected

    def fitted(self, tree: Tree | None = None) -> Familiarity:
        """With a `tree` over the classes, each mean is drawn toward those of its relatives."""
        present = self.counts > 0
        means = self.sums / self.counts.clip(min=1)[:, None]
        projected = means @ self.projection
        variances, axes = np.linalg.eigh(self.products - (projected.T * self.counts) @ projected)
        variances = variances.clip(min=0)
        shrunk = (1 - SHRINKAGE) * variances / max(variances.mean(), 1e-12) + SHRINKAGE
        whitening = self.projection @ (axes / np.sqrt(shrunk))
        centre = means.sum(axis=0) / max(1, present.sum())
        offsets = (means - centre) * present[:, None]
        # The usual square distance from the centre: that within a class, and that of the farthest class's mean.
        within = (variances / shrunk).sum() / max(1, self.counts.sum() - present.sum())
        whitening /= np.sqrt(within + ((offsets @ whitening) ** 2).sum(axis=1).max() + 1e-12)
        if tree:
            offsets = pooled_means(tree, offsets * self.counts[:, None], self.counts)
        directions = unit(offsets @ whitening).T
        arrays = centre, whitening, directions, np.empty(0)
        return Familiarity(*(array.astype(np.float32) for array in arrays))
