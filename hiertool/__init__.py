"""Hierarchical image classification.

The functions of `hiertool.api` are all here too, loaded on first use, except `backbones` and `presets`, whose names
are those of subpackages.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hiertool.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if not name.startswith("_"):
        if find_spec(f"hiertool.{name}"):
            return import_module(f"hiertool.{name}")
        if name in (api := import_module("hiertool.api")).__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'hiertool' has no attribute '{name}'")
