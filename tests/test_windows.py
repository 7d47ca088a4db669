"""Windows' rules for renaming, imitated."""

from pathlib import Path

import pytest

from hiertool import HiertoolError, files
from hiertool.data import named


@pytest.mark.parametrize(("refusals", "left"), [(2, "new"), (99, "old")])
def test_a_file_that_another_program_holds_is_waited_for_and_never_lost(refusals, left, monkeypatch):
    attempts, replace = [], Path.replace

    def held(scratch, target):
        attempts.append(target)
        if len(attempts) <= refusals:
            raise PermissionError(13, "Access is denied")
        return replace(scratch, target)

    Path("a.txt").write_text("old")
    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr(files, "RETRY_SECONDS", (0, 0, 0))
    if left == "new":
        files.write(Path("a.txt"), "new")
    else:
        with pytest.raises(HiertoolError, match="Close any program"):
            files.write(Path("a.txt"), "new")
    assert [path.read_text() for path in Path().iterdir()] == [left]


def test_a_named_set_fills_an_empty_folder(monkeypatch, tmp_path):
    rename = Path.rename

    def never_onto_a_folder(source, target):
        if Path(target).exists():
            raise FileExistsError(target)
        return rename(source, target)

    monkeypatch.setenv("HIERTOOL_DATA", str(tmp_path))
    monkeypatch.setattr(Path, "rename", never_onto_a_folder)
    Path("digits").mkdir()
    assert len(list(named.locate("digits").iterdir())) == 10
