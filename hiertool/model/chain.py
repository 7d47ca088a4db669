"""Running some of a backbone's stages in turn, and taking outputs along the way."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiertool.backbones.stages import Stage, channel_axis, start_of_last
from hiertool.engine import inference
from hiertool.engine.device import Device
from hiertool.model.class_token import ClassTokenBlock, class_token_form, prepared
from hiertool.runs import Preprocessing

DENSE_SIDE = 14  # a dense head pools a larger map to about half of this


class Output(NamedTuple):
    """A stage's output in some form. Stage -1 is the normalised image.

    The forms are `raw`; `pooled` or `dense`, as a head takes it; `summary`, as the means head does; and `tokens`, as a
    class-token block does.
    """

    stage: int
    form: str = "raw"
    eps: float = 0.0  # of the norm that `tokens` have been through


def in_form(x: Tensor, output: Output) -> Tensor:
    if output.form == "tokens":
        return prepared(x, output.eps)
    if output.form == "summary":  # of tokens, the first and the mean; of a map, the mean
        parts = [x[:, 0], x.mean(1)] if x.ndim == 3 else [in_form(x, Output(output.stage, "pooled"))]
        return torch.cat([functional.layer_norm(part, [int(part.shape[1])]) for part in parts], 1)
    if output.form == "raw" or x.ndim == 2:
        return x
    channels_first = channel_axis(tuple(map(int, x.shape[1:]))) == 0
    if output.form == "dense" and channels_first:
        side = int(x.shape[-1])
        if side > DENSE_SIDE:
            x = functional.avg_pool2d(x, 2 * side // DENSE_SIDE, ceil_mode=True)
        return x.permute(0, 2, 3, 1).flatten(1)  # free, since the memory is channels last
    return x.mean((2, 3) if channels_first else tuple(range(1, x.ndim - 1)))


def _shortcut(layout: list[Stage], start: int, wanted: Sequence[Output]) -> ClassTokenBlock | None:
    """The last block and all after it as one quick step, if nothing that is wanted needs its other tokens."""
    block, last = start_of_last(layout, 1), len(layout) - 1
    inside = [output.stage for output in wanted if output.stage >= block]
    if block < start or not inside or min(inside) < last:
        return None
    return class_token_form(layout[block:])


class Chain(nn.Module):
    """The stages from `start` to the last wanted output. Earlier ones run elsewhere, and give the `inputs`."""

    def __init__(self, layout: list[Stage], start: int, wanted: Sequence[Output]) -> None:
        super().__init__()
        self.layout, self.start, self.wanted = layout, start, list(wanted)
        stop = max(start, max(wanted).stage + 1)
        self.stages = nn.ModuleList(stage.module for stage in layout[start:stop])
        # Each step is what it takes, the module, and the stage whose output it gives.
        self.steps: list[tuple[Output, nn.Module, int]] = [
            (Output(index - 1), layout[index].module, index) for index in range(start, stop)
        ]
        if quick := _shortcut(layout, start, wanted):
            block = start_of_last(layout, 1)
            self.steps[block - start :] = [(Output(block - 1, "tokens", quick.eps), quick, stop - 1)]
        self.inputs = sorted({output for output in wanted if output.stage < start} | {s[0] for s in self.steps[:1]})

    @property
    def is_light(self) -> bool:
        """Whether it costs next to nothing beside the stages before it."""
        return all(isinstance(module, ClassTokenBlock) for _, module, _ in self.steps)

    def outputs(self, inputs: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
        """The wanted outputs. Cached inputs may be in half precision, so the first stage's is brought to `dtype`."""
        found = dict(zip(self.inputs, inputs))
        for number, (taken, module, stage) in enumerate(self.steps):
            x = found[taken]
            if number == 0 and taken.form != "tokens":  # a class-token block converts only what it must
                x = x.to(dtype)
            x = module(x)
            needed = [*self.wanted, *(step[0] for step in self.steps[number + 1 : number + 2])]
            found = {output: value for output, value in found.items() if output in self.wanted}
            found |= {output: in_form(x, output) for output in needed if output.stage == stage}
        return [found[output] for output in self.wanted]


class FastChain(Chain):
    """A copy of a chain for inference alone, on a device and in its precision."""

    def __init__(
        self, layout: list[Stage], start: int, wanted: Sequence[Output], preprocessing: Preprocessing, device: Device
    ) -> None:
        super().__init__(layout, start, wanted)
        image = preprocessing.channels, preprocessing.size, preprocessing.size
        shapes = [image, *(stage.shape for stage in layout)]
        self.steps = [
            (taken, inference.optimised(module, shapes[taken.stage + 1], device), stage)
            for taken, module, stage in self.steps
        ]
        self.stages = nn.ModuleList(module for _, module, _ in self.steps)
        self.dtype = device.dtype

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return self.outputs(inputs, self.dtype)
