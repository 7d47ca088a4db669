"""Carving, inheriting, limiting and folding, on tables made by hand."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hiertool.data.splits import assign, folds, limited, seen
from hiertool.data.table import ImageTable

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def table(labels, given=(), groups=(), ids=None, start=0):
    """Images whose units are their groups and identical ids."""
    count = len(labels)
    files = [f"{start + row}.png" for row in range(count)]
    images = ImageTable.of(Path(), files, [(str(label),) for label in labels], given, groups)
    ids = np.array(range(start + 1, start + count + 1) if ids is None else ids, np.uint64)
    units = ids.copy()
    for group in set(groups) - {""}:
        units[images.groups == group] = ids[images.groups == group].min()
    return replace(images, ids=ids, units=units)


@st.composite
def tables(draw, grouped=True):
    """Unequal classes. Groups, where there are any, may cross classes."""
    sizes = draw(st.lists(st.integers(1, 80), min_size=1, max_size=8))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    labels = np.repeat(np.arange(len(sizes)), sizes)
    sites = draw(st.sampled_from([0, 3, 30])) if grouped else 0
    groups = [f"site{n}" if n < sites else "" for n in rng.integers(0, 2 * sites + 1, len(labels))]
    return table(labels, groups=groups, ids=rng.integers(1, 2**64, len(labels), np.uint64))


def outcome(images, seed=0):
    """For each image's id: its split, whether a limit keeps it, and its fold."""
    carved = assign(images, 0.1, seed)
    kept = np.isin(carved.ids, limited(carved, 7, seed).ids)
    return dict(zip(images.ids.tolist(), zip(carved.splits, kept, folds(images, 5, seed))))


@seeded
@given(tables(), st.randoms())
def test_the_order_of_rows_changes_nothing(images, random):
    assert outcome(images[np.array(random.sample(range(len(images)), len(images)))]) == outcome(images)


@seeded
@given(tables(), st.randoms())
def test_names_of_files_and_labels_change_nothing(images, random):
    names = random.sample(range(1000), len(images.label_paths))
    renamed = replace(images, files=images.files[::-1], label_paths=[(f"é{name}",) for name in names])
    assert outcome(renamed) == outcome(images)


@seeded
@given(tables(), st.randoms())
def test_regrouping_classes_in_another_tree_changes_nothing(images, random):
    nodes = np.array(random.sample(range(30), len(images.label_paths)))
    paths = [(f"parent{node % 3}", f"leaf{node}") for node in range(30)]
    assert outcome(replace(images, label_paths=paths, labels=nodes[images.labels])) == outcome(images)


@seeded
@given(tables(grouped=False), st.integers(0, 10**6))
def test_one_more_image_moves_few_others(images, row):
    before, after = outcome(images[np.arange(len(images)) != row % len(images)]), outcome(images)
    moved = [sum(before[key][part] != after[key][part] for key in before) for part in range(3)]
    assert moved[0] <= 6 and moved[1] <= 6 and moved[2] <= 5


@seeded
@given(tables(), st.sampled_from([0, 0.25, 0.5]))
def test_units_stay_whole_classes_keep_two_and_test_ignores_the_validation_share(images, share):
    carved = assign(images, share, 0)
    for parts in (carved.splits, folds(images, 4, 0)):
        assert len(set(zip(images.units, parts))) == len(set(images.units))
    counts = np.bincount(images.labels)
    assert (np.bincount(carved.part("train").labels) >= np.minimum(counts, 2)).all()
    assert ((carved.splits == "test") == (assign(images, 0.1, 0).splits == "test")).all()


def test_carving_is_stratified_and_follows_its_seed():
    images = table([0] * 200 + [1] * 50)
    carved = assign(images, 0.2, seed=0)
    assert np.bincount(carved.part("test").labels).tolist() == [20, 5]
    assert np.bincount(carved.part("val").labels).tolist() == [40, 10]
    assert len(set(assign(images, 0.2, seed=1).part("test").ids) & set(carved.part("test").ids)) < 10


def test_tiny_classes_stay_in_training_and_small_ones_still_fill_the_splits():
    carved = assign(table([0, 1, 1, *np.repeat(np.arange(2, 102), 4)]), 0.1, seed=0)
    assert set(carved.splits[:3]) == {"train"}
    assert len(carved.part("test")) == len(carved.part("val")) == 40


