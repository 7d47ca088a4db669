"""`predict` beside a plain timm script and one on ONNX Runtime, with the same backbone and fine head.

The scripts lack the means head, so their answers differ a little.
"""

import csv
import io
import json
import random
import statistics
from pathlib import Path

import numpy as np
from harness import caltech_photos, hiertool, peer, preparation, read_once, row, show
from PIL import Image

BACKBONE_TO_TIMM = {"vit-small": "vit_small_patch16_224.augreg_in21k_ft_in1k", "resnet18": "resnet18.a1_in1k"}
TRAINING_PHOTOS = 6  # of each class


def _train(backbone):
    """Train a run on a few photos of each class. Return the other photos, shuffled."""
    photos = caltech_photos()
    lines = [f"{path},{path.parent.name}\n" for paths in photos for path in paths[:TRAINING_PHOTOS]]
    Path("train.csv").write_text("path,label\n" + "".join(lines))
    hiertool("train", "flat", "--data=train.csv", f"--backbone={backbone}", "--train-stages=0", "-o", "run")
    with preparation():
        peer("predict_timm.py", BACKBONE_TO_TIMM[backbone], "run/weights.safetensors", "plain.onnx")
    others = [path for paths in photos for path in paths[TRAINING_PHOTOS:]]
    random.Random(0).shuffle(others)
    return others


def _compare(title, backbone, paths, labels):
    Path("files.txt").write_text("".join(f"{path}\n" for path in paths))
    listed = json.loads(hiertool("tree", "show", "run", "--format=json").output)
    names = [path[-1] for path in listed["leaves"]]

    def right(answers):
        return float(np.mean([answer == label for answer, label in zip(answers, labels, strict=True)]))

    read_once(paths)
    with open("files.txt") as files:
        ours = hiertool("predict", "run", "-", "--device=cpu", stdin=files)
    answers = [line["class"] for line in csv.DictReader(io.StringIO(ours.output))]
    rows = [row("hiertool", ours, accuracy=right(answers))]
    with open("files.txt") as files, preparation():
        exact = hiertool("predict", "run", "-", "--device=cpu", "--precision=fp32", stdin=files).output
    rows[0]["accuracy in fp32"] = right([line["class"] for line in csv.DictReader(io.StringIO(exact))])
    for name, *command in (
        ("timm, fp32", "predict_timm.py", BACKBONE_TO_TIMM[backbone], "run/weights.safetensors"),
        ("ONNX Runtime, fp32", "predict_onnx.py", "plain.onnx"),
    ):
        read_once(paths)
        timing = peer(*command, "files.txt")
        theirs = [names[int(index)] for index in timing.output.split()]
        differing = sum(one != other for one, other in zip(answers, theirs))
        rows.append(row(name, timing, accuracy=right(theirs), **{"other answers": differing}))
    show(title, rows)


def photos(backbone, options):
    *paths, last = _train(backbone)[: options.photos + 1]
    labels = [path.parent.name for path in paths]
    first, *later = (hiertool("predict", "run", last, "--device=cpu").seconds for _ in range(4))
    one = {"first call, which converts": first, "later calls, median of 3": statistics.median(later)}
    show(f"Seconds to predict one photo, {backbone}", [one])
    _compare(f"predict on {len(paths):,} Caltech-101 photos, {backbone}", backbone, paths, labels)


def large_photos(options):
    paths = _train("resnet18")[: options.photos // 10]
    grain = np.random.default_rng(0).integers(-7, 8, (3000, 4000, 1), np.int16)  # makes files as large as a camera's
    for number, path in enumerate(paths):
        pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000), Image.BILINEAR)) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"{number}.jpg", quality=90)
    files, labels = [f"{number}.jpg" for number in range(len(paths))], [path.parent.name for path in paths]
    hiertool("predict", "run", paths[0], "--device=cpu")  # converts the model
    _compare(f"predict on {len(paths)} JPEGs of 12 megapixels, resnet18", "resnet18", files, labels)
