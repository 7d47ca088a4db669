"""`predict`, and `load` for programs that ask many times."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from hiertool.config.settings import Hardware, Precision, resolve
from hiertool.console import notice
from hiertool.data.decode import Source, decode
from hiertool.data.parallel import in_parallel
from hiertool.data.sorting import Sorter, check_target
from hiertool.errors import InputError, some
from hiertool.files import STDIN, PathLike
from hiertool.methods import method_of
from hiertool.model.choosing import SAMPLE
from hiertool.model.model import Model, Outputs
from hiertool.runs import Run
from hiertool.scoring.answers import Answerer, Question
from hiertool.scoring.backoff import MIN_CONFIDENCE, UNSEEN
from hiertool.scoring.ranking import Ranking
from hiertool.text.tables import Row
from hiertool.tree.folders import is_image, walk
from hiertool.tree.labels import find_level

DECODE_CHUNK = 8
BATCH_PIXELS = 64 * 224 * 224


def _in_folder(folder: PathLike) -> Iterator[str]:
    passed_over: list[str] = []
    for below, names in walk(os.fspath(folder)):
        yield from (os.path.join(folder, *below, name) for name in names if is_image(name))
        passed_over += [name for name in names if not is_image(name)]
    if passed_over:
        notice(f"Passed over {len(passed_over)} files in {folder} that are not images: {some(passed_over, 3)}")


def each_image(images: Source | Iterable[Source]) -> Iterator[Source]:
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


def image_files(images: Source | Iterable[Source], purpose: str) -> list[str]:
    """The files and folders that `images` names, for work that a picture in memory cannot serve."""
    items: Any = [images] if isinstance(images, str | os.PathLike | Image.Image) else images
    names = list(items)
    if not all(isinstance(name, str | os.PathLike) for name in names):
        raise InputError(f"{purpose} works on files, and was given a picture in memory. Save it, and pass its path.")
    return [os.fspath(name) for name in names]


def _is_one(array: np.ndarray) -> bool:
    return array.ndim < 3 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))


class Batch(NamedTuple):
    """Some images in order. `outputs` has a row for each that has no error, and is None if all have one."""

    files: list[str | None]
    errors: list[str | None]
    outputs: Outputs | None


class Predictor:
    """A finished run, ready to answer. The model is built at the first question and then kept."""

    def __init__(self, run: Run, hardware: Hardware) -> None:
        self.run, self.hardware = run, hardware
        self._level_to_model: dict[int | None, Model] = {}
        self._question_to_answerer: dict[Question, Answerer] = {}

    def _exit_level(self, question: Question) -> int | None:
        """The level whose own head answers, if that is a coarse one."""
        if not question.early_exit:
            return None
        if not self.run.manifest.taps or not question.level:
            raise InputError("--early-exit answers from a B-CNN's own head, so it needs a B-CNN run and --level.")
        level = find_level(self.run.tree, question.level)
        return level if level < self.run.tree.depth - 1 else None

    def answerer(self, question: Question) -> Answerer:
        if question not in self._question_to_answerer:
            level = self._exit_level(question)
            tree = self.run.tree if level is None else self.run.tree.down_to(level)
            self._question_to_answerer[question] = Answerer(tree, question, lambda: self.run.validation(level))
        return self._question_to_answerer[question]

    def model(self, exit_level: int | None = None) -> Model:
        if exit_level not in self._level_to_model:
            self._level_to_model[exit_level] = method_of(self.run).model(self.run, self.hardware, exit_level)
        return self._level_to_model[exit_level]

    def batches(self, images: Source | Iterable[Source], exit_level: int | None = None) -> Iterator[Batch]:
        """The model's outputs for all the images, in constant memory."""
        format = self.run.manifest.preprocessing.format

        def read(source: Source) -> tuple[str | None, np.ndarray | str]:
            return os.fspath(source) if isinstance(source, str | os.PathLike) else None, decode(source, format)

        decoded = chain.from_iterable(
            in_parallel(read, each_image(images), DECODE_CHUNK)
        )  # starts before the model loads
        model = self.model(exit_level)
        size, is_first = int(np.clip(BATCH_PIXELS // format.size**2, SAMPLE, 512)), True
        while batch := list(islice(decoded, size)):
            pixels = [result for _, result in batch if not isinstance(result, str)]
            few, is_first = is_first and len(batch) < SAMPLE, False
            outputs = model(np.stack(pixels), few=few) if pixels else None
            errors = [result if isinstance(result, str) else None for _, result in batch]
            yield Batch([name for name, _ in batch], errors, outputs)

    def answered(self, batch: Batch, question: Question) -> list[Row]:
        outputs = batch.outputs
        rows = iter(self.answerer(question).rows(outputs.probabilities, outputs.familiarity) if outputs else ())
        return [{"file": file} | ({"error": error} if error else next(rows)) for file, error in zip(*batch[:2])]

    def stream(self, images: Source | Iterable[Source], question: Question) -> Iterator[Row]:
        """A row for each image, in order."""
        self.answerer(question)  # refuses a bad question before any work
        for batch in self.batches(images, self._exit_level(question)):
            yield from self.answered(batch, question)

    def sorting(self, images: Source | Iterable[Source], question: Question, folder: PathLike) -> Iterator[Row]:
        """Like `stream`, and each image is also put under `folder`, in the nested folders of its answer."""
        sources = image_files(images, "--sort-into")
        sorter = Sorter(check_target(folder, [*sources, self.run.path, *self.run.recipe.data]))
        return sorter.sort(self.stream(sources, question))

    def predict(
        self,
        images: Source | Iterable[Source],
        *,
        target_accuracy: float | None = None,
        min_confidence: float = MIN_CONFIDENCE,
        unseen: float = UNSEEN,
        level: str | None = None,
        early_exit: bool = False,
        top: int | None = None,
        rank: Ranking = "probability",
        only: str | None = None,
        sort_into: PathLike | None = None,
    ) -> list[Row]:
        """A row for each path, Pillow image or (height, width, channels) array. A folder gives its images."""
        question = Question(target_accuracy, level, early_exit, top, rank, only, min_confidence, unseen)
        return list(self.sorting(images, question, sort_into) if sort_into else self.stream(images, question))

    def embed(self, images: Source | Iterable[Source]) -> np.ndarray:
        """float32 (images, width): what the finest head's classifier sees. An unreadable image is an error."""
        parts = []
        for batch in self.batches(images):
            for file, error in zip(batch.files, batch.errors):
                if error:
                    raise InputError(f"Cannot read {file or 'an image'}: {error}.")
            assert batch.outputs
            parts.append(batch.outputs.embeddings[-1])
        return np.concatenate(parts) if parts else np.empty((0, 0), np.float32)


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
    if all(map(os.path.isdir, sources)) and next(each_image(sources), None) is None:
        raise InputError(f"There are no images in {some(sources)}.")
