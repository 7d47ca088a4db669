"""Do images labelled only to a parent help? Cut 80% of the training labels back, then use or drop those images.

Usage: python coarse-labels.py FOLDER [SEEDS]
FOLDER holds train, val and test, each with nested class folders, as the Grocery Store data set does.
"""

import csv
import sys
import tempfile
from pathlib import Path

import numpy as np

import hiertool
from hiertool.data.listing import read_listing
from hiertool.tree.labels import join_path

listing, seeds = read_listing(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1
in_training = np.array(listing.splits) == "train"
is_cut = in_training & (np.random.default_rng(0).random(len(in_training)) < 0.8)

with tempfile.TemporaryDirectory() as folder:
    runs = []
    for name in ("dropped", "used"):
        with open(manifest := Path(folder, f"{name}.csv"), "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(
                [("path", "label", "split")]
                + [
                    (listing.root / path, join_path(label[:-1] if cut else label), split)
                    for path, label, split, cut in zip(listing.files, listing.labels, listing.splits, is_cut)
                    if name == "used" or not cut
                ]
            )
        for seed in range(seeds):
            out = Path(folder, f"{name}-{seed}")
            runs.append(hiertool.train_bcnn(data=manifest, tree=listing.own_tree(), seed=seed, out=out))
    for row in hiertool.compare(runs):
        print(row | {"run": Path(row["run"]).name})
