"""The path of names on each row of a table, from rank columns or from edges."""

import re
from collections.abc import Sequence
from itertools import pairwise

from hiertool.console import notice
from hiertool.errors import InputError, some
from hiertool.files import is_image
from hiertool.text import titles
from hiertool.text.records import SEVERAL
from hiertool.text.tables import MISSING, ByHand, Column, Table
from hiertool.tree.edges import edge_paths, find_edges
from hiertool.tree.labels import split_path
from hiertool.tree.lines import other_separator
from hiertool.tree.ranks import find_ranks, holds_depths, holds_names, is_leaf_title, is_linnaean, series
from hiertool.tree.tree import CONTROL, SEPARATOR, NamePath, clean

STRUCTURE = re.compile(r"(.* )?(parent\w*|ancest\w+|child\w*|lineage|level|tier|depth|rank|indent|lft|path)( .*)?")
MINOR_RANK = re.compile("sub|super|infra|tribe|domain")
Paths = tuple[list[NamePath], list[str] | None]  # each row's path, and the names of the levels


def _without_placeholders(ranks: Sequence[Column], origin: str) -> list[list[str]]:
    """Each rank's cells. A table that leaves no cell empty may write `NA` or the like for a missing rank."""
    columns = [rank.cells for rank in ranks]
    marks = {name for rank in ranks[1:] for name in MISSING.intersection(rank.names)}
    if marks and all(map(all, columns)):
        notice(f"{origin}: {some(sorted(marks))} is taken as a missing rank")
        return [columns[0], *(["" if cell in marks else cell for cell in cells] for cells in columns[1:])]
    for mark in marks:
        if len({row for row in zip(*columns) if mark in row[1:]}) > 1:
            raise InputError(f"{origin}: '{mark}' looks like a missing rank, not a name. Leave it empty.")
    return columns


def _from_staircase(rows: list[NamePath]) -> list[NamePath] | None:
    """An outline in a sheet: one name on each row, in the column of its depth."""
    paths: list[NamePath] = [()]
    for row in rows:
        depths = [depth for depth, name in enumerate(row) if name]
        if len(depths) != 1 or depths[0] > len(paths[-1]):
            return None
        paths.append((*paths[-1][: depths[0]], row[depths[0]]))
    return paths[1:]


def _check_not_merged(table: Table, ranks: Sequence[Column], row: NamePath, number: int) -> None:
    """A name that was written once for several rows leaves the same gap as a rank that a class lacks."""
    gap = ranks[row.index("")]
    is_likely = gap is ranks[0] or 2 * gap.cells.count("") > len(table)
    if is_likely and not any(a and a == b for a, b in pairwise(gap.cells)):
        raise InputError(
            f"{table.where(number)}: '{gap.title}' is empty. Fill merged cells down, or write a name such as "
            f"'unplaced'. If the ranks are not {', '.join(rank.title for rank in ranks)}, name them with --ranks."
        )


def rank_paths(table: Table, ranks: Sequence[Column]) -> Paths:
    """Each row's names, coarse to fine. A row may stop early, and a rank that it lacks is passed over."""
    for rank in ranks:
        if odd := next((name for name in rank.names if CONTROL.search(name) or name == SEVERAL), None):
            fault = "several values, but an image has one label" if odd == SEVERAL else "a tab, line break or escape"
            remedy = "Keep one." if odd == SEVERAL else "Remove it, or look for a quote that is not closed."
            raise InputError(f"{table.where(rank.cells.index(odd))}: '{rank.title}' holds {fault}. {remedy}")
    if len(ranks) == 1:
        is_paths = ranks[0].words == "label" or any(re.search(r"(^| )\\?> ", name) for name in ranks[0].names)
        name_to_path = {name: split_path(name) if is_paths else (clean(name),) for name in ranks[0].names}
        return [name_to_path.get(cell, ()) for cell in ranks[0].cells], None

    rows = list(zip(*_without_placeholders(ranks, table.origin)))
    levels = [rank.title for rank in ranks]
    if stairs := _from_staircase(rows):
        return stairs, levels[: max(map(len, stairs))]
    # A column of names beside Linnaean ranks gives a genus's own row the genus's name again.
    names_again = is_linnaean(ranks[-2]) and not is_linnaean(ranks[-1])
    row_to_path, gaps = {}, []
    for row in dict.fromkeys(rows):
        names = [clean(name) for name in row if name]
        if len(names) > 1 and names[-1] == names[-2] and row[-1] and (names_again or not row[-2]):
            names.pop()
        elif not all(row[: len(names)]):
            gaps.append(row)
        row_to_path[row] = tuple(names)
    if gaps:
        first = min(gaps, key=lambda row: row.index(""))
        _check_not_merged(table, ranks, first, rows.index(first))
        notice(
            f"{table.origin}: {len(gaps)} classes lack a rank, and stand directly under the one above it, "
            f"such as {SEPARATOR.join(row_to_path[first])}"
        )
    return [row_to_path[row] for row in rows], levels[: max(map(len, row_to_path.values()))]


def without_rare_ranks(ranks: list[Column]) -> list[Column]:
    """Drop a rank such as `tribe` that most classes skip: it would put their genera on two levels."""
    kept = []
    for rank, below in pairwise(ranks):
        is_minor = is_linnaean(rank) and MINOR_RANK.search(rank.words)
        if not is_minor or 2 * ((rank.codes == 0) & (below.codes > 0)).sum() <= (below.codes > 0).sum():
            kept.append(rank)
    return kept + ranks[-1:]


def path_column(columns: Sequence[Column]) -> Column | None:
    """The column whose cells are whole paths, `a > b > c`."""
    found = [c for c in columns if c.share(lambda cell: SEPARATOR in cell) > 0.4 and not series(columns)]
    return min(found, key=lambda column: not is_leaf_title(column), default=None)


