"""Answers on known classes, on unseen siblings and on another domain, with default settings.

python benchmarks/answers.py FOLDER --plankton-tree FILE

One leaf is held out of every parent that has three or more.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from sets import each_set, parser, trained, write_manifest, write_table

import hiertool
from hiertool.data.named import data_folder
from hiertool.data.sources import read_source

ANIMALS_AND_VEHICLES = (
    *("airplanes", "beaver", "butterfly", "car_side", "cougar_body", "crocodile", "dalmatian", "elephant", "emu"),
    *("ferry", "flamingo", "gerenuk", "hedgehog", "helicopter", "ibis", "kangaroo", "ketch", "Leopards", "llama"),
    *("Motorbikes", "okapi", "panda", "pigeon", "rhino", "rooster", "schooner", "wild_cat"),
)
OTHER_IMAGES = 1000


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


def one_draw(tree, images, draw, run):
    """Train without the held-out classes. Give a manifest of those classes' images, to test on."""
    is_unseen = np.isin(images.labels, held_out(tree, draw))
    trained(hiertool.train_bcnn, run, data=write_table(f"{run}-known.csv", images[~is_unseen]), tree=tree)
    unseen = images[is_unseen & np.isin(images.splits, ["test", ""])]
    return write_table(f"{run}-unseen.csv", replace(unseen, splits=np.full(len(unseen), "test")))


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
    options = parser(__doc__, draws=3).parse_args()
    for name, tree, images in each_set(options):
        other, runs = other_domain(name, options.folder), [options.folder / f"{name}-{n}" for n in range(options.draws)]
        rows = [figures(run, one_draw(tree, images, draw, run), other) for draw, run in enumerate(runs)]
        print(f"\n| {name} | Mean | Each draw |\n|---|---|---|")
        for key in rows[0]:
            values = [100 * row[key] for row in rows]
            print(f"| {key} | {np.mean(values):.1f} | {', '.join(f'{value:.1f}' for value in values)} |", flush=True)


if __name__ == "__main__":
    main()
