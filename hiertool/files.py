"""Reading users' text, and writing files whole or not at all."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hiertool.errors import InputError

PathLike = str | os.PathLike[str]
STDIN = "-"
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".avif", ".heic", ".heif"),
    *(".hif", ".ppm", ".pgm", ".pbm"),
)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def describe(source: PathLike) -> str:
    return "standard input" if source == STDIN else str(source)


def read_text(source: PathLike) -> str:
    """The text of a UTF-8 file, or of standard input for `-`, with every line ending as a newline."""
    remedy = f'{describe(source)} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: "CSV UTF-8").'
    try:
        text = (sys.stdin.buffer.read() if source == STDIN else Path(source).read_bytes()).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(remedy) from None
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from None
    if "\0" in text:
        raise InputError(remedy)
    if text.lstrip().startswith("```"):
        raise InputError(f"{describe(source)} is wrapped in a Markdown fence. Remove the ``` lines.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _check_is_no_input(path: Path, inputs: Iterable[PathLike]) -> None:
    """Files are compared by device and inode, so that no link and no other spelling hides one."""
    own = path.stat()
    above = [folder.stat() for folder in {*path.resolve().parents, *path.parent.resolve().joinpath("_").parents}]
    for name in inputs:
        try:
            found = os.stat(name)
        except (OSError, ValueError):  # a data set's name, or a file that is gone
            continue
        if os.path.samestat(own, found):
            raise InputError(f"Writing {path} would replace {name}, which this command reads. Choose another name.")
        if stat.S_ISDIR(found.st_mode) and any(os.path.samestat(found, folder) for folder in above):
            raise InputError(f"{path} is a file in {name}, which this command reads. Write it somewhere else.")


def output_path(
    target: PathLike,
    suffixes: tuple[str, ...] = (),
    *,
    inputs: Iterable[PathLike] = (),
    edited: bool = False,
    force: bool = False,
) -> Path:
    """Check, before any work, that a result can be written to `target`, and that nothing is lost by it.

    `inputs` are the files and folders that the command reads; they are gone through only if `target` exists.
    An `edited` file is a tree or a manifest, and replaces another only with `force`.
    """
    path = Path(target)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: the name must end in {' or '.join(suffixes)}.")
    if not path.is_file():  # it is new, or a device or pipe
        return path
    _check_is_no_input(path, inputs)
    if (path.resolve().parent / "run.json").is_file():
        raise InputError(f"{path} is a file in a run, which is never overwritten. Choose another name.")
    if edited and not force:
        raise InputError(f"{path} exists, and may have been edited. Choose another name, or pass --force.")
    return path


def plot_path(target: PathLike | None, *, inputs: Iterable[PathLike] = ()) -> Path | None:
    return output_path(target, (".png", ".svg", ".pdf"), inputs=inputs) if target else None


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `target` if the block succeeds."""
    if target.is_char_device() or target.is_fifo():  # /dev/stdout and the like cannot be renamed over
        yield target
        return
    target = target.resolve()  # a link stays, and its file is replaced
    scratch = target.with_name(f".partial-{target.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write(target: Path, content: str | bytes) -> None:
    with replacing(target) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