def _has_nested_codes(column: Column) -> bool:
    """Whether ids spell out a tree, as 11, 111 and 112 do. A plain count does so too, by chance."""
    codes = set(column.names)
    if len(codes) < len(column.cells) or all(code.isdecimal() and len(code) <= len(str(len(codes))) for code in codes):
        return False
    return 2 * sum(any(code[:end] in codes for end in range(1, min(20, len(code)))) for code in codes) >= len(codes)


def _check_is_flat(table: Table, rank: Column) -> None:
    """A table with one rank is a flat list only if no other column may give the parents."""
    others = [column for column in table.columns if column is not rank and column.sample]
    ids = {name for column in others if len(column.names) == len(table) for name in column.names}
    flags = [column for column in others if set(column.names) <= {"0", "1"}]
    for column in flags if len(flags) > 2 else others:
        is_linked = len(column.names) < len(table) and not titles.is_field(column.title) and ids >= set(column.names)
        is_finer = len(column.names) > len(rank.names) and not column.is_numeric
        is_coarser_id = column.words and titles.ID.fullmatch(column.words) and 1 < len(column.names) < len(rank.names)
        is_structure = STRUCTURE.fullmatch(column.words) or holds_depths(column) or _has_nested_codes(column)
        is_list = SEVERAL in column.names and not titles.is_field(column.title)
        if is_structure or is_list or is_linked or is_finer or is_coarser_id or len(flags) > 2:
            raise InputError(
                f"{table.origin}: only '{rank.title}' is read as a rank, but '{column.title}' may say how its names "
                "nest. Give a column for each rank, or --columns id=TITLE,parent=TITLE,name=TITLE; "
                f"for a flat list, --ranks '{rank.title}'."
            )
    if separator := other_separator(rank.names):
        raise InputError(f"{table.origin}: '{rank.title}' holds paths with '{separator}'. Write them as 'a > b > c'.")


def _check_are_classes(table: Table, ranks: Sequence[Column]) -> None:
    leaves = ranks[-1]
    if len(ranks) > 1 and len(ranks[-2].names) == len(table) and leaves.share(re.compile("[,;|]").search) >= 0.5:
        raise InputError(f"{table.origin}: '{leaves.title}' lists several classes in a cell. Give each its own row.")
    last = leaves.position + (0 if is_leaf_title(leaves) else 1)
    for column in table.columns:
        if column.title or not column.sample or not ranks[0].position < column.position <= last:
            continue
        if table.columns[column.position - 1].codes[column.codes > 0].all():  # it may be a rank, below that one
            row = column.cells.index(column.sample[0])
            raise InputError(f"{table.where(row)}: a cell has no column title. Name its column.")
    for rank in ranks:
        table.find(rank.title)  # which refuses a title that stands twice


def class_paths(table: Table, by_hand: ByHand) -> Paths:
    """The path on each row of a table of classes. A manifest will do as one."""
    label = table.given(by_hand, "label")
    if by_hand.ranks:
        return rank_paths(table, given_ranks(table, by_hand))
    files = [c for c in table.columns if c.share(is_image) > 0.5 and 2 * len(c.names) > len(table)]
    free = [column for column in table.columns if not _is_split_or_group(column)]
    is_numbered = any(titles.NUMBERED_RANK.fullmatch(rank.words) for rank in series(list(filter(holds_names, free))))
    may_be_edges = "parent" in by_hand.role_to_title or not (is_numbered or label)
    if may_be_edges and (edges := find_edges(table, by_hand)):
        table.report({"parent": [edges.parent], "id": [edges.key], "name": [edges.name]})
        return edge_paths(table, edges), None
    whole = path_column([label] if label else free)
    ranks = [whole] if whole else without_rare_ranks(find_ranks(table, free, label, per_image=_repeats(table, files)))
    if not ranks:
        raise InputError(f"{table.origin} has no column of class names. Name the ranks, coarse to fine, with --ranks.")
    if len(ranks) == 1 and not whole and not label and not files:
        _check_is_flat(table, ranks[0])
    parents = [c for c in table.columns if c.words.startswith(("parent", "broader")) and c.sample and c not in ranks]
    if parents and may_be_edges and not whole and not series(ranks):
        raise InputError(
            f"{table.origin}: '{parents[0].title}' gives parents, but no column plainly holds them. Name the columns "
            "with --columns id=TITLE,parent=TITLE,name=TITLE, or the ranks with --ranks."
        )
    _check_are_classes(table, ranks)
    paths = rank_paths(table, ranks)
    table.report({"ranks": ranks})
    return paths


def _repeats(table: Table, files: Sequence[Column]) -> bool:
    """Whether the rows are images. A table of classes may have a picture of each, but then no name repeats."""
    return bool(files) and all(len(column.names) < len(table) for column in table.columns if is_leaf_title(column))


def _is_split_or_group(column: Column) -> bool:
    is_group = titles.GROUP.fullmatch(column.words) and not titles.RANK.fullmatch(column.words)
    return bool(is_group or titles.SPLIT.fullmatch(column.words) and column.share(titles.split_in) > 0.5)


def given_ranks(table: Table, by_hand: ByHand) -> list[Column]:
    """The columns that --ranks names, and under them any other that --columns names as the label."""
    ranks = [table.named(title) for title in by_hand.ranks]
    if len(set(ranks)) < len(ranks):
        raise InputError(f"--ranks names a column twice: {','.join(by_hand.ranks)}.")
    label = table.given(by_hand, "label")
    return ranks if label is None or label in ranks else [*ranks, label]
