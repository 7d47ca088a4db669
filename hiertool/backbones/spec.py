"""What a backbone declares. Importing this needs no torch, so that listing backbones is quick."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Request:
    """The model that hiertool asks a backbone to build."""

    size: int
    channels: int = 3
    pretrained: bool = False  # download the published weights
    weights: str | None = None  # or read this file: pass the model through `load`

    def load(self, model: "nn.Module", adapt: Callable[..., Any] | None = None) -> "nn.Module":
        """Fill `model` from the --weights file, if there is one. `adapt(state, model)` may first convert it."""
        if self.weights:
            from hiertool.backbones.weights import load_file_into

            load_file_into(model, self.weights, adapt)
        return model


@dataclass(frozen=True)
class Backbone:
    """A model without its classifier, and the preprocessing of its weights."""

    summary: str
    build: Callable[[Request], "nn.Module"]
    has_weights: bool = False
    size: int = 224  # the side it was designed for
    min_size: int = 32
    stem_stride: int = 4  # small images are enlarged by this much, up to `size`
    mean: tuple[float, ...] | None = (0.485, 0.456, 0.406)  # None: one mean and deviation, taken from the data
    std: tuple[float, ...] | None = (0.229, 0.224, 0.225)
    takes_grey: bool = False  # whether `build` can make a model with one input channel
    aliases: Mapping[str, str] = field(default_factory=dict)  # friendly name to module path
    taps: tuple[str, ...] = ()  # where coarse heads go by default, shallow to deep
    shares_taps: bool = False  # whether a deeper tree's heads share those, so that cached features serve every tree
    dense_widths: tuple[tuple[int, ...], ...] = ((512, 512), (1024, 1024), (4096, 4096))  # coarse heads, then fine
    recipe: Mapping[str, Any] = field(default_factory=dict)  # its own defaults for settings
    rate_scales: Mapping[str, float] = field(default_factory=dict)  # end of a parameter's name to a factor on its rate
    initialise: Callable[["nn.Module", "Tensor"], None] | None = None  # given the first stage and normalised images
    design: Mapping[str, Any] | None = (
        None  # what a run saves to build it again, where its name needs a Hub or a folder
    )
