"""How the longer summaries look on a terminal."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from hiertool.cli.output import cell, pairs, table, width, write

SHOWN_ROWS = 10
WHOLE = 1000  # parts of a path: more than any has
FIGURES = (
    "macro_accuracy",
    "top5_accuracy",
    "mistake_severity",
    "hierarchical_f1",
    "calibration_error",
    "head_consistency",
    "unfamiliar",
)


def _some(rows: list[dict[str, Any]], title: str) -> None:
    cut = f" (the first {SHOWN_ROWS}; --format json has all)" if len(rows) > SHOWN_ROWS else ""
    table(rows[:SHOWN_ROWS], f"{title}: {len(rows)}{cut}")


def _shortened(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Nodes by their last name, and files by their last folder, to fit a terminal."""

    def short(key: str, text: str) -> str:
        return str(Path(*Path(text).parts[-2:])) if key == "file" else text.rpartition(" > ")[2]

    return [{key: short(key, v) if isinstance(v, str) else v for key, v in row.items()} for row in rows]


def _with_interval(key: str, value: float | None, interval: list[float] | None) -> str:
    return cell(key, value) + (f" (95% interval {' to '.join(cell(key, end) for end in interval)})" if interval else "")


def evaluation(result: dict[str, Any]) -> None:
    figures = {"accuracy": _with_interval("accuracy", result["accuracy"], result["accuracy_interval"])}
    figures |= {key: result[key] for key in FIGURES if result.get(key) is not None} | {
        "distance_at_5": result["distance_at_k"]["5"]
    }
    pairs({"run": result["run"], "images": f"{result['images']:,} ({result['split']})"} | figures)
    table({"level": level["name"]} | level | {"name": None} for level in result["levels"])
    if back_off := result.get("back_off"):
        shares = [{"answer": level["name"], "share": level["share"]} for level in reversed(back_off["levels"])]
        interval = back_off["accuracy_interval"]
        achieved = _with_interval("accuracy", back_off["accuracy"], interval)
        if interval and back_off["target"] and interval[1] < back_off["target"]:
            achieved += ": short of the target, which was set on validation images. These seem harder; ask for more"
        cut_off = f"a probability above {cell('probability', max(back_off['min_confidence'], back_off['threshold']))}"
        target = {"target_accuracy": back_off["target"]} if back_off["target"] else {}
        pairs(target | {"an answer needs": cut_off, "answers right": achieved})
        table([*shares, {"answer": "unknown", "share": back_off["unknown"]}])
    if unseen := result.get("unseen"):
        pairs(unseen, "Classes that it was not trained on")
    if baseline := result.get("baseline"):
        difference = _with_interval("difference", baseline["difference"], baseline["interval"])
        pairs(
            {
                "baseline": baseline["run"],
                "accuracy": baseline["accuracy"],
                "difference": difference,
                "verdict": baseline["verdict"],
            }
        )
        _some(
            sorted(
                (row for row in _shortened(baseline["classes"]) if row["change"]), key=lambda row: -abs(row["change"])
            ),
            "Classes that changed",
        )
        _some(_shortened(baseline["corrected"]), "Corrected")
        _some(_shortened(baseline["spoiled"]), "Spoiled")


def _tails(texts: set[str], separator: str, parts: int) -> dict[str, str]:
    """Each text's last parts, and more of them where two would read the same."""
    text_to_tail: dict[str, str] = {}
    while texts:
        tails = {text: separator.join(text.split(separator)[-parts:]) for text in texts}
        counts = Counter(tails.values())
        text_to_tail |= tails
        texts, parts = {text for text in texts if counts[tails[text]] > 1}, parts + 1
    return text_to_tail


def _fits(rows: list[dict[str, Any]]) -> bool:
    keys = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    widths = [max(len(key), *(len(cell(key, row[key])) for row in rows)) for key in keys]
    return sum(widths) + 2 * len(widths) <= width()


def _table_or_list(rows: list[dict[str, Any]], title: str | None = None) -> None:
    """Where a table would break names, each file gets a line, with the rest of its row below."""
    if _fits(rows):
        table(rows, title)
        return
    lines = [title] if title else []
    for row in rows:
        lines += [cell("file", row["file"])] if row["file"] else []
        line = ""
        for key, value in row.items():
            if key == "file" or value is None:
                continue
            text = f"    {key.replace('_', ' ')}: {cell(key, value)}"
            if line and len(line + text) > width():
                lines.append(line)
                line = ""
            line += text
        lines.append(line)
    write(f"{line}\n" for line in lines)


