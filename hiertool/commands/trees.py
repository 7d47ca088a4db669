"""`tree build` and `tree show`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hiertool import files
from hiertool.config.settings import Linkage, SimilarityKind, resolve
from hiertool.console import notice
from hiertool.data import named
from hiertool.errors import InputError
from hiertool.files import PathLike
from hiertool.methods.treecnn.settings import BranchSettings
from hiertool.runs.folder import TREE, is_run
from hiertool.tree import Tree, learn
from hiertool.tree.read import TreeFile, TreeSource, read_tree, read_tree_file
from hiertool.tree.write import to_dict, to_yaml


def _learned(
    settings: BranchSettings, thresholds: Sequence[float], counts: Sequence[int], plot: Path | None
) -> TreeFile:
    from hiertool.methods.treecnn.trunks import learned_file, open_trunk, trunk_similarity

    if not thresholds and not counts:
        raise InputError("--trunk needs --threshold T or --groups N. `sweep-threshold --groups-only` shows the range.")
    trunk = open_trunk(str(settings.trunk))
    dendrogram = learn.Dendrogram(trunk_similarity(trunk, settings.similarity), settings.linkage)
    partitions = [dendrogram.groups(count) for count in sorted({*counts, *map(dendrogram.count_at, thresholds)})]
    if len(partitions) < len(thresholds) + len(counts):
        notice("Some of the cuts give the same groups, and make one level")
    for groups in partitions:
        notice(learn.remark(groups) or f"{len(groups)} groups; the largest has {max(map(len, groups))} classes")
    if plot:
        from hiertool.reports import plots

        plots.save(plots.similarity_map(dendrogram, learn.class_names(trunk.tree), len(partitions[-1])), plot)
    return learned_file(trunk, dendrogram.similarity, partitions)


def tree_build(
    from_: PathLike | None = None,
    *,
    ranks: str | Sequence[str] | None = None,
    trunk: PathLike | None = None,
    threshold: float | Sequence[float] | None = None,
    groups: int | Sequence[int] | None = None,
    similarity: SimilarityKind | None = None,
    linkage: Linkage | None = None,
    plot: PathLike | None = None,
    out: PathLike | None = None,
) -> TreeFile:
    """Build a tree from a file or folder, or learn one from a trunk's confusions. `out` gets it as YAML."""
    if (from_ is None) == (trunk is None):
        raise InputError("Pass either --from FILE or --trunk RUN.")
    target = files.output_path(out) if out else None
    if target and target.name == TREE and is_run(target.parent):
        raise InputError(f"{target} is the tree that its run was trained with. Choose another name.")
    thresholds, counts = (np.ravel([] if cuts is None else cuts).tolist() for cuts in (threshold, groups))
    if from_ is None:
        settings = resolve(BranchSettings, {"trunk": trunk, "similarity": similarity, "linkage": linkage})
        found = _learned(settings, thresholds, counts, files.plot_path(plot))
    elif thresholds or counts or plot or similarity or linkage:
        raise InputError("--threshold, --groups, --similarity, --linkage and --plot go with --trunk, not with --from.")
    elif target and target.resolve() == Path(from_).resolve():
        raise InputError(f"-o would overwrite {from_}, the file being read. Choose another name.")
    else:
        found = read_tree_file(from_, [r.strip() for r in ranks.split(",")] if isinstance(ranks, str) else ranks or ())
    found = TreeFile(found.tree, found.data and named.absolute(found.data))
    if target:
        files.write(target, to_yaml(found.tree, found.data))
    return found


def tree_show(tree: TreeSource) -> dict[str, list]:
    """The tree's `levels`, and its `leaves`, each a list of names."""
    return to_dict(shown_tree(tree))


def shown_tree(source: TreeSource) -> Tree:
    """A tree from anywhere that --tree takes one, or a run's."""
    if not isinstance(source, Tree | TreeFile) and is_run(source):
        source = Path(source, TREE)
    return read_tree(source)
