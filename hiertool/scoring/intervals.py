"""95% intervals for the luck of which images were in the test split. They say nothing of the luck of a seed."""

import math

import numpy as np

Z = 1.959964


def accuracy_interval(hits: np.ndarray) -> list[float] | None:
    """Wilson's interval. NaN entries do not count."""
    known = hits[~np.isnan(hits)]
    if not (n := len(known)):
        return None
    right = float(known.sum())
    centre, half = right + Z**2 / 2, Z * math.sqrt(right * (n - right) / n + Z**2 / 4)
    return [max(0.0, (centre - half) / (n + Z**2)), min(1.0, (centre + half) / (n + Z**2))]


def paired_interval(hits: np.ndarray, baseline_hits: np.ndarray) -> list[float]:
    """For the gain in accuracy on the same images: Bonett and Price's, which adds one image won and one lost."""
    differences = np.append(hits - baseline_hits, [1, -1])
    differences = differences[~np.isnan(differences)]
    centre, half = float(differences.mean()), Z * float(differences.std()) / math.sqrt(len(differences))
    return [max(-1.0, centre - half), min(1.0, centre + half)]


def verdict(low: float, high: float) -> str:
    return "better" if low > 0 else "worse" if high < 0 else "within noise"
