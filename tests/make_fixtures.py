"""Write a small run of each method in the current format, with its predictions: python tests/make_fixtures.py

Run it once, when the format's version is raised. A released version's fixtures never change.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

from helpers import QUICK, TREE_YAML, write_images
from safetensors.torch import save_file

import hiertool
from hiertool.backbones import Request, registry
from hiertool.runs import Run
from hiertool.runs.folder import SPLIT
from hiertool.runs.manifest import FORMAT_VERSION

FIXTURES = Path(__file__).resolve().parent / "fixtures"


def train():
    """The B-CNN is frozen, so that it has folds and a means head."""
    write_images("shapes", 20, size=12)
    Path("tree.yaml").write_text(TREE_YAML, encoding="utf-8")
    options = QUICK | {"tree": "tree.yaml", "precision": "fp32", "epochs": 6}
    hiertool.train_flat(out="flat", **options)
    save_file(registry.find("base-a").build(Request(16)).state_dict(), "start.safetensors")
    hiertool.train_bcnn(out="bcnn", weights="start.safetensors", train_stages=0, **options | {"epochs": 30})
    hiertool.train_treecnn(trunk="flat", out="treecnn", keep_all_branches=True, epochs=2, precision="fp32")


def drop_paths(folder):
    for file in folder.rglob("run.json"):
        file.write_text(file.read_text().replace(str(Path.cwd()), "/absent"))
        run = Run.open(file.parent)
        run.save_json(SPLIT, run.json(SPLIT) | {"root": "/absent/shapes"})
        run.update()


if __name__ == "__main__":
    target = FIXTURES / f"format-{FORMAT_VERSION}"
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        train()
        predictions = {}
        for method in ("flat", "bcnn", "treecnn"):
            drop_paths(shutil.copytree(method, target / method))
            rows = hiertool.predict(
                target / method, FIXTURES / "format-1/images", precision="fp32", target_accuracy=0.9
            )
            predictions[method] = [row | {"file": Path(row["file"]).name} for row in rows]
    (target / "predictions.json").write_text(json.dumps(predictions, indent=1) + "\n")
