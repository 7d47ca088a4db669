"""What the two B-CNN peers share: the paper's CIFAR-10 schedule, and the report."""

import json

import numpy as np

BATCH_SIZE = 128
WIDTHS = (64, 128, 256, 512)
BLOCK_TO_HEAD = {1: (256, 2), 2: (512, 7), 3: (1024, 10)}  # hidden width and classes


def load(path):
    data = dict(np.load(path))
    mean, std = np.float32(data["x_train"].mean()), np.float32(data["x_train"].std())
    return [((data[f"x_{split}"] - mean) / std, data[f"y_{split}"]) for split in ("train", "test")]


def settings_at(share_done):
    """The learning rate and the loss weights."""
    epoch = 1 + 60 * share_done
    rates = {1: 0.003, 42: 0.0005, 52: 0.0001}
    weights = {1: [0.98, 0.01, 0.01], 10: [0.1, 0.8, 0.1], 20: [0.1, 0.2, 0.7], 30: [0.0, 0.0, 1.0]}
    return [values[max(start for start in values if start <= epoch)] for values in (rates, weights)]


def norm_momentum(images, epochs):
    """In PyTorch's terms. Raised in a short run, as hiertool does, so that accuracies compare."""
    return max(0.01, min(0.5, 10 * BATCH_SIZE / (images * epochs)))


def report(images, epoch_seconds, accuracy):
    print(json.dumps({"images/s": images / np.mean(epoch_seconds[1:]), "accuracy": float(accuracy)}))
