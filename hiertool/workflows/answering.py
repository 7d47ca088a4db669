"""Turning a run's probabilities into the rows that `predict` gives."""

from dataclasses import dataclass

import numpy as np

from hiertool.config.checked import check_choice
from hiertool.errors import InputError
from hiertool.runs import Run
from hiertool.scoring import answers
from hiertool.scoring.answers import Paths, Ranking
from hiertool.text.tables import Row
from hiertool.tree.labels import Labels, find_level
from hiertool.tree.tree import SEPARATOR
from hiertool.workflows.scored import Validation

DIGITS = 6
OWN_COLUMNS = ("file", "answer", "confidence", "error")


@dataclass(frozen=True)
class Question:
    target_accuracy: float | None
    level: str | None
    early_exit: bool
    top: int | None
    rank: Ranking
    only: str | None


class Answerer:
    """A question, checked against a run, with its threshold set on the run's validation predictions."""

    def __init__(self, run: Run, question: Question) -> None:
        check_choice("rank", question.rank, Ranking)
        if question.top is not None and question.top < 1:
            raise InputError(f"--top is {question.top}. Ask for at least 1.")
        if question.early_exit and (run.manifest.method != "bcnn" or not question.level):
            raise InputError("--early-exit answers from a B-CNN's own head, so it needs a B-CNN run and --level.")
        self.question = question
        self.level = find_level(run.tree, question.level) if question.level else run.tree.depth - 1
        self.exit_level = self.level if question.early_exit and self.level < run.tree.depth - 1 else None
        self.tree = run.tree if self.exit_level is None else run.tree.down_to(self.level)
        self.level_tree = self.tree if self.level == self.tree.depth - 1 else self.tree.down_to(self.level)
        self.only = Labels(self.tree).find(question.only) if question.only else None
        self.threshold = -1.0
        if question.target_accuracy is not None:
            validation = Validation.of(run) if self.exit_level is None else Validation.of_head(run, self.level)
            validation = validation if self.only is None else validation.under(self.only)
            self.threshold = validation.threshold(question.target_accuracy, question.rank, slice(self.level + 1))

    def _top(self, probabilities: np.ndarray, count: int) -> list[list[Row]]:
        """The best nodes of the level asked for. With --only, none from outside it."""
        tree, shares = self.level_tree, answers.level_probabilities(self.tree, probabilities, self.level)
        if self.only is not None:
            start, stop = self.tree.column_ranges(np.array([self.only]))[0, self.level]
            count = min(count, stop - start)
        return [
            [
                {"path": list(tree.paths[tree.leaf_to_node[c]]), "probability": round(float(row[c]), DIGITS)}
                for c in best
            ]
            for row, best in zip(shares, answers.top(answers.merits(tree, shares, self.question.rank), count))
        ]

    def rows(self, probabilities: np.ndarray) -> list[Row]:
        tree = self.tree
        if self.only is not None:
            probabilities = answers.restricted(tree, probabilities, self.only)
        paths = Paths.of(tree, probabilities, self.question.rank)
        counts = answers.answered_levels(paths.probabilities[:, : self.level + 1], self.threshold).tolist()
        rows: list[Row] = []
        for node, along, count in zip(
            tree.leaf_to_node[paths.best], paths.probabilities.round(DIGITS).tolist(), counts
        ):
            path = list(tree.paths[node])
            confidence = along[count - 1] if count else 1.0  # the root holds every leaf
            rows.append(
                {"path": path, "probabilities": along[: len(path)], "answer": path[:count], "confidence": confidence}
            )
        if self.question.top:
            for row, best in zip(rows, self._top(probabilities, self.question.top)):
                row["top"] = best
        return rows

    def flat(self, row: Row) -> Row:
        """A row as a table holds it, with the same columns every time. A shallow leaf is carried down."""
        cells: Row = {"file": row["file"]}
        for level, name in enumerate(self.tree.levels):
            title = f"level_{name}" if name in OWN_COLUMNS else name
            for column, key in ((title, "path"), (f"{title}_probability", "probabilities")):
                cells[column] = row[key][: level + 1][-1] if key in row else None
        cells["answer"] = None if "error" in row else SEPARATOR.join(row["answer"]) or "unknown"
        cells |= {"confidence": row.get("confidence"), "error": row.get("error")}
        best = row.get("top", [])
        for place in range(min(self.question.top or 0, self.level_tree.n_leaves)):
            cells[f"top{place + 1}"] = SEPARATOR.join(best[place]["path"]) if place < len(best) else None
            cells[f"top{place + 1}_probability"] = best[place]["probability"] if place < len(best) else None
        return cells
