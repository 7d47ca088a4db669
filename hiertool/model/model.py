"""A model: an encoder and a top. Calibration, `eval`, `predict` and `export` all go through one."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hiertool import cache
from hiertool.config.settings import Hardware
from hiertool.console import progress
from hiertool.data.table import ImageTable
from hiertool.model.choosing import Runtime
from hiertool.model.converted import EXACT, REFUSED
from hiertool.model.encoder import Encoder
from hiertool.model.runtime import Session
from hiertool.runs import Preprocessing

if TYPE_CHECKING:
    from hiertool.model.extractor import Cut
    from hiertool.model.top import Design

FEATURE_BATCH = 64  # more images' tokens fall out of the processor's cache
Forward = Callable[..., list[np.ndarray]]


class Outputs(NamedTuple):
    """For a batch of images. The lists have an entry for each head, coarse to fine."""

    probabilities: np.ndarray
    familiarity: np.ndarray
    looks: np.ndarray  # what the familiarity is of: the means head's features, or else the last head's embedding
    logits: list[np.ndarray]
    embeddings: list[np.ndarray]

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> "Outputs":
        probabilities, familiarity, looks, *rest = arrays
        return cls(probabilities, familiarity, looks, rest[: len(rest) // 2], rest[len(rest) // 2 :])

    @property
    def looks_of_heads(self) -> list[np.ndarray]:
        """A coarse head that answers alone is judged by its own embedding."""
        return [*self.embeddings[:-1], self.looks]


class Model:
    """`name` stands for a finished run's model in the cache. With one, a converted model needs no torch.

    `is_frozen` says that the encoder's stages did not train, so that other runs may want its features too.
    """

    def __init__(
        self,
        build: Callable[[], "Design"],
        preprocessing: Preprocessing,
        hardware: Hardware,
        *,
        is_frozen: bool,
        name: str | None = None,
        images_key: str | None = None,
        routes: bool = False,
    ) -> None:
        self._build, self.preprocessing, self.is_frozen = build, preprocessing, is_frozen
        self.name, self.routes = name, routes
        self.encoder = Encoder(self._cut, preprocessing, hardware, name=name, images_key=images_key)
        self._tops: dict[str, Forward] = {}

    @cached_property
    def design(self) -> "Design":
        return self._build()

    def with_design(self, design: "Design") -> "Model":
        """Another top on the same encoder."""
        other = Model(lambda: design, self.preprocessing, self.encoder.hardware, is_frozen=self.is_frozen)
        other.encoder = self.encoder
        return other

    def _cut(self) -> "Cut":
        from hiertool.model.extractor import Cut

        return Cut(self.design.network.layout, self.design.inputs, self.preprocessing)

    def _torch_top(self, runtime: Runtime) -> Forward:
        from hiertool.engine import inference
        from hiertool.model.top import Top

        device = runtime.top_device
        top = Top(self.design, self.preprocessing, device)
        return lambda *features: inference.run(top, features, device)

    def _converted_top(self, features: list[np.ndarray]) -> Forward | None:
        def convert() -> bytes:
            import torch

            from hiertool.engine import device as devices
            from hiertool.model.onnx import NotConvertible, to_onnx
            from hiertool.model.top import Top

            top = Top(self.design, self.preprocessing, devices.choose(EXACT))
            inputs = [f"features{number}" for number in range(len(features))]
            outputs = [f"output{number}" for number in range(3 + 2 * len(top.heads))]
            try:
                return to_onnx(top, [torch.tensor(part[:2]) for part in features], inputs, outputs).SerializeToString()
            except NotConvertible:
                return REFUSED

        model = cache.blob(cache.key("top", self.name), convert)
        if model == REFUSED:
            return None
        session = Session(model)
        # A converted model drops the inputs that it does not use.
        used = [int(name.removeprefix("features")) for name in session.input_names]
        return lambda *parts: session(*(parts[number] for number in used))

    def from_features(self, features: Sequence[np.ndarray], runtime: Runtime) -> Outputs:
        if runtime.key not in self._tops:
            self._tops[runtime.key] = self._torch_top(runtime)
        return Outputs.of(self._tops[runtime.key](*features))

    def __call__(self, pixels: np.ndarray, *, few: bool = False) -> Outputs:
        """The first batch also chooses the runtime. `few` says that there is little more to come."""
        runtime = self.encoder.runtime(lambda: pixels, few=few)
        size = runtime.batch_size
        batches = [runtime.run(pixels[start : start + size]) for start in range(0, len(pixels), size)]
        features = batches[0] if len(batches) == 1 else [np.concatenate(parts) for parts in zip(*batches)]
        # A converted top would run every branch on every image, where torch runs only the one that is picked.
        if self.name and not runtime.device and (runtime.suits_few_only or not self.routes):
            if "converted" not in self._tops:
                self._tops["converted"] = self._converted_top(features) or self._torch_top(runtime)
            return Outputs.of(self._tops["converted"](*features))
        return self.from_features(features, runtime)

    def stream(self, images: ImageTable) -> Iterator[Outputs]:
        """The outputs for each batch of some readable images."""
        if not len(images):
            return
        runtime = self.encoder.runtime_for(images)
        batches = feature_batches(self.encoder.features(images)) if self.is_frozen else self.encoder.stream(images)
        with progress("Predicting", len(images)) as advance:
            for features in batches:
                advance(len(features[0]))
                yield self.from_features(features, runtime)

    def predictions(self, images: ImageTable) -> list[cache.Rows]:
        """Probabilities, familiarity and each head's best column, kept in the cache for the next command."""

        def produce(missing: np.ndarray) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
            done = 0
            for outputs in self.stream(images[missing]):
                best = np.stack([logits.argmax(1) for logits in outputs.logits], axis=1)
                yield missing[done : done + len(best)], [outputs.probabilities, outputs.familiarity, best]
                done += len(best)

        assert self.name
        runtime = self.encoder.runtime_for(images)
        keys = [cache.key("predictions", self.name, runtime.key, part) for part in ("leaves", "familiarity", "heads")]
        return cache.rows(keys, images.ids, produce)


def feature_batches(features: Sequence[cache.Rows], rows: np.ndarray | None = None) -> Iterator[list[np.ndarray]]:
    rows = np.arange(len(features[0])) if rows is None else rows
    for start in range(0, len(rows), FEATURE_BATCH):
        yield [feature[rows[start : start + FEATURE_BATCH]] for feature in features]
