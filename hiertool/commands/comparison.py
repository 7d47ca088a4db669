"""`compare`: runs side by side, with those that differ only in their seed taken together."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from hiertool import files
from hiertool.commands.scored import labelled_in, score, select
from hiertool.config.settings import Data, Hardware, Precision, Training, resolve
from hiertool.data.table import ImageTable
from hiertool.errors import InputError
from hiertool.files import STDIN, PathLike
from hiertool.methods import method_of
from hiertool.runs import Run
from hiertool.scoring.intervals import paired_interval, verdict
from hiertool.scoring.metrics import mean
from hiertool.text.tables import Row
from hiertool.tree import Tree
from hiertool.tree.labels import match_leaves
from hiertool.tree.read import TreeSource, read_tree_file

NOT_THE_RECIPE = {
    "seed",
    "trunk",
    "tree",
    "devices",
    "compile",
    "tensorboard",
    *Hardware.model_fields,
    *Data.model_fields,
}
FIGURES = ("macro_accuracy", "mistake_severity", "hierarchical_f1", "calibration_error")


def _recipe(run: Run) -> str:
    """Equal for runs that differ only in their seed."""
    method, train = method_of(run), run.images.part("train")
    examples = sorted(zip(train.ids.tolist(), train.labels.tolist()))
    parts = [
        one.settings(method_of(one).settings).model_dump(mode="json", exclude=NOT_THE_RECIPE)
        for one in (run, run.trunk)
    ]
    return json.dumps([method.name, parts, examples, run.trunk.tree.paths, method.variant(run)], sort_keys=True)


def _shared_images(runs: Sequence[Run], data: Data, split: str, tree: Tree) -> ImageTable:
    """The images that every run would be scored on, labelled in `tree`. They and their labels must be the same."""
    tables = [select(run, data, split).images for run in runs]
    for run, images in zip(runs, tables):
        if not np.array_equal(np.sort(images.ids), np.sort(tables[0].ids)) or run.tree.n_leaves != tree.n_leaves:
            raise InputError(
                f"{run.path} and {runs[0].path} are scored on different images or classes, so their figures do not "
                "compare. Train them with the same --data, --split-seed and --limit, or pass new --data."
            )
    tables = [labelled_in(tree, images, run.trunk.tree) for run, images in zip(runs, tables)]
    first, *others = (set(zip(images.ids.tolist(), images.labels.tolist())) for images in tables)
    for run, labelled in zip(runs[1:], others):
        if changed := {number for number, _ in first ^ labelled}:
            raise InputError(
                f"{run.path} and {runs[0].path} give {len(changed)} of these images different labels, so their figures "
                "do not compare. Pass --data, to score all of them against its labels."
            )
    return tables[0]


def _average(values: list[float | None]) -> float | None:
    return mean(np.array(values, float))


def compare(
    runs: Sequence[PathLike],
    *,
    data: PathLike | Sequence[PathLike] | None = None,
    columns: str | None = None,
    ranks: str | None = None,
    split: str = "test",
    tree: TreeSource | None = None,
    plot: PathLike | None = None,
    device: str | None = None,
    precision: Precision | None = None,
) -> list[Row]:
    """A row for each recipe, with a paired interval against the first. Severity uses `tree`, or the deepest run's."""
    hardware = resolve(Hardware, {"device": device, "precision": precision})
    source = resolve(Data, {"data": data, "columns": columns, "ranks": ranks})
    names = [line for run in runs for line in (files.read_text(run).splitlines() if run == STDIN else [run]) if line]
    opened = list({run.manifest.id: run for run in map(Run.open, names)}.values())
    if not opened:
        raise InputError("Name the runs to compare.")
    against = max((run.tree for run in opened), key=lambda one: one.depth)
    if tree:
        against = match_leaves(against, read_tree_file(tree, ranks, columns, optional=True).tree)[0]
    plot_path = files.plot_path(plot, inputs=chain(source.data, *(run.inputs() for run in opened)))
    images = _shared_images(opened, source, split, against)
    recipe_to_runs: dict[tuple[str, int], list] = {}
    repeats: Counter[tuple] = Counter()  # a seed that is run again, on other hardware say, is no new sample
    for run in opened:
        recipe, seeds = _recipe(run), (run.settings(Training).seed, run.recipe.seed)
        repeats[recipe, seeds] += 1
        scored = score(run, images, hardware, against).scored
        recipe_to_runs.setdefault((recipe, repeats[recipe, seeds]), []).append((run, scored))

    rows: list[Row] = []
    first_hits: np.ndarray | None = None
    for members in recipe_to_runs.values():
        run, summaries = members[0][0], [scored.summary() for _, scored in members]
        hits = np.mean([scored.leaf_hits for _, scored in members], axis=0)
        accuracies = np.array([summary["accuracy"] for summary in summaries], float)
        gain: Row = dict.fromkeys(("difference", "low", "high", "verdict"))
        if first_hits is not None:
            low, high = paired_interval(hits, first_hits)
            gain = {"difference": mean(hits - first_hits), "low": low, "high": high, "verdict": verdict(low, high)}
        rows.append(
            {"run": str(run.path), "method": run.manifest.method, "backbone": run.recipe.backbone}
            | {"seeds": len(members), "images": len(hits), "accuracy": mean(accuracies)}
            | {"accuracy_sd": float(accuracies.std(ddof=1)) if len(members) > 1 else None}
            | gain
            | {key: _average([summary[key] for summary in summaries]) for key in FIGURES}
        )
        first_hits = hits if first_hits is None else first_hits
    if plot_path:
        from hiertool.reports import plots

        recipes = [[run for run, _ in members] for members in recipe_to_runs.values()]
        plots.save(plots.compared_curves(recipes), plot_path)
    return rows