def _fitted(rows: list[dict[str, Any]], node_keys: tuple[str, ...]) -> list[dict[str, Any]]:
    """The rows, with as many of the files' folders and of the nodes' groups as the terminal has room for."""
    files = {row["file"] for row in rows} - {None}
    nodes = {row[key] for row in rows for key in node_keys} - {None}
    for file_parts, node_parts in ((WHOLE, WHOLE), (2, WHOLE), (1, WHOLE), (1, 2), (1, 1)):
        key_to_tails = dict.fromkeys(node_keys, _tails(nodes, " > ", node_parts))
        key_to_tails["file"] = _tails(files, os.sep, file_parts)
        fitted = [row | {key: tails.get(row[key]) for key, tails in key_to_tails.items()} for row in rows]
        if _fits(fitted):
            break
    return fitted


def _answer_text(row: dict[str, Any]) -> str:
    from hiertool.scoring.backoff import MIN_FAMILIARITY

    if "error" in row:
        return "(unreadable)"
    is_unfamiliar = row["familiarity"] is not None and row["familiarity"] < MIN_FAMILIARITY
    return " > ".join(row["answer"]) or ("(unknown, unfamiliar)" if is_unfamiliar else "(unknown)")


def predictions(rows: list[dict[str, Any]]) -> None:
    """A line for each image, with its best leaf if the answer stops early, or a line for each of --top."""
    lines = []
    for row in rows:
        line = {"file": row["file"], "answer": _answer_text(row), "confidence": row.get("confidence") or None}
        guesses = [(guess["path"], guess["probability"]) for guess in row.get("top", [])]
        if not guesses and row.get("answer") != row.get("path"):
            guesses = [(row["path"], row["probabilities"][-1])]
        if not guesses:
            lines.append(line | {"best_guess": None})
        for path, probability in guesses:
            lines.append(line | {"best_guess": " > ".join(path), "chance": f"{probability:.0%}"})
            line = dict.fromkeys(line)
    fitted = _fitted([line | {"chance": line.get("chance")} for line in lines], ("answer", "best_guess"))
    for line in fitted:
        if chance := line.pop("chance"):
            line["best_guess"] += f" {chance}"
    _table_or_list(fitted)
    table({"unreadable": row["file"], "error": row["error"]} for row in rows if "error" in row)


def audit(rows: list[dict[str, Any]], title: str | None = None) -> None:
    keys = ("file", "label", "suggestion", "probability")
    lines = [{key: row[key] or None for key in keys} for row in rows]
    for line, row in zip(lines, rows):
        if row["finding"] == "unusual":
            line["suggestion"] = "(like nothing else)"
    _table_or_list(_fitted(lines, ("label", "suggestion")), title)


def findings(rows: list[dict[str, Any]]) -> None:
    """Of an audit's rows, those that want a look."""
    if found := [row for row in rows if row["finding"]]:
        audit(found)
    else:
        audit(rows[:SHOWN_ROWS], "Nothing was found. The least certain labels:")


def data_check(result: dict[str, Any]) -> None:
    table(result["nodes"])
    _some([{"problem": problem} for problem in result["layout"]], "Layout")
    _some(result["unreadable"], "Unreadable files")
    _some(result["unknown_labels"], "Labels not in the tree")
    _some([{"leaf": leaf} for leaf in result["empty_leaves"]], "Leaves with no images")
    _some(result["duplicates"], "Identical images across splits or labels")
    _some(result["near_duplicates"], "Near copies and bursts, which a carved split keeps together")
    _some([{"group": group} for group in result["groups_across_splits"]], "Groups in more than one split")
    pairs({key: result[key] for key in ("data", "images", "levels", "problems")})


def sweep(rows: list[dict[str, Any]]) -> None:
    """The two figures that are the same at every threshold go below the table."""
    key_to_title = {"threshold": "T", "groups": "groups", "largest_group": "largest", "branches": "branches"}
    splits = {"val_accuracy": "val", "test_accuracy": "test", "paper_test_accuracy": "paper's rule"}
    table(
        {title: row[key] for key, title in key_to_title.items()}
        | {title: cell(key, row[key]) or None for key, title in splits.items()}
        | {"": "best" if row["recommended"] else None}
        for row in rows
    )
    if rows[0]["test_accuracy"] is not None:
        pairs({key: rows[0][key] for key in ("trunk_test_accuracy", "control_test_accuracy")})


def comparison(rows: list[dict[str, Any]]) -> None:
    """A column for each recipe, since there are more figures than a terminal is wide."""
    rows = [
        row
        | {"difference": row["verdict"] and _with_interval("difference", row["difference"], [row["low"], row["high"]])}
        for row in rows
    ]
    keys = [key for key in rows[0] if key not in ("low", "high") and any(row[key] is not None for row in rows)]
    lines = (
        {"figure": key.replace("_", " ")} | {str(n): cell(key, row[key]) for n, row in enumerate(rows)} for key in keys
    )
    table(lines, header=False)
