"""The three sets with a tree that the accuracy benchmarks share. They are read from $HIERTOOL_DATA."""

import argparse
import csv
from pathlib import Path

from hiertool.data.named import data_folder
from hiertool.data.sources import read_source
from hiertool.tree.labels import join_path
from hiertool.tree.read import read_tree


def parser(description, draws=None):
    """Runs are kept in the folder, so that a stopped benchmark goes on."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("folder", type=Path)
    options.add_argument("--plankton-tree", help="a tree file of plankton's classes")
    options.add_argument("--sets", default="grocery,cifar100,plankton")
    if draws:
        options.add_argument("--draws", type=int, default=draws)
    return options


def each_set(options):
    """Its name, its tree, and its images labelled with that tree's nodes."""
    options.folder.mkdir(exist_ok=True)
    name_to_tree = {"grocery": None, "cifar100": "cifar100.yaml", "plankton": options.plankton_tree}
    for name in options.sets.split(","):
        tree = name_to_tree[name] and read_tree(name_to_tree[name])
        source = read_source(data_folder() / name, tree)
        tree = tree or source.own_tree()
        yield name, tree, source.labelled(tree)


def write_manifest(path, paths, labels, splits):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label", "split"), *zip(paths, labels, splits)])
    return path


def write_table(path, images):
    return write_manifest(path, images.paths, [join_path(images.label_paths[n]) for n in images.labels], images.splits)


def trained(train, run, **options):
    return train(resume=run) if run.exists() else train(out=run, **options)
