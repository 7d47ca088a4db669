"""A sweep beside training every threshold's branches afresh, and Tree-CNN's inference beside its trunk's."""

import json
import sys
import time
from collections import Counter
from pathlib import Path

from harness import empty_cache, hiertool, row, show, timed

SAMPLED_IMAGES = 256


def slow_seconds(trunk_path, thresholds):
    """Estimate the slow way: the same branches and steps, with each batch of images sent through the whole network.

    A few steps are timed at each branch depth, and multiplied up. Decoding and scoring are not charged to it.
    """
    import numpy as np

    from hiertool.config.settings import BranchSettings
    from hiertool.data.store import Decoded
    from hiertool.data.transform import Normalise
    from hiertool.engine.device import choose
    from hiertool.engine.feed import Feed
    from hiertool.engine.fit import Plan, fit, steps_per_epoch
    from hiertool.engine.step import Optimiser
    from hiertool.methods import treecnn
    from hiertool.methods.branches import new_branch
    from hiertool.methods.loss import Task
    from hiertool.runs import Run
    from hiertool.tree.learn import Dendrogram
    from hiertool.workflows.trunks import trunk_similarity

    trunk, settings = Run.open(trunk_path), BranchSettings()
    similarity, device, train = trunk_similarity(trunk, "rescaled"), choose(settings), trunk.images.part("train")
    trainer = treecnn.BranchTrainer(trunk, train, similarity, settings, device)
    dendrogram = Dendrogram(similarity, "single")
    counts, kind_to_steps = np.bincount(trunk.tree.first_leaf[train.nodes]), Counter()
    for group in (group for threshold in thresholds for group in dendrogram.groups_at(threshold) if len(group) > 1):
        images = int(counts[list(group)].sum())
        size = treecnn.default_batch_size(images)
        kind_to_steps[trainer.start_of(group), size] += treecnn.default_epochs(images) * steps_per_epoch(images, size)

    pixels = Decoded.of(train[np.arange(SAMPLED_IMAGES)], trainer.preprocessing).pixels
    allowed, total = np.tile([0, 1], (len(pixels), 1, 1)), 0.0
    for (start, size), steps in kind_to_steps.items():
        whole = new_branch(trainer.network, (0, 1), 0)
        whole.stages[:start].requires_grad_(False)
        task = Task(
            whole, allowed, smoothing=0, balance=0, transform=Normalise(trainer.preprocessing), fixed_norms=True
        )
        plan = Plan(2, size, 0, Optimiser("adamw", 0), lambda _: [1e-5, 1.0])
        total += steps * size / fit(task, Feed([pixels, allowed], device), plan)[-1]["images_per_second"]
    return total


def sweep_and_inference(options):
    hiertool("train", "flat", "--data=caltech101", "--backbone=resnet18", "--label-smoothing=0", "-o", "trunk")
    empty_cache()
    sweep = hiertool("sweep-threshold", "--trunk=trunk", "--format=json")
    thresholds = [line["threshold"] for line in json.loads(sweep.output)]
    slow = float(timed(sys.executable, Path(__file__), "trunk", *thresholds).output)
    slow_row = {"peer": "afresh at each threshold (estimated from a sample of steps)", "seconds": slow}
    show(f"A sweep of {len(thresholds)} thresholds on Caltech-101", [row("hiertool, cold cache", sweep), slow_row])

    import hiertool as library
    from hiertool.runs import Run

    paths, rows = Run.open("trunk").images.part("test").paths, []
    middle = len(thresholds) // 2
    for name, threshold in (("trunk", None), ("one group", thresholds[0]), ("many groups", thresholds[middle])):
        if threshold is not None:
            hiertool("train", "treecnn", "--trunk=trunk", f"--threshold={threshold}", "--keep-all-branches", "-o", name)
        model = library.load(name)
        model.predict(paths[:64])
        start = time.perf_counter()
        model.predict(paths)
        rows.append(
            {"model": name, "branches": len(model.run.manifest.branches), "seconds": time.perf_counter() - start}
        )
        rows[-1]["cost"] = f"{rows[-1]['seconds'] / rows[0]['seconds']:.2f}x"
    show(f"Predicting {len(paths):,} images, every branch kept", rows)


if __name__ == "__main__":
    print(slow_seconds(sys.argv[1], map(float, sys.argv[2:])))
