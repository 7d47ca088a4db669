"""Frames of one burst: neighbours by file name or capture time that are more alike than their class's images are."""

import re

import numpy as np

from hiertool.data.sketch import NO_TIME
from hiertool.data.table import ImageTable

REACH = 3  # a frame is compared with this many after it, so that one odd frame does not break a burst
ALIKE = 0.75  # of the usual distance within a class
STREAK = 5  # this many in a row, each twice as alike as that, are a burst even in a folder of single photos
REFERENCES = 64  # images of a class from which its usual distance is taken
FAR_ALONG = 40  # places; files this far apart are seldom of one burst
# The most seconds between two frames, and how unlike they may then be. Time alone says much where it is short.
SECONDS_TO_BAR = {3: 1.5, 60: ALIKE}
LONGEST_PAUSE = 600  # seconds; no burst has one this long, whatever the files are called
MOST_IN_A_SECOND = 30  # more images than this at one time show a clock that was not running
DIGITS = re.compile(r"\d+")


def looks(colours: np.ndarray) -> np.ndarray:
    """For each sketch's colours, a point that moves little from one frame to the next: coarse light and hue."""
    light = np.log(colours.astype(np.float32) + 8)
    hue = light - light.mean(3, keepdims=True)
    return (light + 5 * hue).reshape(len(colours), 48)


def distances(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[first] - points[second], axis=1)


def _usual_distances(points: np.ndarray, classes: list[np.ndarray]) -> np.ndarray:
    """From each image to the nearer, but not the nearest, images of its class."""
    usual = np.zeros(len(points), np.float32)
    for rows in classes:
        own = points[rows] - points[rows[0]]  # small numbers keep the squares exact enough
        lengths = (own**2).sum(1)
        squares = np.sort(lengths[:, None] + lengths[:REFERENCES] - 2 * own @ own[:REFERENCES].T, axis=1)
        count = squares.shape[1]
        usual[rows] = np.sqrt(squares[:, count // 4 : count // 2 + 1].clip(0)).mean(1)
    return usual


def _by_name(images: ImageTable) -> tuple[np.ndarray, np.ndarray]:
    """The rows in natural order (2 before 10), and the number of each one's folder, which never falls along them."""
    parts = [file.replace("\\", "/").rpartition("/") for file in images.files]
    keys = [f"{folder}\0{DIGITS.sub(lambda number: number[0].zfill(20), name)}\0{name}" for folder, _, name in parts]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    folders = np.array([parts[row][0] for row in order], object)
    return np.array(order), np.concatenate([[0], np.cumsum(folders[1:] != folders[:-1])])


def _belief_in_bursts(points: np.ndarray, labels: np.ndarray, order: np.ndarray, folders: np.ndarray) -> np.ndarray:
    """For each folder, 0 to 1: whether there, or in the whole set, images are nearer to the next than to one far on.

    Where names say nothing, the opposite is just as common. Only images of one class are compared.
    """
    _, runs = np.unique(folders * (labels.max() + 1) + labels[order], return_inverse=True)
    by_run = np.argsort(runs, kind="stable")
    order, folders, runs = order[by_run], folders[by_run], runs[by_run]
    sizes, starts = np.bincount(runs)[runs], np.searchsorted(runs, runs)
    places: np.ndarray = np.arange(len(runs)) - starts
    near = distances(points, order, order[starts + (places + 1) % sizes])
    far = distances(points, order, order[starts + (places + np.clip(sizes // 2, 1, FAR_ALONG)) % sizes])
    tallies = np.stack([np.bincount(folders, votes) for votes in (near < 0.5 * far, far < 0.5 * near, sizes > 3)])

    def belief(wins: np.ndarray, losses: np.ndarray, voters: np.ndarray) -> np.ndarray:
        # It rises by degrees, so that no single image can switch a whole folder's links on or off.
        share, deviations = (wins - losses) / (voters + 1), (wins - losses) / np.sqrt(wins + losses + 1)
        return np.minimum(np.interp(share, [0.25, 0.5], [0, 1]), np.interp(deviations, [3, 4], [0, 1]))

    return np.maximum(belief(*tallies), belief(*tallies.sum(1)))


def _in_streaks(is_close: np.ndarray) -> np.ndarray:
    """Which images stand in a streak of STREAK or more, given whether each but the last is close to the next."""
    streaks = np.cumsum(np.concatenate([[True], ~is_close]))
    return np.bincount(streaks)[streaks] >= STREAK


def _neighbours(order: np.ndarray, sequences: np.ndarray) -> np.ndarray:
    """(pairs, 2): rows that stand within REACH of each other in `order`, and in one of its `sequences`."""
    steps = range(1, REACH + 1)
    return np.concatenate([np.stack([order[:-n], order[n:]], 1)[sequences[:-n] == sequences[n:]] for n in steps])


def burst_links(
    images: ImageTable, points: np.ndarray, times: np.ndarray, classes: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows of one burst, and how unlike each is: 1 is usual in its class. Rows must be in order of id."""
    usual = _usual_distances(points, classes)
    _, moments, counts = np.unique(times, return_inverse=True, return_counts=True)
    is_timed = (times != NO_TIME) & (counts[moments] <= MOST_IN_A_SECOND)

    def unlikeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (distances(points, first, second) + 1e-6) / (np.sqrt(usual[first] * usual[second]) + 1e-6)

    order, folders = _by_name(images)
    belief = np.zeros(len(images))
    belief[order] = _belief_in_bursts(points, images.labels, order, folders)[folders]
    belief[order[_in_streaks((unlikeness(order[:-1], order[1:]) < ALIKE / 2) & (np.diff(folders) == 0))]] = 1
    named = _neighbours(order, folders)
    named = named[belief[named].any(1)]
    paused = is_timed[named].all(1) & (np.ptp(times[named], axis=1) > LONGEST_PAUSE)
    named = named[~paused]

    order = np.flatnonzero(is_timed)[np.argsort(times[is_timed], kind="stable")]
    timed = _neighbours(order, np.zeros(len(order)))
    gaps = np.ptp(times[timed], axis=1)
    bars = np.select([gaps <= seconds for seconds in SECONDS_TO_BAR], list(SECONDS_TO_BAR.values()))

    pairs, bars = np.concatenate([named, timed]), np.concatenate([ALIKE * belief[named].max(1), bars])
    unlike = unlikeness(pairs[:, 0], pairs[:, 1])
    return pairs[unlike < bars], unlike[unlike < bars]
