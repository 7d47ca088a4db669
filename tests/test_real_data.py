"""Accuracy on the real data sets, with pretrained weights. Slow: `make test-real`."""

import pytest

import hiertool
from hiertool.data.named import data_folder
from hiertool.runs import Run

pytestmark = pytest.mark.real_data


def test_bcnn_a_on_mnist():
    assert hiertool.eval(hiertool.train_bcnn(config="paper-mnist-a.yaml"))["accuracy"] >= 0.992


def test_resnet18_on_caltech101():
    run = hiertool.train_flat(data="caltech101", backbone="resnet18")
    result = hiertool.eval(run)
    assert (len(Run.open(run).images), result["images"]) == (6907 + 1770, 1770)
    assert result["accuracy"] >= 0.94


def test_the_threshold_curve_has_the_papers_shape():
    trunk = hiertool.train_flat(data="caltech101", backbone="resnet18", label_smoothing=0)
    low, high = hiertool.sweep_threshold(trunk=trunk, thresholds=[0.025, 0.6], groups_only=True)
    assert low["groups"] <= 10 and high["groups"] >= 85
    assert "ketch + schooner" in hiertool.tree_build(trunk=trunk, threshold=0.6).tree.names


def test_grocery_needs_no_option():
    """Needs the Grocery Store data set's train, val and test folders in $HIERTOOL_DATA/grocery."""
    result = hiertool.eval(hiertool.train_bcnn(data=data_folder() / "grocery"))
    assert len(result["levels"]) == 3 and result["accuracy"] >= 0.79
