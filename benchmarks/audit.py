"""The audit against planted wrong labels, its time, the order of review, and the size and speed of the page.

Usage: python benchmarks/audit.py FOLDER [--parts planted,strays,time,order,page] [--cleanlab PYTHON] [--draws 3]
The sets are read from $HIERTOOL_DATA. PYTHON has cleanlab[datalab] installed, and `page` needs Chromium.
Runs are kept in FOLDER, so that a stopped benchmark goes on.
"""

import argparse
import shutil
import time
from functools import cache
from pathlib import Path

import harness
import numpy as np
from answers import write_manifest

import hiertool
from hiertool.commands.review import ordered_cards
from hiertool.config.settings import FlatSettings, Hardware
from hiertool.data import preparing
from hiertool.data.named import data_folder
from hiertool.data.sources import read_source
from hiertool.scoring.answers import Question
from hiertool.training.features import pretrained_embeddings
from hiertool.tree.labels import join_path
from hiertool.tree.read import read_tree

WRONG_SHARE = 0.05
CIFAR_PER_CLASS = 20
CIFAR_POOL = 4500  # the draws come from the training images that this --limit keeps, so that few need encoding
STRAYS = 20
TIMED_IMAGES = 5000
FIRST_LABELS, MORE_LABELS = 3, 200
SCROLL = """async () => {
  const main = document.querySelector("main"), times = [];
  for (let frame = 0; frame < 600; frame++) {
    main.scrollTop += 60;
    times.push(await new Promise(requestAnimationFrame));
  }
  return times;
}"""
FIRST_PICTURES = """() => {
  const images = [...document.querySelectorAll(".card img")];
  return images.length > 0 && images.every((image) => image.complete);
}"""


@cache
def read_set(name):
    tree = read_tree("cifar100.yaml") if name == "cifar100" else None
    source = read_source(data_folder() / name, tree)
    tree = tree or source.own_tree()
    images = source.labelled(tree)
    if name == "cifar100":
        images = preparing.in_splits(preparing.prepared(images, None), FlatSettings(limit=CIFAR_POOL), None)
    return tree, images


def manifest(path, images, tree, labels=None):
    labels = images.labels if labels is None else labels
    return write_manifest(path, images.paths, [join_path(tree.paths[node]) for node in labels], images.splits)


def rows_of_each_class(images, count, rng):
    classes = np.unique(images.labels)
    return np.concatenate([rng.choice(np.flatnonzero(images.labels == node), count, replace=False) for node in classes])


