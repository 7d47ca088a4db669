"""`eval`: one run's figures, alone or against a baseline."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import numpy as np

from hiertool import files
from hiertool.commands import scored as scoring
from hiertool.commands.scored import Result
from hiertool.config.checked import check_choice
from hiertool.config.settings import Data, Hardware, Precision, resolve
from hiertool.console import notice
from hiertool.errors import InputError, some
from hiertool.files import PathLike
from hiertool.runs import Run
from hiertool.scoring.answers import Answerer, Question
from hiertool.scoring.backoff import MIN_CONFIDENCE, MIN_FAMILIARITY, UNSEEN
from hiertool.scoring.intervals import accuracy_interval, paired_interval, verdict
from hiertool.scoring.metrics import Scored, mean
from hiertool.scoring.ranking import Ranking
from hiertool.text.tables import Row
from hiertool.tree.labels import match_leaves
from hiertool.tree.read import TreeSource, read_tree_file

Per = Literal["class", "node", "image"]


def image_rows(result: Result, answerer: Answerer | None = None) -> list[Row]:
    scored, tree = result.scored, result.scored.tree
    predicted, probabilities = tree.leaf_to_node[scored.ranked.best], scored.ranked.along[:, -1].tolist()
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
            result.images.paths, scored.nodes, predicted, probabilities, scored.distances[:, 0].tolist()
        )
    ]
    if answerer:
        for row, answered in zip(rows, answerer.ranked_rows(scored.ranked, scored.familiarity)):
            row["answer"], row["answer_level"] = answerer.answer_cells(answered["answer"])
            row["familiarity"] = answered["familiarity"]
    return rows


def _check_is_fair(baseline: Run, result: Result, split: str) -> None:
    """A comparison is only fair on images that neither run has learned from."""
    is_own = np.isin(result.images.ids, baseline.known.part(split).ids)
    if split != "train" and (count := (np.isin(result.images.ids, baseline.known.part("train").ids) & ~is_own).sum()):
        raise InputError(
            f"{baseline.path} was trained on {count} of these {split} images. Use runs with one --split-seed."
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


def _back_off(run: Run, scored: Scored, answerer: Answerer) -> Row:
    question = answerer.question
    row = {"target": question.target_accuracy, "min_confidence": question.min_confidence, "unseen": question.unseen}
    row |= scored.back_off(answerer.rule)
    if question.target_accuracy is not None:
        validation = scoring.validation_in(run, scored.tree)
        threshold = validation.threshold(question.target_accuracy, question.unseen, question.rank, slice(-1, None))
        standing = replace(answerer.rule, threshold=threshold).levels(scored.ranked.along[:, -1:], scored.familiarity)
        row["leaf_or_nothing_unknown"] = mean(standing[scored.at_leaf] == 0)
    return row


def _summary(run: Run, result: Result, split: str) -> Row:
    scored = result.scored
    summary: Row = scored.summary() | {
        "accuracy_interval": accuracy_interval(scored.leaf_hits),
        "unfamiliar": mean(np.where(np.isnan(scored.familiarity), np.nan, scored.familiarity < MIN_FAMILIARITY)),
        "near_copies": None if split == "train" else scoring.near_copies_in_training(run, result.images),
        "untested_classes": scored.untested_classes(),
    }
    if summary["near_copies"]:
        notice(f"{summary['near_copies']:,} of the scored images have a copy or a near copy in training")
    if len(result.images) and (untested := summary["untested_classes"]):
        notice(f"{len(untested)} classes have no {split} image, so these figures leave them out: {some(untested, 10)}")
    return summary


def evaluate(
    run: PathLike,
    *,
    data: PathLike | Sequence[PathLike] | None = None,
    columns: str | None = None,
    ranks: str | None = None,
    split: str = "test",
    baseline: PathLike | None = None,
    tree: TreeSource | None = None,
    target_accuracy: float | None = None,
    min_confidence: float | None = None,
    unseen: float | None = None,
    with_unseen: bool = False,
    rank: Ranking = "probability",
    per: Per | None = None,
    plot: PathLike | None = None,
    device: str | None = None,
    precision: Precision | None = None,
) -> dict[str, Any]:
    """Score a run. `per` adds `rows`, `baseline` adds `baseline`, and any option about answers adds `back_off`."""
    check_choice("per", per, Per)
    hardware = resolve(Hardware, {"device": device, "precision": precision})
    source = resolve(Data, {"data": data, "columns": columns, "ranks": ranks})
    backs_off = with_unseen or (target_accuracy, min_confidence, unseen) != (None, None, None)
    question = Question(
        target_accuracy,
        rank=rank,
        min_confidence=MIN_CONFIDENCE if min_confidence is None else min_confidence,
        unseen=UNSEEN if unseen is None else unseen,
    )
    if plot and not baseline:
        raise InputError("--plot draws the change against a --baseline. For other plots, see `hiertool report`.")
    opened, other = Run.open(run), Run.open(baseline) if baseline else None
    given = read_tree_file(tree, ranks, columns, optional=True).tree if tree else None
    against = match_leaves(opened.tree, given)[0] if given else opened.tree
    if other and match_leaves(other.tree, against)[0].n_leaves != against.n_leaves:
        raise InputError(f"{other.path} has fewer classes than {opened.path}. A baseline needs the same ones.")
    answerer = Answerer(against, question, lambda: scoring.validation_in(opened, against))
    selection = scoring.select(opened, source, split, with_unseen=with_unseen)
    plot_path = files.plot_path(plot, inputs=chain(source.data, selection.images.paths, opened.inputs()))

    images = scoring.labelled_in(against, selection.images, opened.trunk.tree)
    result = scoring.score(opened, images, hardware, against, rank)
    summary: Row = {"run": str(opened.path), "method": opened.manifest.method, "split": split, "images": len(images)}
    summary |= {"unreadable": selection.unreadable, **_summary(opened, result, split)}
    if backs_off:
        summary["back_off"] = _back_off(opened, result.scored, answerer)
    if selection.unseen is not None:
        summary["unseen"] = scoring.score_unseen(opened, selection.unseen, hardware, against, rank, given).summary(
            answerer.rule
        )
    if other:
        _check_is_fair(other, result, split)
        summary["baseline"] = _against(result, scoring.score(other, images, hardware, against, rank), str(other.path))
        if plot_path:
            from hiertool.reports import plots

            plots.save(plots.class_changes(summary["baseline"]["classes"]), plot_path)
    if per == "image":
        summary["rows"] = image_rows(result, answerer if backs_off else None)
    elif per == "class":
        summary["rows"] = summary["baseline"]["classes"] if other else result.scored.class_rows()
    elif per == "node":
        summary["rows"] = result.scored.node_rows()
    return summary
