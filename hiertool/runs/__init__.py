"""The run folder: its manifest, its split, and reading and writing its files."""

from hiertool.runs.folder import Run
from hiertool.runs.images import Images
from hiertool.runs.manifest import Branch, BranchRecipe, Calibration, Manifest, Preprocessing

__all__ = ["Branch", "BranchRecipe", "Calibration", "Images", "Manifest", "Preprocessing", "Run"]
