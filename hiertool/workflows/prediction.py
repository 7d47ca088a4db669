"""`predict`, and `load` for programs that ask many times."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
from PIL import Image

from hiertool.config.settings import Hardware, Precision, resolve
from hiertool.console import notice
from hiertool.data.decode import PixelFormat, Source, decode
from hiertool.data.parallel import in_parallel
from hiertool.errors import InputError, some
from hiertool.files import STDIN, PathLike
from hiertool.runs import Run
from hiertool.scoring.answers import Ranking
from hiertool.text.tables import Row
from hiertool.tree.folders import is_image, walk
from hiertool.workflows.answering import Answerer, Question

DECODE_CHUNK = 8
Model = Callable[[np.ndarray], np.ndarray]


def _in_folder(folder: PathLike) -> Iterator[str]:
    passed_over: list[str] = []
    for below, names in walk(os.fspath(folder)):
        yield from (os.path.join(folder, *below, name) for name in names if is_image(name))
        passed_over += [name for name in names if not is_image(name)]
    if passed_over:
        notice(f"Passed over {len(passed_over)} files in {folder} that are not images: {some(passed_over, 3)}")


def _expanded(images: Source | Iterable[Source]) -> Iterator[Source]:
    """One image at a time: folders are walked, and `-` reads a path from each line of standard input."""
    alone = isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and _is_one(images))
    item: Any
    for item in [images] if alone else images:  # type: ignore[union-attr]
        if isinstance(item, str) and item == STDIN:
            lines = (os.fsdecode(line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")) for line in sys.stdin.buffer)
            # `find` lists a folder and then its files, so a folder here is not walked again.
            yield from (line for line in lines if line.strip() and not os.path.isdir(line))
        elif isinstance(item, str | os.PathLike) and os.path.isdir(item):
            yield from _in_folder(item)
        else:
            yield item


def _is_one(array: np.ndarray) -> bool:
    return array.ndim < 3 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))


class Predictor:
    """A finished run, ready to answer. The model is built at the first question and then kept."""

    def __init__(self, run: Run, hardware: Hardware) -> None:
        self.run, self.hardware = run, hardware
        self._models: dict[int | None, tuple[Model, int]] = {}
        self._answerers: dict[Question, Answerer] = {}

    def _model(self, exit_level: int | None) -> tuple[Model, int]:
        """A function from pixels to probabilities, and the batch size that suits it."""
        if exit_level not in self._models:
            from hiertool.engine import inference
            from hiertool.engine.device import choose
            from hiertool.methods.classifier import Classifier, EarlyExit

            device = choose(self.hardware)
            module = Classifier(self.run, device) if exit_level is None else EarlyExit(self.run, exit_level, device)
            size = inference.batch_size(device, self.run.manifest.preprocessing.size)
            self._models[exit_level] = (lambda pixels: inference.run(module, [pixels], device)[0]), size
        return self._models[exit_level]

    def answerer(self, question: Question) -> Answerer:
        if question not in self._answerers:
            self._answerers[question] = Answerer(self.run, question)
        return self._answerers[question]

    def stream(self, images: Source | Iterable[Source], question: Question) -> Iterator[Row]:
        """A row for each image, in order, in constant memory."""
        answerer, shape = self.answerer(question), self.run.manifest.preprocessing

        def read(source: Source) -> tuple[str | None, np.ndarray | str]:
            name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
            return name, decode(source, PixelFormat(shape.decode_size, shape.channels))

        decoded = chain.from_iterable(in_parallel(read, _expanded(images), DECODE_CHUNK))  # starts before torch loads
        model, size = self._model(answerer.exit_level)
        while batch := list(islice(decoded, size)):
            pixels = [result for _, result in batch if not isinstance(result, str)]
            rows = iter(answerer.rows(model(np.stack(pixels))) if pixels else ())
            for name, result in batch:
                yield {"file": name} | ({"error": result} if isinstance(result, str) else next(rows))

    def predict(
        self,
        images: Source | Iterable[Source],
        *,
        target_accuracy: float | None = None,
        level: str | None = None,
        early_exit: bool = False,
        top: int | None = None,
        rank: Ranking = "probability",
        only: str | None = None,
    ) -> list[Row]:
        """A row for each path, Pillow image or (height, width, channels) array. A folder gives its images."""
        return list(self.stream(images, Question(target_accuracy, level, early_exit, top, rank, only)))


def load(run: PathLike, *, device: str | None = None, precision: Precision | None = None) -> Predictor:
    """Open a run for prediction. It needs neither its data nor a network."""
    return Predictor(Run.open(run), resolve(Hardware, {"device": device, "precision": precision}))


def predict(
    run: PathLike,
    images: Source | Iterable[Source],
    *,
    device: str | None = None,
    precision: Precision | None = None,
    **options: Any,
) -> list[Row]:
    """Classify images with a run. The options are those of `Predictor.predict`."""
    return load(run, device=device, precision=precision).predict(images, **options)


def check_sources(run: str, sources: list[str]) -> None:
    """Refuse a command line that names nothing to read. One missing file among others gets an error row."""
    if run == STDIN and STDIN in sources:
        raise InputError("Standard input can give the run or the image paths, not both.")
    if not any(source == STDIN or os.path.exists(source) for source in sources):
        raise InputError(f"There is no file or folder {some(sources)}.")
    if all(map(os.path.isdir, sources)) and next(_expanded(sources), None) is None:
        raise InputError(f"There are no images in {some(sources)}.")
