"""Evidence on whether a mirror image keeps its class: "turn left" does not, and a gull does.

A quick classifier, the nearest class mean on edges and colour, is asked about a sample and about its mirror images.
"""

from typing import Any, NamedTuple

import numpy as np

from hiertool.data.table import ImageTable

SIDE = 32
ORIENTATIONS = 12
MOST_IMAGES = 8000
MOST_BYTES = 600_000_000  # of pixels to read
MOST_CLASSES = 4000
FEWEST_OF_A_CLASS = 4
MOST_OF_A_CLASS = 100
SUSPECTS = 10  # pairs of classes that get a second look, where the first sample was thin
FEWEST_SWAPS = 6
BATCH = 256


class Trial(NamedTuple):
    """What the quick classifier made of a sample. Classes are numbered in the order of `labels`."""

    labels: np.ndarray
    classes: np.ndarray  # of each image
    answers: np.ndarray  # (2, images): for the image, and for its mirror image
    means: np.ndarray  # (2, classes, features): of the images, and of their mirror images
    noise: np.ndarray  # the squared error to expect in each class's mean


class Pair(NamedTuple):
    strength: float  # above 0 where mirroring turns each class into the other
    swaps: int  # images that mirroring moves to the other class
    images: int
    labels: list[int]


def _places(values: np.ndarray) -> np.ndarray:
    """For each value, how many equal ones come before it."""
    order = np.argsort(values, kind="stable")
    places = np.empty(len(values), np.int64)
    places[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return places


def _candidates(images: ImageTable) -> np.ndarray:
    """Rows of the finest classes, in an order set by content: one of each unit first, so that bursts count once."""
    labels, counts = np.unique(images.labels, return_counts=True)
    paths = [images.label_paths[label] for label in labels]
    inner = {path[:depth] for path in paths for depth in range(len(path))}
    labels = labels[np.array([path not in inner for path in paths], bool) & (counts >= 2)]
    rows = np.flatnonzero(np.isin(images.labels, labels))
    rows = rows[np.argsort(images.ids[rows], kind="stable")]
    rows = rows[np.argsort(_places(images.units[rows]), kind="stable")]
    labels = images.labels[rows]
    return rows[np.isin(labels, labels[_places(labels) == 0][:MOST_CLASSES])]


def _shrunk(pixels: np.ndarray, side: int) -> np.ndarray:
    """(n, channels, any, any) as float32 (n, channels, side, side), by a filter that is its own mirror image."""
    before = pixels.shape[-1]
    offsets = (np.arange(side)[:, None] + 0.5) / side - (np.arange(before) + 0.5) / before
    weights = (1 - np.abs(offsets) * min(side, before)).clip(0).astype(np.float32)
    weights /= weights.sum(1, keepdims=True)
    return weights @ np.ascontiguousarray(pixels, np.float32) @ weights.T


def _features(small: np.ndarray) -> np.ndarray:
    """Of (n, channels, SIDE, SIDE): which way edges face, in grids of 4, 2 and 1 cells a side, and coarse colour."""
    count = len(small)
    down, across = np.gradient(small.mean(1), axis=(1, 2))
    strength = np.sqrt(down**2 + across**2)
    turn = np.arctan2(down, across) * np.float32(ORIENTATIONS / (2 * np.pi)) + ORIENTATIONS
    lower = turn.astype(np.int32)
    cell = np.arange(SIDE) // (SIDE // 4)
    slots = (np.arange(count)[:, None, None] * 16 + cell[:, None] * 4 + cell) * ORIENTATIONS
    edges = np.zeros(count * 16 * ORIENTATIONS)
    for nearest, part in ((lower, lower + 1 - turn), (lower + 1, turn - lower)):
        edges += np.bincount((slots + nearest % ORIENTATIONS).ravel(), (strength * part).ravel(), len(edges))
    edges = edges.reshape(count, 2, 2, 2, 2, ORIENTATIONS)
    edges /= edges.sum((1, 2, 3, 4, 5), keepdims=True) + 1e-6
    grids = [np.sqrt(grid).reshape(count, -1) for grid in (edges, edges.sum((2, 4)), edges.sum((1, 2, 3, 4)))]
    colours = _shrunk(small, 4).reshape(count, -1)
    colours -= colours.mean(1, keepdims=True)
    colours /= np.linalg.norm(colours, axis=1, keepdims=True) + 20
    return np.hstack([*grids, 0.3 * colours], dtype=np.float32)


def _views(pixels: Any, rows: np.ndarray) -> np.ndarray:
    """(2, rows, features): of the images, and of their mirror images."""
    step = max(1, pixels.shape[1] // (2 * SIDE))
    batches = []
    for start in range(0, len(rows), BATCH):
        batch = np.asarray(pixels[rows[start : start + BATCH]])[:, step // 2 :: step, step // 2 :: step]
        small = _shrunk(batch.transpose(0, 3, 1, 2), SIDE)
        batches.append(np.stack([_features(small), _features(small[..., ::-1])]))
    return np.concatenate(batches, 1)


def _trial(images: ImageTable, views: np.ndarray) -> Trial:
    labels, classes, counts = np.unique(images.labels, return_inverse=True, return_counts=True)
    order, starts = np.argsort(classes, kind="stable"), np.cumsum(counts) - counts
    means = np.add.reduceat(views[:, order], starts, axis=1) / counts[:, None].astype(np.float32)
    # Whiten by the spread within classes. Both views give it, so that it favours neither.
    spread = (views - means[:, classes]).reshape(-1, views.shape[2])
    variances, axes = np.linalg.eigh(spread.T @ spread / len(spread))
    shrinkage = variances.mean() * (0.3 + 3 * views.shape[2] / (len(classes) - len(counts))) + 1e-6
    whitening = (axes / np.sqrt(variances + shrinkage)).astype(np.float32)
    views, means = views @ whitening, means @ whitening
    scatter = np.bincount(classes, ((views[0] - means[0, classes]) ** 2).sum(1)) / (counts - 1)
    noise = (scatter / counts).astype(np.float32)

    answers = np.zeros((2, len(classes)), np.int64)
    offsets = (means[0] ** 2).sum(1) - noise
    for start in range(0, len(classes), BATCH):
        batch, own = views[:, start : start + BATCH], classes[start : start + BATCH]
        squares = offsets - 2 * batch @ means[0].T  # the squared distance, less the image's own square
        without = means[0, own] + (means[0, own] - batch[0]) / (counts[own, None] - 1)  # its class's mean without it
        own_squares = (without * (without - 2 * batch)).sum(2) - scatter[own] / (counts[own] - 1)
        squares[:, np.arange(len(own)), own] = own_squares
        answers[:, start : start + BATCH] = squares.argmin(2)
    return Trial(labels, classes, answers, means, noise)


def _suspects(trial: Trial) -> list[Pair]:
    """The pairs of classes that are most like mirror images of each other, the likeliest first."""
    counts, (plain, mirrored) = np.bincount(trial.classes), trial.means
    moves, slots = np.unique(trial.classes * len(counts) + trial.answers, return_inverse=True)
    gains = np.bincount(slots.ravel(), np.repeat([-1, 1], len(trial.classes)))  # what mirroring adds to each answer
    one, other = np.divmod(moves, len(counts))
    is_mutual = (one < other) & (gains > 0) & np.isin(other * len(counts) + one, moves[gains > 0])
    one, other = one[is_mutual], other[is_mutual]
    swaps = gains[is_mutual] + gains[np.searchsorted(moves, other * len(counts) + one)]
    sizes, noise = counts[one] + counts[other], trial.noise[one] + trial.noise[other]

    # Two classes that merely lean opposite ways swap some images too, but one's mirror image stays unlike the other.
    gaps = [plain[one] - plain[other], plain[one] - mirrored[one], plain[other] - mirrored[other]]
    apart = (np.min([(gap**2).sum(1) for gap in gaps], axis=0) - noise).clip(1e-6)
    unlike = (((mirrored[one] - plain[other]) ** 2).sum(1) - noise).clip(0) + 0.3 * noise
    strengths = swaps / sizes - 0.3 - 0.5 * unlike / apart
    return [
        Pair(strengths[at], int(swaps[at]), sizes[at], trial.labels[[one[at], other[at]]].tolist())
        for at in np.argsort(-strengths)[:SUSPECTS]
    ]


def _names(images: ImageTable, labels: list[int]) -> str:
    paths = [images.label_paths[label] for label in labels]
    is_ambiguous = len({path[-1] for path in paths}) < len(paths)
    return " and ".join(f"'{' > '.join(path if is_ambiguous else path[-1:])}'" for path in paths)


def mirror_keeps_class(images: ImageTable, pixels: Any) -> tuple[bool, str]:
    """Whether training images keep their class when mirrored left to right, and a sentence of evidence.

    `pixels` is uint8 (images, side, side, channels), and need only have a shape and take an array of rows.
    """
    candidates = _candidates(images)
    labels = images.labels[candidates]
    if len(np.unique(labels)) < 2:
        return False, "there are too few images to tell whether a mirror image keeps its class"
    budget = min(MOST_IMAGES, MOST_BYTES // int(np.prod(pixels.shape[1:])))
    places = _places(labels)
    is_sampled = places < np.clip(budget // len(np.unique(labels)), FEWEST_OF_A_CLASS, MOST_OF_A_CLASS)
    rows = candidates[is_sampled]
    views = _views(pixels, rows)
    trial = _trial(images[rows], views)
    pairs = _suspects(trial)

    doubtful = [label for pair in pairs for label in pair.labels]
    more = candidates[np.isin(labels, doubtful) & ~is_sampled & (places < MOST_OF_A_CLASS)]
    if len(more):
        rows, views = np.concatenate([rows, more]), np.concatenate([views, _views(pixels, more)], 1)
        pairs = _suspects(_trial(images[rows], views))
    for pair in pairs:
        if pair.strength > 0 and pair.swaps >= FEWEST_SWAPS:
            names = _names(images, pair.labels)
            return False, f"{names} look like mirror images of each other ({pair.swaps} of {pair.images} swap class)"

    # Digits and letters: their shape alone tells them apart, and mirrored they are no longer that shape.
    is_right = trial.answers == trial.classes
    right, mirrored_right = is_right.mean(1)
    losses = np.bincount(trial.classes, is_right[0].astype(int) - is_right[1])
    if right >= 0.7 and mirrored_right < 0.6 * right and losses.sum() >= FEWEST_SWAPS:
        names = _names(images, trial.labels[np.argsort(-losses, kind="stable")[:2]].tolist())
        return False, (
            f"classes such as {names} look like others when mirrored "
            f"(a quick classifier falls from {right:.0%} to {mirrored_right:.0%})"
        )
    return True, f"in a sample of {len(rows):,} images, mirroring turned no class into another"
