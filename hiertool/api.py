"""Every command as a function of the same name and options, returning data."""

from hiertool.commands.audit import data_audit
from hiertool.commands.catalogue import backbones, backbones_layers, cache_clear, cache_info, presets
from hiertool.commands.checking import data_check
from hiertool.commands.comparison import compare
from hiertool.commands.evaluation import evaluate
from hiertool.commands.exporting import export
from hiertool.commands.prediction import Predictor, load, predict
from hiertool.commands.reporting import report
from hiertool.commands.review import review
from hiertool.commands.sweep import sweep_threshold
from hiertool.commands.training import train_bcnn, train_flat, train_treecnn
from hiertool.commands.trees import tree_build, tree_show
from hiertool.errors import HiertoolError, InputError
from hiertool.tree import Tree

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
    "data_audit",
    "data_check",
    "eval",
    "export",
    "load",
    "predict",
    "presets",
    "report",
    "review",
    "sweep_threshold",
    "train_bcnn",
    "train_flat",
    "train_treecnn",
    "tree_build",
    "tree_show",
]
