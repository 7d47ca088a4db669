"""Whole commands under a GPU's rules, imitated on a CPU. They must give what the CPU gives."""

import numpy as np
import pytest
import torch
from helpers import QUICK
from stand_ins import graphs_on_cpu, second_device

import hiertool
from hiertool.runs import Run

BRIEF = QUICK | {"device": "auto", "precision": "fp32", "epochs": 2, "limit": 70, "batch_size": 16}
TRANSFORMER = {"backbone": "test_vit", "image_size": 32, "pretrained": False}
BRANCHES = {"alpha": 5, "keep_all_branches": True}
CASES = {
    "flat": ("flat", {}),
    "dense heads": ("bcnn", {"heads": "dense", "schedule": "bt.yaml", "optimizer": "sgd", "lr": 0.01}),
    "bf16": ("bcnn", {"precision": "bf16"}),
    "muon": ("bcnn", {"backbone": "compact", "optimizer": "muon", "balance": 0.5}),
    "cropped photos": ("bcnn", {"backbone": "test_resnet", "image_size": 72, "pretrained": False}),
    "frozen stages": ("bcnn", {"train_stages": 1}),
    "heads alone": ("bcnn", {"train_stages": 0}),
    "class token": ("bcnn", TRANSFORMER | {"train_stages": 1}),
    "branches": ("treecnn", BRANCHES | {"branch_epochs": 50}),
    "class token branches": ("treecnn", TRANSFORMER | BRANCHES | {"branch_epochs": 2, "max_layers": 2}),
}
pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="a real device is checked by `make gpu-check`")


def outcome(method, options, images, out):
    run = getattr(hiertool, f"train_{method}")(out=out, **options)
    rows = hiertool.predict(run, images, precision=options["precision"])
    accuracy = hiertool.eval(run, precision=options["precision"])["accuracy"]
    return Run.open(run).arrays("weights.safetensors"), [row["probabilities"][-1] for row in rows], accuracy


@pytest.mark.parametrize("case", CASES)
def test_training_predict_and_eval_keep_the_rules(case, home, monkeypatch, tmp_path, capsys):
    method, changes = CASES[case]
    options = BRIEF | {"tree": home / "tree.yaml"} | changes
    if "train_stages" in changes:
        earlier = hiertool.train_bcnn(out="earlier", **options | {"train_stages": "all"})
        options |= {"from_run": earlier, "pretrained": None}
    images = sorted((home / "shapes").glob("*/*0.png"))

    def under(name):
        monkeypatch.setenv("HIERTOOL_CACHE", str(tmp_path / f"cache-{name}"))  # so that nothing is reused
        return outcome(method, options, images, name)

    weights, probabilities, accuracy = under("plain")
    with graphs_on_cpu() as graphs:
        replayed = under("graphs")
    with second_device() as count:
        placed = under("far")
    assert graphs and all(graph.replays > 2 for graph in graphs) and count.far_operations > 100
    assert "eagerly" not in capsys.readouterr().err
    for own_weights, own_probabilities, own_accuracy in (replayed, placed):
        for name, array in weights.items():
            np.testing.assert_allclose(own_weights[name], array, atol=1e-5, err_msg=name)
        np.testing.assert_allclose(own_probabilities, probabilities, atol=1e-5)
        assert own_accuracy == accuracy


def test_the_commands_on_finished_runs_keep_to_a_second_device(flat, bcnn, treecnn, home, monkeypatch, tmp_path):
    images = sorted((home / "shapes").glob("*/*0.png"))

    def results(name):
        monkeypatch.setenv("HIERTOOL_CACHE", str(tmp_path / name))
        return [
            hiertool.predict(bcnn, images, level="tone", early_exit=True, precision="fp32"),
            hiertool.predict(treecnn, images, top=2, precision="fp32"),
            hiertool.sweep_threshold(trunk=flat, thresholds="0.2,0.5", epochs=1, precision="fp32"),
        ]

    expected = results("plain")
    with second_device() as count:
        assert results("far") == expected
    assert count.far_operations > 100
