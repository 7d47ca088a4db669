"""Training beside Keras, plain PyTorch and a timm loop, on the same images."""

import json
from pathlib import Path

import numpy as np
from harness import accuracy, hiertool, peer, row, show, steady_rate
from PIL import Image

from hiertool.runs import Run


def _peer_row(name, timing):
    return row(name, timing, **timing.result)


def bcnn_b(options):
    """The paper's recipe: all 60 epochs on a GPU, and a short trial on a CPU."""
    epochs, limit = (60, 50_000) if options.gpu else (2, 10_240)
    rows = []
    for name in ("cold", "warm")[: 1 + bool(options.gpu)]:
        timing = hiertool(
            "train", "bcnn", "--config=paper-cifar10-b.yaml", f"--epochs={epochs}", f"--limit={limit}", "-o", name
        )
        rows.append(
            row(f"hiertool, {name} cache", timing, **{"images/s": steady_rate(name), "accuracy": accuracy(name)})
        )
    run, arrays = Run.open("cold"), {}
    for split in ("train", "test"):  # the peers get decoded arrays, as from their own data set classes
        images = run.images.part(split)
        arrays[f"x_{split}"] = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in images.paths])
        arrays[f"y_{split}"] = run.tree.column_ranges(images.labels)[:, :, 0]
    np.savez("cifar.npz", **arrays)
    rows.append(_peer_row("PyTorch, DataLoader, fp32", peer("plain_bcnn.py", "cifar.npz", epochs)))
    for policy in ("float32", "mixed_bfloat16") if options.keras_python else ():
        rows.append(
            _peer_row(
                f"Keras fit, {policy}", peer("keras_bcnn.py", "cifar.npz", epochs, policy, python=options.keras_python)
            )
        )
    show(f"B-CNN B on {limit:,} CIFAR-10 images, {epochs} epochs, batch 128", rows)


def fine_tuning(options):
    """On a GPU both train for 10 epochs. On a CPU each goes its own best way to 94%, scoring included."""
    ours = hiertool(
        "train",
        "flat",
        "--data=caltech101",
        "--backbone=resnet18",
        "-o",
        "run",
        "--epochs=10" if options.gpu else "--train-stages=0",
    )
    scoring = hiertool("eval", "run")
    ours.seconds += scoring.seconds
    figures = {"accuracy": json.loads(scoring.output)["accuracy"]} | (
        {"images/s": steady_rate("run")} if options.gpu else {}
    )
    images = Run.open("run").images
    Path("split.json").write_text(
        json.dumps({s: [images.part(s).paths, (images.part(s).labels - 1).tolist()] for s in ("train", "test")})
    )
    theirs = peer("timm_loop.py", "split.json", *((10, 1.0) if options.gpu else (3, 0.94)))
    show(
        "ResNet-18 on Caltech-101", [row("hiertool, cold cache", ours, **figures), _peer_row("timm loop, bf16", theirs)]
    )
