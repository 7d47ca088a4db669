"""Reading users' text, and writing files whole or not at all."""

import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hiertool.console import notice
from hiertool.errors import HiertoolError, InputError

PathLike = str | os.PathLike[str]
STDIN = "-"
RETRY_SECONDS = (0.01, 0.05, 0.25, 1.0)
ENCODINGS = [  # those that spreadsheets and editors save in
    *("utf_16", "utf_32", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255"),
    *("cp1256", "cp1257", "cp932", "cp949", "gb18030", "big5", "mac_roman"),
]
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".avif", ".heic", ".heif"),
    *(".hif", ".ppm", ".pgm", ".pbm"),
)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def describe(source: PathLike) -> str:
    return "standard input" if source == STDIN else str(source)


def _from_other_encoding(content: bytes, origin: str) -> str:
    from charset_normalizer import from_bytes

    # A short text often fits several code pages equally well, and then the commonest is the likeliest.
    matches = from_bytes(content, cp_isolation=ENCODINGS)
    best = min(matches, key=lambda match: (match.chaos, "cp1252" not in match.could_be_from_charset), default=None)
    if best is None or "\0" in str(best):
        raise InputError(f'{origin} is not text in a known encoding. Save it as UTF-8 (in a spreadsheet: "CSV UTF-8").')
    encoding = "cp1252" if "cp1252" in best.could_be_from_charset else best.encoding
    notice(f"{origin} is not UTF-8, and is read as {encoding}. If names look wrong, save it as UTF-8")
    return str(best)


def read_text(source: PathLike) -> str:
    """The text of a file, or of standard input for `-`, with every line ending as a newline."""
    try:
        content = sys.stdin.buffer.read() if source == STDIN else Path(source).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from None
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        text = _from_other_encoding(content, describe(source))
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


def _is_plot(path: Path) -> bool:
    """Matplotlib names itself at the start of each PNG that it writes."""
    with path.open("rb") as file:
        start = file.read(1024)
    return not start.startswith(b"\x89PNG") or b"Matplotlib" in start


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
    if path.suffix.lower() == ".png" and not edited and not _is_plot(path):
        raise InputError(f"{path} is a picture, and not a plot. Choose another name, or delete it first.")
    return path


def plot_path(target: PathLike | None, *, inputs: Iterable[PathLike] = ()) -> Path | None:
    return output_path(target, (".png", ".svg", ".pdf"), inputs=inputs) if target else None


def put_in_place(scratch: Path, target: Path) -> None:
    """Rename a finished file, once it is on the disk."""
    with scratch.open("rb+") as file:
        os.fsync(file.fileno())
    # Windows refuses while any program has either file open, as a virus scanner briefly does with each new one.
    for delay in RETRY_SECONDS:
        with suppress(PermissionError):
            scratch.replace(target)
            return
        time.sleep(delay)
    try:
        scratch.replace(target)
    except PermissionError:
        raise HiertoolError(f"Cannot replace {target}. Close any program that has it open, or allow writing.") from None


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `target` if the block succeeds."""
    if target.is_char_device() or target.is_fifo():  # /dev/stdout and the like cannot be renamed over
        yield target
        return
    target = target.resolve()  # a link stays, and its file is replaced
    scratch = target.with_name(f".partial-{os.urandom(4).hex()}-{target.name[-60:]}")  # two writers never share one
    try:
        yield scratch
        put_in_place(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


def write(target: Path, content: str | bytes) -> None:
    with replacing(target) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
