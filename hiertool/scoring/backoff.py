"""Backing off: how much of the path to the best leaf stands as the answer."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from hiertool.errors import InputError

MIN_CONFIDENCE = 0.5
UNSEEN = 0.1
MIN_FAMILIARITY = 0.0095  # 1%, between two steps of familiarity, so that no rounding decides a case


@dataclass(frozen=True)
class BackOff:
    """A node stands if the image is familiar, and the node's probability exceeds both of these."""

    threshold: float = 0.0  # of the target accuracy
    min_confidence: float = 0.0
    checks_familiarity: bool = False

    def levels(self, along: np.ndarray, familiarity: np.ndarray) -> np.ndarray:
        """How many levels of each path stand. 0 is "unknown". An image whose familiarity is NaN passes."""
        standing = (along > max(self.threshold, self.min_confidence)).sum(axis=1)
        return np.where(familiarity < MIN_FAMILIARITY, 0, standing) if self.checks_familiarity else standing


def check_support(target: float, images: int) -> None:
    """Refuse a target that so few images cannot show to be met."""
    if not 0 < target < 1:
        raise InputError(f"--target-accuracy {target} is out of range. Give a share between 0 and 1, such as 0.95.")
    share = Fraction(str(target))
    if (images + 1) * share > images:
        raise InputError(
            f"--target-accuracy {target} needs at least {math.ceil(share / (1 - share))} validation images labelled "
            f"to a leaf, and there are {images}. Lower the target, or train with a larger --val-fraction."
        )


def threshold_for(target: float, known: np.ndarray, hidden: np.ndarray, unseen: float) -> float:
    """The lowest threshold that keeps a share `target` of answers right: a conformal quantile.

    `known` holds, for each image, the threshold from which it is answered rightly. `hidden` holds the same for images
    of unseen classes, which weigh a share `unseen` together.
    """
    check_support(target, len(known))
    needs = np.concatenate([known, hidden])
    weights = np.concatenate([np.full(len(known), 1 - unseen), np.full(len(hidden), unseen)])
    order = np.argsort(needs)
    reached = np.cumsum(weights[order]) / weights.sum() * len(known)
    # The image to come counts as one more that might be wrong.
    return float(needs[order[np.searchsorted(reached, target * (len(known) + 1) - 1e-7)]])
