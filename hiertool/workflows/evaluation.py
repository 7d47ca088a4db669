"""`eval`: one run's figures, alone or against a baseline."""

from typing import Any, Literal

import numpy as np

from hiertool import files
from hiertool.config.checked import check_choice
from hiertool.config.settings import Hardware, Precision, resolve
from hiertool.errors import InputError
from hiertool.files import PathLike
from hiertool.runs import Run
from hiertool.scoring import answers
from hiertool.scoring.answers import Ranking
from hiertool.scoring.intervals import accuracy_interval, paired_interval, verdict
from hiertool.scoring.metrics import mean
from hiertool.text.tables import Row
from hiertool.tree.labels import match_leaves
from hiertool.tree.read import TreeSource, read_tree
from hiertool.workflows.scored import Result, Validation, score, select

Per = Literal["class", "node", "image"]


def image_rows(result: Result, threshold: float | None = None) -> list[Row]:
    scored, tree = result.scored, result.scored.tree
    best, distances = scored.paths.best, scored.distances[:, 0].tolist()
    rows = [
        {
            "file": file,
            "label": tree.text(label),
            "predicted": tree.text(leaf),
            "probability": probability,
            "correct": None if np.isnan(distance) else distance == 0,
            "distance": None if np.isnan(distance) else int(distance),
        }
        for file, label, leaf, probability, distance in zip(
            result.images.paths,
            scored.nodes,
            tree.leaf_to_node[best],
            scored.paths.probabilities[:, -1].tolist(),
            distances,
        )
    ]
    if threshold is not None:
        for row, leaf, count in zip(rows, best, answers.answered_levels(scored.paths.probabilities, threshold)):
            row["answer"] = tree.text(tree.leaf_to_ancestors[leaf, count - 1]) if count else "unknown"
    return rows


def check_unseen(run: Run, result: Result, split: str) -> None:
    """A comparison is only fair on images that neither run has learned from."""
    seen = np.setdiff1d(run.usage.of("train"), run.usage.of(split))
    if split != "train" and (count := np.isin(result.images.fingerprints, seen).sum()):
        raise InputError(
            f"{run.path} was trained on {count} of these {split} images. Use runs with one --tree and --split-seed."
        )


def _against(result: Result, baseline: Result, name: str) -> Row:
    hits, before = result.scored.leaf_hits, baseline.scored.leaf_hits
    now, then = image_rows(result), image_rows(baseline)

    def changed(by: int) -> list[Row]:
        keys = ("file", "label", "predicted")
        return [
            {k: now[i][k] for k in keys} | {"baseline": then[i]["predicted"]}
            for i in np.flatnonzero(hits - before == by)
        ]

    classes = [
        {key: row[key] for key in ("class", "images", "accuracy")}
        | {"baseline_accuracy": old["accuracy"], "change": row["accuracy"] - old["accuracy"]}
        for row, old in zip(result.scored.class_rows(), baseline.scored.class_rows())
        if row["images"]
    ]
    low, high = paired_interval(hits, before)
    return {
        "run": name,
        "accuracy": mean(before),
        "difference": mean(hits - before),
        "interval": [low, high],
        "verdict": verdict(low, high),
        "corrected": changed(1),
        "spoiled": changed(-1),
        "classes": classes,
    }


def evaluate(
    run: PathLike,
    *,
    data: PathLike | None = None,
    split: str = "test",
    baseline: PathLike | None = None,
    tree: TreeSource | None = None,
    target_accuracy: float | None = None,
    rank: Ranking = "probability",
    per: Per | None = None,
    plot: PathLike | None = None,
    device: str | None = None,
    precision: Precision | None = None,
) -> dict[str, Any]:
    """Score a run. `per` adds `rows`, `baseline` adds `baseline`, and `target_accuracy` adds `back_off`."""
    check_choice("rank", rank, Ranking)
    check_choice("per", per, Per)
    hardware = resolve(Hardware, {"device": device, "precision": precision})
    if plot and not baseline:
        raise InputError("--plot draws the change against a --baseline. For other plots, see `hiertool report`.")
    plot_path = files.plot_path(plot)
    opened, other = Run.open(run), Run.open(baseline) if baseline else None
    against = match_leaves(opened.tree, read_tree(tree))[0] if tree else opened.tree
    if other and match_leaves(other.tree, against)[0].n_leaves != against.n_leaves:
        raise InputError(f"{other.path} has fewer classes than {opened.path}. A baseline needs the same ones.")
    threshold = leaf_threshold = None
    if target_accuracy is not None:
        validation = Validation.of(opened, against)
        threshold = validation.threshold(target_accuracy, rank)
        leaf_threshold = validation.threshold(target_accuracy, rank, slice(-1, None))

    images = select(opened, data, split)
    result = score(opened, images, hardware, against, rank)
    scored = result.scored
    summary = {"run": str(opened.path), "method": opened.manifest.method, "split": split, "images": len(result.images)}
    summary |= {
        "unreadable": result.unreadable,
        **scored.summary(),
        "accuracy_interval": accuracy_interval(scored.leaf_hits),
    }
    if threshold is not None:
        unsure = mean(scored.paths.probabilities[scored.at_leaf, -1] <= leaf_threshold)
        summary["back_off"] = {
            "target": target_accuracy,
            **scored.back_off(threshold),
            "leaf_or_nothing_unknown": unsure,
        }
    if other:
        check_unseen(other, result, split)
        theirs = score(other, images, hardware, against, rank, labels=opened.trunk.tree)
        summary["baseline"] = comparison = _against(result, theirs, str(other.path))
        if plot_path:
            from hiertool.reports import plots

            plots.save(plots.class_changes(comparison["classes"]), plot_path)
    if per == "image":
        summary["rows"] = image_rows(result, threshold)
    elif per == "class":
        summary["rows"] = comparison["classes"] if other else scored.class_rows()
    elif per == "node":
        summary["rows"] = scored.node_rows()
    return summary
