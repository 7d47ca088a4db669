"""Building a network: new, from a run's files, or carried over from an earlier run."""

from collections.abc import Sequence

import numpy as np
import torch

from hiertool.backbones import Backbone, Request, registry, stages
from hiertool.config.recipe import Recipe
from hiertool.config.settings import ALL_STAGES, HeadKind
from hiertool.errors import InputError
from hiertool.model.network import Head, Network, load_weights
from hiertool.runs import Run
from hiertool.runs.folder import FOLD_WEIGHTS, WEIGHTS
from hiertool.tree import Tree
from hiertool.tree.labels import match_nodes
from hiertool.tree.tree import ROOT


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
    name: str, request: Request, tree: Tree, levels: Sequence[int], heads: HeadKind, layers: Sequence[str] = ()
) -> Network:
    """With a head for each of the tree's `levels`, the coarse ones on the `layers` if those are given."""
    backbone = registry.find(name)
    layout = stages.build(name, backbone, request)
    taps = [*_taps(layout, backbone, layers, len(levels) - 1), len(layout) - 1]
    # Widths are counted back from the fine head; extra coarse heads repeat the narrowest.
    widths = [backbone.dense_widths[max(index, -len(backbone.dense_widths))] for index in range(-len(levels), 0)]
    made = [
        Head(layout[tap].shape, len(tree.level_nodes(level)), hidden if heads == "dense" else None)
        for tap, level, hidden in zip(taps, levels, widths)
    ]
    return Network(layout, made, taps)


def first_trained(layout: list[stages.Stage], recipe: Recipe) -> int:
    """The index of the first stage that trains."""
    return 0 if recipe.train_stages == ALL_STAGES else stages.start_of_last(layout, recipe.train_stages)


def saved_network(run: Run) -> Network:
    """The network of a run's trunk. Nothing is downloaded."""
    trunk, recipe = run.trunk, run.recipe
    request = Request(trunk.manifest.preprocessing.size, trunk.manifest.preprocessing.channels)
    with torch.random.fork_rng(devices=[]):
        network = new_network(recipe.backbone, request, trunk.tree, run.head_levels, recipe.heads, trunk.manifest.taps)
    weights = trunk.arrays(WEIGHTS)
    if "means.factor" in weights:
        network.add_means_head(first_trained(network.layout, recipe) - 1)
    load_weights(network, weights)
    return network.eval()


def fold_network(run: Run, whole: Network, fold: int) -> Network:
    """A run's network as it was trained without one fold. It shares the frozen stages of `whole`."""
    part = whole.copied(first_trained(whole.layout, run.recipe))
    load_weights(part, run.arrays(FOLD_WEIGHTS), prefix=f"fold{fold}.")
    return part.after(0).eval()


@torch.no_grad()
def carry_over(network: Network, tree: Tree, levels: Sequence[int], old: Network, earlier: Run) -> int:
    """Copy an earlier run's stages, and its head rows for the nodes that remain. Return how many leaves were known."""
    matches = match_nodes(tree, earlier.tree)
    for stage, old_stage in zip(network.layout[network.start :], old.layout[network.start :]):
        stage.module.load_state_dict(old_stage.module.state_dict())
    known = 0
    # Heads pair up from the fine end, and carry over if they read the same features in the same way.
    for place in range(-1, -min(len(levels), len(old.taps)) - 1, -1):
        if network.wanted[place] != old.wanted[place]:
            continue
        head, old_head = network.head(place), old.head(place)
        head.hidden.load_state_dict(old_head.hidden.state_dict())
        nodes = matches[tree.level_nodes(levels[place])]
        start, stop = earlier.tree.column_ranges(nodes)[:, earlier.head_levels[place]].T
        rows = np.flatnonzero((nodes != ROOT) & (stop - start == 1))
        for new_values, old_values in zip(head.classifier.parameters(), old_head.classifier.parameters()):
            new_values[rows] = old_values[start[rows]]
        if place == -1:
            known = len(rows)
    return known
