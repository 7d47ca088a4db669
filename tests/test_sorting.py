"""Sorting into folders by answer."""

import errno
import os
from pathlib import Path

import pytest
from helpers import AWKWARD, write_images

from hiertool.data.folders import read_folder
from hiertool.data.sorting import Sorter, check_target
from hiertool.errors import InputError


@pytest.fixture
def files():
    """Different pictures, all of one name."""
    write_images("dump", 1, {str(number): (5 * number, 0, 0) for number in range(50)})
    return [f"dump/{number}/0-000.png" for number in range(50)]


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*.png")}


def sort(pairs):
    sorter = Sorter(check_target("sorted", ["dump"]))
    for file, answer in pairs:
        sorter.place(file, answer)
    return sorter.counts


def test_any_name_reads_back_and_stays_inside(files):
    answers = [(name, name) for name in [*AWKWARD, "..", ".git", "CON", "train", "/etc", "a.", "__MACOSX"]]
    sort(zip(files, answers))
    assert sorted(os.listdir()) == ["dump", "sorted"]
    assert sorted(label for _, label, _ in read_folder(Path("sorted")).images) == sorted(answers)


@pytest.mark.parametrize("can_link", [True, False])
def test_nothing_is_replaced_or_changed(files, can_link, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if not can_link:
        monkeypatch.setattr(os, "link", refuse)
    before = contents("dump")
    Path("sorted/bird").mkdir(parents=True)
    Path("sorted/bird/0-000.png").write_bytes(b"mine")
    assert sort(zip(files, [["bird"], ["bird"], ["bird", "gull"], []])) == {"sorted": 3, "unknown": 1}
    names = ["bird/0-000 (2).png", "bird/0-000 (3).png", "bird/gull/0-000.png"]
    expected = {name: Path(file).read_bytes() for name, file in zip(names, files)}
    assert contents("sorted") == expected | {"bird/0-000.png": b"mine"}
    assert contents("dump") == before
    assert Path("sorted/bird/gull/0-000.png").samefile(files[2]) == can_link


def test_a_picture_that_was_moved_by_hand_is_not_sorted_again(files):
    sort([(files[0], ["gull"])])
    os.renames("sorted/gull/0-000.png", "sorted/tern/moved.png")
    assert sort([(files[0], ["gull"]), (files[1], ["gull"])]) == {"there": 1, "sorted": 1}
    assert contents("sorted")["gull/0-000.png"] == Path(files[1]).read_bytes()


@pytest.mark.parametrize("target", ["dump", "dump/sorted", "link/sorted", ".", "dump/0/0-000.png/below"])
def test_a_folder_that_overlaps_the_images_is_refused(files, target):
    Path("link").symlink_to("dump")
    with pytest.raises(InputError, match="overlaps dump|is a file"):
        check_target(target, ["dump"])
