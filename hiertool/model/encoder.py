"""The encoder: pixels to features, through torch or a faster runtime, with its output cached for each image."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hiertool import cache
from hiertool.config.settings import Hardware
from hiertool.console import progress
from hiertool.data.pixels import pixels
from hiertool.data.table import ImageTable
from hiertool.model import choosing
from hiertool.model.choosing import SAMPLE, Runtime
from hiertool.runs import Preprocessing

if TYPE_CHECKING:
    from hiertool.model.extractor import Cut


class Encoder:
    """Nothing is built, and torch is not imported, until it is needed.

    `name` stands for the cut in the cache, so that a later command can find its conversion without building it.
    `images_key` stands for its run's images. Once int8 has agreed with fp32 on those, it is not checked again.
    """

    def __init__(
        self,
        build: Callable[[], "Cut"],
        preprocessing: Preprocessing,
        hardware: Hardware,
        *,
        name: str | None = None,
        images_key: str | None = None,
    ) -> None:
        self._build, self.preprocessing, self.hardware = build, preprocessing, hardware
        self.name, self.images_key = name, images_key
        self._runtime: Runtime | None = None

    @cached_property
    def cut(self) -> "Cut":
        return self._build()

    @cached_property
    def keys(self) -> list[str]:
        if self.name is None:
            return self.cut.keys
        return json.loads(cache.blob(cache.key("cut", self.name), lambda: json.dumps(self.cut.keys).encode()))

    def runtime(self, sample: Callable[[], np.ndarray], *, few: bool = False) -> Runtime:
        """Chosen once, on a `sample` of the user's pixels. `few` says that there is little more to come."""
        if self._runtime is None or (self._runtime.suits_few_only and not few):
            self._runtime = choosing.choose(self, sample, few=few)
        return self._runtime

    def runtime_for(self, images: ImageTable) -> Runtime:
        # The lowest ids are a sample that seldom changes when a few images do.
        return self.runtime(lambda: pixels(images[np.argsort(images.ids)[:SAMPLE]], self.preprocessing.format)[:])

    def stream(self, images: ImageTable) -> Iterator[list[np.ndarray]]:
        """The outputs for each batch of the images, computed afresh. The images are decoded before this returns."""
        runtime, decoded = self.runtime_for(images), pixels(images, self.preprocessing.format)
        size = runtime.batch_size
        return (runtime.run(decoded[start : start + size]) for start in range(0, len(images), size))

    def _cached(self, images: ImageTable, produce: cache.Produce) -> list[cache.Rows]:
        runtime = self.runtime_for(images)
        return cache.rows([cache.key("features", key, runtime.key) for key in self.keys], images.ids, produce)

    def share_to_encode(self, images: ImageTable) -> float:
        """Of these images, those that the cache lacks."""
        return 1 - min(entry.found.mean() for entry in self._cached(images, lambda missing: ()))

    def features(self, images: ImageTable) -> list[cache.Rows]:
        """Each output, with a row for each image. Only images that the cache lacks are decoded and encoded."""
        runtime = self.runtime_for(images)

        def produce(missing: np.ndarray) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
            batches, done = self.stream(images[missing]), 0
            with progress("Running the frozen stages", len(missing)) as advance:
                for outputs in batches:
                    rows = missing[done : done + len(outputs[0])]
                    done += len(rows)
                    advance(len(rows))
                    yield rows, [runtime.stored(output) for output in outputs]

        return self._cached(images, produce)
