"""The trunks that branches start from, each with its input for them and with images that it never learned from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hiertool.cache import Rows
from hiertool.config.settings import Hardware
from hiertool.data.table import ImageTable
from hiertool.engine import inference
from hiertool.model.building import fold_network
from hiertool.model.chain import FastChain, Output
from hiertool.model.choosing import Runtime
from hiertool.model.encoder import Encoder
from hiertool.model.extractor import Cut
from hiertool.model.model import feature_batches
from hiertool.model.network import Network
from hiertool.model.opening import design_of, open_model
from hiertool.runs import Run
from hiertool.training import folds


@dataclass(frozen=True)
class Base:
    """The trunk, or what it was without one fold."""

    name: str
    network: Network
    learned: np.ndarray  # the rows that its branches train on
    features: dict[Output, Rows | np.ndarray] = field(default_factory=dict)  # for every row


@dataclass(frozen=True)
class Trial:
    base: Base
    rows: np.ndarray  # that the base never learned from
    probabilities: np.ndarray  # the base's own, for those rows

    @cached_property
    def best(self) -> np.ndarray:
        return self.probabilities.argmax(1)


class Trials:
    """A trunk that has folds is judged on those. Any other is judged on its validation split."""

    def __init__(self, trunk: Run, images: ImageTable, hardware: Hardware) -> None:
        self.trunk, self.images, self.hardware = trunk, images, hardware
        self.model = open_model(trunk, hardware)
        self.is_training = images.splits == "train"
        self.final = Base("final", self.model.design.network, np.flatnonzero(self.is_training))
        self.split_to_trials = {split: self._whole(split) for split in ("val", "test")}
        self.split_to_trials["val"] += self._folds()
        self.runtime: Runtime = self.model.encoder.runtime_for(images)

    def _whole(self, split: str) -> list[Trial]:
        rows = np.flatnonzero(self.images.splits == split)
        return [Trial(self.final, rows, self.model.predictions(self.images[rows])[0][:])] if len(rows) else []

    def _folds(self) -> list[Trial]:
        trunk, trials = self.trunk, []
        numbers = folds.saved_folds(trunk, self.images)
        for fold in [] if numbers is None else np.unique(numbers[numbers != folds.NO_FOLD]).tolist():
            network, rows = fold_network(trunk, self.final.network, fold), np.flatnonzero(numbers == fold)
            design = design_of(network, trunk.recipe, trunk.tree, trunk.head_levels, self.model.design.weights)
            outputs = self.model.with_design(design).stream(self.images[rows])
            base = Base(f"fold {fold}", network, np.flatnonzero(self.is_training & (numbers != fold)))
            trials.append(Trial(base, rows, np.concatenate([batch.probabilities for batch in outputs])))
        return trials

    def compute(self, wanted: Sequence[Output]) -> None:
        """Give every base these outputs. Those of the trunk's frozen stages are computed once for all."""
        design, preprocessing = self.model.design, self.model.preprocessing
        early = [output for output in wanted if output.stage < design.start]
        late = [output for output in wanted if output.stage >= design.start]
        encoder = self.model.encoder
        if not self.model.is_frozen or not set(early) <= set(design.inputs):
            plain = preprocessing.model_copy(update={"mirror": False})  # a branch sees the image alone
            cut = Cut(design.network.layout, sorted({*early, *design.inputs}), plain)
            encoder = Encoder(lambda: cut, plain, self.hardware, images_key=encoder.images_key)
        self.runtime = encoder.runtime_for(self.images)
        shared = dict(zip(encoder.cut.wanted, encoder.features(self.images)))
        device = self.runtime.top_device
        bases = {trial.base.name: trial.base for trial in self.split_to_trials["val"]} | {"final": self.final}
        for base in bases.values():
            base.features.update(shared)
            if late:
                chain = FastChain(base.network.layout, design.start, late, preprocessing, device)
                batches = feature_batches([shared[output] for output in chain.inputs])
                results = [inference.run(chain, batch, device) for batch in batches]
                base.features.update(zip(late, map(np.concatenate, zip(*results))))
