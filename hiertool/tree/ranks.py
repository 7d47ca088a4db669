"""Which columns of a table are ranks, and in what order: by their titles, and by whether their names nest."""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from functools import reduce
from typing import NoReturn

import numpy as np

from hiertool.errors import InputError
from hiertool.files import is_image
from hiertool.text import titles
from hiertool.text.records import SEVERAL
from hiertool.text.sheets import CODE
from hiertool.text.tables import NUMBER, Column, Table

NO_NAME = re.compile(r"\w+://.*|\S*[/\\]\S*\.\w{2,4}|\d+[-/.:]\d+[-/.:]\d+.*|true|false|yes|no|[ynt]|.{150,}", re.I)
CATCH_ALL = re.compile(r"others?|unknown|unidentified|misc\w*|general|various|spp?\.?", re.IGNORECASE)
DEPTH = re.compile(rf"(tier|level|rank|depth) \d+|{'|'.join(titles.LINNAEAN)}")
AFFIXED = re.compile(r"(?:(super|main|master|top|coarse)|((?:sub ?){1,3}|fine))? ?(\w+?)(?: name)?")
SPECIES, CLASS, NAME = 2, 3, 5  # places in `titles.LEAF`
FEW_ROWS = 30  # in a shorter table, any column may nearly nest


class Kind(IntEnum):
    """What a column's title promises. Columns are tried in this order."""

    LEAF = 0
    RANK = 1
    UNKNOWN = 2
    NUMBERS = 3  # under a leaf's or a rank's title


def _leaf_place(column: Column) -> int:
    return titles.preference(column.title, titles.LEAF)


def is_leaf_title(column: Column) -> bool:
    return _leaf_place(column) < len(titles.LEAF)


def is_titled(column: Column) -> bool:
    return is_leaf_title(column) or any(p.fullmatch(column.words) for p in (titles.RANK, titles.NUMBERED_RANK))


def _kind(column: Column) -> Kind:
    if not is_titled(column):
        return Kind.UNKNOWN
    return Kind.NUMBERS if column.is_numeric else Kind.LEAF if is_leaf_title(column) else Kind.RANK


def holds_depths(column: Column) -> bool:
    """Whether the cells say at which level a row stands: `Tier 2`, `genus`."""
    return len(column.names) > 1 and column.share(lambda cell: DEPTH.fullmatch(titles.words(cell))) == 1


def holds_names(column: Column) -> bool:
    """Whether a column could be a rank: it is no id, note, measurement, flag or file."""
    if not column.sample or SEVERAL in column.sample or column.share(is_image) > 0.5 or holds_depths(column):
        return False
    if is_titled(column):
        return True
    if titles.is_field(column.title):
        return False
    return column.share(lambda cell: NUMBER.fullmatch(cell) or CODE.fullmatch(cell) or NO_NAME.fullmatch(cell)) < 0.9


def _series_place(column: Column) -> tuple[str, int] | None:
    """The series that a title belongs to, and its place in it: `genus`, `Tier 2`, `subcategory`."""
    if match := titles.NUMBERED_RANK.fullmatch(column.words):
        return re.sub(r"\d+", "", column.words), int(match[1][:9])
    rank = re.sub(r"^(taxon|taxonomy|tax) | name$", "", column.words).replace("sub ", "sub").replace("super ", "super")
    if rank in titles.LINNAEAN:
        return None if column.is_numeric else ("linnaean", titles.LINNAEAN.index(rank))
    if match := AFFIXED.fullmatch(column.words):
        return match[3], -1 if match[1] else max(1, match[2].count("sub")) if match[2] else 0
    return None


def is_linnaean(column: Column) -> bool:
    return (_series_place(column) or [""])[0] == "linnaean"


def _joined(above: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.unique(above * (codes.max() + 1) + codes, return_inverse=True)[1]


def _nodes(ranks: Sequence[Column]) -> np.ndarray:
    """A number for each row's path through `ranks`, or 0 where the last of them is empty."""
    return np.where(ranks[-1].codes > 0, _paths(ranks), 0)


def _paths(ranks: Sequence[Column]) -> np.ndarray:
    """A number for each row's path, wherever it stops."""
    return reduce(_joined, (rank.codes for rank in ranks)) + 1


def _count(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)[1:]))


