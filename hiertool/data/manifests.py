"""A manifest as an image table: CSV, a workbook, JSON records, COCO, or what `predict` printed."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hiertool.console import notice
from hiertool.data import roles
from hiertool.data.coco import coco_table, is_coco
from hiertool.data.paths import Finder, find_files
from hiertool.data.table import ImageTable
from hiertool.errors import InputError, some
from hiertool.files import is_image, read_text
from hiertool.text import records, sheets, yaml
from hiertool.text.tables import ByHand, Column, Table
from hiertool.text.titles import split_in
from hiertool.tree import NamePath, Tree
from hiertool.tree.labels import join_path
from hiertool.tree.ranks import is_titled
from hiertool.tree.read import kind_of
from hiertool.tree.tables import rank_paths

FEW_IMAGES = 20  # among which each may have a class of its own


@dataclass(frozen=True)
class Listing:
    """One DATA argument. Its splits may still hold `skip`."""

    name: str  # a set's name, or an absolute path
    images: ImageTable
    is_nested: bool  # so that a label of one name is a node at the top, and no bare name
    levels: list[str] | None = None
    class_folders: set[NamePath] = field(default_factory=set)
    passed_over: list[str] = field(default_factory=list)
    took_choices: bool = False  # whether --columns and --ranks applied to it


def _records_in(document: Any, origin: str) -> list[dict[str, Any]]:
    """The records of a document: itself, the one list in it, lists under the names of splits, or `{file: label}`."""
    if records.is_records(document):
        return document
    if isinstance(document, dict) and document:
        if all(map(is_image, document)):
            return [{"path": k} | (v if isinstance(v, dict) else {"label": v}) for k, v in document.items()]
        if rows := records.transposed(document):
            return rows
        lists = {key: value for key, value in document.items() if records.is_records(value)}
        if len(lists) > 1 and all(map(split_in, lists)):
            return [record | {"split": key} for key, value in lists.items() for record in value]
        if len(lists) == 1:
            return next(iter(lists.values()))
        if any(isinstance(value, str) and is_image(value) for value in document.values()):
            return [document]
    keys = f" Its keys are: {some(document, 8)}." if isinstance(document, dict) else ""
    raise InputError(f"{origin} is neither COCO nor a list of records, each with a file and a label.{keys}")


def _table(path: Path, by_hand: ByHand, optional: bool) -> tuple[Table, ByHand, list[str] | None]:
    """The file's table, the choices that apply to it, and any names of levels that it gives apart from its columns."""
    origin = str(path)
    if is_image(path.name):
        raise InputError(f"{path} is one image. Pass a folder of class folders, or a manifest.")
    if path.suffix.lower() in sheets.WORKBOOKS:
        table = sheets.from_workbook(path, by_hand)
    elif (kind := kind_of(text := read_text(path), path.suffix)) in ("table", "lines"):
        table = sheets.from_csv(text, origin, by_hand)
    else:
        document = records.parse_json(text, origin) if kind == "json" else yaml.parse(text, origin)
        if is_coco(document):
            if optional and not all(f'"{title}"' in text for title in by_hand.titles):
                by_hand = ByHand()
            table, levels = coco_table(document, origin, by_hand)
            return table, ByHand({**by_hand.role_to_title, "label": "label"}), levels
        table = records.from_records(_records_in(document, origin), origin)
    return table, ByHand() if optional and not table.has(by_hand) else by_hand, None


def _is_prediction(table: Table) -> bool:
    return all(map(table.find, ("file", "answer", "confidence")))


def _answered(table: Table) -> Table:
    """`predict`'s rows that have an answer, with each one's whole path as its label."""
    file, answer = table.named("file"), table.named("answer")
    level, error = table.find("answer_level"), table.find("error")
    by_title = {column.title: column for column in table.columns}
    ranks = [column for title, column in by_title.items() if f"{title}_probability" in by_title]
    kept, labels = [], []
    for row, cell in enumerate(answer.cells):
        is_unknown = not level.cells[row] if level else cell == "unknown" and table.unit == "line"
        if cell and not is_unknown and not (error and error.cells[row]):
            names = [rank.cells[row] for rank in ranks if rank.cells[row]]
            paths = [tuple(names[:depth]) for depth in range(len(names), 0, -1)]
            # The levels' cells tell a `>` inside a name from one between names.
            path = next((path for path in reversed(paths) if " > ".join(path) == cell), None)
            kept.append(row)
            labels.append("> " + (join_path(path) if path else cell.removeprefix("> ")))
    if not kept:
        raise InputError(f"{table.origin} is `predict`'s output, but no row of it has an answer.")
    if len(kept) < len(table):
        notice(f"{table.origin}: left out {len(table) - len(kept)} rows with an error or no answer")
    extra = [column for column in table.columns if column.words in ("split", "group")]
    table = replace(table, columns=[file, *extra]).rows(kept)
    return replace(table, columns=[*table.columns, Column("answer", labels, len(table.columns))])


