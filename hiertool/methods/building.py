"""Building a network: new, from a run's files, or carried over from an earlier run."""

from collections.abc import Sequence

import numpy as np
import torch

from hiertool.backbones import Backbone, Request, registry, stages
from hiertool.errors import InputError
from hiertool.methods.network import Head, Network, load_weights
from hiertool.runs import Preprocessing, Run
from hiertool.runs.folder import WEIGHTS
from hiertool.tree import Tree
from hiertool.tree.labels import match_nodes
from hiertool.tree.tree import ROOT


def head_levels(tree: Tree, method: str) -> list[int]:
    """The levels that have a head."""
    return list(range(tree.depth)) if method == "bcnn" else [tree.depth - 1]


def _taps(layout: list[stages.Stage], backbone: Backbone, layers: Sequence[str], count: int) -> list[int]:
    if not layers:
        return stages.default_taps(layout, backbone, count)
    taps = [stages.find(layout, layer) for layer in layers]
    if len(taps) != count:
        raise InputError(f"The tree has {count} coarse levels, so it takes {count} --branch options, not {len(taps)}.")
    if taps != sorted(taps):
        raise InputError(
            f"--branch goes coarse to fine, so shallow to deep, but got {', '.join(layers)}. Reorder them."
        )
    return taps


def new_network(
    name: str, request: Request, tree: Tree, method: str, heads: str | None, layers: Sequence[str] = ()
) -> Network:
    backbone = registry.find(name)
    layout = stages.build(name, backbone, request)
    levels = head_levels(tree, method)
    taps = [*_taps(layout, backbone, layers, len(levels) - 1), len(layout) - 1]
    # Widths are counted back from the fine head; extra coarse heads repeat the narrowest.
    widths = [backbone.dense_widths[max(index, -len(backbone.dense_widths))] for index in range(-len(levels), 0)]
    made = [
        Head(layout[tap].shape, len(tree.level_nodes(level)), hidden if heads == "dense" else None)
        for tap, level, hidden in zip(taps, levels, widths)
    ]
    return Network(layout, made, taps)


def bare_request(preprocessing: Preprocessing) -> Request:
    return Request(preprocessing.size, preprocessing.channels)


def saved_network(run: Run) -> Network:
    """A flat or B-CNN run's network. Nothing is downloaded."""
    manifest, settings = run.manifest, run.manifest.settings
    request = bare_request(manifest.preprocessing)
    with torch.random.fork_rng(devices=[]):
        network = new_network(
            settings["backbone"], request, run.tree, manifest.method, settings["heads"], manifest.taps
        )
    load_weights(network, run.arrays(WEIGHTS))
    return network.eval()


@torch.no_grad()
def carry_over(network: Network, tree: Tree, method: str, earlier: Run) -> int:
    """Copy an earlier run's stages, and its head rows for the nodes that remain. Return how many leaves were known."""
    old, matches = saved_network(earlier), match_nodes(tree, earlier.tree)
    network.stages.load_state_dict(old.stages.state_dict())
    old_levels = head_levels(earlier.tree, earlier.manifest.method)
    known = 0
    # Heads pair up from the fine end, and carry over if they read the same features in the same way.
    for place, level, old_level in zip(
        range(-1, -tree.depth - 1, -1), head_levels(tree, method)[::-1], old_levels[::-1]
    ):
        head, old_head = network.head(place), old.head(place)
        if network.head_inputs[place] != old.head_inputs[place]:
            continue
        head.hidden.load_state_dict(old_head.hidden.state_dict())
        nodes = matches[tree.level_nodes(level)]
        start, stop = earlier.tree.column_ranges(nodes)[:, old_level].T
        rows = np.flatnonzero((nodes != ROOT) & (stop - start == 1))
        for new_values, old_values in zip(head.classifier.parameters(), old_head.classifier.parameters()):
            new_values[rows] = old_values[start[rows]]
        known = known or len(rows)
    return known
