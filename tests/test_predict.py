"""`predict` and `export`, for every method."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import MARKUP, QUICK, read_json
from PIL import Image

import hiertool
from hiertool import InputError
from hiertool.runs import Run
from hiertool.scoring.answers import Question

EXAMPLES = Path(__file__).parent.parent / "examples"


def held_out(run, split="test"):
    return Run.open(run).images.part(split).paths


def test_predict_and_eval_agree_image_by_image(run):
    scored = hiertool.eval(run, per="image", target_accuracy=0.95)["rows"]
    rows = hiertool.predict(run, [row["file"] for row in scored], target_accuracy=0.95)
    assert [" > ".join(row["path"]) for row in rows] == [row["predicted"] for row in scored]
    assert [" > ".join(row["answer"]) or "unknown" for row in rows] == [row["answer"] for row in scored]
    assert [row["probabilities"][-1] for row in rows] == pytest.approx([row["probability"] for row in scored], abs=1e-5)
    assert all(row["probabilities"] == sorted(row["probabilities"], reverse=True) for row in rows)


@pytest.mark.parametrize("flip", [True, False])
def test_a_small_image_and_its_mirror_image_get_one_answer_if_training_flipped(flip, home):
    run = hiertool.train_bcnn(tree=home / "tree.yaml", flip=flip, precision="fp32", **QUICK | {"epochs": 1})
    model, image = hiertool.load(run, precision="fp32"), np.array(Image.open(held_out(run)[0]))
    image[:, :3] = 0
    for options in ({}, {"level": "tone", "early_exit": True}):
        left, right = (row["probabilities"] for row in model.predict([image, image[:, ::-1]], **options))
        assert (left == pytest.approx(right, abs=1e-5)) == flip
    saved = Run.open(run).validation().shares.max(1)
    assert [row["probabilities"][-1] for row in model.predict(held_out(run, "val"))] == pytest.approx(saved, abs=1e-4)


def test_backing_off_reaches_the_target_on_validation(run):
    result = hiertool.eval(run, split="val", target_accuracy=0.98, unseen=0, min_confidence=0)
    assert result["accuracy"] < 0.96 <= result["back_off"]["accuracy"]
    assert result["back_off"]["unknown"] < result["back_off"]["leaf_or_nothing_unknown"]


def test_paths_pillow_images_and_arrays_give_one_answer(bcnn):
    path, model = held_out(bcnn)[0], hiertool.load(bcnn)
    array = np.asarray(Image.open(path))
    rows = [
        model.predict(source)[0] for source in (path, Path(path), Image.open(path), array, array / 255, array[None])
    ]
    assert len({json.dumps(row | {"file": None}) for row in rows}) == 1
    assert "uint8" in model.predict(array.astype(np.int64))[0]["error"]


def test_level_top_only_and_rank(bcnn):
    model, paths = hiertool.load(bcnn), held_out(bcnn)
    for row in model.predict(paths, level="tone", top=5, unseen=0, min_confidence=0):
        assert row["answer"] == row["path"][:1] and row["confidence"] == row["probabilities"][0]
        assert len(row["top"]) == 3 and sum(entry["probability"] for entry in row["top"]) == pytest.approx(1, abs=1e-4)
    for row in model.predict(paths, only="blue", top=5, target_accuracy=0.9, unseen=0):
        assert row["answer"][:2] == [MARKUP, "blue"] and row["probabilities"][1] == 1
        assert {entry["path"][-1] for entry in row["top"]} == {"navy", "azure"}
    for row in model.predict(paths, rank="distance", top=2):
        assert row["top"][0]["path"] == row["path"]


def test_early_exit_gives_the_heads_own_answer(bcnn):
    run = Run.open(bcnn)
    rows = hiertool.predict(bcnn, held_out(bcnn), level="tone", early_exit=True)
    truth = [list(run.tree.paths[node][:1]) for node in run.images.part("test").labels]
    assert (
        np.mean([row["path"] == path for row, path in zip(rows, truth)])
        == hiertool.eval(bcnn)["levels"][0]["head_accuracy"]
    )
    assert all(
        len(row["answer"]) <= 2
        for row in hiertool.predict(bcnn, held_out(bcnn), level="hue", early_exit=True, target_accuracy=0.9)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_accuracy": 0.999}, "at least 999"),
        ({"target_accuracy": 95}, "between 0 and 1"),
        ({"level": "genus"}, "tone, hue, shade"),
        ({"level": "tone", "early_exit": True}, "B-CNN"),
        ({"only": "bleu"}, "Nearest: blue"),
        ({"top": 0}, "at least 1"),
        ({"rank": "best"}, "probability, distance"),
    ],
)
def test_a_bad_question_is_refused(flat, options, message):
    with pytest.raises(InputError, match=message):
        hiertool.predict(flat, [], **options)


def test_rows_stream_from_an_endless_source(flat):
    endless = itertools.repeat(np.zeros((4, 4), np.uint8))
    rows = hiertool.load(flat).stream(endless, Question())
    assert next(rows)["path"]


def test_onnx_agrees_with_predict_and_the_example_needs_no_torch(run):
    assert hiertool.export(run, "model.onnx")["max_difference"] < 1e-3
    assert sys.prefix.encode() not in Path("model.onnx").read_bytes()
    paths = held_out(run)
    script = "import runpy, sys; sys.modules['torch'] = None; del sys.argv[0]; "
    script += "runpy.run_path(sys.argv[0], run_name='__main__')"
    lines = subprocess.check_output(
        [sys.executable, "-c", script, EXAMPLES / "onnx_predict.py", "model.onnx", *paths, "--target-accuracy=0.95"],
        text=True,
    ).splitlines()
    expected = hiertool.predict(run, paths, precision="fp32", target_accuracy=0.95)
    assert len(lines) == len(paths)
    for row, theirs in zip(expected, map(json.loads, lines)):
        assert (theirs["path"], theirs["answer"]) == (row["path"], row["answer"])
        assert theirs["probabilities"] == pytest.approx(row["probabilities"], abs=1e-3)


def test_a_newer_or_damaged_run_is_refused(flat):
    copy = Path(shutil.copytree(flat, "copy"))
    (copy / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        hiertool.predict(copy, np.zeros((4, 4), np.uint8))
    (copy / "run.json").write_text(json.dumps(read_json(flat / "run.json") | {"format_version": 3}))
    with pytest.raises(InputError, match="newer hiertool"):
        hiertool.load(copy)
