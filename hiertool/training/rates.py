"""Which optimiser suits a network, and the learning rate of each of its parameters."""

import math
from collections.abc import Mapping

import numpy as np
from torch import Tensor, nn

from hiertool.backbones import Backbone
from hiertool.backbones.stages import start_of_last
from hiertool.config.recipe import Recipe
from hiertool.config.settings import OptimiserKind
from hiertool.engine import muon
from hiertool.engine.step import Optimiser
from hiertool.model.network import Network
from hiertool.training.loss import Loss

FRESH_RATE = 2e-3  # AdamW's, for weights that start untrained
TUNING_RATE = 1e-4  # for trained stages without BatchNorm
LIGHT_RATE = 2e-3  # for a last block that trains alone, through its class token
RELATIVE_RATE = 0.01  # with BatchNorm: a share of the filters' typical size
MUON_REACH = 2.4  # from scratch: the peak step, as a share of a layer's length, times the root of the number of steps
MUON_FEWEST_STEPS = 300


def _normalised_filters(network: Network) -> list[Tensor]:
    """The convolutions' weights, if the stages use BatchNorm. Only a weight's relative change then counts."""
    modules = [module for stage in network.layout for module in stage.module.modules()]
    if not any(isinstance(module, nn.BatchNorm2d) for module in modules):
        return []
    return [module.weight.detach() for module in modules if isinstance(module, nn.Conv2d)]


def fine_tuning_rate(network: Network, stages: int) -> float:
    """AdamW's rate when so many last stages train further. Published filters differ tenfold in size."""
    if filters := _normalised_filters(network):
        typical = np.median([weight.square().mean().sqrt().item() for weight in filters])
        return float(f"{RELATIVE_RATE * typical:.1g}")
    if stages == 1 and network.after(start_of_last(network.layout, 1)).is_light:
        return LIGHT_RATE
    return TUNING_RATE


def usual_optimiser(pretrained: bool, backbone: Backbone, network: Network) -> OptimiserKind:
    """The one that the backbone's own recipe and rates are meant for."""
    suits_muon = not pretrained and "lr" not in backbone.recipe and _normalised_filters(network)
    return backbone.recipe.get("optimizer", "muon" if suits_muon else "adamw")


def rate_scales(loss: Loss, endings: Mapping[str, float], stage_rate: float | None) -> dict[str, float]:
    """Factors on the learning rate, by name. Over stages that fine-tune at `stage_rate`, heads keep a fresh rate."""
    names = [name for name, _ in loss.named_parameters()]
    scales = {name: scale for name in names for ending, scale in endings.items() if name.endswith(ending)}
    if stage_rate:
        scales |= {name: FRESH_RATE / stage_rate for name in names if name.startswith("network.heads.")}
    return scales


def _muon_scales(loss: Loss, steps: int, stage_rate: float | None) -> dict[str, float]:
    """Factors on the filters' rate. Muon's steps add up like a random walk, so a longer run takes shorter ones."""
    reach = MUON_REACH / 10 / stage_rate if stage_rate else MUON_REACH / FRESH_RATE
    scale = reach / math.sqrt(max(steps, MUON_FEWEST_STEPS))
    return {name: scale for name, parameter in loss.named_parameters() if muon.takes(parameter)}


def optimiser_for(loss: Loss, recipe: Recipe, backbone: Backbone, steps: int) -> Optimiser:
    fine_tunes = recipe.pretrained and recipe.optimizer != "sgd" and recipe.train_stages != 0
    stage_rate = fine_tuning_rate(loss.network, recipe.train_stages) if fine_tunes else None
    is_usual = recipe.optimizer == usual_optimiser(recipe.pretrained, backbone, loss.network)
    scales = rate_scales(loss, backbone.rate_scales if is_usual else {}, stage_rate)
    if recipe.optimizer == "muon":
        scales = _muon_scales(loss, steps, stage_rate) | scales
    return Optimiser(recipe.optimizer, recipe.weight_decay, scales)
