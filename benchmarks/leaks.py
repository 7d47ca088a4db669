"""How well carved splits keep bursts and copies on one side, what that costs, and what is decided about mirroring.

OMP_NUM_THREADS=1 python benchmarks/leaks.py [bursts] [copies] [shares] [mirrors]

It needs signs, grocery, plankton, caltech101, cifar10 and cifar100 as image folders under HIERTOOL_DATA.
"""

import io
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import class_folders, hardware, show
from PIL import Image

from hiertool.data.decode import PixelFormat, decode
from hiertool.data.identity import id_of
from hiertool.data.mirrors import mirror_keeps_class
from hiertool.data.near import linked, near_matches
from hiertool.data.sketch import sketch
from hiertool.data.sources import read_source
from hiertool.data.splits import assign

SEEDS = range(5)
PHOTOS = 1500


def unsplit(name):
    """A set's folder of classes: its training part, where it has one."""
    folder = class_folders(name)
    return folder / "train" if (folder / "train").is_dir() else folder


def prepared(folder):
    """The images with their units, and the processor seconds that sketching and the search took."""
    images = read_source(folder).images
    ids, sketches, sketching = [], [], 0.0
    for path in images.paths:
        content = Path(path).read_bytes()
        ids.append(id_of(content))
        start = time.process_time()
        sketches.append(sketch(io.BytesIO(content)))
        sketching += time.process_time() - start
    images, sketches = replace(images, ids=np.array(ids, np.uint64)), np.stack(sketches)
    start = time.process_time()
    images = linked(images, sketches)
    return images, {"sketching, s": sketching, "search, s": time.process_time() - start}


def leaks(images, origins):
    """The share of test images whose origin is in training too, over several seeds."""
    shares = []
    for seed in SEEDS:
        splits = assign(images, 0.1, seed).splits
        shares.append(100 * np.isin(origins[splits == "test"], origins[splits == "train"]).mean())
    return {"leaked, mean %": np.mean(shares), "worst %": max(shares)}


def bursts():
    images, seconds = prepared(unsplit("signs"))
    tracks = np.array([file.rpartition("_")[0] for file in images.files])  # only this check may read a name
    rows = [
        {"links": "found", **leaks(images, tracks), **seconds},
        {"links": "identical files only", **leaks(replace(images, units=images.ids), tracks)},
    ]
    show("Bursts in signs/train", rows)


def write_copy(path, target, rng):
    """Up to a tenth is cropped from each edge; half are also shrunk, by up to half; JPEG quality is 60 to 95."""
    with Image.open(path) as image:
        left, top, right, bottom = rng.uniform(0, 0.1, 4) * (image.size * 2)
        part = image.convert("RGB").crop((left, top, image.width - right, image.height - bottom))
    if min(part.size) > 100 and rng.random() < 0.5:
        scale = rng.uniform(0.5, 1)
        part = part.resize((round(part.width * scale), round(part.height * scale)))
    part.save(target, quality=int(rng.integers(60, 96)))


def copies():
    rows = []
    for name in ("caltech101", "grocery", "cifar100", "plankton"):
        source, rng, name_to_origin = read_source(unsplit(name)).images, np.random.default_rng(1), {}
        source = source[rng.permutation(len(source))[:PHOTOS]]
        with tempfile.TemporaryDirectory() as scratch:
            for origin, (path, label) in enumerate(zip(source.paths, source.labels)):
                folder = Path(scratch, f"class{label}")
                folder.mkdir(exist_ok=True)
                original, copy = (folder / f"{rng.bytes(8).hex()}{suffix}" for suffix in (Path(path).suffix, ".jpeg"))
                original.write_bytes(Path(path).read_bytes())
                write_copy(path, copy, rng)
                name_to_origin |= {original.name: origin, copy.name: origin}
            images, _ = prepared(scratch)
        origins = np.array([name_to_origin[Path(file).name] for file in images.files])
        is_copy = np.array([file.endswith(".jpeg") for file in images.files])
        matched = near_matches(images.signatures[is_copy], images.signatures[~is_copy]) >= 0
        rows.append({"set": name, **leaks(images, origins), "copies known by signature, %": 100 * matched.mean()})
    show(f"{PHOTOS:,} pictures and a cropped copy of each, all under random names", rows)


def shares():
    rows = []
    for name in ("caltech101", "cifar100", "plankton", "grocery"):
        images, seconds = prepared(unsplit(name))
        splits, sizes = assign(images, 0.1, 0).splits, np.unique(images.units, return_counts=True)[1]
        counts = {"images": len(images), "linked": sizes[sizes > 1].sum(), "largest set": sizes.max()}
        carved = {f"{split} %": 100 * (splits == split).mean() for split in ("test", "val")}
        rows.append({"set": name, **counts, **carved, **seconds})
    show("Carved shares, and processor time", rows)


class Pixels:
    """Decodes the rows that are asked for, and keeps count of the time that takes."""

    def __init__(self, images, side):
        self.paths, self.format, self.seconds = images.paths, PixelFormat(side, 3), 0.0
        self.shape = (len(images), side, side, 3)

    def __getitem__(self, rows):
        start = time.process_time()
        pixels = np.stack([decode(self.paths[row], self.format) for row in rows])
        self.seconds += time.process_time() - start
        return pixels


def mirrors():
    name_to_side = {"signs": 32, "cifar10": 32, "cifar100": 32, "plankton": 224, "grocery": 224, "caltech101": 224}
    sets = [(name, unsplit(name), side) for name, side in name_to_side.items()]
    rows = []
    for name, folder, side in [("signs, mandatory", unsplit("signs") / "mandatory", 32), *sets]:
        images = assign(prepared(folder)[0], 0.1, 0).part("train")
        pixels, start = Pixels(images, side), time.process_time()
        keeps_class, evidence = mirror_keeps_class(images, pixels)
        seconds = time.process_time() - start - pixels.seconds
        rows.append({"set": name, "mirrored": keeps_class, "seconds": seconds, "evidence": evidence})
    show("Mirroring", rows)


if __name__ == "__main__":
    hardware()
    for benchmark in (bursts, copies, shares, mirrors):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
