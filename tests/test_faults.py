"""Stopped jobs."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import QUICK, flags, same_weights

import hiertool
from hiertool import InputError, files
from hiertool.runs import Run

KILLS = int(os.environ.get("HIERTOOL_TEST_KILLS", 2))
# It waits in place of finishing the run, so that a kill which comes late still finds it running.
ENDLESS_MAIN = """
import pathlib, time
from hiertool.cli import main
from hiertool.runs import Run

def wait(run, finish=Run.finish, **fields):
    if run.path.name == "killed":
        pathlib.Path("waiting").touch()
        time.sleep(600)
    finish(run, **fields)

Run.finish = wait
main()
"""


def progress_marks(cache):
    """Changes whenever an epoch or a branch has been saved."""
    try:
        return [path.stat().st_mtime_ns for path in Path("killed").rglob("resume.*")], len(list(cache.glob("branch-*")))
    except FileNotFoundError:
        return None


@pytest.mark.parametrize("method", ["bcnn", "treecnn"])
def test_a_run_killed_at_random_moments_ends_with_the_same_weights(method, home, monkeypatch, tmp_path):
    options = QUICK | {"tree": home / "tree.yaml", "heads": "dense", "epochs": 4 * KILLS, "limit": 140}
    extra = {"branch_epochs": 6 * KILLS, "alpha": 5, "keep_all_branches": True} if method == "treecnn" else {}
    unbroken = getattr(hiertool, f"train_{method}")(out="unbroken", **options | extra)
    monkeypatch.setenv("HIERTOOL_CACHE", str(cache := tmp_path / "cache"))
    extra.pop("keep_all_branches", None)
    start = [*flags(options | extra), *["--keep-all-branches"] * bool(extra), "--out=killed"]
    rng, killed = random.Random(0), 0
    for kill in range(KILLS):
        arguments, before = ["--resume=killed"] if Path("killed").exists() else start, progress_marks(cache)
        process = subprocess.Popen([sys.executable, "-c", ENDLESS_MAIN, "train", method, *arguments])
        if kill % 4 == 3:  # at any moment of starting up
            time.sleep(rng.uniform(0, 3))
        else:  # soon after more work is saved; the last Tree-CNN kills wait for a branch
            part = int(method == "treecnn" and kill == KILLS - 1)
            while process.poll() is None and not Path("waiting").exists():
                if (progress_marks(cache) or before)[part] != before[part]:
                    break
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.05))
        process.send_signal(signal.SIGINT if kill % 5 == 4 else signal.SIGKILL)
        killed += process.wait() in (-signal.SIGKILL, -signal.SIGINT, 128 + signal.SIGINT)
        with pytest.raises(InputError, match="has not finished"):
            hiertool.eval("killed")
    assert killed == KILLS
    getattr(hiertool, f"train_{method}")(resume="killed")
    assert same_weights("killed", unbroken)
    assert same_weights(Run.open("killed").trunk.path, Run.open(unbroken).trunk.path)


@pytest.mark.parametrize("name", ["resume.safetensors", "validation.safetensors"])
def test_a_full_disk_loses_nothing(name, home, bcnn, monkeypatch):
    def full(path, content, write=Path.write_bytes):
        if path.name.endswith(name):
            write(path, content[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(files.Path, "write_bytes", full)
        hiertool.train_bcnn(tree=home / "tree.yaml", out="run", **QUICK)
    assert not list(Path("run").glob(f"*{name}"))
    with pytest.raises(InputError, match="--lr differs"):
        hiertool.train_bcnn(resume="run", lr=0.5)
    with Run.open("run", finished=False).training(), pytest.raises(InputError, match="Another command"):
        hiertool.train_bcnn(resume="run")
    assert same_weights(hiertool.train_bcnn(resume="run", tree=home / "tree.yaml", **QUICK), bcnn)


def test_copies_of_an_unfinished_run_end_as_two_runs_and_neither_trains_twice(flat):
    shutil.copytree(flat, "one")
    (late := Run.open("one")).update(finished=False)
    shutil.copytree("one", "two")
    one, two = (Run.open(hiertool.train_flat(resume=name)) for name in ("one", "two"))
    assert one.manifest.id != two.manifest.id
    with pytest.raises(InputError, match="has just finished"), late.training():
        pass


def test_writing_to_a_link_keeps_the_link(home):
    Path("folder").mkdir()
    for link, target in (("tree.yaml", "file.yaml"), ("run", "folder")):
        Path(link).symlink_to(target)
    hiertool.tree_build(home / "tree.yaml", out="tree.yaml")
    hiertool.train_flat(tree="file.yaml", out="run", **QUICK | {"epochs": 1})
    assert Path("tree.yaml").is_symlink() and Path("run").is_symlink() and Run.open("folder").manifest.finished
