"""The recipe: a network's settings once every one of them has a value."""

from hiertool.config.settings import ALL_STAGES, FlatSettings, HeadKind, OptimiserKind


class Recipe(FlatSettings):
    """A run that lacks a field gets the default. If that is not how older runs behaved, give the field one here."""

    backbone: str
    pretrained: bool
    image_size: int
    heads: HeadKind
    train_stages: int
    epochs: int
    batch_size: int
    lr: float
    optimizer: OptimiserKind
    weight_decay: float
    label_smoothing: float
    flip: bool
    pad: bool = False

    @property
    def augments(self) -> bool:
        """Frozen stages run once for each image, so their input cannot vary."""
        return self.augment and self.train_stages == ALL_STAGES
