"""Every test runs offline, in its own folder, with a cache and a data folder apart from the user's."""

import os

import pytest
import torch
from figures import write_figures, write_transformer
from helpers import QUICK, TREE_YAML, write_images

import hiertool


@pytest.fixture(scope="session", autouse=True)
def _sandbox(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIERTOOL_CACHE", str(tmp_path_factory.mktemp("cache")))
        if request.config.getoption("markexpr") != "real_data":
            patch.setenv("HIERTOOL_DATA", str(tmp_path_factory.mktemp("data")))
            patch.setenv("HF_HUB_OFFLINE", "1")
        if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
            patch.setenv("OMP_NUM_THREADS", "1")
            torch.set_num_threads(1)
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def home(tmp_path_factory, _sandbox):
    """Flat class folders in `shapes/`, and their ragged tree in `tree.yaml`."""
    folder = tmp_path_factory.mktemp("home")
    write_images(folder / "shapes", count=50)
    (folder / "tree.yaml").write_text(TREE_YAML, encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def flat(home):
    return hiertool.train_flat(tree=home / "tree.yaml", out=home / "flat", **QUICK)


@pytest.fixture(scope="session")
def bcnn(home):
    return hiertool.train_bcnn(tree=home / "tree.yaml", out=home / "bcnn", **QUICK)


@pytest.fixture(scope="session")
def treecnn(home, flat):
    tree = hiertool.tree_build(trunk=flat, groups=3)
    return hiertool.train_treecnn(
        trunk=flat, tree=tree, out=home / "treecnn", keep_all_branches=True, epochs=2, alpha=1
    )


@pytest.fixture(params=["flat", "bcnn", "treecnn"])
def run(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def figures(home):
    return write_figures(home / "figures")


@pytest.fixture(scope="session")
def transformer(home):
    return write_transformer(home / "transformer")
