"""What the data chooses: the model by a race, the length by a time limit, and the means head's weight."""

import numpy as np
import pytest
import torch
from helpers import QUICK
from PIL import Image, ImageOps

import hiertool
from hiertool import InputError
from hiertool.model.means import MeansHead
from hiertool.runs import Run
from hiertool.scoring.pooling import SPREAD, pooled_means
from hiertool.training import budget, means, race, recipe
from hiertool.tree import Tree


@pytest.fixture
def small_race(transformer, monkeypatch):
    monkeypatch.setattr(recipe, "PRETRAINED_BACKBONE", transformer)
    monkeypatch.setattr(race, "FROM_IMAGES", 100)
    monkeypatch.setattr(race, "JUDGING_SHARE", 1)


def test_only_a_clear_lead_wins():
    usual = np.arange(200) < 140
    assert race.winner([usual, np.arange(200) >= 55]) == 0  # five more, among 115 that differ
    assert race.winner([usual, np.arange(200) < 150, np.arange(200) < 170]) == 2


def test_the_race_is_the_same_for_every_seed_and_method_and_a_flag_overrides_it(
    small_race, figures, capsys, monkeypatch
):
    monkeypatch.setattr(race, "FROZEN_SHARE", 0.001)  # too few images to learn from
    monkeypatch.setattr(
        race.splits, "limited", lambda images, count, seed: images[: max(count, 2) if count < 2 else None]
    )
    monkeypatch.setattr(race, "SCRATCH_BATCH", 8)
    said = []
    for seed, train in enumerate((hiertool.train_flat, hiertool.train_bcnn)):
        monkeypatch.setenv("HIERTOOL_CACHE", f"cache{seed}")
        run = Run.open(train(data=figures, seed=seed, epochs=1, precision="fp32"))
        assert (run.recipe.backbone, run.recipe.pretrained, run.recipe.image_size) == ("compact", False, 24)
        said.append([line for line in capsys.readouterr().err.splitlines() if "race" in line or "ahead" in line])
    assert said[0] == said[1] and "is clearly ahead" in said[0][1]
    assert Run.open(hiertool.train_flat(data=figures, epochs=1, pretrained=True)).recipe.pretrained
    assert "race" not in capsys.readouterr().err


def test_padding_wins_where_only_the_shape_tells(small_race, tmp_path):
    rng = np.random.default_rng(0)
    for name, size in (("long", (384, 192)), ("tall", (192, 384))):
        (tmp_path / "d" / name).mkdir(parents=True)
        for number in range(150):
            blobs = Image.fromarray(rng.integers(150, 256, (12, 12, 3), np.uint8)).resize((60, 60))
            ImageOps.expand(blobs, 8).resize(size).save(f"d/{name}/{number}.png")
    run = Run.open(hiertool.train_flat(data="d", epochs=2, precision="fp32"))
    assert run.manifest.preprocessing.pad and hiertool.eval(run.path)["accuracy"] > 0.9


@pytest.mark.parametrize(("step", "epochs", "is_cut"), [(1e-6, 30, False), (0.02, range(4, 15), False), (0.3, 3, True)])
def test_a_time_limit_cuts_the_epochs_and_then_the_images(step, epochs, is_cut, home, flat, monkeypatch):
    measure = budget._seconds_for_an_image
    monkeypatch.setattr(budget, "_seconds_for_an_image", lambda setup: (0 * measure(setup)[0], step))
    monkeypatch.setattr(budget.time, "monotonic", lambda: 0)
    options = {key: value for key, value in QUICK.items() if key != "epochs"} | {"batch_size": 16}
    run, whole = Run.open(hiertool.train_flat(tree=home / "tree.yaml", time_limit=1, **options)), Run.open(flat).images
    assert run.recipe.epochs in np.ravel(epochs)
    assert (len(run.images.part("train")) < len(whole.part("train"))) == is_cut
    assert run.images.part("test").ids.tolist() == whole.part("test").ids.tolist()
    assert set(run.images.part("train").labels) == set(whole.labels)


def test_a_limit_that_has_already_passed_is_refused_with_nothing_written(figures, transformer, tmp_path):
    with pytest.raises(InputError, match="past --time-limit"):
        hiertool.train_bcnn(data=figures, backbone=transformer, time_limit=1e-5, out="run")
    assert not (tmp_path / "run").exists()


def test_pooled_means_equal_a_ridge_regression_on_the_nodes_of_each_path():
    tree = Tree([("a", "b", "c"), ("a", "b", "d"), ("a", "e"), ("f", "g"), ("f", "h"), ("i",)])
    counts = np.array([9, 1, 0, 4, 2, 3])
    leaves, rng = np.repeat(np.arange(6), counts), np.random.default_rng(0)
    features = rng.normal(size=(len(leaves), 3)) + leaves[:, None]
    on_path = np.array([[leaf[: len(node)] == node for node in tree.paths[1:]] for leaf in tree.leaves], float)
    design = on_path[leaves]
    terms = np.linalg.solve(design.T @ design + np.eye(design.shape[1]) / SPREAD, design.T @ features)
    sums = np.eye(6)[leaves].T @ features
    assert pooled_means(tree, sums, counts) == pytest.approx(on_path @ terms)


def test_the_means_head_counts_only_as_far_as_validation_believes_it():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 5, 600)
    allowed, signal = np.stack([truth, truth + 1], 1), np.eye(5)[truth]
    logits = 2 * (signal + rng.normal(0, 0.7, (600, 5)))
    factors = []
    for strength in (0, 1):
        head = MeansHead(None, 4, 5)
        combined = means.weighed_in(head, logits, (strength * signal + rng.normal(0, 0.4, (600, 5))) / 2, allowed)
        factors.append(float(head.factor))
    assert factors[0] < 1 and factors[1] > 6
    assert (combined.argmax(1) == truth).mean() > (logits.argmax(1) == truth).mean() + 0.1
    assert not MeansHead(None, 4, 5)(torch.ones(2, 4)).any()
