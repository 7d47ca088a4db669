"""`train bcnn` at its defaults on the Grocery photos: beside an earlier hiertool, after edits, and beside a rival.

The set is `grocery` in hiertool's data folder: train/, val/ and test/, each with nested class folders.
"""

import json
import random
import shutil
from pathlib import Path

from harness import accuracy, class_folders, empty_cache, hiertool, peer, preparation, row, show
from PIL import Image

EDITS = 20


def _copy(per_class):
    source = class_folders("grocery")
    for folder in sorted({path.parent for path in source.rglob("*.jpg")}):
        target = "photos" / folder.relative_to(source)
        target.mkdir(parents=True, exist_ok=True)
        for path in sorted(folder.glob("*.jpg"))[:per_class]:
            shutil.copy2(path, target)
    count = len(list(Path("photos/train").rglob("*.jpg")))
    return f"{count:,} Grocery photos{' (a sample)' if per_class else ''}"


def _trained(name, run, **options):
    timing = hiertool("train", "bcnn", "--data=photos", "--device=cpu", "-o", run, **options)
    with preparation():
        return row(name, timing, accuracy=accuracy(run, "--device=cpu", **options))


def _edit():
    """Add new photos, which are crops of others, and move as many to another class."""
    rng, paths = random.Random(0), sorted(Path("photos/train").rglob("*.jpg"))
    chosen, folders = rng.sample(paths, 2 * EDITS), sorted({path.parent for path in paths})
    for path in chosen[:EDITS]:
        image = Image.open(path)
        image.crop((image.width // 4, image.height // 4, image.width, image.height)).save(
            path.with_stem(f"new-{path.stem}")
        )
    for path in chosen[EDITS:]:
        path.rename(rng.choice([folder for folder in folders if folder != path.parent]) / path.name)


def cold_and_changed(options):
    title = f"train bcnn on {_copy(options.per_class)}"
    rows = [_trained("hiertool, cold cache", "cold")]
    with preparation():
        rows[0]["accuracy in fp32"] = accuracy("cold", "--device=cpu", "--precision=fp32")
    _edit()
    changed = hiertool("train", "bcnn", "--data=photos", "--device=cpu", "-o", "changed")
    cold = {key: rows[0][key] for key in ("peer", "seconds", "processor seconds", "peak MB")}
    show(f"{title}, after {EDITS} are added and {EDITS} relabelled", [row("hiertool, warm cache", changed), cold])
    if options.released_python:
        shutil.rmtree("photos")
        _copy(options.per_class)
        empty_cache()
        rows.append(_trained("the released hiertool, cold cache", "released", python=options.released_python))
    show(f"{title}, cold cache", rows)


def beside_mt_trainer(options):
    if not options.rival_python:
        print("\nrival: left out, since it needs --rival-python")
        return
    title = f"Time to mt-trainer's accuracy on {_copy(options.per_class)}, with the same timm weights"
    ours = _trained("hiertool, cold cache", "run")

    # It needs every leaf at one depth, so a leaf right under the top level is its own parent.
    paths = sorted(Path("photos").resolve().rglob("*.jpg"))
    parts = [path.relative_to(Path("photos").resolve()).parts[:-1] for path in paths]
    splits = [{"val": "validation"}.get(split, split) for split, *_ in parts]
    leaf_to_label = {
        folders[-1]: [folders[-1], folders[1], folders[0]] for split, *folders in parts if split == "train"
    }
    labels = [leaf_to_label[folders[-1]] for folders in parts]
    Path("index.json").write_text(json.dumps({"path": list(map(str, paths)), "split": splits, "label": labels}))

    timing = peer("mt_trainer.py", "train", "index.json", options.rival_minutes, python=options.rival_python)
    with preparation():
        scored = peer("mt_trainer.py", "score", "index.json", python=options.rival_python).result
    reached = timing.result
    name = f"mt-trainer, stopped after {options.rival_minutes:g} minutes" if reached["stopped"] else "mt-trainer"
    theirs = row(name, timing, **scored, **{"images seen": reached["images"]}) | {"seconds": reached["seconds"]}
    show(title, [ours, theirs])
    if ours["accuracy"] < theirs["accuracy"]:
        print("\nhiertool did not reach that accuracy, so the ratio does not count.")