@pytest.mark.parametrize("seed", range(5))
def test_a_huge_group_does_not_keep_its_class_from_being_tested(seed):
    carved = assign(table([0] * 100 + [1] * 100, groups=["video"] * 60 + [""] * 140), 0.1, seed)
    assert np.bincount(carved.part("test").labels).tolist() == [10, 10]


@pytest.mark.parametrize(
    ("sites", "splits", "said"),
    [
        ("abc", {"train", "val", "test"}, []),
        ("ab", {"train", "test"}, ["no validation split: the images form 2 groups"]),
        ("a", {"train"}, ["no test split: the images form 1 group ", "no validation split"]),
    ],
)
def test_few_groups_give_the_splits_that_they_can_and_a_reason(sites, splits, said, capsys):
    carved = assign(table([0, 1] * 10 * len(sites), groups=sorted(sites * 20)), 0.1, seed=0)
    assert Counter(carved.splits) == dict.fromkeys(splits, 20)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == len(said) and all(words in line for words, line in zip(said, lines))


def test_too_few_images_give_a_reason(capsys):
    assert set(assign(table([0, 0, 1, 1]), 0.1, 0).splits) == {"train"}
    assert "no test split: each class keeps 2 images" in capsys.readouterr().err


def test_given_splits_are_kept_and_an_image_without_one_follows_its_group(capsys):
    given = ["train"] * 50 + ["test", "test", "", ""]
    carved = assign(table([0] * 54, given, ["shared"] + [""] * 49 + ["shared", "own", "shared", "own"]), 0.1, 0)
    assert carved.splits[[0, 50, 51, 52, 53]].tolist() == ["train", "test", "test", "train", "test"]
    assert Counter(carved.splits) == {"train": 46, "val": 5, "test": 3}
    assert "share 1 groups" in capsys.readouterr().err


def test_known_images_keep_their_split_and_only_new_ones_are_carved():
    earlier = assign(table([0] * 100), 0.1, seed=0)
    held_out = int(np.flatnonzero(earlier.splits == "test")[0])
    groups = ["burst" if row in (held_out, 200) else "" for row in range(201)]
    later = assign(table([5] * 100 + [6] * 101, groups=groups), 0.1, 7, earlier)
    assert (later.splits[:100] == earlier.splits).all()
    assert Counter(later.splits[100:200]) == {"train": 80, "val": 10, "test": 10}
    assert later.splits[200] == "test"


def test_new_images_follow_a_remembered_group_even_against_a_given_split(capsys):
    earlier = table([0] * 4, ["train", "val", "test", "test"], ["a", "b", "c", "a"])
    new = table([0] * 5, ["test", "", "train", "test", "val"], ["a", "b", "c", "", "d"], start=10)
    assert seen(new, earlier).tolist() == ["train", "val", "test", "", ""]
    assert assign(new, 0.1, 0, earlier).splits.tolist() == ["train", "val", "test", "test", "val"]
    assert "1 images that the data marks val or test" in capsys.readouterr().err


def test_content_counts_before_the_unit_and_training_before_testing():
    earlier = table([0] * 4, ["train", "test", "test", "train"], ids=[1, 2, 3, 3])
    images = table([0] * 5, groups=["x", "x", "", "x", ""], ids=[1, 2, 3, 8, 9])
    assert seen(images, earlier).tolist() == ["train", "test", "train", "train", ""]
    assert (assign(earlier, 0, 0, earlier).splits == earlier.splits).all()


def test_limit_keeps_every_class_in_proportion():
    kept = limited(table([0] * 300 + [1] * 100 + [2] + [0] * 5, ["train"] * 401 + ["test"] * 5), 41, seed=0)
    assert np.bincount(kept.part("train").labels).tolist() == [30, 10, 1]
    assert len(kept.part("test")) == 5


def test_folds_are_stratified_and_small_classes_spread_over_all():
    images = table([0] * 50 + [1] * 25 + [*np.repeat(np.arange(2, 202), 2)])
    parts = folds(images, 5, seed=0)
    assert np.bincount(parts[:50]).tolist() == [10] * 5 and np.bincount(parts[50:75]).tolist() == [5] * 5
    assert (parts[75::2] != parts[76::2]).all()
    assert 55 < np.bincount(parts[75:]).min() <= np.bincount(parts[75:]).max() < 105
