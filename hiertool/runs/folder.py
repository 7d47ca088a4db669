"""A run folder on disk. It appears whole, every file in it is replaced whole, and `finished` is written last."""

import hashlib
import json
import shlex
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from hiertool import files
from hiertool.config.checked import Model
from hiertool.config.recipe import Recipe
from hiertool.data.table import ImageTable
from hiertool.errors import InputError
from hiertool.files import STDIN, PathLike
from hiertool.runs import split
from hiertool.runs.manifest import FORMAT_VERSION, Manifest
from hiertool.scoring.validation import Validation
from hiertool.tree import Tree
from hiertool.tree.read import read_tree
from hiertool.tree.write import to_yaml

MANIFEST, TREE, SPLIT, METRICS, TRUNK = "run.json", "tree.yaml", "split.json", "metrics.json", "trunk"
WEIGHTS, VALIDATION, CLASS_MEANS = "weights.safetensors", "validation.safetensors", "class_means.safetensors"
FAMILIARITY, FOLDS, FOLD_WEIGHTS = "familiarity.safetensors", "folds.safetensors", "fold_weights.safetensors"
OTHER_CLASSES = "other_classes.json"
RESUME, LOCK = "resume.safetensors", ".lock"
FORMAT_1_FILES = (TREE, SPLIT, METRICS, WEIGHTS, VALIDATION, CLASS_MEANS)


def _damaged(file: Path) -> InputError:
    return InputError(f"{file} is damaged, or has been edited since training. Restore it from a copy of the run.")


