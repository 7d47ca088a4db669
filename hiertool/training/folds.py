"""Small sets: judging by out-of-fold predictions, so that no image is kept from training to validate."""

from dataclasses import replace

import numpy as np

from hiertool.config.recipe import Recipe
from hiertool.data import splits
from hiertool.data.table import ImageTable
from hiertool.runs import Run
from hiertool.runs.folder import FOLDS

COUNT = 4
SMALL_VALIDATION = 300  # images
NO_FOLD = -1  # of an image that is never held out


def saved_folds(run: Run, images: ImageTable) -> np.ndarray | None:
    """The fold that a run gave each image, by content. None if it has no folds."""
    if not run.has(FOLDS):
        return None
    saved = run.arrays(FOLDS)
    id_to_fold = dict(zip(saved["ids"].tolist(), saved["folds"].tolist()))
    return np.array([id_to_fold.get(number, NO_FOLD) for number in images.ids.tolist()], np.int8)


def to_saved(images: ImageTable, folds: np.ndarray, earlier: Run | None) -> dict[str, np.ndarray]:
    arrays = {"ids": images.ids[folds != NO_FOLD], "folds": folds[folds != NO_FOLD]}
    if earlier is None:
        return arrays
    return {name: np.concatenate([old, arrays[name]]) for name, old in earlier.arrays(FOLDS).items()}


def _following(earlier: Run, train: ImageTable, fresh: np.ndarray) -> np.ndarray:
    """Each fold starts from the earlier run's, so an image may be held out only where that never learned from it."""
    old = saved_folds(earlier, train)
    assert old is not None
    is_seen = splits.seen(train, earlier.known) != ""
    unit_to_folds: dict[int, set[int]] = {}
    for unit, fold in zip(train.units[old != NO_FOLD].tolist(), old[old != NO_FOLD].tolist()):
        unit_to_folds.setdefault(unit, set()).add(fold)
    result = fresh.copy()
    for row in np.flatnonzero(is_seen):
        known = unit_to_folds.get(int(train.units[row]), set())
        result[row] = min(known) if len(known) == 1 else NO_FOLD
    return result


def in_folds(
    images: ImageTable, recipe: Recipe, earlier: Run | None, *, is_carved: bool, is_light: bool
) -> tuple[ImageTable, np.ndarray | None]:
    """Where folds take the place of validation: the table without that split, and each image's fold.

    They do if validation `is_carved` and small, and what trains `is_light` enough to train several times.
    """
    is_small = earlier.has(FOLDS) if earlier else len(images.part("val")) < SMALL_VALIDATION
    if not (is_carved and is_light and is_small and recipe.val_fraction) or recipe.limit:
        return images, None
    merged = replace(images, splits=np.where(images.splits == "val", "train", images.splits))
    train = merged.part("train")
    fresh = splits.folds(train, COUNT, recipe.split_seed).astype(np.int8)
    folds = np.full(len(images), NO_FOLD, np.int8)
    folds[merged.splits == "train"] = _following(earlier, train, fresh) if earlier else fresh
    if not earlier and len(np.unique(fresh)) < COUNT:  # too few groups
        return images, None
    return merged, folds
