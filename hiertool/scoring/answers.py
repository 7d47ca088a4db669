"""From a model's outputs to answers, in the one row format that `predict` gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hiertool.config.checked import check_choice
from hiertool.errors import InputError
from hiertool.scoring import ranking
from hiertool.scoring.backoff import MIN_CONFIDENCE, UNSEEN, BackOff
from hiertool.scoring.ranking import Ranked, Ranking
from hiertool.scoring.validation import Validation
from hiertool.text.tables import Row
from hiertool.tree import Tree
from hiertool.tree.labels import Labels, find_level
from hiertool.tree.tree import SEPARATOR

DIGITS = 6
UNKNOWN = "unknown"
OWN_COLUMNS = ("file", "answer", "confidence", "error", "answer_level", "familiarity")


@dataclass(frozen=True)
class Question:
    target_accuracy: float | None = None
    level: str | None = None
    early_exit: bool = False
    top: int | None = None
    rank: Ranking = "probability"
    only: str | None = None
    min_confidence: float = MIN_CONFIDENCE
    unseen: float = UNSEEN

    def __post_init__(self) -> None:
        check_choice("rank", self.rank, Ranking)
        if self.top is not None and self.top < 1:
            raise InputError(f"--top is {self.top}. Ask for at least 1.")
        for option, share in (("--min-confidence", self.min_confidence), ("--unseen", self.unseen)):
            if not 0 <= share < 1:
                raise InputError(f"{option} {share} is out of range. Give a share from 0 to below 1, such as 0.2.")


class Answerer:
    """A question, checked against a tree, with its threshold set on the validation predictions."""

    def __init__(self, tree: Tree, question: Question, validation: Callable[[], Validation]) -> None:
        self.tree, self.question = tree, question
        self.level = find_level(tree, question.level) if question.level else tree.depth - 1
        self.level_tree = tree if self.level == tree.depth - 1 else tree.down_to(self.level)
        self.only = Labels(tree).find(question.only) if question.only else None
        threshold = 0.0
        if question.target_accuracy is not None:
            judged = validation() if self.only is None else validation().under(self.only)
            threshold = judged.threshold(
                question.target_accuracy, question.unseen, question.rank, slice(self.level + 1)
            )
        self.rule = BackOff(threshold, question.min_confidence, checks_familiarity=question.unseen > 0)

    def _top(self, probabilities: np.ndarray, count: int) -> list[list[Row]]:
        """The best nodes of the level asked for. With --only, none from outside it."""
        tree, shares = self.level_tree, ranking.level_probabilities(self.tree, probabilities, self.level)
        if self.only is not None:
            start, stop = self.tree.column_ranges(np.array([self.only]))[0, self.level]
            count = min(count, stop - start)
        return [
            [
                {"path": list(tree.paths[tree.leaf_to_node[c]]), "probability": round(float(row[c]), DIGITS)}
                for c in best
            ]
            for row, best in zip(shares, ranking.top(ranking.merits(tree, shares, self.question.rank), count))
        ]

    def ranked_rows(self, ranked: Ranked, familiarity: np.ndarray) -> list[Row]:
        counts = self.rule.levels(ranked.along[:, : self.level + 1], familiarity).tolist()
        nodes, alongs = self.tree.leaf_to_node[ranked.best], ranked.along.round(DIGITS).tolist()
        rows: list[Row] = []
        for node, along, count, share in zip(nodes, alongs, counts, familiarity.tolist()):
            path = list(self.tree.paths[node])
            rows.append(
                {
                    "path": path,
                    "probabilities": along[: len(path)],
                    "answer": path[:count],
                    "confidence": along[count - 1] if count else 0.0,
                    "familiarity": None if np.isnan(share) else round(share, 3),
                }
            )
        return rows

    def rows(self, probabilities: np.ndarray, familiarity: np.ndarray) -> list[Row]:
        if self.only is not None:
            probabilities = ranking.restricted(self.tree, probabilities, self.only)
        rows = self.ranked_rows(Ranked.of(self.tree, [probabilities], self.question.rank), familiarity)
        if self.question.top:
            for row, best in zip(rows, self._top(probabilities, self.question.top)):
                row["top"] = best
        return rows

    def answer_cells(self, answer: list[str]) -> tuple[str, str | None]:
        """An answer's text and level. A top class that is called "unknown" is written as its label, `> unknown`."""
        if not answer:
            return UNKNOWN, None
        return f"> {UNKNOWN}" if answer == [UNKNOWN] else SEPARATOR.join(answer), self.tree.levels[len(answer) - 1]

    def cells(self, row: Row) -> Row:
        """A row as a table holds it, with the same columns every time. A shallow leaf is carried down."""
        cells: Row = {"file": row["file"]}
        for level, name in enumerate(self.tree.levels):
            title = f"level_{name}" if name in OWN_COLUMNS else name
            for column, key in ((title, "path"), (f"{title}_probability", "probabilities")):
                cells[column] = row[key][: level + 1][-1] if key in row else None
        text, answer_level = (None, None) if "error" in row else self.answer_cells(row["answer"])
        cells |= {"answer": text, "confidence": row.get("confidence"), "error": row.get("error")}
        best = row.get("top", [])
        for place in range(min(self.question.top or 0, self.level_tree.n_leaves)):
            cells[f"top{place + 1}"] = SEPARATOR.join(best[place]["path"]) if place < len(best) else None
            cells[f"top{place + 1}_probability"] = best[place]["probability"] if place < len(best) else None
        return cells | {"answer_level": answer_level, "familiarity": row.get("familiarity")}