def _checksum(name: str, content: bytes) -> str:
    if not name.endswith(".safetensors"):  # git may change a text file's line endings
        content = content.replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()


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
            source = files.read_text(STDIN).strip().split("\n")[-1]
            if not source:
                raise InputError("Standard input names no run. If it comes from `train`, see that command's message.")
        path = Path(source)
        if not is_run(path):
            raise InputError(f"{path} is not a run folder: it has no {MANIFEST}. Use the folder that `train` printed.")
        try:
            saved = json.loads((path / MANIFEST).read_bytes())
            if (version := saved["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} has format version {version}, from a newer hiertool. Upgrade to open it.")
            run = cls(path, Manifest.model_validate(saved))
        except (ValueError, KeyError, TypeError):
            raise _damaged(path / MANIFEST) from None
        if finished and not run.manifest.finished:
            raise InputError(f"{path} has not finished. Go on with: {run.resume_command}")
        return run

    @classmethod
    def create(cls, path: Path, fill: Callable[["Run"], object], **fields: Any) -> "Run":
        """Make the folder, with what `fill` puts in it, in one step."""
        check_free(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        target = path.resolve()
        run = cls(target.parent / f".partial-{uuid.uuid4().hex}", Manifest(id=uuid.uuid4().hex, **fields))
        try:
            run.path.mkdir()
            fill(run)
            run.update()
            with suppress(OSError):  # Windows does not rename onto an empty folder
                target.rmdir()
            run.path.rename(target)
        except OSError:
            check_free(path)  # another command may have taken the name meanwhile
            raise
        finally:
            shutil.rmtree(run.path, ignore_errors=True)
        return cls(path, run.manifest)

    @property
    def resume_command(self) -> str:
        return shlex.join(["hiertool", "train", self.manifest.method, "--resume", str(self.path)])

    def copy_to(self, path: Path) -> None:
        path.mkdir()
        shutil.copyfile(self.path / MANIFEST, path / MANIFEST)
        for name in {*FORMAT_1_FILES, *self.manifest.checksums}:
            (path / name).write_bytes(self._read(name))

    @contextmanager
    def training(self) -> Iterator[None]:
        """Hold the run against other commands while it trains."""
        from filelock import FileLock, Timeout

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
        """Write `run.json`, with the checksums of all that has been saved."""
        self.manifest = self.manifest.model_copy(update=fields)
        files.write(self.path / MANIFEST, json.dumps(self.manifest.model_dump(mode="json"), indent=2) + "\n")

    def finish(self, **fields: Any) -> None:
        """Copies of an unfinished run may end differently, so each gets a new id."""
        self.update(id=uuid.uuid4().hex, format_version=FORMAT_VERSION, finished=True, **fields)

    def _save(self, name: str, content: bytes) -> None:
        files.write(self.path / name, content)
        self.manifest.checksums[name] = _checksum(name, content)

    def save_tree(self, tree: Tree) -> None:
        self._save(TREE, to_yaml(tree).encode())

    def save_images(self, images: ImageTable, earlier: "Run | None") -> None:
        self.save_json(SPLIT, split.to_saved(images, earlier.known if earlier else None))

    def save_json(self, name: str, value: Any, indent: int | None = None) -> None:
        self._save(name, json.dumps(value, indent=indent).encode() + b"\n")

    def save_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        self._save(name, safetensors.numpy.save({key: np.asarray(array, order="C") for key, array in arrays.items()}))

    def has(self, name: str) -> bool:
        """Whether the run was saved with one of the files that format 1 lacks."""
        return name in self.manifest.checksums

    def _read(self, name: str) -> bytes:
        if not (self.path / name).is_file():
            raise InputError(f"{self.path} lacks {name}. Copy the whole run folder.")
        content = (self.path / name).read_bytes()
        if self.has(name) and _checksum(name, content) != self.manifest.checksums[name]:
            raise _damaged(self.path / name)
        return content

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        try:
            return safetensors.numpy.load(self._read(name))
        except safetensors.SafetensorError:
            raise _damaged(self.path / name) from None

    def json(self, name: str) -> Any:
        try:
            return json.loads(self._read(name))
        except ValueError:
            raise _damaged(self.path / name) from None

    @cached_property
    def key(self) -> str:
        """Stands for the finished run in the cache. A cached answer never hides a damaged or replaced file."""
        parts = [self.manifest.model_dump_json(), self.trunk.key if self.trunk is not self else ""]
        for name in (TREE, WEIGHTS):
            content = self._read(name)
            if not self.has(name):  # format 1 has no checksums in its manifest
                parts.append(_checksum(name, content))
        return hashlib.sha256("".join(parts).encode()).hexdigest()

    @property
    def images_key(self) -> str:
        """Stands for the run's images in the cache. Unlike the id, it stays the same when the run finishes."""
        return self.manifest.checksums.get(SPLIT, self.manifest.id)

    def settings(self, model: type[Model]) -> Model:
        """The saved settings that `model` has. One that the run lacks takes its default."""
        try:
            return model.model_validate({k: v for k, v in self.manifest.settings.items() if k in model.model_fields})
        except ValueError:
            raise _damaged(self.path / MANIFEST) from None

    @cached_property
    def trunk(self) -> "Run":
        """The run that holds the network: this one, or its own copy of the trunk that it builds on."""
        return Run.open(self.path / TRUNK) if "trunk" in self.manifest.settings else self

    @cached_property
    def recipe(self) -> Recipe:
        return self.trunk.settings(Recipe)

    @cached_property
    def tree(self) -> Tree:
        self._read(TREE)
        return read_tree(self.path / TREE)

    @property
    def head_levels(self) -> list[int]:
        """The levels of the trunk's tree that have a head."""
        return list(range(self.trunk.tree.depth))[-len(self.trunk.manifest.taps) - 1 :]

    @cached_property
    def _split(self) -> dict[str, Any]:
        return self.json(SPLIT)

    @cached_property
    def images(self) -> ImageTable:
        """Labelled with the nodes of the trunk's tree."""
        return split.from_saved(self._split, self.trunk.tree)

    @cached_property
    def known(self) -> ImageTable:
        """Its own images, and those of the runs that it was made from."""
        return split.known_images(self._split, self.images, self.trunk.tree)

    def inputs(self) -> Iterator[str]:
        """What the run was made from, which no output may replace."""
        yield from (str(self.path), *self.recipe.data)
        yield from self.images.paths

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        return self.trunk.json(METRICS)

    def validation(self, level: int | None = None) -> Validation:
        """The saved predictions of the whole model, or of a coarse level's head alone."""
        return Validation.from_arrays(self.arrays(VALIDATION), self.tree, level)
