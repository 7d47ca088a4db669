"""The data sets that go by name. Each ends up as image folders, and is then read like any other."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from contextlib import redirect_stdout, suppress
from pathlib import Path

from filelock import FileLock
from PIL import Image

from hiertool.console import notice
from hiertool.errors import InputError

NAME_TO_CLASS = {
    "mnist": "MNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "caltech101": "Caltech101",
    "caltech256": "Caltech256",
}
NAMES = ("digits", *NAME_TO_CLASS)
CALTECH_FOLDERS = {"caltech101": "101_ObjectCategories", "caltech256": "256_ObjectCategories"}


def data_folder() -> Path:
    return Path(os.environ.get("HIERTOOL_DATA") or "~/.cache/hiertool/data").expanduser()


def absolute(data: str) -> str:
    """A DATA argument that means the same in any folder. A set's name stays one, even beside a folder of that name."""
    return data if data in NAMES or not Path(data).exists() else str(Path(data).resolve())


def _save(images: Iterable[tuple[Image.Image, str]], folder: Path) -> None:
    for number, (image, label) in enumerate(images):
        (folder / label).mkdir(parents=True, exist_ok=True)
        image.save(folder / label / f"{number:05}.png", compress_level=1)


def _write_digits(target: Path) -> None:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (digits.images * (255 / 16)).round().astype("uint8")
    _save(zip(map(Image.fromarray, pixels), map(str, digits.target)), target)


def _download(name: str, scratch: Path, target: Path) -> None:
    import torchvision

    dataset = getattr(torchvision.datasets, NAME_TO_CLASS[name])
    if name in CALTECH_FOLDERS:
        dataset(scratch, download=True)
        target.mkdir()
        (scratch / name / CALTECH_FOLDERS[name]).rename(target / CALTECH_FOLDERS[name])
        return
    for split in ("train", "test"):
        images = dataset(scratch, train=split == "train", download=True)
        labels = [label.partition(" - ")[0] for label in images.classes]  # MNIST's are "0 - zero"
        _save(((image, labels[index]) for image, index in images), target / split)


def _install(name: str, target: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=f".partial-{name}-", dir=target.parent) as scratch:
        ready = Path(scratch, "ready")
        if name == "digits":
            _write_digits(ready)
        else:
            notice(f"Downloading {name} to {target}")
            try:
                with redirect_stdout(sys.stderr):
                    _download(name, Path(scratch), ready)
            except Exception as error:
                layout = (
                    f"{CALTECH_FOLDERS[name]}/CLASS/" if name in CALTECH_FOLDERS else "train/CLASS/ and test/CLASS/"
                )
                reason = " ".join(str(error).split())[:200]
                raise InputError(
                    f"Could not download {name} ({reason}). Fill {target} by hand, with {layout}."
                ) from None
        with suppress(OSError):  # Windows does not rename onto an empty folder
            target.rmdir()
        ready.rename(target)


def locate(name: str) -> Path:
    """The folder that holds a named set's class or split folders, fetched if it is not there."""
    target = data_folder() / name
    if not any(target.glob("*")):
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{name}.lock")):
            if not any(target.glob("*")):
                for abandoned in target.parent.glob(f".partial-{name}-*"):
                    shutil.rmtree(abandoned)
                _install(name, target)
    inner = target / CALTECH_FOLDERS.get(name, "")
    return inner if inner.is_dir() else target
