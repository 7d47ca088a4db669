"""`tree build` and `tree show`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hiertool import files
from hiertool.config.settings import Linkage, SimilarityKind, resolve
from hiertool.console import notice
from hiertool.data import named
from hiertool.errors import InputError
from hiertool.files import PathLike
from hiertool.methods.treecnn.settings import BranchSettings
from hiertool.runs.folder import Run, is_run
from hiertool.text.sheets import WORKBOOKS
from hiertool.tree import Tree, learn
from hiertool.tree.read import SUFFIX_TO_KIND, TreeFile, TreeSource, read_tree_file
from hiertool.tree.write import to_dict, to_json, to_yaml


def _learned(
    trunk: Run, settings: BranchSettings, thresholds: Sequence[float], counts: Sequence[int], plot: Path | None
) -> TreeFile:
    from hiertool.methods.treecnn.trunks import learned_file, trunk_similarity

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


def _target(out: PathLike, inputs: Iterable[PathLike], force: bool) -> Path:
    suffix = Path(out).suffix.lower()
    if suffix in (".csv", ".tsv", *WORKBOOKS) or files.is_image(suffix):
        raise InputError(f"Cannot write a tree as {suffix}. Name a .yaml or .json file.")
    return files.output_path(out, inputs=inputs, edited=True, force=force)


def tree_build(
    from_: PathLike | None = None,
    *,
    columns: str | None = None,
    ranks: str | Sequence[str] | None = None,
    trunk: PathLike | None = None,
    threshold: float | Sequence[float] | None = None,
    groups: int | Sequence[int] | None = None,
    similarity: SimilarityKind | None = None,
    linkage: Linkage | None = None,
    plot: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
) -> TreeFile:
    """Build a tree from a file or folder, or learn one from a trunk's confusions. `out` gets it as YAML or JSON."""
    thresholds, counts = (np.ravel([] if cuts is None else cuts).tolist() for cuts in (threshold, groups))
    if trunk is not None and from_ is None:
        from hiertool.methods.treecnn.trunks import open_trunk

        if columns or ranks:
            raise InputError("--columns and --ranks go with --from, not with --trunk.")
        if not thresholds and not counts:
            raise InputError(
                "--trunk needs --threshold T or --groups N. `sweep-threshold --groups-only` shows the range."
            )
        if out and plot and Path(out).resolve() == Path(plot).resolve():
            raise InputError(f"-o and --plot both name {out}. Give each its own file.")
        settings = resolve(BranchSettings, {"trunk": trunk, "similarity": similarity, "linkage": linkage})
        run = open_trunk(str(settings.trunk))
        target = _target(out, run.inputs(), force) if out else None
        found = _learned(run, settings, thresholds, counts, files.plot_path(plot, inputs=run.inputs()))
    elif from_ is not None and trunk is None:
        if thresholds or counts or plot or similarity or linkage:
            raise InputError(
                "--threshold, --groups, --similarity, --linkage and --plot go with --trunk, not with --from."
            )
        found = read_tree_file(from_, ranks, columns)
        target = _target(out, filter(None, [from_, found.data]), force) if out else None
    else:
        raise InputError("Pass either --from FILE or --trunk RUN.")
    found = TreeFile(found.tree, found.data and named.absolute(found.data))
    if target:
        to_text = to_json if SUFFIX_TO_KIND.get(target.suffix.lower()) == "json" else to_yaml
        files.write(target, to_text(found.tree, found.data))
    return found


def tree_show(
    tree: TreeSource, *, columns: str | None = None, ranks: str | Sequence[str] | None = None
) -> dict[str, list]:
    """The tree's `levels`, and its `leaves`, each a list of names."""
    return to_dict(shown_tree(tree, columns=columns, ranks=ranks))


def shown_tree(source: TreeSource, *, columns: str | None, ranks: str | Sequence[str] | None) -> Tree:
    """A tree from anywhere that --tree takes one, or a run's."""
    if not isinstance(source, Tree | TreeFile) and is_run(source):
        return Run.open(source).tree
    return read_tree_file(source, ranks, columns).tree
