"""Backbones: what a plugin declares, the registry, and cutting a model into stages."""

from hiertool.backbones.spec import Backbone, Request

__all__ = ["Backbone", "Request"]