def _nests(fine: np.ndarray, coarse: np.ndarray, *, loosely: bool = False, repeated: bool = False) -> bool:
    """Whether each `fine` value has one `coarse` value; `loosely`, nearly each, since classes may share a name.

    With `repeated`, values that stand on one row only are no evidence.
    """
    rows = (fine > 0) & (coarse > 0)
    if repeated:
        rows &= np.bincount(fine)[fine] > 1
    names, pairs = _count(fine[rows]), len(np.unique(fine[rows] * (coarse.max() + 1) + coarse[rows]))
    return pairs - names <= (names / 3 if loosely else 0)


def _telling(column: Column) -> np.ndarray:
    """A column's codes, without the names such as `other` that any group may have."""
    is_telling = np.array([False, *(not CATCH_ALL.fullmatch(name) for name in column.names)])
    return np.where(is_telling[column.codes], column.codes, 0)


def series(columns: Sequence[Column]) -> list[Column]:
    """The longest run of columns whose titles give their order, coarse to fine."""
    name_to_members: dict[str, dict[int, Column]] = defaultdict(dict)
    for column in columns:
        if place := _series_place(column):
            name_to_members[place[0]].setdefault(place[1], column)
    members = max(name_to_members.values(), key=len, default={})
    ranks = [members[place] for place in sorted(members)]
    for column in [rank for rank in ranks[:-1] if rank.words in ("class", "domain")]:  # these mean other things too
        below = ranks[ranks.index(column) + 1 :]
        if not _nests(_nodes(below), column.codes, loosely=True) or len(column.names) > _count(_nodes(below)):
            ranks.remove(column)
    is_full = len(ranks) > 1 and ranks[0].words[-1].isdigit() and all(all(rank.cells) for rank in ranks)
    if is_full and len(ranks[0].names) > len(ranks[-1].names) and _nests(ranks[0].codes, ranks[-1].codes):
        ranks.reverse()  # numbered from the leaves
    return ranks if len(ranks) > 1 else []


def _comes_before(a: Column, b: Column) -> bool:
    """The order that two columns' titles or positions suggest."""
    first, second = _series_place(a), _series_place(b)
    if first and second and first[0] == second[0]:
        return first < second
    if is_leaf_title(a) != is_leaf_title(b) and is_titled(a) and is_titled(b):
        return is_leaf_title(b)
    return a.position < b.position


