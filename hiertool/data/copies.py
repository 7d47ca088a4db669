"""Near copies: pictures that are the same once re-encoding, resizing and a slight crop are allowed for."""

import numpy as np

from hiertool.data.align import overlaid
from hiertool.data.neighbours import nearest_pairs
from hiertool.data.sketch import BATCH, BLUR_SIDE, SIGNATURE, amplitudes, blurs, fields

PAIRS_AT_ONCE = 512  # so that the work stays in the processor's cache
FARTHEST = 1.1  # between the points of a picture and its copy
FINE_BAR = 0.15  # the most mismatch between two sketches of one photo
COARSE_BAR = 0.18  # the same for two signatures
CLASSMATES = 3
LOOK_ALIKES = 8  # nearest others that a signature is compared with
LONELY = 0.85  # a typical photo has fewer than LOOK_ALIKES points of others within this distance
BLOCKS = 7
ENCODING_ERROR = 4  # grey levels; the most that saving as a JPEG changes a signature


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


def twin_links(records: np.ndarray, asking: int = 0) -> np.ndarray:
    """Pairs of SIGNATURE records that are one uncropped picture encoded twice, the nearest first.

    In plain or noisy pictures, JPEG spoils most of the detail. But a twin is still far nearer than a look-alike.
    """
    points = amplitudes(records)
    pairs = nearest_pairs(points, np.arange(len(points)), trees=4, count=4, asking=asking)
    gaps, room = _gaps_and_room(points, pairs)
    is_twin = gaps < np.minimum(ENCODING_ERROR, 0.45 * room)
    is_twin &= np.ptp(records["colour"][pairs], axis=1).max(1) < 4 * ENCODING_ERROR
    return pairs[is_twin][np.argsort(gaps[is_twin], kind="stable")]


def _gaps_and_room(points: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, the distance between its points, and the largest such distance of its first point."""
    batches = np.array_split(pairs, len(pairs) // BATCH + 1)
    gaps = np.concatenate([np.linalg.norm(points[batch[:, 0]] - points[batch[:, 1]], axis=1) for batch in batches])
    room = np.zeros(len(points), np.float32)
    np.maximum.at(room, pairs[:, 0], gaps)
    return gaps, room[pairs[:, 0]]


def copy_links(signatures: np.ndarray, greys: np.ndarray, classes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that are near copies, and each one's mismatch. `classes` holds the rows of each class."""
    records = fields(signatures, SIGNATURE)
    points = _points(records)
    found = [nearest_pairs(points, np.arange(len(points)), trees=12, count=4)]
    found += [nearest_pairs(points, rows, trees=3, count=3) for rows in classes]  # fewer look-alikes are in the way
    pairs = np.sort(np.concatenate(found), axis=1)
    pairs = np.stack(np.divmod(np.unique(pairs[:, 0] * len(points) + pairs[:, 1]), len(points)), 1)
    mismatches = _compare(records, points, pairs, greys)
    pairs, mismatches = pairs[mismatches < FINE_BAR], mismatches[mismatches < FINE_BAR]

    # Where a whole class shares one pattern or background, a copy must agree better than any classmates do.
    classmates = np.full((len(points), CLASSMATES), -1)
    for rows in classes:
        if len(rows) > CLASSMATES + 1:
            classmates[rows] = np.stack([np.roll(rows, step + 1) for step in range(CLASSMATES)], 1)
    rows = np.intersect1d(pairs, np.flatnonzero(classmates[:, 0] >= 0))
    trials = np.stack([rows.repeat(CLASSMATES), classmates[rows].ravel()], 1)
    usual = np.full(len(points), np.inf)
    usual[rows] = _compare(records, points, trials, greys).reshape(-1, CLASSMATES).max(1)
    is_copy = mismatches <= 0.4 * usual[pairs].max(1)
    return pairs[is_copy], mismatches[is_copy]


def _clear_matches(records: np.ndarray, asking: int) -> np.ndarray:
    """For each of the first `asking` signatures, the row of a near copy among the rest, or -1.

    A signature lacks the detail that tells look-alikes apart. So where many are close by, a copy must agree more
    closely, and stand well clear of them.
    """
    points = _points(records)
    pairs = nearest_pairs(points, np.arange(len(points)), trees=12, count=LOOK_ALIKES, asking=asking)
    askers = pairs[:, 0]
    gaps, room = _gaps_and_room(points, pairs)
    loneliness = np.clip(room / LONELY, 0.25, 1)
    mismatches = _compare(records, points, pairs, None)

    best = np.full(asking, np.inf, np.float32)
    np.minimum.at(best, askers, mismatches)
    rivals = np.bincount(askers, mismatches < np.minimum(10 * best[askers], 2 * COARSE_BAR), asking)
    is_clear = (gaps < 0.95 * room * loneliness) & (rivals[askers] <= LOOK_ALIKES / 2)
    is_same = (gaps < 0.02) & (mismatches < COARSE_BAR / 50)
    is_match = (mismatches == best[askers]) & (is_same | (is_clear & (mismatches < COARSE_BAR * loneliness**3)))
    matches = np.full(asking, -1, np.int64)
    np.maximum.at(matches, *pairs[is_match].T)
    twins = twin_links(records, asking)
    twins = twins[np.unique(twins[:, 0], return_index=True)[1]]
    matches[twins[:, 0]] = twins[:, 1]
    return matches


def near_matches(signatures: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each signature, the row of a near copy in `others`, or -1. Empty or all-zero signatures match nothing."""
    matches = np.full(len(signatures), -1, np.int64)
    asking, known = np.flatnonzero(signatures.any(1)), np.flatnonzero(others.any(1))
    if not len(asking) or not len(known):
        return matches
    # Sorted and distinct, so that the order of the rows cannot matter.
    as_bytes = np.dtype((np.void, SIGNATURE.itemsize))
    distinct, row_to_distinct = np.unique(fields(signatures[asking], as_bytes), return_inverse=True)
    distinct_others, first_rows = np.unique(fields(others[known], as_bytes), return_index=True)
    found = _clear_matches(np.concatenate([distinct, distinct_others]).view(SIGNATURE), len(distinct))[row_to_distinct]
    matches[asking[found >= 0]] = known[first_rows[found[found >= 0] - len(distinct)]]
    return matches
