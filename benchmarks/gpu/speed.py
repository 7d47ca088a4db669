"""Images a second after the first epoch, beside the plain loops. On a CPU the sizes are too small to quote."""

import json
import os
import sys
from pathlib import Path

import numpy as np
from harness import PEERS, timed
from PIL import Image

import hiertool
from gpu.common import CLASSES, TREE, Skipped, images

COARSE_CLASSES = [(0, 0), (0, 1), (0, 2), (0, 2), (1, 3), (1, 4), (1, 5), (1, 5), (1, 6), (1, 6)]  # for each leaf


def _files(folder):
    """Their paths, and their leaves."""
    paths = sorted(folder.glob("*/*"))
    return [str(path) for path in paths], [CLASSES.index(path.parent.name) for path in paths]


def _beside(device, run, script, *arguments):
    records = json.loads((run / "metrics.json").read_text())[1:]
    ours = 1 / np.mean([1 / record["images_per_second"] for record in records])
    # The loops take the first GPU that they see.
    environment = os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    try:
        plain = timed(sys.executable, PEERS / script, *arguments, env=environment).result["images/s"]
    except SystemExit as failure:
        raise RuntimeError(str(failure)) from None
    return {"images_per_second": round(ours), "plain_loop": round(plain), "ratio": round(ours / plain, 2)}


def _need_a_peer(device):
    if device not in ("cpu", "cuda", "cuda:0"):
        raise Skipped("The plain loops run only on the first CUDA device, or the CPU.")


def time_bcnn_b(device):
    _need_a_peer(device)
    data, epochs = (images(32, 7, 1), 2) if device == "cpu" else (images(32, 1280, 10), 4)
    options = {"config": "paper-cifar10-b.yaml", "data": data, "epochs": epochs, "device": device, "compile": False}
    run, arrays = hiertool.train_bcnn(out="timed-b", **options), {}
    for split in ("train", "test"):
        paths, leaves = _files(data / split)
        arrays[f"x_{split}"] = np.stack([np.asarray(Image.open(path)) for path in paths])
        arrays[f"y_{split}"] = np.array([(*COARSE_CLASSES[leaf], leaf) for leaf in leaves])
    np.savez("arrays.npz", **arrays)
    return _beside(device, run, "plain_bcnn.py", "arrays.npz", epochs)


def time_resnet18(device):
    _need_a_peer(device)
    size, data = (32, images(32, 7, 1)) if device == "cpu" else (224, images(256, 512, 10, ".jpg"))
    epochs = 2 if device == "cpu" else 3
    options = {"backbone": "resnet18", "pretrained": False, "optimizer": "adamw", "batch_size": 64, "compile": False}
    options |= {"data": data, "tree": TREE, "image_size": size, "epochs": epochs, "device": device}
    run = hiertool.train_flat(out="timed-resnet", **options)
    Path("split.json").write_text(json.dumps({split: _files(data / split) for split in ("train", "test")}))
    changes = {"pretrained": False, "size": size, "bf16": device != "cpu"}
    return _beside(device, run, "timm_loop.py", "split.json", epochs, 2, json.dumps(changes))


SPEEDS = [time_bcnn_b, time_resnet18]
