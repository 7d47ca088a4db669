"""Commands at small and large sizes, on generated data."""

import resource
import sys
import time
from pathlib import Path

import numpy as np
from harness import empty_cache, hiertool, show, timed
from PIL import Image


def _paths(leaves):
    """A ragged tree, 2 to 7 deep, with many only children."""
    rng = np.random.default_rng(0)
    return [[*(f"g{n}" for n in rng.integers(0, 6, rng.integers(1, 7))), f"leaf{leaf}"] for leaf in range(leaves)]


def _write_data(name, images, leaves, side):
    rng, paths = np.random.default_rng(0), [" > ".join(path) for path in _paths(leaves)]
    looks = rng.integers(0, 200, (leaves, 4, 4, 3), np.uint8).repeat(side // 4, 1).repeat(side // 4, 2)
    Path(name).mkdir()
    for number in range(images):
        Image.fromarray(looks[number % leaves] + rng.integers(0, 56, (side, side, 3), np.uint8)).save(
            f"{name}/{number}.bmp"
        )
    Path(f"{name}.csv").write_text(
        "path,label\n" + "".join(f"{name}/{n}.bmp,{paths[n % leaves]}\n" for n in range(images))
    )


def light_commands(options):
    Path("big.txt").write_text("".join(" > ".join(path) + "\n" for path in _paths(100_000)))
    commands = ["--help", "train bcnn --help", "presets", "backbones", "cache info", "tree show cifar100.yaml"]
    commands += [
        "tree build --from cifar100.yaml",
        "tree build --from big.txt -o big.yaml --force",
        "tree show big.yaml",
    ]
    rows = [
        {"command": c, "seconds": float(np.median([hiertool(*c.split()).seconds for _ in range(3)]))} for c in commands
    ]
    show("Commands that need no torch (median of 3; big has 100,000 leaves)", rows)


def _calls(data, run):
    """Each command that uses torch or images: its title, words, arguments and options."""
    model = {"backbone": "base-a", "heads": "pooled", "epochs": 1}
    return [
        ("train bcnn", "train bcnn", [], {"data": f"{data}.csv", "out": run, **model}),
        ("eval", "eval", [run], {}),
        ("predict, all", "predict", [run, data], {}),
        ("predict, one", "predict", [run, f"{data}/0.bmp"], {}),
        ("report", "report", [run], {}),
        ("export", "export", [run], {}),
        ("data check", "data check", [], {"data": f"{data}.csv"}),
        ("tree build --trunk", "tree build", [], {"trunk": run, "groups": 5}),
        ("train treecnn", "train treecnn", [], {"trunk": run, "epochs": 1, "out": f"{run}-tree"}),
        ("compare", "compare", [[run, f"{run}-tree"]], {}),
    ]


def _from_python(data):
    """In one process, which has already imported torch."""
    import torch  # noqa: F401

    from hiertool import api

    for _, words, arguments, options in _calls(data, f"python-{data}"):
        start = time.perf_counter()
        getattr(api, words.replace(" ", "_"))(*arguments, **options)
        print(time.perf_counter() - start)


def growth(options):
    title_to_row = {}
    for images, leaves in ((10_000, 10), (100_000, 10), (20_000, 500), (20_000, 5000)):
        _write_data(data := f"i{images}l{leaves}", images, leaves, 16)
        empty_cache()
        in_python = map(float, timed(sys.executable, __file__, data).output.split())
        empty_cache()
        for (title, words, arguments, values), seconds in zip(_calls(data, f"shell-{data}"), in_python, strict=True):
            timing = hiertool(*words.split(), *np.ravel(arguments), *(f"--{k}={v}" for k, v in values.items()))
            cell = f"{timing.seconds:.1f} ({seconds:.1f}), {timing.peak_mb / 1000:.1f}"
            title_to_row.setdefault(title, {"command": title})[f"{images:,} images, {leaves:,} leaves"] = cell
    show("Seconds from the shell (from Python), and peak GB; base-a, 16 px, one epoch", list(title_to_row.values()))


def under_a_memory_cap(options):
    """The cap is on the process's own memory (RLIMIT_DATA, Linux). Mapped cache files are the system's to drop."""
    images, side, cap = 3200, 512, 2 * 10**9
    Path("photos").mkdir()
    for number in range(images):
        Image.new("RGB", (96, 96), (number % 2 * 200, number % 251, number // 251)).save(f"photos/{number}.png")
    Path("photos.csv").write_text("path,label\n" + "".join(f"photos/{n}.png,c{n % 2}\n" for n in range(images)))
    train = (
        "train flat --data photos.csv --backbone test_convnext --no-pretrained --epochs 1 --batch-size 4 --no-augment"
    )
    capped = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))}
    timing = hiertool(*train.split(), f"--image-size={side}", "--device=cpu", **capped)
    decoded = sum(file.stat().st_size for file in Path().glob("*/pixels-*/*"))
    show(
        "Training on more data than memory",
        [{"decoded GB": decoded / 1e9, "cap GB": cap / 1e9, "seconds": timing.seconds}],
    )


if __name__ == "__main__":
    _from_python(sys.argv[1])
