"""Saved runs of every released format."""

import shutil
from pathlib import Path

import pytest
from helpers import read_json, write_images

import hiertool
from hiertool.runs import Run

FIXTURES = Path(__file__).parent / "fixtures"
IMAGES = FIXTURES / "format-1" / "images"
VERSION_TO_QUESTION = {1: {"unseen": 0, "min_confidence": 0}, 2: {}}  # that its predictions were saved for
METHODS = ["flat", "bcnn", "treecnn"]


@pytest.fixture(params=VERSION_TO_QUESTION)
def version(request):
    return request.param


@pytest.mark.parametrize("method", METHODS)
def test_it_predicts_the_same_with_no_data(version, method):
    folder = FIXTURES / f"format-{version}"
    moved = shutil.copytree(folder / method, "moved")
    assert Run.open(moved).manifest.format_version == version and not Run.open(moved).images.root.exists()
    rows = hiertool.predict(moved, IMAGES, precision="fp32", target_accuracy=0.9, **VERSION_TO_QUESTION[version])
    for row, saved in zip(rows, read_json(folder / "predictions.json")[method], strict=True):
        assert (row["path"], row["answer"]) == (saved["path"], saved["answer"])
        assert row["probabilities"] == pytest.approx(saved["probabilities"], abs=1e-4)
        assert row["familiarity"] == pytest.approx(saved.get("familiarity"), abs=0.011)


@pytest.mark.parametrize("method", METHODS)
def test_it_is_scored_reported_exported_and_trained_on(version, method):
    run, data = FIXTURES / f"format-{version}" / method, write_images("new", 12, size=12, seed=7)
    assert hiertool.eval(run, data=data)["levels"][0]["accuracy"] > 0.8
    assert hiertool.report(run, "report.html", data=data).is_file()
    assert hiertool.export(run, "model.onnx")["max_difference"] < 1e-3
    later = hiertool.train_bcnn(from_run=run, data=data, tree=FIXTURES / "format-1/bcnn/tree.yaml", epochs=1)
    assert hiertool.eval(later)["levels"][0]["accuracy"] > 0.8


@pytest.mark.parametrize("method", ["flat", "bcnn"])
def test_it_serves_as_a_trunk(version, method):
    trunk, data = FIXTURES / f"format-{version}" / method, write_images("new", 12, size=12, seed=7)
    run = hiertool.train_treecnn(trunk=trunk, data=data, epochs=1, keep_all_branches=True)
    assert Run.open(run).manifest.branches and hiertool.eval(run)["levels"][0]["accuracy"] > 0.8
    assert hiertool.tree_build(trunk=trunk, groups=3).tree.n_leaves == 7
