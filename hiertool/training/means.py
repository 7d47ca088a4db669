"""Fitting a network's means head, and weighing it against the fine head."""

import numpy as np

from hiertool.cache import Rows
from hiertool.engine.arrays import to_tensor
from hiertool.model.means import USUAL_FACTOR, MeansHead
from hiertool.scoring.calibration import fit_weights
from hiertool.scoring.familiarity import ClassMoments, Familiarity, cosines
from hiertool.scoring.ranking import row_chunks
from hiertool.tree import Tree


def _floats(features: Rows | np.ndarray, rows: np.ndarray) -> np.ndarray:
    return to_tensor(features[rows]).float().numpy()


def fitted_means(
    features: Rows | np.ndarray, rows: np.ndarray, leaves: np.ndarray, classes: int, tree: Tree | None = None
) -> Familiarity:
    """From these `rows`. `leaves` has each row's, or -1. With a `tree`, a class's mean borrows from its relatives'."""
    moments = ClassMoments(features.shape[1], classes)
    for chunk in row_chunks(len(rows), features.shape[1]):
        moments.add(_floats(features, rows[chunk]), leaves[rows[chunk]])
    return moments.fitted(tree)


def closeness(means: Familiarity, features: Rows | np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(rows, classes)"""
    return cosines(_floats(features, rows), means.centre, means.whitening, means.directions)


def weighed_in(head: MeansHead, logits: np.ndarray, values: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Set the head's factor on validation images, from their `closeness` and the fine head's logits. Give the sum."""
    columns = [np.arange(logits.shape[1])] * 2
    own, fine = fit_weights([USUAL_FACTOR * values, logits], columns, allowed, [1.0, 1.0])
    head.factor.fill_(USUAL_FACTOR * own / fine)
    return logits + head.factor.item() * values