def planted(tree, labels, rng):
    """The labels with 5% made wrong: half of those to a sibling, and half to any other class."""
    leaves, wrong = tree.leaf_to_node, labels.copy()
    node_to_siblings = {
        node: leaves[(tree.parents[leaves] == tree.parents[node]) & (leaves != node)] for node in leaves.tolist()
    }
    count, rows = round(WRONG_SHARE * len(labels)), rng.permutation(len(labels)).tolist()
    to_sibling = [row for row in rows if len(node_to_siblings[labels[row]])][: count // 2]
    for row in to_sibling:
        wrong[row] = rng.choice(node_to_siblings[labels[row]])
    others = rng.permutation(np.setdiff1d(rows, to_sibling))
    for row in others[: count - len(to_sibling)]:
        wrong[row] = rng.choice(leaves[leaves != labels[row]])
    return wrong


def planted_figures(name, draw, options):
    """Among others, the share of the planted labels that is in each tool's worst 5%."""
    rng, (tree, images) = np.random.default_rng(draw), read_set(name)
    images = images.part("train")
    if name == "cifar100":
        images = images[rows_of_each_class(images, CIFAR_PER_CLASS, rng)]
    labels = planted(tree, images.labels, rng)
    is_wrong = labels != images.labels
    path_to_row = {path: row for row, path in enumerate(images.paths)}
    found = hiertool.data_audit(data=manifest(options.folder / "planted.csv", images, tree, labels))
    order = np.array([path_to_row[row["file"]] for row in found])
    doubted = order[[row["finding"] == "doubted" for row in found]]
    figures = {
        "hiertool, worst 5%": is_wrong[order[: is_wrong.sum()]].mean(),
        "hiertool, planted that are doubted": is_wrong[doubted].sum() / is_wrong.sum(),
        "hiertool, doubted that were planted": is_wrong[doubted].mean(),
    }
    if options.cleanlab:
        features = pretrained_embeddings(preparing.prepared(images, None, link=False), None, Hardware())
        saved = options.folder / f"{name}-{draw}.npz"
        np.savez(saved, features=features, labels=tree.first_leaf[labels])
        for way, scores in harness.peer("cleanlab_audit.py", saved, python=options.cleanlab).result.items():
            figures[f"cleanlab, {way}"] = is_wrong[np.argsort(scores, kind="stable")[: is_wrong.sum()]].mean()
    return figures


def stray_figures(draw, folder):
    """Caltech-101 pictures are put among Grocery's, under labels drawn at random."""
    rng, (tree, images) = np.random.default_rng(draw), read_set("grocery")
    strays = rng.choice(read_source("caltech101").images.paths, STRAYS, replace=False).tolist()
    labels = [join_path(tree.paths[node]) for node in rng.choice(tree.leaf_to_node, STRAYS)]
    data = [
        manifest(folder / "clean.csv", images.part("train"), tree),
        write_manifest(folder / "strays.csv", strays, labels, ["train"] * STRAYS),
    ]
    found = hiertool.data_audit(data=data)
    is_stray, findings = np.isin([row["file"] for row in found], strays), np.array([row["finding"] for row in found])
    return {
        "strays called unusual": (findings[is_stray] == "unusual").mean(),
        "strays called unusual or doubted": np.isin(findings[is_stray], ["unusual", "doubted"]).mean(),
        "others called unusual": (findings[~is_stray] == "unusual").mean(),
    }


def trained(folder, **settings):
    return folder if folder.exists() else hiertool.train_bcnn(out=folder, **settings)


def first_run(draw, folder):
    """A run on a few labels a class, its manifest, and the other training images, which stand for a dump."""
    tree, images = read_set("grocery")
    train = images.part("train")
    rows = rows_of_each_class(train, FIRST_LABELS, np.random.default_rng(draw))
    start = manifest(folder / f"first-{draw}.csv", train[rows], tree)
    test = manifest(folder / "held-out.csv", images.part("test"), tree)
    run = trained(folder / f"first-{draw}", data=[start, test], seed=draw)
    return run, [start, test], tree, train[np.setdiff1d(np.arange(len(train)), rows)]


def order_figures(draw, folder):
    """Test accuracy before and after more labels. A card counts as one label, whatever frames it stands for."""
    run, data, tree, dump = first_run(draw, folder)
    path_to_row = {path: row for row, path in enumerate(dump.paths)}
    cards, _ = ordered_cards(hiertool.load(run), dump.paths, Question())
    way_to_rows = {
        "random": np.random.default_rng([draw, 1]).permutation(len(dump)),
        "review": np.array([path_to_row[card.files[0]] for card in cards]),
    }
    figures = {"start": hiertool.eval(run)["accuracy"]}
    for way, rows in way_to_rows.items():
        more = manifest(folder / f"{way}-{draw}.csv", dump[rows[:MORE_LABELS]], tree)
        again = trained(folder / f"{way}-{draw}", from_run=run, data=[*data, more], seed=draw)
        figures[way] = hiertool.eval(again)["accuracy"]
    return figures


def print_draws(title, rows):
    print(f"\n| {title} | Mean | Each draw |\n|---|---|---|")
    for key in rows[0]:
        values = [100 * row[key] for row in rows]
        print(f"| {key} | {np.mean(values):.1f} | {', '.join(f'{value:.1f}' for value in values)} |", flush=True)


def time_audit(folder):
    tree, images = read_set("grocery")
    rows = np.random.default_rng(0).permutation(len(images))[:TIMED_IMAGES]
    data = manifest(folder / "timed.csv", images[rows], tree)
    harness.hiertool("data", "audit", "--data", data)  # fills the cache
    timing = harness.hiertool("data", "audit", "--data", data)
    print(f"\nAudit of {TIMED_IMAGES:,} images: {timing.seconds:.1f} s, {timing.processor_seconds:.1f} processor s")


def time_page(folder):
    from playwright.sync_api import sync_playwright

    run, _, _, dump = first_run(0, folder)
    file = hiertool.review(run, dump.paths, folder / "review.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        start = time.perf_counter()
        page.goto(file.resolve().as_uri())
        page.wait_for_function(FIRST_PICTURES)
        seconds, cards = time.perf_counter() - start, page.locator(".card").count()
        median, slow = np.quantile(np.diff(page.evaluate(SCROLL)), [0.5, 0.95])
    print(f"\nA page of {cards:,} pictures: {file.stat().st_size / 1e6:.1f} MB, open in {seconds:.2f} s")
    print(f"Scrolling: a frame takes {median:.1f} ms at the median, and {slow:.1f} ms at the 95th percentile")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", default="planted,strays,time,order,page")
    parser.add_argument("--sets", default="grocery,cifar100", help="for `planted`")
    parser.add_argument("--cleanlab", metavar="PYTHON")
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    parts, draws = options.parts.split(","), range(options.draws)
    if "planted" in parts:
        for name in options.sets.split(","):
            print_draws(name, [planted_figures(name, draw, options) for draw in draws])
    if "strays" in parts:
        print_draws("Strays", [stray_figures(draw, options.folder) for draw in draws])
    if "time" in parts:
        time_audit(options.folder)
    if "order" in parts:
        print_draws("Test accuracy", [order_figures(draw, options.folder) for draw in draws])
    if "page" in parts:
        time_page(options.folder)


if __name__ == "__main__":
    main()
