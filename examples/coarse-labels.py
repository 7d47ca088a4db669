"""Do images labelled only to a parent help? Cut 80% of the training labels back, then use or drop those images.

Usage: python coarse-labels.py FOLDER [SEEDS [BACKBONE]]
FOLDER holds train, val and test, each with nested class folders, as the Grocery Store data set does.
"""

import csv
import sys
import tempfile
from pathlib import Path

import numpy as np

import hiertool

root = Path(sys.argv[1]).resolve()
seeds = int(sys.argv[2]) if len(sys.argv) > 2 else 1
options = {"backbone": sys.argv[3]} if len(sys.argv) > 3 else {}

tree = hiertool.tree_build(root).tree
paths = sorted(path for path in root.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
name_to_rows = {"dropped": [], "used": []}
for path, chance in zip(paths, np.random.default_rng(0).random(len(paths))):
    split, *label, _ = path.relative_to(root).parts
    if split == "train" and chance < 0.8:
        name_to_rows["used"].append((path, " > ".join(["", *label[:-1]]), split))  # "> a > b" starts at the top
    else:
        for rows in name_to_rows.values():
            rows.append((path, " > ".join(label), split))

with tempfile.TemporaryDirectory() as folder:
    runs = []
    for name, rows in name_to_rows.items():
        manifest = Path(folder, f"{name}.csv")
        with open(manifest, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("path", "label", "split"), *rows])
        for seed in range(seeds):
            out = Path(folder, f"{name}-{seed}")
            runs.append(hiertool.train_bcnn(data=manifest, tree=tree, seed=seed, out=out, **options))
    for row in hiertool.compare(runs):
        print(row | {"run": Path(row["run"]).name})