class _Chain:
    """The ranks found so far, coarse to fine. A column joins at the place where it nests with its neighbours."""

    def __init__(self, table: Table, ranks: list[Column], label: Column | None, per_image: bool) -> None:
        self.table, self.ranks, self.label, self.per_image = table, ranks, label, per_image
        self.is_series = len(ranks) > 1

    @property
    def has_classes(self) -> bool:
        """Whether a title says that the finest names are here already."""
        return any(_leaf_place(rank) <= SPECIES for rank in self.ranks)

    def refuse(self, why: str) -> NoReturn:
        remedy = "--columns label=TITLE or --ranks" if self.per_image else "--ranks"
        raise InputError(f"{self.table.origin}: {why}. Name the ranks, coarse to fine, with {remedy}.")

    def places(self, column: Column, ranks: list[Column]) -> list[int]:
        """Where in `ranks` the column nests, the places that its title and position suggest first."""
        codes = [_nodes(ranks[: index + 1]) for index in range(len(ranks))]
        if ranks and self.label:
            codes[-1] = np.where(_telling(ranks[-1]) > 0, codes[-1], 0)
        own, found = _telling(column), []
        for place in range(len(ranks) + 1):
            faults = sum(_comes_before(rank, column) != (index < place) for index, rank in enumerate(ranks))
            if is_titled(column):
                loosely = not self.is_series or is_leaf_title(column)
            else:
                by_chance = len(self.table) < FEW_ROWS and sum(map(is_titled, ranks)) > 1
                loosely = not (faults or self.label or self.is_series or by_chance)
            if place and not _nests(own, codes[place - 1], loosely=loosely, repeated=self.per_image):
                continue
            if place < len(ranks):
                below = np.where(_telling(ranks[place]) > 0, codes[place], 0)
                if not _nests(below, column.codes, loosely=loosely, repeated=self.per_image):
                    continue
                is_finer = len(column.names) > _count(_joined(codes[place], column.codes) + 1)
                if is_finer or self._is_sparse(column, place):
                    continue
            found.append((faults, place))
        return [place for _, place in sorted(found)]

    def _is_sparse(self, column: Column, place: int) -> bool:
        """A flag or a remark is mostly empty, where a rank is mostly filled."""
        below = self.ranks[place].codes > 0
        return np.count_nonzero(column.codes[below]) < (0.5 if is_titled(column) else 0.9) * below.sum()

    def twin(self, column: Column) -> Column | None:
        """The rank whose nodes the column only names in another way."""
        for index in reversed(range(len(self.ranks))):
            nodes = _nodes(self.ranks[: index + 1])
            if _nests(nodes, column.codes) and _nests(column.codes, nodes) and (column.codes[nodes > 0] > 0).all():
                return self.ranks[index]
        return None

    def _is_one_for_each_leaf(self, column: Column) -> bool:
        """Codes and translations of a list of species match it nearly, and seldom exactly."""
        leaves = _count(_paths(self.ranks))
        return (
            any(is_leaf_title(rank) and rank.words != "class" for rank in self.ranks)
            and 0.9 * leaves <= len(column.names) <= 1.1 * leaves
        )

    def repeats(self, column: Column) -> bool:
        """Whether a column adds nothing: it is the same on every row, or a rank's code or translation."""
        kind, has_titles = _kind(column), any(map(is_titled, self.ranks))
        if len(column.names) == 1 and not is_linnaean(column) and (self.label or kind >= Kind.UNKNOWN):
            return True
        if not self.ranks:
            return False
        is_many = len(column.names) >= 8 and not is_linnaean(column)
        if (kind == Kind.UNKNOWN or is_many) and self._is_one_for_each_leaf(column):
            return True
        if self.has_classes and _leaf_place(column) == NAME:
            return not self.label and column.words != "name" or bool(self.twin(column))
        if _spells_last(column, self.ranks):
            return True
        twin = self.twin(column)
        if twin is None or kind == Kind.RANK:
            return False
        if kind == Kind.UNKNOWN:
            is_above = twin is not self.ranks[-1] and column.position < twin.position
            return has_titles and (not is_above or twin.words in column.words)
        return kind == Kind.NUMBERS or is_leaf_title(twin) and twin is self.ranks[-1]

    def may_end(self, column: Column) -> bool:
        """Whether a column that is finer than all the ranks holds the classes, and not something of each image."""
        if not self.ranks:
            return True
        last = self.ranks[-1]
        if last.words == "class name" and _leaf_place(column) == SPECIES:  # it was the Linnaean class
            return not self.label
        if self.label or self.has_classes or _kind(column) == Kind.NUMBERS and not last.is_numeric:
            return False
        if not self.per_image:
            return is_titled(column) or _leaf_place(last) != NAME and column.position > last.position
        if _leaf_place(column) <= CLASS or _kind(column) == Kind.RANK:
            return True
        is_telling = len(self.table) >= 20 or not is_titled(column) and is_titled(last)
        is_of_each_image = is_telling and 2 * len(column.names) > len(self.table)
        return not is_of_each_image and (is_titled(column) or not is_leaf_title(last))

    def add(self, column: Column) -> bool:
        """Put a column in its place. False if it has none."""
        places = [p for p in self.places(column, self.ranks) if p < len(self.ranks) or self.may_end(column)]
        if not places:
            return False
        place = places[0]
        if place < len(self.ranks) and sum(map(is_linnaean, self.ranks)) > 2 and not is_linnaean(column):
            return False  # an informal group, such as "Birds", is no rank among the formal ones
        is_in_order = all((rank.position < column.position) == (at < place) for at, rank in enumerate(self.ranks))
        if not is_titled(column) and place < len(self.ranks) and not is_in_order:
            # Any column nests above names that each stand on one row, so only repeated rows are evidence.
            if len(self.ranks) > 2 and self.is_series:
                return False
            if not self.per_image or not any(map(is_titled, self.ranks)):
                self.refuse(f"'{column.title}' is coarser than '{self.ranks[place].title}', but is out of order")
            if len(self.table) < 2 * _count(_nodes(self.ranks)):
                return False
        self.ranks.insert(place, column)
        return True

    def check_without(self, column: Column) -> None:
        """Refuse if a column that has no place could as well be a rank as those that have."""
        if self.label or _kind(column) == Kind.NUMBERS:
            return
        last = self.ranks[-1]
        doubt = f"'{column.title}' does not nest with {', '.join(repr(rank.title) for rank in self.ranks)}"
        if self.per_image and not self.is_series and not _nests(column.codes, _nodes(self.ranks)):
            is_sure = _leaf_place(last) < min(NAME, _leaf_place(column))
            if not is_sure and not (last.words == "category" and not is_titled(column)):
                self.refuse(f"{doubt}, so either may hold the labels")
        if not self.per_image:
            paths = _paths(self.ranks)
            if _count(_joined(paths, column.codes) + 1) > _count(paths) * (1.1 if self.has_classes else 1):
                self.refuse(f"{doubt}, or is finer, yet it tells their rows apart")
            surer = [rank for rank in self.ranks if self.is_series or _kind(rank) != _kind(column)]
            is_in_order = self.ranks == sorted(self.ranks, key=lambda rank: rank.position)
            is_trailing = is_in_order and column.position > last.position and len(self.ranks) > 1
            if surer != self.ranks and not is_trailing and self.places(column, surer):
                self.refuse(f"{doubt}, so either may be a rank")


