"""`compare`: runs side by side, with those that differ only in their seed taken together."""

import json
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hiertool import files
from hiertool.config.settings import Hardware, Precision, resolve
from hiertool.errors import InputError
from hiertool.files import STDIN, PathLike
from hiertool.runs import Run
from hiertool.scoring.intervals import paired_interval, verdict
from hiertool.scoring.metrics import mean
from hiertool.text.tables import Row
from hiertool.tree.labels import match_leaves
from hiertool.tree.read import TreeSource, read_tree
from hiertool.workflows.scored import score, select

NOT_THE_RECIPE = {"seed", "trunk", "data", "tree", "devices", "compile", *Hardware.model_fields}
FIGURES = ("macro_accuracy", "mistake_severity", "hierarchical_f1", "calibration_error")


def _recipe(run: Run) -> str:
    """Equal for runs that differ only in their seed."""
    train = run.images.part("train")
    examples = sorted(zip(train.fingerprints.tolist(), train.nodes.tolist()))
    parts = [{k: v for k, v in one.manifest.settings.items() if k not in NOT_THE_RECIPE} for one in (run, run.trunk)]
    learned = run.manifest.method == "treecnn" and not run.manifest.settings["tree"]  # it varies with the seed
    return json.dumps(
        [run.manifest.method, parts, examples, run.trunk.tree.paths, learned or run.tree.paths], sort_keys=True
    )


def _average(values: list[float | None]) -> float | None:
    return mean(np.array(values, float))


def compare(
    runs: Sequence[PathLike],
    *,
    data: PathLike | None = None,
    split: str = "test",
    tree: TreeSource | None = None,
    plot: PathLike | None = None,
    device: str | None = None,
    precision: Precision | None = None,
) -> list[Row]:
    """A row for each recipe, with a paired interval against the first. Severity uses `tree`, or the deepest run's."""
    hardware = resolve(Hardware, {"device": device, "precision": precision})
    plot_path = files.plot_path(plot)
    names = [line for run in runs for line in (files.read_text(run).splitlines() if run == STDIN else [run]) if line]
    opened = list({run.manifest.id: run for run in map(Run.open, names)}.values())
    if not opened:
        raise InputError("Name the runs to compare.")
    against = max((run.tree for run in opened), key=lambda one: one.depth)
    against = match_leaves(against, read_tree(tree))[0] if tree else against
    selections = [select(run, data, split) for run in opened]
    if any(not np.array_equal(images.fingerprints, selections[0].fingerprints) for images in selections):
        # Perhaps only the order differs.
        selections = [images[np.argsort(images.fingerprints)] for images in selections]
    for run, images in zip(opened, selections):
        if not np.array_equal(images.fingerprints, selections[0].fingerprints) or run.tree.n_leaves != against.n_leaves:
            raise InputError(
                f"{run.path} and {opened[0].path} are scored on different images or classes, so their figures do not "
                "compare. Train them with the same --data, --tree, --split-seed and --limit, or pass new --data."
            )
    recipe_to_runs: dict[tuple[str, int], list] = {}
    repeats: Counter[tuple] = Counter()  # a seed that is run again, on other hardware say, is no new sample
    for run, images in zip(opened, selections):
        recipe, seeds = _recipe(run), (run.manifest.settings["seed"], run.trunk.manifest.settings["seed"])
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
            {"run": str(run.path), "method": run.manifest.method, "backbone": run.trunk.manifest.settings["backbone"]}
            | {"seeds": len(members), "images": len(hits), "accuracy": mean(accuracies)}
            | {"accuracy_sd": float(accuracies.std(ddof=1)) if len(members) > 1 else None}
            | gain
            | {key: _average([summary[key] for summary in summaries]) for key in FIGURES}
        )
        first_hits = hits if first_hits is None else first_hits
    if plot_path:
        from hiertool.reports import plots

        title_to_runs = {
            f"{m[0][0].path.name} ({m[0][0].manifest.method})": [run for run, _ in m] for m in recipe_to_runs.values()
        }
        plots.save(plots.compared_curves(title_to_runs), plot_path)
    return rows
