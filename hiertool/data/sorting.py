"""Sorting images into nested folders by their answers. Originals are never moved or changed, nor files replaced."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hiertool.console import notice
from hiertool.data.folders import folder_name
from hiertool.data.identity import content_ids, id_of
from hiertool.errors import HiertoolError, InputError
from hiertool.files import PathLike
from hiertool.text.tables import Row

LONGEST_STEM = 200  # bytes, which leaves room for a number in a file's name


def check_target(target: PathLike, inputs: Iterable[PathLike]) -> Path:
    """Refuse, before any work, a folder that cannot be filled, or that overlaps the folders in `inputs`."""
    folder = Path(target).resolve()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"Cannot sort into {target}: {existing} is a file. Name a folder.")
    if not os.access(existing, os.W_OK):
        raise InputError(f"Cannot sort into {target}: {existing} is read-only. Name another folder.")
    for name in inputs:
        other = Path(name).resolve()
        if other.is_dir() and (folder.is_relative_to(other) or other.is_relative_to(folder)):
            raise InputError(
                f"Cannot sort into {target}: it overlaps {name}, which holds your images or the run. "
                "Name a folder beside it."
            )
    return folder


def _link_or_copy(original: str, target: Path) -> None:
    """Raises FileExistsError rather than replace a file.

    The link is a hard one, since a symbolic link would be lost with the camera's card that it points to.
    """
    try:
        os.link(os.path.realpath(original), target)
    except FileExistsError:
        raise
    except OSError:  # another disk, or one that has no links
        with open(original, "rb") as source, target.open("xb") as copy:
            try:
                shutil.copyfileobj(source, copy)
                copy.flush()
            except BaseException:
                copy.close()
                target.unlink()
                raise
        times = os.stat(original)
        os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))


class Sorter:
    """Fills a folder. A picture that it held before, under any name, stays where it is: a person may have moved it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.counts: Counter[str] = Counter()  # of "sorted", "unknown" and "there"
        self._earlier = set(content_ids([str(path) for path in folder.rglob("*") if path.is_file()]).tolist())
        self._uses: Counter[Path] = Counter()
        self._answer_to_folder: dict[tuple[str, ...], Path] = {(): folder}
        self._inode_to_answer: dict[tuple[int, int], tuple[str, ...]] = {}

    def _folder_for(self, answer: tuple[str, ...]) -> Path:
        if answer not in self._answer_to_folder:
            folder = self._folder_for(answer[:-1]) / folder_name(answer[-1])
            folder.mkdir(parents=True, exist_ok=True)
            status = folder.stat()
            other = self._inode_to_answer.setdefault((status.st_dev, status.st_ino), answer)
            if other != answer and status.st_ino:
                raise HiertoolError(
                    f"'{other[-1]}' and '{answer[-1]}' would share the folder {folder}. "
                    "Sort onto a disk that tells such names apart."
                )
            self._answer_to_folder[answer] = folder
        return self._answer_to_folder[answer]

    def place(self, file: str, answer: Sequence[str]) -> None:
        if not answer:
            self.counts["unknown"] += 1
            return
        if self._earlier and id_of(Path(file).read_bytes()) in self._earlier:
            self.counts["there"] += 1
            return
        stem, suffix = os.path.splitext(os.path.basename(file))
        stem = os.fsencode(stem.lstrip(".") or "image")[:LONGEST_STEM].decode(errors="ignore")  # never a hidden file
        wanted = self._folder_for(tuple(answer)) / (stem + suffix)
        while True:
            self._uses[wanted] += 1
            number = self._uses[wanted]
            try:
                _link_or_copy(file, wanted if number == 1 else wanted.with_name(f"{stem} ({number}){suffix}"))
                break
            except FileExistsError:
                continue
        self.counts["sorted"] += 1

    def sort(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Place the images of `predict`'s rows as these pass."""
        for row in rows:
            if "error" not in row:
                self.place(row["file"], row["answer"])
            yield row
        parts = [f"Sorted {self.counts['sorted']:,} images into {self.folder}"]
        if self.counts["there"]:
            parts.append(f"{self.counts['there']:,} were there already")
        if self.counts["unknown"]:
            parts.append(f"{self.counts['unknown']:,} with no answer are left out, and `hiertool review` shows them")
        notice("; ".join(parts))
