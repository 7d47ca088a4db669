"""Stages that do not train: run once for each image, with their outputs kept in the cache."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor, nn

from hiertool import old_cache as cache
from hiertool.backbones.stages import Stage
from hiertool.console import progress
from hiertool.data.store import Decoded
from hiertool.data.transform import Normalise
from hiertool.engine import inference
from hiertool.engine.arrays import to_array
from hiertool.engine.device import Device
from hiertool.engine.feed import Feed
from hiertool.methods.network import Output, in_form
from hiertool.runs import Preprocessing


def fast_stages(stages: Sequence[Stage], start: int, preprocessing: Preprocessing, device: Device) -> list[nn.Module]:
    """Inference copies of the stages from `start` on."""
    shapes = [(preprocessing.channels, preprocessing.size, preprocessing.size), *(stage.shape for stage in stages)]
    return [inference.optimised(stage.module, shape, device) for stage, shape in zip(stages[start:], shapes[start:])]


class Extractor(nn.Module):
    """From pixels to the wanted outputs, running no stage past the last of them."""

    def __init__(self, stages: list[Stage], wanted: list[Output], preprocessing: Preprocessing, device: Device) -> None:
        super().__init__()
        self.wanted, self.dtype = wanted, device.dtype
        self.normalise = Normalise(preprocessing).to(device.where)
        self.stages = nn.ModuleList(fast_stages(stages[: max(wanted).stage + 1], 0, preprocessing, device))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        x, found = self.normalise(pixels).to(self.dtype), dict[Output, Tensor]()
        for index in range(-1, len(self.stages)):
            x = self.stages[index](x) if index >= 0 else x
            found |= {output: in_form(x, output.form) for output in self.wanted if output.stage == index}
        return [found[output] for output in self.wanted]


def _digests(stages: Sequence[Stage]) -> list[str]:
    """A digest of each stage's layers and weights, with all before it. The last entry stands for stage -1."""
    digests = [""]
    for stage in stages:
        weights = map(to_array, stage.module.state_dict().values())
        digests.append(cache.key("stage", digests[-1], str(stage.module), *weights))
    return [*digests[1:], ""]


def features(
    stages: list[Stage], wanted: list[Output], decoded: Decoded, preprocessing: Preprocessing, device: Device
) -> list[np.ndarray]:
    """The wanted outputs for every image. Those that the cache lacks are computed in one pass."""

    def produce(missing: list[int]) -> Iterator[list[cache.Arrays]]:
        extractor = Extractor(stages, [wanted[index] for index in missing], preprocessing, device)
        size = inference.batch_size(device, preprocessing.size)
        with progress("Running the frozen stages", len(decoded.pixels)) as advance:
            for outputs in inference.stream(extractor, Feed([decoded.pixels], device), size):
                advance(len(outputs[0]))
                yield [{"features": output} for output in outputs]

    if not wanted or not len(decoded.pixels):
        return [np.empty(0, np.float32) for _ in wanted]
    digests = _digests(stages[: max(wanted).stage + 1])
    keys = [cache.key("features", digests[o.stage], o.form, decoded.key, preprocessing, str(device)) for o in wanted]
    return [entry["features"] for entry in cache.fetch_all(keys, produce)]
