"""The model of a run, or of a network that is still in training."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING

import numpy as np

from hiertool.backbones import Backbone, registry
from hiertool.config.recipe import Recipe
from hiertool.config.settings import Hardware
from hiertool.model.model import Model
from hiertool.runs import Run
from hiertool.runs.folder import FAMILIARITY
from hiertool.scoring.calibration import Calibration, head_columns
from hiertool.scoring.familiarity import Familiarity
from hiertool.tree import Tree

if TYPE_CHECKING:
    from hiertool.model.network import Network
    from hiertool.model.top import Design, Refinement

DESIGN_VERSION = 2  # raise it when the same run would come to give other outputs


def is_frozen(recipe: Recipe) -> bool:
    """Whether the encoder is the stages that did not train. If more than the last did, it is all of them."""
    return recipe.train_stages in (0, 1)


def split_design(design: "Design", start: int, backbone: Backbone) -> "Design":
    """With only the stages before `start` in the encoder.

    That also gives what the backbone's usual coarse heads and a means head read, so that one pass over the images
    serves every method.
    """
    from hiertool.backbones import stages
    from hiertool.model.chain import Output

    taps = [stages.find(design.network.layout, layer) for layer in backbone.taps]
    spare = [Output(tap, "pooled") for tap in taps if tap < start]
    return replace(design, start=start, spare=[*spare, Output(start - 1, "summary")] if start else [])


def design_of(
    network: "Network", recipe: Recipe, tree: Tree, levels: Sequence[int], weights: Sequence[float]
) -> "Design":
    from hiertool.model.building import first_trained
    from hiertool.model.top import Design

    design = Design(network, len(network.layout), range(len(levels)), head_columns(tree, levels).tolist(), weights)
    start = first_trained(network.layout, recipe)
    return split_design(design, start, registry.find(recipe.backbone)) if start and is_frozen(recipe) else design


def _saved_familiarity(trunk: Run, level: int) -> Familiarity | None:
    arrays = trunk.arrays(FAMILIARITY) if trunk.has(FAMILIARITY) else {}
    if f"head{level}.marks" not in arrays:
        return None
    return Familiarity(*(arrays[f"head{level}.{field.name}"].astype(np.float32) for field in fields(Familiarity)))


def open_model(
    run: Run,
    hardware: Hardware,
    *,
    exit_level: int | None = None,
    refine: "Callable[[Network], Refinement] | None" = None,
) -> Model:
    """With an `exit_level`, that coarse head alone, with only the stages under it."""
    trunk = run.trunk

    def build() -> "Design":
        from hiertool.model.building import saved_network

        network, levels = saved_network(run), run.head_levels
        calibration = trunk.manifest.calibration or Calibration.none(len(levels))
        design = design_of(network, run.recipe, trunk.tree, levels, calibration.weights)
        if exit_level is None:
            return replace(
                design, familiarity=_saved_familiarity(trunk, levels[-1]), refinement=refine and refine(network)
            )
        return replace(
            design,
            heads=[exit_level],
            columns=[range(len(trunk.tree.level_nodes(exit_level)))],
            weights=[calibration.scales[exit_level]],
            familiarity=_saved_familiarity(trunk, exit_level),
            spare=(),
        )

    return Model(
        build,
        trunk.manifest.preprocessing,
        hardware,
        is_frozen=is_frozen(run.recipe),
        name=f"{run.key} {exit_level} {DESIGN_VERSION}",
        images_key=trunk.images_key,
        routes=bool(run.manifest.branches),
    )