def last_names(ranks: Sequence[Column]) -> list[str]:
    """Each row's finest name."""
    return reduce(lambda above, rank: [b or a for a, b in zip(above, rank.cells)], ranks[1:], ranks[0].cells)


def _spells_last(column: Column, ranks: Sequence[Column]) -> bool:
    """Whether a column repeats each row's finest name, but for a few that are typed another way."""
    return bool(ranks) and sum(map(str.__eq__, last_names(ranks), column.cells)) >= 0.9 * len(column.cells)


def find_ranks(table: Table, free: Sequence[Column], label: Column | None = None, *, per_image: bool) -> list[Column]:
    """The ranks among the `free` columns, coarse to fine, down to `label` if that is known.

    In a table of images (`per_image`) a class has many rows. In a table of classes it has one.
    """
    columns = [column for column in free if column is label or holds_names(column)]
    ranks = series(columns)
    if ranks and not label and any(map(is_leaf_title, set(columns) - set(ranks))) and ranks[-1].words[-1].isdigit():
        ranks += [c for c in columns if c.words == "class" and not _spells_last(c, ranks)]  # as our own levels go
    if label in ranks:
        ranks = ranks[: ranks.index(label) + 1]
    elif label and not _spells_last(label, ranks):
        ranks = [label]
    chain = _Chain(table, ranks, label, per_image)

    def turn(column: Column) -> tuple[int, int, int]:
        kind = _kind(column)
        if per_image and kind == Kind.LEAF and _leaf_place(column) == NAME:  # an image or a person has a name too
            return Kind.RANK, len(titles.LEAF) + 1, column.position
        return kind, _leaf_place(column), column.position

    unplaced = []
    for column in sorted((column for column in columns if column not in ranks and column is not label), key=turn):
        if not chain.repeats(column) and not chain.add(column):
            unplaced.append(column)
    for column in unplaced:
        chain.check_without(column)
    if len(ranks) > 2 and ranks[-2].words == "specific epithet" and _count(_paths(ranks)) == _count(_paths(ranks[:-1])):
        del ranks[-2]  # the species' whole name follows it
    is_untitled = len(ranks) > 1 and not is_titled(ranks[-1]) and (ranks[-1].codes > 0).mean() > 0.5
    if is_untitled and _count(_paths(ranks)) == _count(_paths(ranks[:-1])):
        chain.refuse(f"'{ranks[-1].title}' has one name for each '{ranks[-2].title}', so it may only translate it")
    return ranks
