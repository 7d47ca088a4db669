"""The YAML files that ship with hiertool."""

from pathlib import Path

from hiertool.console import notice
from hiertool.errors import InputError, nearest
from hiertool.files import STDIN, PathLike

FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(path.name for path in FOLDER.glob("*.yaml"))


def find(name: str) -> Path | None:
    return next((FOLDER / preset for preset in names() if name in (preset, preset.removesuffix(".yaml"))), None)


def locate(name: PathLike, kind: str) -> PathLike:
    """`name` if it is on disk (or is `-`), else the preset of that name."""
    if name == STDIN or Path(name).exists():
        return name
    if preset := find(str(name)):
        notice(f"Using the preset {preset.name}")
        return preset
    raise InputError(
        f"There is no {kind} '{name}' on disk or among the presets. Nearest: {nearest(str(name), names())}."
    )


def beside(file: PathLike, name: str) -> str:
    """Resolve a path that was written in `file`. A bare name that is not there stays as it is: it may be a preset."""
    path = Path(file).parent / Path(name.replace("\\", "/")).expanduser()
    return name if not path.exists() and len(Path(name).parts) == 1 else str(path)
