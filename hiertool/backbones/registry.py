"""Finding a backbone by name: an entry point in `hiertool.backbones`, or else a timm model."""

from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from hiertool.backbones.spec import Backbone
from hiertool.errors import InputError, nearest


def registered() -> dict[str, EntryPoint]:
    return {point.name: point for point in sorted(entry_points(group="hiertool.backbones"), key=lambda p: p.name)}


def package_of(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module


def load(point: EntryPoint) -> Backbone:
    try:
        backbone = point.load()
        if not isinstance(backbone, Backbone):
            raise TypeError(f"{point.value} is not a hiertool.backbones.Backbone")
    except Exception as error:  # a broken plugin breaks only itself
        raise InputError(f"The backbone '{point.name}' of {package_of(point)} failed to load: {error!r}.") from None
    return backbone


def find(name: str, design: Mapping[str, Any] | None = None) -> Backbone:
    """`design` is the `Backbone.design` that a run saved."""
    points = registered()
    if name in points:
        return load(points[name])
    from hiertool.backbones import zoo

    if backbone := zoo.timm_backbone(name, design):
        return backbone
    raise InputError(
        f"There is no backbone '{name}'. Nearest: {nearest(name, [*points, *zoo.timm_names()])}. "
        "`hiertool backbones` lists those registered; a plugin's package must be installed."
    )
