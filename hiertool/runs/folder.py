"""A run folder on disk. It appears whole, every file in it is replaced whole, and `finished` is written last."""

import json
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from filelock import FileLock, Timeout
from pydantic import ValidationError

from hiertool import files
from hiertool.errors import InputError
from hiertool.files import STDIN, PathLike
from hiertool.runs.images import Images, Usage
from hiertool.runs.manifest import FORMAT_VERSION, Manifest
from hiertool.tree import Tree
from hiertool.tree.read import read_tree
from hiertool.tree.write import to_yaml

MANIFEST, TREE, SPLIT, METRICS, TRUNK = "run.json", "tree.yaml", "split.json", "metrics.json", "trunk"
WEIGHTS, VALIDATION, CLASS_MEANS = "weights.safetensors", "validation.safetensors", "class_means.safetensors"
RESUME, LOCK = "resume.safetensors", ".lock"


def _damaged(file: Path) -> InputError:
    return InputError(f"{file} is damaged. Restore it from a copy of the run.")


def is_run(path: PathLike) -> bool:
    return Path(path, MANIFEST).is_file()


def check_free(path: Path) -> None:
    if path.absolute() == Path.cwd():
        raise InputError("A run cannot be the working folder itself. Choose an --out inside it.")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists, and a run is never overwritten. Choose another --out, or --resume it.")


class Run:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest

    @classmethod
    def open(cls, source: PathLike, *, finished: bool = True) -> "Run":
        """Open a folder; for `-`, the one that standard input names."""
        if source == STDIN:
            if not (lines := files.read_text(STDIN).strip().split("\n"))[-1]:
                raise InputError("Standard input names no run. If it comes from `train`, see that command's message.")
            source = lines[-1]
        path = Path(source)
        if not is_run(path):
            raise InputError(f"{path} is not a run folder: it has no {MANIFEST}. Use the folder that `train` printed.")
        try:
            saved = json.loads(files.read_text(path / MANIFEST))
            if (version := saved["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} has format version {version}, from a newer hiertool. Upgrade to open it.")
            manifest = Manifest.model_validate(saved)
        except (ValidationError, ValueError, KeyError, TypeError):
            raise _damaged(path / MANIFEST) from None
        if finished and not manifest.finished:
            raise InputError(f"{path} has not finished. Go on with `hiertool train {manifest.method} --resume {path}`.")
        return cls(path, manifest)

    @classmethod
    def create(cls, path: Path, fill: Callable[["Run"], object], **fields: Any) -> "Run":
        """Make the folder, with what `fill` puts in it, in one step."""
        check_free(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        run = cls(path.resolve().parent / f".partial-{uuid.uuid4().hex}", Manifest(id=uuid.uuid4().hex, **fields))
        try:
            run.path.mkdir()
            run.update()
            fill(run)
            run.path.rename(path.resolve())
        finally:
            shutil.rmtree(run.path, ignore_errors=True)
        return cls(path, run.manifest)

    def copy_to(self, path: Path) -> None:
        path.mkdir()
        for name in (MANIFEST, TREE, SPLIT, METRICS, WEIGHTS, VALIDATION, CLASS_MEANS):
            shutil.copyfile(self.file(name), path / name)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Hold the run against other commands while it trains."""
        try:
            held = FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another command is training {self.path}. Wait for it, or stop it.") from None
        with held:
            if Run.open(self.path, finished=False).manifest.finished:
                raise InputError(f"Another command has just finished {self.path}. It is ready to use.")
            yield
        self.drop_resume_state()

    def drop_resume_state(self) -> None:
        for name in (RESUME, LOCK):
            (self.path / name).unlink(missing_ok=True)

    def update(self, **fields: Any) -> None:
        self.manifest = self.manifest.model_copy(update=fields)
        self.save_json(MANIFEST, self.manifest.model_dump(mode="json"), indent=2)

    def finish(self, **fields: Any) -> None:
        """The cache knows a run by its id, and copies of an unfinished one may end differently: it gets a new id."""
        self.update(id=uuid.uuid4().hex, finished=True, **fields)

    def save_split(self, tree: Tree, images: Images, earlier: "Run | None") -> None:
        files.write(self.path / TREE, to_yaml(tree))
        ancestors = {"ancestors": earlier.usage.without(images.fingerprints).to_dict()} if earlier else {}
        self.save_json(SPLIT, images.to_dict() | ancestors)

    def save_json(self, name: str, value: Any, indent: int | None = None) -> None:
        files.write(self.path / name, json.dumps(value, indent=indent) + "\n")

    def save_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        files.write(self.path / name, safetensors.numpy.save(contiguous))

    def file(self, name: str) -> Path:
        if not (self.path / name).is_file():
            raise InputError(f"{self.path} lacks {name}. Copy the whole run folder.")
        return self.path / name

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        try:
            return safetensors.numpy.load_file(self.file(name))
        except safetensors.SafetensorError:
            raise _damaged(self.path / name) from None

    @cached_property
    def tree(self) -> Tree:
        return read_tree(self.file(TREE))

    def _json(self, name: str) -> Any:
        try:
            return json.loads(files.read_text(self.file(name)))
        except ValueError:
            raise _damaged(self.path / name) from None

    @cached_property
    def _split(self) -> dict[str, Any]:
        return self._json(SPLIT)

    @cached_property
    def images(self) -> Images:
        return Images.from_dict(self._split)

    @cached_property
    def usage(self) -> Usage:
        """Its own images, and those that only the runs that it was made from have used."""
        saved = self._split
        return Usage.from_dict(saved, *([saved["ancestors"]] if "ancestors" in saved else []))

    @cached_property
    def trunk(self) -> "Run":
        """The run that holds the network: this one, or a Tree-CNN's own copy of its trunk."""
        return Run.open(self.path / TRUNK) if self.manifest.method == "treecnn" else self

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        return self.trunk._json(METRICS)
