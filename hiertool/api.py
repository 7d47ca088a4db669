"""Every command as a function of the same name and options, returning data."""

from hiertool.errors import HiertoolError, InputError
from hiertool.tree import Tree
from hiertool.workflows.catalogue import backbones, backbones_layers, cache_clear, cache_info, presets
from hiertool.workflows.checking import data_check
from hiertool.workflows.comparison import compare
from hiertool.workflows.evaluation import evaluate
from hiertool.workflows.exporting import export
from hiertool.workflows.prediction import Predictor, load, predict
from hiertool.workflows.reporting import report
from hiertool.workflows.sweep import sweep_threshold
from hiertool.workflows.training import train_bcnn, train_flat, train_treecnn
from hiertool.workflows.trees import tree_build, tree_show

eval = evaluate

__all__ = [
    "HiertoolError",
    "InputError",
    "Predictor",
    "Tree",
    "backbones",
    "backbones_layers",
    "cache_clear",
    "cache_info",
    "compare",
    "data_check",
    "eval",
    "export",
    "load",
    "predict",
    "presets",
    "report",
    "sweep_threshold",
    "train_bcnn",
    "train_flat",
    "train_treecnn",
    "tree_build",
    "tree_show",
]
