"""A threshold sweep beside an earlier hiertool's, and Tree-CNN's inference beside its trunk's."""

import json
import sys
from pathlib import Path

from harness import caltech_photos, empty_cache, hiertool, preparation, row, show


def _train_trunk(per_class, python=sys.executable):
    """Heads on a frozen `vit-small`. Return the photos, and what to call them."""
    paths = [path for photos in caltech_photos() for path in photos[:per_class]]
    Path("photos.csv").write_text("path,label\n" + "".join(f"{path},{path.parent.name}\n" for path in paths))
    with preparation():
        train = "train flat --data=photos.csv --backbone=vit-small --train-stages=0 --label-smoothing=0 -o trunk"
        hiertool(*train.split(), python=python)
    return paths, f"{len(paths):,} Caltech-101 photos{' (an estimate from a sample)' if per_class else ''}"


def _swept(name, **options):
    empty_cache()
    timing = hiertool("sweep-threshold", "--trunk=trunk", "--format=json", "--device=cpu", **options)
    lines = json.loads(timing.output)
    accuracies = [line["test_accuracy"] for line in lines]
    return row(name, timing, thresholds=len(lines), **{"mean accuracy": sum(accuracies) / len(accuracies)})


def sweep(options):
    """Both sweep one trunk, which the earlier hiertool trains so that both can read it."""
    _, photos = _train_trunk(options.per_class, options.released_python or sys.executable)
    rows = [_swept("hiertool, cold cache")]
    if options.released_python:
        rows.append(_swept("the released hiertool, cold cache", python=options.released_python))
    show(f"A sweep of thresholds on {photos}, vit-small", rows)


def inference(options):
    paths, _ = _train_trunk(options.per_class)
    paths = paths[:: max(1, len(paths) // options.photos)][: options.photos]
    Path("files.txt").write_text("".join(f"{path}\n" for path in paths))
    rows = []
    for name, groups in (("trunk", None), ("one group", 1), ("50 groups", 50)):
        if groups:
            with preparation():
                hiertool("tree", "build", "--trunk=trunk", f"--groups={groups}", "-o", f"{groups}.yaml")
                hiertool(
                    "train", "treecnn", "--trunk=trunk", f"--tree={groups}.yaml", "--keep-all-branches", "-o", name
                )
        empty_cache()
        with open("files.txt") as files:
            seconds = hiertool("predict", name, "-", stdin=files).seconds
        cost = seconds / rows[0]["seconds"] if rows else 1
        branches = json.loads(Path(name, "run.json").read_text()).get("branches", [])
        rows.append({"model": name, "branches": len(branches), "seconds": seconds, "cost": f"{cost:.2f}x"})
    show(f"predict on {len(paths):,} photos, vit-small, every branch kept", rows)
