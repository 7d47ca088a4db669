"""Near copies: pictures that are the same once re-encoding, resizing and a slight crop are allowed for."""

import numpy as np

from hiertool.data.align import overlaid
from hiertool.data.neighbours import nearest_pairs
from hiertool.data.sketch import BATCH, BLUR_SIDE, SIGNATURE, blurs, fields

PAIRS_AT_ONCE = 512  # so that the work stays in the processor's cache
FARTHEST = 1.1  # between the points of a picture and its copy
FINE_BAR = 0.2  # the most mismatch between two sketches of one photo
COARSE_BAR = 0.06  # the same for signatures, which lack the detail that tells look-alikes apart
BLOCKS = 7


def _points(records: np.ndarray) -> np.ndarray:
    """For each signature, a point that a crop moves little: slow waves, colour and contrast, away from the edges."""
    along = (np.arange(BLUR_SIDE) + 0.5) / BLUR_SIDE
    window = np.sin(np.pi * along) / np.sin(np.pi * along).sum()
    cosines = np.cos(np.pi * np.arange(8)[:, None] * along) * window
    cosines[1:] -= cosines[1:].sum(1, keepdims=True) * window  # blind to brightness
    frequencies = np.hypot(*np.divmod(np.arange(64), 8))
    slow = (frequencies > 0) & (frequencies <= 7)
    waves = (np.kron(cosines, cosines) * frequencies[:, None] ** 0.3)[slow].astype(np.float32)

    batches = (records[start : start + BATCH] for start in range(0, len(records), BATCH))
    shapes = np.concatenate([blurs(batch).reshape(len(batch), -1) @ waves.T for batch in batches])
    contrast = np.linalg.norm(shapes, axis=1, keepdims=True) + 0.1
    brightness = records["colour"].mean(1, keepdims=True)
    hue = records["colour"] - brightness
    return np.hstack([shapes / contrast, np.log1p(contrast), brightness / 60, hue / 20], dtype=np.float32)


def _detail(pictures: np.ndarray) -> np.ndarray:
    """Each inner cell less the mean of the four beside it."""
    beside = pictures[:, 2:, 1:-1] + pictures[:, :-2, 1:-1] + pictures[:, 1:-1, 2:] + pictures[:, 1:-1, :-2]
    return pictures[:, 1:-1, 1:-1] - beside / 4


def _block_energies(detail: np.ndarray) -> np.ndarray:
    summing = np.repeat(np.eye(BLOCKS, dtype=np.float32), detail.shape[1] // BLOCKS, axis=1)
    return (summing @ detail**2 @ summing.T).reshape(-1, BLOCKS**2) + 1e-9


def _mismatch(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How much of their detail pairs of thumbnails do not share: 0 for none, about 1 or more for unrelated ones."""
    mismatch = np.full(len(first), np.inf, np.float32)
    points = first.shape[1] // BLOCKS * BLOCKS + 2
    kept, one, other = overlaid(first, second, points)
    one, other = _detail(one), _detail(other)
    energy, unshared = _block_energies(one) + _block_energies(other), _block_energies(one - other)
    usual = energy.mean(1, keepdims=True)
    overall = unshared.sum(1) / energy.sum(1)
    worst_block = (unshared / (energy + usual)).max(1)  # another animal before the same background
    faint_blocks = (unshared / (energy + 0.02 * usual)).mean(1)  # the same outline on other noise
    # A lone shape on a plain ground has look-alikes that are no copies, so it must agree more closely.
    filled = np.sqrt(energy).mean(1) ** 2 / usual[:, 0]
    allowance = np.minimum(1, filled / 0.7) ** 3
    mismatch[kept] = np.maximum(overall, np.maximum(worst_block, faint_blocks) / 1.7) / allowance
    return mismatch


def _compare(records: np.ndarray, points: np.ndarray, pairs: np.ndarray, greys: np.ndarray | None) -> np.ndarray:
    """Each pair's mismatch, by its grey sketches or, without them, by its signatures."""
    mismatches = np.full(len(pairs), np.inf, np.float32)
    for start in range(0, len(pairs), PAIRS_AT_ONCE):
        first, second = pairs[start : start + PAIRS_AT_ONCE].T
        close = np.flatnonzero(np.linalg.norm(points[first] - points[second], axis=1) < FARTHEST)
        first, second = first[close], second[close]
        if greys is None:
            mismatch = _mismatch(blurs(records[first]), blurs(records[second]))
        else:
            mismatch = _mismatch(greys[first], greys[second])
        side = np.minimum(records["side"][first], records["side"][second])
        mismatch /= np.minimum(1, side / 20) ** 2  # a handful of pixels agree by chance
        mismatch[records[first] == records[second]] = 0  # also where there is no detail to compare
        mismatches[start + close] = mismatch
    return mismatches


def copy_links(signatures: np.ndarray, greys: np.ndarray, classes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that are near copies, and each one's mismatch. `classes` holds the rows of each class."""
    records = fields(signatures, SIGNATURE)
    points = _points(records)
    found = [nearest_pairs(points, np.arange(len(points)), trees=12, count=4)]
    found += [nearest_pairs(points, rows, trees=3, count=3) for rows in classes]  # fewer look-alikes are in the way
    pairs = np.sort(np.concatenate(found), axis=1)
    pairs = np.stack(np.divmod(np.unique(pairs[:, 0] * len(points) + pairs[:, 1]), len(points)), 1)
    mismatches = _compare(records, points, pairs, greys)
    return pairs[mismatches < FINE_BAR], mismatches[mismatches < FINE_BAR]


def near_matches(signatures: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each signature, the row of a near copy in `others`, or -1. Empty or all-zero signatures match nothing."""
    matches = np.full(len(signatures), -1, np.int64)
    asking, known = np.flatnonzero(signatures.any(1)), np.flatnonzero(others.any(1))
    if not len(asking) or not len(known):
        return matches
    # Sorted and distinct, so that the order of the rows cannot matter.
    distinct, row_to_distinct = np.unique(fields(signatures[asking], np.dtype("V96")), return_inverse=True)
    distinct_others, first_rows = np.unique(fields(others[known], np.dtype("V96")), return_index=True)
    records = np.concatenate([distinct, distinct_others]).view(SIGNATURE)
    points = _points(records)
    pairs = nearest_pairs(points, np.arange(len(points)), trees=12, count=4, asking=len(distinct))
    mismatches = _compare(records, points, pairs, None)
    order = np.argsort(mismatches, kind="stable")
    pairs = pairs[order[mismatches[order] < COARSE_BAR]]
    matched, best = np.unique(pairs[:, 0], return_index=True)
    distinct_to_match = np.full(len(distinct), -1, np.int64)
    distinct_to_match[matched] = known[first_rows[pairs[best, 1] - len(distinct)]]
    matches[asking] = distinct_to_match[row_to_distinct]
    return matches
