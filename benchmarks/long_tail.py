"""Default `train bcnn` beside default `train flat`, with training cut to a long tail.

python benchmarks/long_tail.py FOLDER --plankton-tree FILE

In each draw the classes, in a random order, keep from 20 images down to 2, in equal ratios. The test split is whole.
A set's own validation split is kept, and the others are validated on folds.
"""

from dataclasses import replace

import numpy as np
from sets import each_set, parser, trained, write_table

import hiertool
from hiertool.data import preparing, splits

MOST, FEWEST = 20, 2


def cut(images, draw):
    rng, classes = np.random.default_rng(draw), np.unique(images.labels)
    is_kept = images.splits != "train"
    for label, count in zip(rng.permutation(classes), np.geomspace(MOST, FEWEST, len(classes)).round()):
        rows = np.flatnonzero((images.labels == label) & (images.splits == "train"))
        is_kept[rng.permutation(rows)[: int(count)]] = True
    return images[is_kept]


def main():
    options, gains = parser(__doc__, draws=5).parse_args(), []
    print("| Set | Flat | B-CNN | Gain | Gain in each draw |\n|---|---|---|---|---|")
    for name, tree, images in each_set(options):
        if "test" not in images.splits:
            images = splits.assign(preparing.prepared(images, None), 0, 0)
        images = replace(images, splits=np.where(images.splits == "", "train", images.splits))
        scores = np.zeros((options.draws, 2))
        for draw in range(options.draws):
            data = write_table(options.folder / f"{name}-{draw}.csv", cut(images, draw))
            for column, train in enumerate((hiertool.train_flat, hiertool.train_bcnn)):
                run = trained(train, options.folder / f"{name}-{draw}-{train.__name__}", data=data, tree=tree)
                scores[draw, column] = 100 * hiertool.eval(run)["accuracy"]
        flat, bcnn = scores.mean(0)
        gains.append(bcnn - flat)
        each = ", ".join(f"{gain:+.1f}" for gain in scores[:, 1] - scores[:, 0])
        print(f"| {name} | {flat:.1f} | {bcnn:.1f} | {gains[-1]:+.1f} | {each} |", flush=True)
    print(f"\nThe mean gain is {np.mean(gains):+.2f}")


if __name__ == "__main__":
    main()
