"""The run folder: its manifest, its images, and reading and writing its files."""

from hiertool.runs.folder import Run
from hiertool.runs.manifest import Branch, BranchRecipe, Manifest, Preprocessing

__all__ = ["Branch", "BranchRecipe", "Manifest", "Preprocessing", "Run"]
