"""What researchers ask for: embeddings, several seeds, TensorBoard, and tables in Markdown."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, cli, flags, same_weights, write_images
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import hiertool
from hiertool.cli.app import app
from hiertool.errors import InputError
from hiertool.runs import Run
from hiertool.training import jobs


def test_embeddings_have_a_row_for_each_image_and_keep_classes_apart(run):
    files = sorted(write_images("new", 2, {"scarlet": (200, 60, 60), "navy": (50, 60, 190)}, seed=3).rglob("*.png"))
    model = hiertool.load(run)
    embeddings = model.embed(files)
    assert embeddings.dtype == np.float32 and embeddings.shape[0] == 4 and embeddings.shape[1] > 7
    distances = np.linalg.norm(embeddings[:, None] - embeddings, axis=2)
    assert distances.argsort(axis=1)[:, 1].tolist() == [1, 0, 3, 2]
    for same in (files[2], Image.open(files[2]), np.asarray(Image.open(files[2]))):
        np.testing.assert_allclose(model.embed(same), embeddings[2:3], atol=0.05 * embeddings.max())
    with pytest.raises(InputError, match="missing.png"):
        model.embed([files[0], "missing.png"])


def test_several_seeds_print_a_run_each_and_compare_as_one(home, flat):
    options = flags(QUICK | {"tree": home / "tree.yaml"})
    printed = cli("train", "flat", *options, "--seed=0,1,2", "-o", "runs").stdout
    runs = [Path(line) for line in printed.splitlines()]
    assert runs == [Path(f"runs/seed-{seed}") for seed in range(3)]
    assert [Run.open(run).recipe.seed for run in runs] == [0, 1, 2]
    assert same_weights(runs[0], flat) and not same_weights(runs[0], runs[1])
    (row,) = hiertool.compare(runs, plot="curves.svg")
    assert row["seeds"] == 3 and "from the lowest seed to the highest" in Path("curves.svg").read_text()


@pytest.mark.parametrize("seed", ["0,one", "0,", "0,-1"])
def test_a_bad_seed_is_refused_before_any_is_trained(home, seed):
    with pytest.raises(InputError, match="seed"):
        hiertool.train_flat(tree=home / "tree.yaml", seed=seed, out="runs", **QUICK)
    assert not Path("runs").exists()


def test_tensorboard_gets_the_runs_curves(home):
    run = Run.open(hiertool.train_bcnn(tree=home / "tree.yaml", tensorboard=True, **QUICK))
    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("loss")] == [1, 2, 3, 4]
    assert [event.value for event in board.Scalars("loss")] == pytest.approx([one["loss"] for one in run.history])
    tones = [one["accuracy"]["tone"] for one in run.history]
    assert [event.value for event in board.Scalars("val accuracy/tone")] == pytest.approx(tones)


def test_tensorboard_without_its_extra_is_refused(home, monkeypatch):
    monkeypatch.setattr(jobs, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="needs an extra"):
        hiertool.train_flat(tree=home / "tree.yaml", tensorboard=True, out="run", **QUICK)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "line",
    [
        "eval {bcnn} --baseline {flat} --target-accuracy 0.9",
        "eval {bcnn} --per class",
        "eval {bcnn} --per image",
        "predict {bcnn} {home}/shapes/navy --top 2",
        "compare {flat} {bcnn}",
        "data check --tree {home}/tree.yaml",
        "sweep-threshold --trunk {flat} --groups-only",
        "backbones",
        "backbones layers base-a",
        "presets",
        "cache info",
        "export {flat}",
    ],
)
def test_markdown_is_whole_tables_and_nothing_else(home, flat, bcnn, line):
    words = [word.format(home=home, flat=flat, bcnn=bcnn) for word in line.split()]
    done = CliRunner().invoke(app, [*words, "--format=markdown"], catch_exceptions=False)
    blocks = [block.splitlines() for block in done.stdout.strip().split("\n\n")]
    tables = [block for block in blocks if not re.fullmatch(r"\*\*.*\*\*", block[0])]
    assert tables and "<b>" not in done.stdout.replace(r"\<", "")
    for lines in tables:
        assert len(lines) > 2 and re.fullmatch(r"(\| ---:? )+\|", lines[1])
        assert len({len(re.findall(r"(?<!\\)\|", line)) for line in lines}) == 1
