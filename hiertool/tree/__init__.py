"""Label trees: the structure, its file formats, and learning one from a trunk's confusions."""

from hiertool.tree.tree import NamePath, Tree

__all__ = ["NamePath", "Tree"]
