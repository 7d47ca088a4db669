"""The contents of `run.json`."""

from typing import Any, Literal

from hiertool.config.checked import Strict

FORMAT_VERSION = 1
Method = Literal["flat", "bcnn", "treecnn"]


class Preprocessing(Strict):
    """An image is resized whole to `decode_size` squared, enlarged to `size` by the network, and normalised."""

    decode_size: int
    size: int
    channels: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    mirror: bool = False  # whether each head's logits are averaged over the image and its mirror image


class Calibration(Strict):
    """Factors on each head's logits, coarse to fine: `weights` when the heads are combined, `scales` for one alone."""

    weights: tuple[float, ...]
    scales: tuple[float, ...]

    @classmethod
    def none(cls, heads: int) -> "Calibration":
        return cls(weights=(0.0,) * (heads - 1) + (1.0,), scales=(1.0,) * heads)


class BranchRecipe(Strict):
    epochs: int
    batch_size: int
    lr: float
    label_smoothing: float


class Branch(Strict):
    """A Tree-CNN branch: its classes, as the trunk's leaves, and the last layer that it shares with the trunk."""

    classes: tuple[int, ...]
    after: str | None
    recipe: BranchRecipe | None = None  # a group with no training images has none


class Manifest(Strict):
    format_version: int = FORMAT_VERSION
    id: str
    method: Method
    finished: bool = False
    settings: dict[str, Any]
    preprocessing: Preprocessing
    taps: tuple[str, ...] = ()  # the layer under each coarse head
    calibration: Calibration | None = None
    best_epoch: int | None = None
    branches: list[Branch] = []
