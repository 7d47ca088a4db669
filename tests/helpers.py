"""Small generated data, and ways to call the command."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from hiertool.tree import Tree

QUICK = {"backbone": "base-a", "heads": "pooled", "image_size": 16, "epochs": 4, "val_fraction": 0.25, "device": "cpu"}
MARKUP = "=<b>$x^$ [red] & :sun:"
# Siblings have similar colours, so that a model confuses them and little else.
CLASS_TO_COLOUR = {
    "scarlet": (200, 60, 60),
    "crimson": (185, 60, 75),
    "amber": (200, 150, 50),
    "navy": (50, 60, 190),
    "azure": (55, 78, 200),
    "teal": (50, 170, 160),
    "no": (120, 120, 120),
}
TREE_YAML = f"""\
data: shapes
levels: [tone, hue, shade]
tree:
  warm:
    red: [scarlet, crimson]
    amber: [amber]
  "{MARKUP}":
    blue: [navy, azure]
    teal:
  no:
"""
AWKWARD = [
    *("no", "010", "1.10", "null", "~", "12:30", "1e3", "a/b", "a, b", "#1", "# c", "a: b", "[x]", "{y}", "café", "鳥"),
    *("a > b", "x>y", "back\\", "\\>", '"q"', "it's", "- d", "*e", "&f", "!g", "%h", "@i", "a;b", "a|b", "<<", "🐦"),
    *("tree", "data", "levels", "name", "children", "---"),
]


def write_images(folder, count, classes=CLASS_TO_COLOUR, size=16, seed=0):
    rng = np.random.default_rng(seed)
    for name, colour in classes.items():
        (Path(folder) / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = rng.normal(colour, 9) + rng.normal(0, 12, (size, size, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(Path(folder) / name / f"{seed}-{number:03}.png")
    return Path(folder)


def random_tree(seed, names=None, paths=25, depth=5):
    """Ragged, with only children. Without `names`, no name repeats."""
    rng = np.random.default_rng(seed)
    known = [()]
    for number in range(paths):
        above = known[rng.integers(len(known))][: depth - 1]
        known.append((*above, names[rng.integers(len(names))] if names else f"n{number}"))
    return Tree(known)


def flags(options):
    return [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]


def command(*arguments):
    return [sys.executable, "-m", "hiertool", *map(str, arguments)]


def cli(*arguments, stdin="", code=0, **options):
    done = subprocess.run(command(*arguments), input=stdin, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def read_json(path):
    return json.loads(Path(path).read_text())


def same_weights(a, b):
    return (Path(a) / "weights.safetensors").read_bytes() == (Path(b) / "weights.safetensors").read_bytes()
