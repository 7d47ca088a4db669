"""What is installed: `backbones`, `presets` and `cache`."""

from hiertool import presets as shipped
from hiertool.backbones import Request, registry
from hiertool.errors import InputError, nearest
from hiertool.text.tables import Row


def backbones() -> list[Row]:
    """The registered backbones, and the package that provides each."""
    rows = []
    for name, point in registry.registered().items():
        row: Row = {"name": name, "package": registry.package_of(point), "pretrained": None, "image_size": None}
        try:
            backbone = registry.load(point)
            row |= {"pretrained": backbone.has_weights, "image_size": backbone.size, "summary": backbone.summary}
        except InputError as error:
            row["summary"] = str(error)
        rows.append(row)
    return rows


def backbones_layers(name: str, *, image_size: int | None = None) -> list[Row]:
    """The layers at which a branch can attach, with the shape of each one's output."""
    backbone = registry.find(name)
    from hiertool.backbones.stages import build

    return [
        {
            "layer": stage.name,
            "aliases": ", ".join(stage.aliases),
            "shape": "x".join(map(str, stage.shape)),
            "parameters": sum(parameter.numel() for parameter in stage.module.parameters()),
        }
        for stage in build(name, backbone, Request(image_size or backbone.size))
    ]


def presets(name: str | None = None) -> list[Row] | str:
    """The shipped YAML files, or the text of one."""
    if name is None:
        titles = ((shipped.FOLDER / file).read_text().partition("\n")[0].removeprefix("# ") for file in shipped.names())
        parts = (title.split(": ", 1) for title in titles)
        return [
            {"name": file, "kind": kind.lower(), "summary": text} for file, (kind, text) in zip(shipped.names(), parts)
        ]
    if (path := shipped.find(name)) is None:
        raise InputError(f"There is no preset '{name}'. Nearest: {nearest(name, shipped.names())}.")
    return path.read_text()


def cache_info() -> Row:
    """Where the cache is, what it holds, and its bound."""
    from hiertool import cache

    sizes = cache.shard_to_size()
    return {
        "folder": str(cache.folder()),
        "entries": len(sizes),
        "bytes": sum(sizes.values()),
        "limit_bytes": cache.limit_bytes(),
    }


def cache_clear() -> Row:
    """Empty the cache, except for what another command is writing. Data sets and runs are not in it."""
    from hiertool import cache

    cache.clear()
    return cache_info()
