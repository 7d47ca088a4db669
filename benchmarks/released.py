"""Everyday commands beside an earlier hiertool's, to see that none has become slower."""

import sys
from pathlib import Path

from harness import caltech_photos, class_folders, empty_cache, hiertool, read_once, show

TRAINING_PHOTOS, OTHER_PHOTOS = 8, 6  # of each class


def _commands(prefix, one_photo):
    """Each title with its command, in the order in which they run."""
    scratch = "train bcnn --config=paper-cifar10-b.yaml --epochs=1 --limit=5120"
    title_to_command = {"B-CNN B from scratch, one epoch": f"{scratch} -o {prefix}-scratch".split()}
    for backbone in ("vit-small", "resnet18"):
        run = f"{prefix}-{backbone}"
        title_to_command |= {
            f"train flat, {backbone}": ["train", "flat", "--data=train.csv", f"--backbone={backbone}", "-o", run],
            f"predict, {backbone}": ["predict", run, "others"],
            f"predict one photo, {backbone}": ["predict", run, one_photo],
        }
    return title_to_command


def everyday_commands(options):
    if not options.released_python:
        print("\nreleased: left out, since it needs --released-python")
        return
    photos = caltech_photos()
    training = [path for paths in photos for path in paths[:TRAINING_PHOTOS]]
    others = [path for paths in photos for path in paths[TRAINING_PHOTOS:][:OTHER_PHOTOS]]
    Path("train.csv").write_text("path,label\n" + "".join(f"{path},{path.parent.name}\n" for path in training))
    Path("others").mkdir()
    for number, path in enumerate(others):
        Path("others", f"{number}.jpg").write_bytes(path.read_bytes())

    title_to_row = {}
    for name, python in (("hiertool", sys.executable), ("released", options.released_python)):
        empty_cache()
        read_once([*training, *class_folders("cifar10").rglob("*.*")])
        for title, command in _commands(name, others[0]).items():
            title_to_row.setdefault(title, {"command": title})[name] = hiertool(*command, python=python).seconds
    rows = [row | {"ratio": row["released"] / row["hiertool"]} for row in title_to_row.values()]
    show(f"Seconds, training on {len(training)} Caltech-101 photos and predicting {len(others)}", rows)
