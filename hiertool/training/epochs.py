"""Each epoch's record: scoring it as `eval` would, and logging it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from hiertool.config.recipe import Recipe
from hiertool.console import is_first_process, notice
from hiertool.engine.fit import Record
from hiertool.runs import Run
from hiertool.scoring import calibration, metrics
from hiertool.scoring.calibration import Calibration
from hiertool.training.setup import Setup

CURVES = ("accuracy", "head_accuracy")


def scored(setup: Setup, logits: Sequence[np.ndarray], nodes: np.ndarray, split: str) -> Record:
    """On validation, the heads are combined as the finished run would combine them, and the `score` picks the epoch."""
    tree, levels = setup.tree, setup.levels
    weights = Calibration.none(len(levels)).weights
    if split != "test" and len(levels) > 1:
        weights = calibration.calibrate(tree, levels, logits, nodes).weights
    chunks = calibration.probability_chunks(logits, calibration.head_columns(tree, levels), weights)
    best = np.concatenate([chunk.argmax(1) for chunk in chunks])
    hits = [metrics.hits(tree, nodes, level, tree.leaf_to_columns[best, level]) for level in range(tree.depth)]
    head_hits = [metrics.hits(tree, nodes, level, head.argmax(1)) for level, head in zip(levels, logits)]
    record: Record = {
        "split": split,
        "accuracy": {name: metrics.mean(right) for name, right in zip(tree.levels, hits)},
        "head_accuracy": {tree.levels[level]: metrics.mean(right) for level, right in zip(levels, head_hits)},
    }
    if split == "val":
        score = metrics.macro_mean(hits[-1], tree.first_leaf[nodes]) if setup.recipe.balance else metrics.mean(hits[-1])
        score, judged = score or 0.0, max(1, int(tree.is_leaf(nodes).sum()))
        record |= {"score": score, "score_error": math.sqrt(score * (1 - score) / judged)}
    return record


def with_fold_means(history: list[Record], folds: Sequence[list[Record]]) -> list[Record]:
    """The final network has no images left to be scored on, so its curves are the mean of the folds'."""
    merged = []
    for record, *own in zip(history, *folds):
        scored = [one for one in own if "split" in one]
        means: Record = {"split": scored[0]["split"]} if scored else {}
        for curve in CURVES if scored else ():
            means[curve] = {
                level: metrics.mean(np.array([one[curve][level] for one in scored], float))
                for level in scored[0][curve]
            }
        merged.append(record | means)
    return merged


def _line(record: Record, epochs: int) -> str:
    accuracies = record.get("accuracy", {})
    scores = ", ".join(f"{level} {value:.2%}" for level, value in accuracies.items() if value is not None)
    return f"Epoch {record['epoch']}/{epochs}  loss {record['loss']:.3f}" + (
        f"  {record['split']}: {scores}" if scores else ""
    )


@contextmanager
def log(recipe: Recipe, run: Run | None) -> Iterator[Callable[[list[Record]], None]]:
    """Yield a function that reports a history's last epoch. With no `run`, it says nothing."""
    board = None
    if run and recipe.tensorboard and is_first_process():
        from torch.utils.tensorboard import SummaryWriter

        board = SummaryWriter(str(run.path / "tensorboard"))

    def report(history: list[Record]) -> None:
        record = history[-1]
        if run:
            notice(_line(record, recipe.epochs))
        if board:
            board.add_scalar("loss", record["loss"], record["epoch"])
            for curve in CURVES:
                for level, value in record.get(curve, {}).items():
                    if value is not None:
                        board.add_scalar(f"{record['split']} {curve}/{level}", value, record["epoch"])

    try:
        yield report
    finally:
        if board:
            board.close()
