"""Whether the data shows that a mirror image keeps its class."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

from hiertool.data.mirrors import mirror_keeps_class
from hiertool.data.table import ImageTable

SIDE = 24


class RowsOnly:
    """Pixels as a cache gives them, which counts the rows that are read."""

    def __init__(self, pixels):
        self.pixels, self.shape, self.read = pixels, pixels.shape, 0

    def __getitem__(self, rows):
        self.read += len(rows)
        return self.pixels[rows]


def table(labels):
    paths = [label if isinstance(label, tuple) else (str(label),) for label in labels]
    ids = np.random.default_rng(0).integers(1, 2**64, len(paths), np.uint64)
    return replace(ImageTable.of(Path(), [""] * len(paths), paths), ids=ids, units=ids)


def noisy(pictures, rng):
    return (pictures + rng.normal(0, 15, pictures.shape)).clip(0, 255).astype(np.uint8)


def harmless(classes, count, rng):
    """Each class is a pattern that faces either way."""
    patterns = rng.uniform(0, 255, (classes, 4, 4, 3)).astype(np.float32).repeat(SIDE // 4, 1).repeat(SIDE // 4, 2)
    pictures = patterns.repeat(count, 0)
    is_turned = rng.random(len(pictures)) < 0.5
    pictures[is_turned] = pictures[is_turned, :, ::-1]
    return [f"c{row // count}" for row in range(len(pictures))], noisy(pictures, rng)


def arrows(count, rng):
    """Arrowheads anywhere in the picture: `count` to the left, and then as many to the right."""
    down, across = np.mgrid[:9, :9]
    pictures = np.full((2 * count, SIDE, SIDE, 3), 60.0)
    for picture, (top, left) in zip(pictures, rng.integers(0, SIDE - 9, (2 * count, 2))):
        picture[top : top + 9, left : left + 9][abs(down - 4) <= across / 2] = 240
    pictures[count:] = pictures[count:, :, ::-1]
    return noisy(pictures, rng)


@pytest.mark.parametrize(("classes", "count"), [(0, 0), (30, 20), (1500, 8)])
def test_a_left_and_right_pair_is_named_among_harmless_classes(classes, count):
    rng = np.random.default_rng(0)
    labels, pixels = harmless(classes, count, rng)
    pixels = RowsOnly(np.concatenate([pixels, arrows(20, rng)]))
    keeps, evidence = mirror_keeps_class(table(labels + ["left"] * 20 + ["right"] * 20), pixels)
    assert not keeps and "'left' and 'right'" in evidence
    assert pixels.read < 8100


@pytest.mark.parametrize(("classes", "count"), [(2, 100), (30, 20), (300, 10)])
def test_classes_that_face_either_way_keep_their_mirroring(classes, count):
    labels, pixels = harmless(classes, count, np.random.default_rng(0))
    assert mirror_keeps_class(table(labels), pixels)[0]


def test_bursts_and_images_at_an_inner_node_do_not_hide_a_pair():
    rng = np.random.default_rng(0)
    pixels = noisy(np.concatenate([arrows(6, rng).repeat(30, 0), arrows(50, rng)]), rng)
    images = table([("left", "arrow")] * 180 + [("right", "arrow")] * 180 + [("left",)] * 100)
    keeps, evidence = mirror_keeps_class(replace(images, units=np.arange(460, dtype=np.uint64) // 30), pixels)
    assert not keeps and "'left > arrow' and 'right > arrow'" in evidence


def test_digits_are_not_mirrored():
    digits = load_digits()
    keeps, evidence = mirror_keeps_class(table(digits.target), (digits.images[..., None] * 15).astype(np.uint8))
    assert not keeps and "look like others" in evidence


def test_blank_images_are_mirrored_and_single_ones_show_nothing():
    blank = np.zeros((8, 100, 100, 1), np.uint8)
    assert mirror_keeps_class(table("aaaabbbb"), blank)[0]
    keeps, evidence = mirror_keeps_class(table("abcdefgh"), blank)
    assert not keeps and "too few" in evidence
