"""Answers on known classes, on unseen siblings and on another domain, with default settings.

Usage: python benchmarks/answers.py FOLDER --plankton-tree FILE [--sets grocery,cifar100,plankton] [--draws 3]
The sets are read from $HIERTOOL_DATA. One leaf is held out of every parent that has three or more. Runs are kept in
FOLDER, so that a stopped benchmark goes on.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

import hiertool
from hiertool.data.named import data_folder
from hiertool.data.sources import read_source
from hiertool.tree.labels import join_path
from hiertool.tree.read import read_tree

ANIMALS_AND_VEHICLES = (
    *("airplanes", "beaver", "butterfly", "car_side", "cougar_body", "crocodile", "dalmatian", "elephant", "emu"),
    *("ferry", "flamingo", "gerenuk", "hedgehog", "helicopter", "ibis", "kangaroo", "ketch", "Leopards", "llama"),
    *("Motorbikes", "okapi", "panda", "pigeon", "rhino", "rooster", "schooner", "wild_cat"),
)
OTHER_IMAGES = 1000


def write_manifest(path, paths, labels, splits):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label", "split"), *zip(paths, labels, splits)])
    return path


def other_domain(name, folder):
    source = read_source(data_folder() / "plankton" if name == "cifar100" else "caltech101").images
    paths = [path for path in source.paths if name == "cifar100" or Path(path).parent.name in ANIMALS_AND_VEHICLES]
    paths = np.random.default_rng(0).permutation(paths)[:OTHER_IMAGES]
    return write_manifest(folder / f"{name}-other.csv", paths, ["another domain"] * len(paths), ["test"] * len(paths))


def held_out(tree, draw):
    rng, chosen = np.random.default_rng(draw), []
    for children in tree.children[1:]:
        leaves = [child for child in children if not tree.children[child]]
        if len(leaves) >= 3:
            chosen.append(rng.choice(leaves))
    return chosen


def one_draw(name, tree, draw, folder):
    """The run without the held-out classes, and a manifest of those classes' images that it is tested on."""
    source = read_source(data_folder() / name, tree)
    tree = tree or source.own_tree()
    images = source.labelled(tree)
    is_unseen = np.isin(images.labels, held_out(tree, draw))
    known, unseen = images[~is_unseen], images[is_unseen & np.isin(images.splits, ["test", ""])]
    manifests = [
        write_manifest(
            folder / f"{name}-{draw}-{title}.csv", part.paths, [join_path(tree.paths[n]) for n in part.labels], splits
        )
        for title, part, splits in (("known", known, known.splits), ("unseen", unseen, ["test"] * len(unseen)))
    ]
    run = folder / f"{name}-{draw}"
    hiertool.train_bcnn(**{"resume": run} if run.exists() else {"data": manifests[0], "tree": tree, "out": run})
    return run, manifests[1]


def figures(run, unseen, other):
    known = hiertool.eval(run, target_accuracy=0.95)
    siblings = hiertool.eval(run, data=unseen, with_unseen=True, target_accuracy=0.95)["unseen"]
    return {
        "leaf accuracy": known["accuracy"],
        "known, right": known["back_off"]["accuracy"],
        "known, at leaf level": known["back_off"]["at_leaf"],
        "known, right at 0.99": hiertool.eval(run, target_accuracy=0.99)["back_off"]["accuracy"],
        "known, unfamiliar": known["unfamiliar"],
        "siblings, right": siblings["accuracy"],
        "siblings, at their parent": siblings["at_parent"],
        "other, unknown": hiertool.eval(run, data=other, with_unseen=True, target_accuracy=0.95)["unseen"]["unknown"],
        "other, unknown with no option": hiertool.eval(run, data=other, with_unseen=True)["unseen"]["unknown"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plankton-tree")
    parser.add_argument("--sets", default="grocery,cifar100,plankton")
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    name_to_tree = {"grocery": None, "cifar100": "cifar100.yaml", "plankton": options.plankton_tree}
    for name in options.sets.split(","):
        tree, other = name_to_tree[name] and read_tree(name_to_tree[name]), other_domain(name, options.folder)
        rows = [figures(*one_draw(name, tree, draw, options.folder), other) for draw in range(options.draws)]
        print(f"\n| {name} | Mean | Each draw |\n|---|---|---|")
        for key in rows[0]:
            values = [100 * row[key] for row in rows]
            print(f"| {key} | {np.mean(values):.1f} | {', '.join(f'{value:.1f}' for value in values)} |", flush=True)


if __name__ == "__main__":
    main()
