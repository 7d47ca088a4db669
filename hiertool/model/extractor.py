"""The encoder as a torch module: from pixels to some of the stages' outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from hiertool import cache
from hiertool.backbones.stages import Stage
from hiertool.engine import inference
from hiertool.engine.arrays import to_array
from hiertool.engine.device import Device
from hiertool.model.chain import FastChain, Output
from hiertool.model.transform import Normalise, in_pairs, with_mirror_images
from hiertool.runs import Preprocessing


@dataclass(frozen=True)
class Cut:
    """What an encoder computes: a backbone's stages up to the last of the `wanted` outputs."""

    layout: list[Stage]
    wanted: Sequence[Output]
    preprocessing: Preprocessing

    @cached_property
    def keys(self) -> list[str]:
        """For each output, a digest of all that decides it: the preprocessing, the layers and their weights."""
        digests = [cache.key("stage", self.preprocessing.model_dump_json())]
        for stage in self.layout[: max(self.wanted).stage + 1]:
            weights = [to_array(tensor.contiguous()) for tensor in stage.module.state_dict().values()]
            digests.append(cache.key("stage", digests[-1], str(stage.module), *weights))
        return [cache.key("output", digests[output.stage + 1], output) for output in self.wanted]

    def pooled(self, outputs: Sequence[np.ndarray], device: Device) -> list[np.ndarray]:
        """What heads would see of these outputs: a map is taken through the backbone's other stages, and pooled."""
        features = []
        for output, values in zip(self.wanted, outputs):
            values = values.reshape(-1, *values.shape[2:]) if self.preprocessing.mirror else values
            last = [Output(len(self.layout) - 1, "pooled")]
            if values.ndim > 2:
                rest = FastChain(self.layout, output.stage + 1, last, self.preprocessing, device)
                if rest.inputs == [output]:
                    (values,) = inference.run(rest, [values], device)
            features.append(values)
        return features


class Extractor(nn.Module):
    """Where the preprocessing mirrors, each output is (images, 2, ...), with the mirror image's second."""

    def __init__(self, cut: Cut, device: Device) -> None:
        super().__init__()
        self.mirror = cut.preprocessing.mirror
        self.normalise = Normalise(cut.preprocessing).to(device.where)
        # ONNX Runtime is twenty times slower to repeat one pixel's factors than a whole row's.
        row = 1, cut.preprocessing.channels, 1, cut.preprocessing.decode_size
        self.normalise.scale, self.normalise.shift = (
            factors.expand(row).contiguous(memory_format=torch.channels_last)
            for factors in (self.normalise.scale, self.normalise.shift)
        )
        self.chain = FastChain(cut.layout, 0, cut.wanted, cut.preprocessing, device)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        if self.mirror:
            return tuple(map(in_pairs, self.chain(self.normalise(with_mirror_images(pixels)))))
        return tuple(self.chain(self.normalise(pixels)))