def _check_group_is_no_rank(table: Table, groups: list[Column], labels: list[NamePath]) -> None:
    for column in groups:
        if column.words != "group" or len(column.names) < 2 or not all(column.cells):
            continue
        if len(set(zip(labels, column.cells))) == len(set(labels)) <= len(labels) / 2:
            raise InputError(
                f"In {table.origin}, each class lies in one group, so that column looks like a rank. But 'group' is "
                "for sites, bursts or patients, whose images must stay in one split. Say which it is, with "
                f"--ranks {column.title},... or --columns group={column.title}."
            )


def _check_are_labels(table: Table, column: Column) -> None:
    """Refuse captions, and cells that list several classes, which would each become a class."""
    remedy = f"If each cell is one class, say so with --columns label={column.title}."
    if not is_titled(column) and len(column.names) == len(table) > FEW_IMAGES:
        raise InputError(f"{table.origin}: '{column.title}' differs for each image, so it holds no labels. {remedy}")
    names, separator = set(column.names), re.compile(r"\s*[,;| ]\s*" if column.words == "labels" else r"\s*[,;|]\s*")
    for name in column.names:
        parts = set(separator.split(name))
        if len(parts) > 1 and (parts <= names or name.startswith(("['", '["'))):
            raise InputError(
                f"{table.where(column.cells.index(name))}: '{name}' looks like several labels, but an image has one. "
                + remedy
            )


def _distinct_rows(table: Table, files: list[str], labels: list[NamePath], splits: list[str]) -> list[int]:
    """The first row of each file. Another may repeat it, as a row for each box does, but may not disagree."""
    file_to_row: dict[str, int] = {}
    for row, file in enumerate(files):
        first = file_to_row.setdefault(file, row)
        if (labels[first], splits[first]) != (labels[row], splits[row]):
            raise InputError(
                f"{table.origin} lists {file} twice, with different labels or splits, on {table.unit}s "
                f"{table.lines[first]} and {table.lines[row]}. Keep one."
            )
    notice(f"{table.origin}: {len(files) - len(file_to_row)} rows repeat an image, which is taken once")
    return list(file_to_row.values())


def read_manifest(path: Path, tree: Tree | None, by_hand: ByHand, *, optional: bool = False) -> Listing:
    """If `by_hand` is `optional`, a table that lacks its titles is read without it."""
    table, chosen, levels = _table(path, by_hand, optional)
    took_choices = not optional or chosen is by_hand or set(by_hand.titles) <= set(chosen.titles) or bool(levels)
    is_prediction = _is_prediction(table) and not chosen.ranks and chosen.role_to_title.get("label") in (None, "answer")
    if is_prediction:
        table, chosen = _answered(table), ByHand({"path": "file", "label": "answer"})
    finder = Finder(path, from_working_folder=is_prediction)
    file, files = find_files(table, finder, table.given(chosen, "path"))

    named = [*map(table.named, chosen.titles), *(filter(None, map(table.find, tree.levels)) if tree else ())]
    free = [column for column in table.columns if column is not file]
    split = roles.split_column(table, [column for column in free if column not in named], chosen)
    splits = roles.splits_of(table, split) if split else [""] * len(table)
    # A learned tree has a level called `group`, and a manifest's column of that title is not that level.
    is_rank = [c for c in named if c.title in chosen.titles or tree and set(c.names) <= set(tree.names)]
    groups = roles.group_columns(table, [c for c in free if c is not split and c not in is_rank], chosen)
    free = [column for column in free if column is not split and column not in groups]
    if not free and set(splits) == {roles.SKIP}:
        free = [Column("label", [""] * len(table))]
    ranks, label_columns = roles.label_columns(table, free, chosen, tree)
    if ranks[-1].title not in chosen.titles and not (tree and set(ranks[-1].names) <= set(tree.names)):
        _check_are_labels(table, ranks[-1])
    labels, own_levels = rank_paths(table, ranks)

    if not all(file.cells) or not all(labels):
        for row, (cell, label) in enumerate(zip(file.cells, labels)):
            if not cell or not label and splits[row] != roles.SKIP:
                raise InputError(f"{table.where(row)} has no {'label' if cell else 'path'}. Fill it or remove it.")
    if "group" not in chosen.role_to_title:
        _check_group_is_no_rank(table, groups, labels)
    cells, groups = roles.groups_of(groups)
    table.report({"path": [file], "label": label_columns, "split": [split], "group": groups})
    images = ImageTable.of(path.parent, files, labels, splits, cells)
    if len(set(files)) < len(files):
        images = images[np.array(_distinct_rows(table, files, labels, splits))]
    levels = levels or own_levels
    return Listing(str(path), images, bool(levels), levels, took_choices=took_choices)
