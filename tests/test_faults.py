"""Stopped jobs."""

import errno
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from helpers import QUICK, command, flags, same_weights

import hiertool
from hiertool import InputError, files
from hiertool.runs import Run

KILLS = int(os.environ.get("HIERTOOL_TEST_KILLS", 2))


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
        process = subprocess.Popen(command("train", method, *arguments), stderr=subprocess.DEVNULL)
        if kill % 4 == 3:  # at any moment of starting up
            time.sleep(rng.uniform(0, 3))
        else:  # soon after more work is saved; the last Tree-CNN kills wait for a branch
            part = int(method == "treecnn" and kill == KILLS - 1)
            while process.poll() is None and (progress_marks(cache) or before)[part] == before[part]:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.05))
        process.send_signal(signal.SIGINT if kill % 5 == 4 else signal.SIGKILL)
        killed += process.wait() != 0
        with pytest.raises(InputError, match="has not finished"):
            hiertool.eval("killed")
    assert killed == KILLS
    getattr(hiertool, f"train_{method}")(resume="killed")
    assert same_weights("killed", unbroken) and same_weights(
        Run.open("killed").trunk.path, Run.open(unbroken).trunk.path
    )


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
