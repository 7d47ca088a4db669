"""A backbone as an ordered list of named stages."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hiertool.backbones.spec import Backbone, Request
from hiertool.backbones.tracing import chains
from hiertool.errors import InputError, nearest


@dataclass(frozen=True)
class Stage:
    module: nn.Module
    name: str  # the source model's path of the last module in it
    aliases: tuple[str, ...]
    shape: tuple[int, ...]  # of one image's output

    @property
    def has_weights(self) -> bool:
        return any(parameter.ndim > 1 for parameter in self.module.parameters())


def channel_axis(shape: tuple[int, ...]) -> int:
    """0 for a map with channels first; -1 for tokens, a vector, or a map with channels last, as in Swin."""
    return 0 if len(shape) == 3 and shape[1] == shape[2] else -1


def _aliases(names: list[str], index: int, backbone: Backbone) -> tuple[str, ...]:
    """The containers that end with a stage (`layer2` for `layer2.1`), and the backbone's friendly names."""
    parts = names[index].split(".")
    containers = [".".join(parts[:length]) for length in range(1, len(parts))]
    ending = [path for path in containers if not any(later.startswith(path + ".") for later in names[index + 1 :])]
    return (*ending, *(alias for alias, path in backbone.aliases.items() if path in (names[index], *ending)))


@torch.no_grad()
def cut(model: nn.Module, example: Tensor, backbone: Backbone) -> list[Stage]:
    """The finest chain of stages that gives the model's own output on `example`."""
    expected = model.eval()(example)
    for chain in chains(model):
        x, shapes = example, []
        for _, module in chain:
            x = module.eval()(x)
            shapes.append(tuple(x.shape[1:]) if isinstance(x, Tensor) else ())
        if all(shapes) and torch.allclose(x, expected, rtol=1e-3, atol=1e-4, equal_nan=True):
            names = [name for name, _ in chain]
            return [
                Stage(module, names[i], _aliases(names, i, backbone), shapes[i]) for i, (_, module) in enumerate(chain)
            ]
    raise TypeError("the model must return one tensor of features")


def build(name: str, backbone: Backbone, request: Request) -> list[Stage]:
    try:
        with redirect_stdout(sys.stderr):  # torch.hub reports its downloads on standard output
            model = backbone.build(request)
    except InputError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0]
        if not request.pretrained:
            raise InputError(f"The backbone '{name}' could not be built: {reason}") from None
        from huggingface_hub.constants import HF_HUB_CACHE

        raise InputError(
            f"The pretrained weights of '{name}' could not be loaded: {reason}\nPass a copy with --weights FILE, or "
            f"fill {HF_HUB_CACHE} (timm) or {torch.hub.get_dir()}/checkpoints (torchvision) by hand."
        ) from None
    shape = 1, request.channels, request.size, request.size
    try:
        return cut(model, torch.randn(shape, generator=torch.Generator().manual_seed(0)), backbone)
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The backbone '{name}' fails at --image-size {request.size} (its own is {backbone.size}): {reason}"
        ) from None


def find(stages: list[Stage], layer: str) -> int:
    name_to_index = {name: index for index, stage in enumerate(stages) for name in (stage.name, *stage.aliases)}
    if layer not in name_to_index:
        raise InputError(
            f"A branch cannot attach at '{layer}'. Nearest: {nearest(layer, name_to_index)}. "
            "`hiertool backbones layers NAME` lists them all."
        )
    return name_to_index[layer]


def start_of_last(stages: list[Stage], count: int) -> int:
    """The index at which the last `count` stages with weights begin."""
    starts = [index for index, stage in enumerate(stages) if stage.has_weights]
    return 0 if count >= len(starts) else [*starts, len(stages)][len(starts) - count]


def default_taps(stages: list[Stage], backbone: Backbone, count: int) -> list[int]:
    """Stages for `count` coarse heads: the backbone's own choice, or else spread over its second half."""
    if count <= len(backbone.taps):
        return [find(stages, layer) for layer in backbone.taps[len(backbone.taps) - count :]]
    if backbone.shares_taps:
        return [find(stages, backbone.taps[head * len(backbone.taps) // count]) for head in range(count)]
    weighted = sum(stage.has_weights for stage in stages)
    after = (min(max(1, round(weighted * (count - k) / (2 * count))), weighted - 1) for k in range(count))
    return [start_of_last(stages, remaining) - 1 for remaining in after]
