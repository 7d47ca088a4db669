"""The contents of `run.json`."""

from pydantic import JsonValue

from hiertool.config.checked import Strict
from hiertool.data.decode import PixelFormat, ValueRange
from hiertool.scoring.calibration import Calibration

FORMAT_VERSION = 2


class Preprocessing(Strict):
    """An image is resized whole to `decode_size` squared, enlarged to `size` by the network, and normalised."""

    decode_size: int
    size: int
    channels: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    mirror: bool = False  # whether each head's logits are averaged over the image and its mirror image
    value_range: ValueRange | None = None  # the black and white of 16-bit and float images
    pad: bool = False  # whether an image keeps its aspect in the square

    @property
    def format(self) -> PixelFormat:
        return PixelFormat(self.decode_size, self.channels, self.value_range, self.pad)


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
    """A field that format 1 lacks has the default that describes such a run."""

    format_version: int = FORMAT_VERSION
    id: str
    method: str
    finished: bool = False
    settings: dict[str, JsonValue]  # read them through `Run.settings`, which gives them their types
    preprocessing: Preprocessing
    taps: tuple[str, ...] = ()  # the layer under each coarse head
    encoder_precision: str | None = None  # what the frozen stages ran in, if there were any
    calibration: Calibration | None = None
    best_epoch: int | None = None
    branches: list[Branch] = []
    checksums: dict[str, str] = {}  # of the run's other files, by name
