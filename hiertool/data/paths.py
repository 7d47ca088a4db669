"""Finding a manifest's column of files, and the files that it names."""

import os
import re
import unicodedata
from functools import cache
from pathlib import Path

from hiertool.console import notice
from hiertool.errors import InputError, some
from hiertool.files import is_image
from hiertool.text import titles
from hiertool.text.tables import Column, Table

TRIED_CELLS = 20
TRIED_FOLDERS = 2000
USUAL_SUFFIXES = (".jpg", ".jpeg", ".png", ".JPG", ".JPEG", ".tif", ".tiff")
NOTES_FOLDER = re.compile(r"annotations?|labels?|meta ?(data)?|splits?|lists?|manifests?|csv|json")
Place = tuple[str, str]  # what goes before a cell, and after it, to make a path from the manifest's folder


class Finder:
    """Looks for files from a manifest's folder: as written, in a folder beside it, or with a suffix added."""

    def __init__(self, manifest: Path, *, from_working_folder: bool = False) -> None:
        self.manifest, self.root = manifest, str(manifest.parent)
        self.first_places = [("", "")]
        if from_working_folder:
            self.first_places.insert(0, (os.path.join(os.getcwd(), ""), ""))
        self.spellings = cache(self._spellings)

    def _spellings(self, folder: str) -> dict[str, str]:
        try:
            names = os.listdir(os.path.join(self.root, folder))
        except (OSError, ValueError):
            return {}
        return {unicodedata.normalize("NFC", name): name for name in names} | {name: name for name in names}

    def on_disk(self, file: str) -> str:
        """A path with its accents as the disk has them: macOS writes é as e and an accent."""
        if file.isascii():
            return file
        folder, slash, name = file.rpartition("/")
        folder = self.on_disk(folder) + slash
        spellings = self.spellings(folder)
        return folder + (spellings.get(name) or spellings.get(unicodedata.normalize("NFC", name), name))

    def path(self, cell: str, place: Place) -> str:
        file = cell.replace("\\", "/")
        if file.startswith("~/"):
            file = os.path.expanduser(file)
        return self.on_disk((file if os.path.isabs(file) else place[0] + file) + place[1])

    def exists(self, cell: str, place: Place) -> bool:
        return os.path.isfile(os.path.join(self.root, self.path(cell, place)))

    def _folders(self) -> list[str]:
        """The manifest's own folder and those in it; for one in `annotations/` or the like, also those beside it."""
        starts = ["", "../"] if NOTES_FOLDER.fullmatch(self.manifest.parent.name.casefold()) else [""]
        folders = list(starts)
        for start in [*starts, *(f"{start}images/" for start in starts)]:
            names = [name for name in self.spellings(start).values() if name[0] != "." and not is_image(name)]
            folders += [f"{start}{name}/" for name in sorted(names) if Path(self.root, start, name).is_dir()]
        return list(dict.fromkeys(folders))[:TRIED_FOLDERS]

    def places(self, column: Column, *, search: bool) -> list[Place]:
        """Where a column's files are, from a sample. Without `search`, only where the cells say."""
        cells = column.sample[:: len(column.sample) // TRIED_CELLS + 1]
        if not search:
            return [place for place in self.first_places if any(self.exists(cell, place) for cell in cells)][:1]
        suffixes = ("",) if column.share(is_image) > 0.5 else USUAL_SUFFIXES
        tried = [(folder, suffix) for folder in self._folders() for suffix in suffixes]
        hits = [[place for place in tried if self.exists(cell, place)] for cell in cells]
        if 2 * sum(map(bool, hits)) <= len(cells):
            return []
        found = list(dict.fromkeys(place for places in hits for place in places))
        own = [place for place in found if titles.split_in(place[0]) == titles.split_in(self.manifest.stem) != ""]
        if len(own) == 1 and all(own[0] in places for places in hits):  # train.csv, beside train/ and test/
            return own
        for cell, places in zip(cells, hits):
            files = [os.path.join(self.root, self.path(cell, place)) for place in places]
            if not all(os.path.samefile(file, files[0]) for file in files):
                raise InputError(
                    f"In {self.manifest}, '{cell}' may be {' or '.join(self.path(cell, p) for p in places[:3])}. "
                    "Write the paths from the manifest's own folder, or move it beside its images."
                )
        return found if len(found) == 1 else found + [place for place in tried if place not in found]

    def files(self, column: Column, places: list[Place]) -> list[str]:
        if len(places) > 1:
            return [self._in_any(cell, places) for cell in column.cells]
        joined = "".join(column.cells)
        if places == [("", "")] and joined.isascii() and "\\" not in joined and "~" not in joined:
            return column.cells
        return [self.path(cell, places[0]) for cell in column.cells]

    def _in_any(self, cell: str, places: list[Place]) -> str:
        first = cell.replace("\\", "/").partition("/")
        near = (p for p in places if first[0] + ("" if first[1] else p[1]) in self.spellings(p[0]))
        return self.path(cell, next((place for place in near if self.exists(cell, place)), places[0]))


def _no_files(table: Table, given: Column | None) -> InputError:
    columns = [given] if given else [c for c in table.columns if c.share(is_image) > 0.5 or _is_titled(c)]
    if not columns or not columns[0].sample:
        return InputError(
            f"{table.origin} has no column of image files. It has: {some((c.title for c in table.columns), 8)}."
            " Name it with --columns path=TITLE."
        )
    example = min((column.sample[0] for column in columns if column.sample), key=lambda cell: "://" in cell)
    if "://" in example:
        return InputError(f"{table.origin} lists web addresses, such as {example}. Download them, and list the files.")
    return InputError(f"None of the files in {table.origin} exists, such as {example}. Paths start from its folder.")


def _is_titled(column: Column) -> bool:
    return bool(titles.PATH.fullmatch(column.words))


def find_files(table: Table, finder: Finder, given: Column | None) -> tuple[Column, list[str]]:
    """The column whose cells name files, and each row's path: absolute, or from the manifest's folder."""
    columns = [given] if given else table.columns
    found = {column: places for column in columns if (places := finder.places(column, search=False))}
    if not found:
        # A count of rows or a class's number may be some file's name by chance, so a bare id needs a telling title.
        distinct = [column for column in columns if given or 2 * len(column.names) > len(table)]
        with_suffix = [column for column in distinct if column.share(is_image) > 0.5]
        bare = [c for c in distinct if given or _is_titled(c) or not c.is_numeric or c.words.endswith("id")]
        for likely in (with_suffix, [column for column in bare if column not in with_suffix]):
            found = found or {column: places for column in likely if (places := finder.places(column, search=True))}
    if not found:
        raise _no_files(table, given)
    tests = (lambda c: 2 * len(c.names) > len(table), lambda c: c.words == "path", _is_titled)
    for test in tests:
        found = {column: places for column, places in found.items() if test(column)} or found
    column, places = next(iter(found.items()))
    files = finder.files(column, places)
    if any(finder.files(other, found[other]) != files for other in list(found)[1:]):
        titled = some(f"'{column.title}'" for column in found)
        raise InputError(f"{table.origin}: {titled} all name files. Pick the images with --columns path=TITLE.")
    if places[0] not in finder.first_places:
        notice(f"{table.origin}: taking '{column.cells[0]}' as {files[0]}, and the others alike")
    return column, files
