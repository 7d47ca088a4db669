"""Jobs of several processes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, cli, command, flags, read_json, same_weights

import hiertool
from hiertool.runs import Run

ON_CPU = {"device": "cpu", "precision": "fp32"}
# A thread of gloo's that outlives the interpreter aborts the process, but only now and then. This fails every time.
STRICT_MAIN = """
import atexit, os, pathlib, signal

@atexit.register
def refuse_live_threads():
    if any("gloo" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")):
        os._exit(3)

if os.environ["RANK"] == os.environ.get("KILL_RANK"):
    from hiertool.engine import fit

    def killed_in_epoch_3(step, feed, plan, epoch, *rest, train=fit._train_epoch):
        loss = train(step, feed, plan, epoch, *rest)
        return loss if epoch < 3 else os.kill(os.getpid(), signal.SIGKILL)

    fit._train_epoch = killed_in_epoch_3

from hiertool.cli import main

main()
"""


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    """Sums round differently on more."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def torchrun(*arguments):
    Path("main.py").write_text(STRICT_MAIN, encoding="utf-8")
    options = "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    return [sys.executable, "-m", "torch.distributed.run", *options, "main.py", *arguments]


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
    for key, array in one.arrays("weights.safetensors").items():
        np.testing.assert_allclose(two.arrays("weights.safetensors")[key], array, atol=1e-4)
    np.testing.assert_allclose(next(two.validation().chunks()), next(one.validation().chunks()), atol=1e-4)
    assert [record["loss"] for record in two.history] == pytest.approx(
        [record["loss"] for record in one.history], rel=1e-4
    )


def test_a_sweep_in_two_processes_gives_the_rows_of_one(flat, monkeypatch, tmp_path, capfd):
    options = {"trunk": flat, "thresholds": "0.2,0.5", "epochs": 1, "linkage": "average"} | ON_CPU
    one = hiertool.sweep_threshold(**options)
    monkeypatch.setenv("HIERTOOL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("hiertool.methods.treecnn.specialists.fit", None)  # this process must find them all trained
    capfd.readouterr()
    assert hiertool.sweep_threshold(devices=2, **options) == one
    assert capfd.readouterr().err.count("Validation recommends") == 1


def test_torchrun_shares_out_the_branches(flat, home, monkeypatch, tmp_path):
    options = {"trunk": flat, "tree": home / "tree.yaml", "epochs": 1} | ON_CPU
    one = hiertool.train_treecnn(keep_all_branches=True, **options)
    monkeypatch.setenv("HIERTOOL_CACHE", str(tmp_path / "cache"))
    job = torchrun("train", "treecnn", *flags(options), "--keep-all-branches", "--out=two")
    assert subprocess.check_output(job, text=True) == "two\n"
    assert read_json("two/run.json")["branches"] == read_json(one / "run.json")["branches"] != []
    for key, array in Run.open(one).arrays("weights.safetensors").items():
        np.testing.assert_allclose(Run.open("two").arrays("weights.safetensors")[key], array, atol=1e-3)


def test_a_job_that_loses_a_process_resumes_to_the_same_weights(home, monkeypatch):
    job = "train", "bcnn", *flags(QUICK | {"tree": home / "tree.yaml", "epochs": 4})
    subprocess.run(torchrun(*job, "--out=unbroken"), check=True)
    with monkeypatch.context() as patch:
        patch.setenv("KILL_RANK", "1")
        assert subprocess.run(torchrun(*job, "--out=killed")).returncode
    resumed = cli("train", "bcnn", "--resume=killed", "--devices=2")
    assert "Epoch 1/4" not in resumed.stderr and "Epoch 4/4" in resumed.stderr
    assert same_weights("killed", "unbroken")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a child that its parent has gone")
def test_killing_the_command_stops_its_workers(home):
    options = QUICK | {"tree": home / "tree.yaml", "epochs": 5000, "devices": 2}
    job = subprocess.Popen(command("train", "flat", *flags(options), "--out=run"), stderr=subprocess.PIPE, text=True)
    assert any(line.startswith("Epoch") for line in job.stderr)
    job.kill()
    job.communicate(timeout=60)  # the workers hold the pipe until they end
    with Run.open("run", finished=False).training():
        assert not read_json("run/run.json")["finished"]
