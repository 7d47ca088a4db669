"""B-CNN's loss, and training flat and B-CNN runs."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CLASS_TO_COLOUR, QUICK, read_json, write_images
from safetensors.torch import save_file

import hiertool
from hiertool import InputError
from hiertool.backbones import Request, registry
from hiertool.methods.bcnn import BCNN, Bcnn
from hiertool.model.building import new_network
from hiertool.runs import Run
from hiertool.training.loss import Loss, range_loss
from hiertool.tree import Tree


def test_the_loss_is_equation_1_on_a_worked_example():
    coarse = range_loss(torch.tensor([[3.0, 1.0]]).log(), torch.tensor([[0, 1]]), 0)
    fine = range_loss(torch.tensor([[1.0, 2.0, 5.0]]).log(), torch.tensor([[1, 2]]), 0)
    value = BCNN.loss(torch.stack([coarse, fine]), torch.tensor([0.6, 0.4]))
    assert value.item() == pytest.approx(-0.6 * math.log(3 / 4) - 0.4 * math.log(2 / 8))


def test_an_inner_label_trains_the_summed_probability_and_smoothing_is_torchs():
    logits = torch.tensor([[1.0, 2.0, 5.0]]).log()
    assert range_loss(logits, torch.tensor([[0, 2]]), 0).item() == pytest.approx(-math.log(3 / 8))
    smoothed = torch.nn.functional.cross_entropy(logits, torch.tensor([1]), label_smoothing=0.1)
    torch.testing.assert_close(range_loss(logits, torch.tensor([[1, 2]]), 0.1), smoothed)


def test_a_head_of_weight_zero_learns_but_leaves_the_trunks_gradient_alone():
    tree = Tree(["xa", "xb", "yc"])
    network = new_network("base-a", Request(8), tree, [0, 1], "dense").eval()
    allowed, x = tree.column_ranges(tree.leaf_to_node), torch.randn(3, 3, 8, 8)
    value = Loss(network, allowed, smoothing=0, balance=0, combine=BCNN.loss)(
        x, torch.tensor(allowed), None, torch.tensor([0.0, 1.0])
    )
    fine_alone = torch.nn.functional.cross_entropy(network([x])[1], torch.arange(3))
    first = next(network.stages.parameters())
    ours, coarse = torch.autograd.grad(value, [first, network.head(0).classifier.weight])
    torch.testing.assert_close((value, ours), (fine_alone, *torch.autograd.grad(fine_alone, first)))
    assert coarse.abs().max() > 0


def test_a_run_follows_its_schedule_and_its_coarse_heads_stay_true(home, monkeypatch):
    seen = []
    monkeypatch.setattr(
        BCNN, "loss", lambda losses, weights: seen.append(weights[0].item()) or Bcnn.loss(losses, weights)
    )
    Path("s.yaml").write_text("epochs: 8\nloss_weights: {1: [8, 1, 1], 2: [1, 8, 1], 4: [0, 0, 1]}")
    for seed, (split, count) in enumerate((("train", 100), ("val", 150), ("test", 1))):  # enough to see 2 points
        write_images(f"many/{split}", count, seed=seed)
    run = hiertool.train_bcnn(tree=home / "tree.yaml", data="many", schedule="s.yaml", **QUICK | {"epochs": None})
    assert pytest.approx(np.tile([0.8, 0.1, 0.1, 0, 0, 0, 0, 0], (len(seen) // 8, 1))) == np.reshape(seen, (8, -1)).T
    for level in ("tone", "hue"):
        curve = [record["head_accuracy"][level] for record in read_json(run / "metrics.json")]
        assert curve[-1] >= max(curve) - 0.02 and curve[-1] > 0.9


def test_a_run_folder_holds_only_data_and_is_never_overwritten(bcnn, home):
    assert {file.suffix for file in bcnn.iterdir()} == {".json", ".yaml", ".safetensors"}
    assert read_json(bcnn / "run.json")["format_version"] == 2
    with pytest.raises(InputError, match="never overwritten"):
        hiertool.train_bcnn(tree=home / "tree.yaml", out=bcnn, **QUICK)


def test_seeds_share_their_split_and_limit(home):
    runs = [hiertool.train_flat(tree=home / "tree.yaml", seed=seed, limit=14, **QUICK) for seed in (1, 2)]
    assert read_json(runs[0] / "split.json") == read_json(runs[1] / "split.json")
    assert len(Run.open(runs[0]).images) == 3 * 14


def test_a_papers_preset_has_no_validation_and_keeps_the_last_epoch():
    run = Run.open(hiertool.train_bcnn(config="paper-mnist-a.yaml", data="digits", epochs=2, limit=60))
    assert not len(run.images.part("val"))
    assert (run.manifest.best_epoch, run.manifest.calibration.weights) == (2, (0, 1))
    result = hiertool.eval(run.path)
    assert result["accuracy"] == result["levels"][-1]["head_accuracy"]
    with pytest.raises(InputError, match="at least 9 validation images"):
        hiertool.eval(run.path, target_accuracy=0.9)


@pytest.mark.parametrize("count", [0, 1])
def test_frozen_stages_keep_their_weights_and_statistics(count, home):
    start = registry.find("base-a").build(Request(16)).state_dict()
    save_file(start, "start.safetensors")
    run = hiertool.train_bcnn(tree=home / "tree.yaml", weights="start.safetensors", train_stages=count, **QUICK)
    saved = Run.open(run).arrays("weights.safetensors")
    moved = {
        name.split(".")[0] for name, tensor in start.items() if not np.array_equal(saved[f"backbone.{name}"], tensor)
    }
    assert moved == ({"conv2_2"} if count else set())
    assert hiertool.eval(run)["levels"][0]["accuracy"] > 0.9


def test_without_a_gpu_a_pretrained_backbone_is_frozen_except_under_a_schedule(home, capsys):
    save_file(registry.find("resnet18").build(Request(32)).state_dict(), "start.safetensors")
    options = QUICK | {
        "backbone": "resnet18",
        "weights": "start.safetensors",
        "image_size": 32,
        "epochs": 1,
        "limit": 14,
    }
    for schedule in (None, "bt.yaml"):
        run = Run.open(hiertool.train_bcnn(tree=home / "tree.yaml", schedule=schedule, **options))
        assert (run.manifest.settings["train_stages"] == -1) == bool(schedule)
        assert ("--train-stages" in capsys.readouterr().err) != bool(schedule)


@pytest.mark.parametrize("method", ["flat", "bcnn", "treecnn"])
def test_labels_at_inner_nodes_train_and_are_scored_where_they_can_be(method):
    colours = {"x/a": (200, 0, 0), "x/b": (200, 150, 0), "x": (200, 70, 0), "y/c": (0, 0, 200), "y/d": (0, 150, 200)}
    write_images("d", 20, colours)
    result = hiertool.eval(getattr(hiertool, f"train_{method}")(data="d", **QUICK), tree="d")
    assert [(level["images"], level["accuracy"]) for level in result["levels"]][-1] == (8, 1.0)
    assert result["levels"][0]["accuracy"] == 1.0
    assert result["images"] == 10


def test_balancing_favours_a_rare_class():
    write_images("d", 150, {"common": (100, 100, 100)})
    write_images("d", 10, {"rare": (112, 100, 100)}, seed=1)
    write_images("new", 40, {"rare": (112, 100, 100)}, seed=2)
    options = QUICK | {"val_fraction": 0, "label_smoothing": 0}
    plain, balanced = (hiertool.eval(hiertool.train_flat(data="d", balance=b, **options), data="new") for b in (0, 1))
    assert balanced["accuracy"] > plain["accuracy"] + 0.2


def test_from_run_carries_rows_by_node_inherits_the_split_and_learns_new_classes(bcnn, home):
    shutil.copytree(home / "shapes", "more")
    write_images("more", 50, {"lime": (90, 220, 40)}, seed=1)
    old = Run.open(bcnn)
    tree = Tree([("green", "lime"), *(path for path in old.tree.leaves[::-1] if path[-1] != "teal"), ("green", "teal")])
    options = {"from_run": bcnn, "data": "more", "tree": tree, "val_fraction": 0.25}
    still = Run.open(hiertool.train_bcnn(epochs=1, lr=1e-12, **options))
    rows = [
        dict(
            zip((path[-1] for path in run.tree.leaves), run.arrays("weights.safetensors")["heads.2.classifier.weight"])
        )
        for run in (old, still)
    ]
    for name in CLASS_TO_COLOUR:
        assert rows[1][name] == pytest.approx(rows[0][name], abs=1e-6)
    assert (
        dict(zip(old.images.files, old.images.splits)).items()
        < dict(zip(still.images.files, still.images.splits)).items()
    )
    classes = hiertool.eval(hiertool.train_bcnn(epochs=4, **options), per="class")["rows"]
    assert (classes[0]["class"], classes[0]["accuracy"]) == ("green > lime", 1.0)


def test_an_unreadable_image_is_named_and_the_job_goes_on(capsys):
    write_images("d/train", 6, {"a": (200, 0, 0), "b": (0, 0, 200)})
    Path("d/train/a/cut.png").write_bytes(Path("d/train/a/0-000.png").read_bytes()[:200])
    write_images("d/test", 1, {"a": (200, 0, 0)}, seed=1)
    run = Run.open(hiertool.train_flat(data="d", **QUICK))
    assert "cut.png" in capsys.readouterr().err
    assert len(run.images) == 13


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "resnet81"}, "Nearest: .*resnet18"),
        ({"data": "nowhere"}, "no folder, manifest or data set 'nowhere'"),
        ({"schedule": {"loss_weights": [1, 1]}}, "2 loss weights, but the tree has 3 levels"),
        ({"schedule": {"loss_weights": {1: [1, 1, 1], 9: [0, 0, 1]}}}, "epoch 9"),
        ({"pretrained": True}, "no pretrained weights"),
        ({"weights": "gone.pth"}, "no such file"),
        ({"train_stages": 1}, "random weights"),
        ({"branch": ["pool1", "pol2"]}, "Nearest: pool2"),
        ({"branch": ["pool1"]}, "takes 2 --branch"),
        ({"branch": ["pool2", "pool1"]}, "shallow to deep"),
        ({"backbone": "base-b", "image_size": 8}, "--image-size 8"),
        ({"device": "cuda:99"}, "no device"),
        ({"epochs": 0}, "--epochs is 0"),
        ({"epoch": 1}, "Nearest: epochs"),
        ({"tree": Tree([[name] for name in CLASS_TO_COLOUR])}, "groups above"),
    ],
)
def test_bad_input_is_refused_with_nothing_written(options, message, home):
    with pytest.raises(InputError, match=message):
        hiertool.train_bcnn(**QUICK | {"tree": home / "tree.yaml", "data": home / "shapes"} | options)
    assert not list(Path().iterdir())


def test_classes_that_a_new_run_loses_are_named(flat, capsys):
    write_images("new", 4, {"navy": (50, 60, 190), "pink": (250, 150, 150)}, seed=5)
    hiertool.train_flat(from_run=flat, data="new", tree="new", epochs=1)
    assert "will not know 6 of its classes, which have no images here: scarlet" in capsys.readouterr().err
