"""Stopped jobs, and jobs of several processes."""

import errno
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, cli, command, read_json, same_weights

import hiertool
from hiertool import InputError, files
from hiertool.runs import Run

KILLS = int(os.environ.get("HIERTOOL_TEST_KILLS", 2))


def flags(options):
    return [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]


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


def test_two_processes_reach_the_weights_of_one(home):
    options = QUICK | {
        "tree": home / "tree.yaml",
        "backbone": "convnext_atto",
        "image_size": 32,
        "limit": 45,
        "epochs": 2,
    }
    options |= {"optimizer": "sgd", "lr": 0.002, "batch_size": 15, "precision": "fp32", "schedule": "bt.yaml"}
    one = Run.open(hiertool.train_bcnn(pretrained=False, **options))
    two = Run.open(cli("train", "bcnn", *flags(options), "--no-pretrained", "--devices=2").stdout.strip())
    for name in ("weights.safetensors", "validation.safetensors"):
        for key, array in one.arrays(name).items():
            np.testing.assert_allclose(two.arrays(name)[key], array, atol=1e-4)
    assert [record["loss"] for record in two.history] == pytest.approx(
        [record["loss"] for record in one.history], rel=1e-4
    )


def test_a_sweep_in_two_processes_gives_the_rows_of_one(flat, monkeypatch, tmp_path):
    options = {"trunk": flat, "thresholds": "0.2,0.5", "epochs": 1, "precision": "fp32", "linkage": "average"}
    one = hiertool.sweep_threshold(**options)
    monkeypatch.setenv("HIERTOOL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("hiertool.methods.treecnn.fit", None)  # this process must find them all trained
    assert hiertool.sweep_threshold(devices=2, **options) == one


def test_torchrun_shares_out_the_branches(flat, home, monkeypatch, tmp_path):
    options = {"trunk": flat, "tree": home / "tree.yaml", "epochs": 1, "precision": "fp32"}
    one = hiertool.train_treecnn(keep_all_branches=True, **options)
    monkeypatch.setenv("HIERTOOL_CACHE", str(tmp_path / "cache"))
    python, *module = command("train", "treecnn", *flags(options), "--keep-all-branches", "--out=two")
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert subprocess.check_output([*torchrun, *module], text=True) == "two\n"
    assert read_json("two/run.json")["branches"] == read_json(one / "run.json")["branches"] != []
    for key, array in Run.open(one).arrays("weights.safetensors").items():
        np.testing.assert_allclose(Run.open("two").arrays("weights.safetensors")[key], array, atol=1e-3)
