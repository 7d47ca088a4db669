"""Drawn figures in classes of unequal size. Their shape tells the classes apart, and two are mirror images."""

import json
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

SIDE = 24
LABEL_TO_COUNT = {
    "lines/level": 110,
    "lines/upright": 45,
    "lines/rising": 80,
    "lines/falling": 60,
    "rounds/disc": 70,
    "rounds/ring": 30,
    "cross": 55,
}


def _mask(name, rng):
    y, x = np.mgrid[:SIDE, :SIDE] - rng.normal(SIDE / 2, 1.5, (2, 1, 1))
    width, radius = rng.uniform(1.5, 3), rng.uniform(6, 9)
    name_to_distance = {
        "level": abs(y),
        "upright": abs(x),
        "rising": abs(x + y) / 1.4,
        "falling": abs(x - y) / 1.4,
        "disc": np.hypot(x, y) - radius + width,
        "ring": abs(np.hypot(x, y) - radius) * 1.5,
        "cross": np.minimum(abs(x), abs(y)),
    }
    return name_to_distance[name] < width


def figure(name, rng):
    paper, ink = rng.uniform(20, 70, 3), rng.uniform(170, 240, 3)
    pixels = np.where(_mask(name, rng)[..., None], ink, paper) + rng.normal(0, 20, (SIDE, SIDE, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_figures(folder, label_to_count=LABEL_TO_COUNT, seed=0):
    rng = np.random.default_rng(seed)
    for label, count in label_to_count.items():
        Path(folder, label).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            figure(label.rpartition("/")[2], rng).save(Path(folder, label, f"{seed}-{number:03}.png"))
    return Path(folder)


def write_transformer(folder, side=96):
    """A small ViT with random weights, which stands in for a pretrained one. Gives its name as a backbone."""
    Path(folder).mkdir(parents=True)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = timm.create_model("test_vit", depth=3, img_size=side, num_classes=3)
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1 and "patch_embed" not in name:  # large enough that each patch's place counts
                torch.nn.init.normal_(parameter, std=0.5 if "pos_embed" in name else 0.1)
    save_file(model.state_dict(), Path(folder, "model.safetensors"))
    inputs = {"input_size": [3, side, side], "fixed_input_size": True, "mean": [0.5] * 3, "std": [0.5] * 3}
    config = {"architecture": "test_vit", "num_classes": 3, "model_args": {"depth": 3}}
    Path(folder, "config.json").write_text(json.dumps(config | {"pretrained_cfg": inputs | {"classifier": "head"}}))
    return f"local-dir:{folder}"
