"""Made-up images in the classes of the CIFAR-10 tree, and what else the checks share."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image

TREE = "cifar10.yaml"
CLASSES = ["airplane", "ship", "automobile", "truck", "bird", "frog", "cat", "dog", "deer", "horse"]  # in its order


class Skipped(Exception):
    """This machine lacks what the check needs."""


def images(side, train, held_out, suffix=".png"):
    """A data folder with so many images of each class, which has a hue of its own under coarse noise. Made once."""
    folder, rng = Path(f"images-{side}-{train}-{held_out}"), np.random.default_rng(0)
    if folder.exists():
        return folder
    for split, count in {"train": train, "val": held_out, "test": held_out}.items():
        for index, name in enumerate(CLASSES):
            (folder / split / name).mkdir(parents=True)
            colour = 255 * np.array(colorsys.hsv_to_rgb(index / len(CLASSES), 0.7, 0.8))
            for number in range(count):
                pixels = rng.normal(colour, 25, (16, 16, 3)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).resize((side, side)).save(folder / split / name / f"{number}{suffix}")
    return folder
