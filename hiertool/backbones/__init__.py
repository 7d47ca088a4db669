"""Backbones: what a plugin declares, the registry, and cutting a model into stages."""

import os

from hiertool.backbones.spec import Backbone, Request

# The Hub's client reads this as timm or a plugin loads it, and would otherwise report what is installed.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__all__ = ["Backbone", "Request"]
