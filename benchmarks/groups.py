"""Tree-CNN beside its control, a single branch for all the classes, on a default flat trunk.

python benchmarks/groups.py FOLDER --plankton-tree FILE

Validation chooses the groups: those of the set's own tree, or those learned at one of five thresholds.
"""

from sets import each_set, parser, trained

import hiertool
from hiertool.data.named import data_folder
from hiertool.runs import Run


def gain(other, run):
    row = hiertool.compare([other, run])[1]
    return f"{100 * row['difference']:+.2f} ({100 * row['low']:+.2f} to {100 * row['high']:+.2f})"


def main():
    options = parser(__doc__).parse_args()
    print("| Set | Groups | Trunk | Control | Tree-CNN | Over the trunk | Over the control |\n" + "|---" * 7 + "|")
    for name, tree, _ in each_set(options):
        folder = options.folder / name
        trunk = trained(hiertool.train_flat, folder / "trunk", data=data_folder() / name, tree=tree)
        cuts = hiertool.sweep_threshold(trunk=trunk, groups_only=True)[3::4]
        rows = hiertool.sweep_threshold(trunk=trunk, thresholds=[cut["threshold"] for cut in cuts])
        best = next(row for row in rows if row["recommended"])
        title_to_run = {
            "its tree's": trained(hiertool.train_treecnn, folder / "own", trunk=trunk),
            f"{best['groups']} learned": trained(
                hiertool.train_treecnn, folder / "learned", trunk=trunk, threshold=best["threshold"]
            ),
        }
        title, run = max(title_to_run.items(), key=lambda pair: Run.open(pair[1]).validation().accuracy)
        control = trained(hiertool.train_treecnn, folder / "control", trunk=trunk, threshold=0, keep_all_branches=True)
        scores = [f"{100 * hiertool.eval(one)['accuracy']:.2f}" for one in (trunk, control, run)]
        print("| " + " | ".join([name, title, *scores, gain(trunk, run), gain(control, run)]) + " |", flush=True)


if __name__ == "__main__":
    main()
