"""`predict` beside a plain timm script and one on ONNX Runtime, with the same ResNet-18 weights."""

import csv
import io
from pathlib import Path

import numpy as np
from harness import hiertool, peer, row, show
from PIL import Image

from hiertool.data.listing import read_listing
from hiertool.runs import Run


def _compare(title, make_list):
    hiertool(
        "train", "flat", "--data=caltech101", "--backbone=resnet18", "--limit=1000", "--train-stages=0", "-o", "run"
    )
    hiertool("export", "run", "-o", "model.onnx")
    listing, names = read_listing("caltech101"), [path[-1] for path in Run.open("run").tree.leaves]
    unseen = sorted(set(listing.files) - set(Run.open("run").images.part("train").files))
    paths, labels = make_list([listing.root / file for file in np.random.default_rng(0).permutation(unseen)])
    Path("files.txt").write_text("".join(f"{path}\n" for path in paths))

    def right(answers):
        return float(np.mean([answer == label for answer, label in zip(answers, labels, strict=True)]))

    with open("files.txt") as files:
        ours = hiertool("predict", "run", "-", "--device=cpu", stdin=files)
    rows = [row("hiertool", ours, accuracy=right([line["class"] for line in csv.DictReader(io.StringIO(ours.output))]))]
    for name, script, model in (
        ("timm, fp32", "predict_timm.py", "run/weights.safetensors"),
        ("ONNX Runtime", "predict_onnx.py", "model.onnx"),
    ):
        timing = peer(script, model, "files.txt")
        rows.append(row(name, timing, accuracy=right([names[int(index)] for index in timing.output.split()])))
    show(title, rows)


def photos(options):
    _compare(
        "predict on 2,000 Caltech-101 photos", lambda paths: (paths[:2000], [path.parent.name for path in paths[:2000]])
    )


def large_photos(options):
    def enlarge(paths):
        """With grain, so that the files are as large as a camera's."""
        grain = np.random.default_rng(0).integers(-7, 8, (3000, 4000, 1), np.int16)
        for number, path in enumerate(paths[:200]):
            pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000), Image.BILINEAR)) + grain
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"{number}.jpg", quality=90)
        return [f"{number}.jpg" for number in range(200)], [path.parent.name for path in paths[:200]]

    _compare("predict on 200 JPEGs of 12 megapixels", enlarge)
