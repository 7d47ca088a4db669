"""`data audit`: the labels that the rest of the set speaks against, and the pictures that look like nothing in it."""

from collections.abc import Sequence

import numpy as np

from hiertool.config.settings import Data, Hardware, Precision, filled, resolve
from hiertool.console import notice
from hiertool.data import preparing, splits
from hiertool.data.decode import survey
from hiertool.data.table import ImageTable
from hiertool.errors import InputError, some
from hiertool.files import PathLike
from hiertool.scoring.audit import Audit, judge
from hiertool.text.tables import Row
from hiertool.training.heads import out_of_fold
from hiertool.tree import Tree
from hiertool.tree.read import TreeSource, read_tree_file

FOLDS = 10
DIGITS = 4


def audited(images: ImageTable, tree: Tree, backbone: str | None, hardware: Hardware) -> Audit:
    """For prepared images. The features are a pretrained backbone's, since a run has learned its wrong labels."""
    if len(np.unique(images.units)) < 2:
        raise InputError(
            "An audit judges each image by others, so it needs at least two readable images that are not copies, "
            "one burst or one group. Add images, or drop the group column."
        )
    from hiertool.training.features import pretrained_embeddings

    embeddings = pretrained_embeddings(images, backbone, hardware)
    audit = judge(tree, images.labels, out_of_fold(embeddings, images.labels, tree, splits.folds(images, FOLDS, 0)))
    if not audit.checked.all():
        names = [tree.names[node] for node in np.unique(images.labels[~audit.checked])]
        notice(
            f"{(~audit.checked).sum():,} images are checked only at a coarser level, or not at all, since their class "
            f"has no images outside their own burst or group: {some(names)}"
        )
    return audit


def _rows(images: ImageTable, tree: Tree, audit: Audit, top: int | None) -> list[Row]:
    paths, findings = images.paths, np.select([audit.unusual, audit.doubted], ["unusual", "doubted"], "")
    return [
        {
            "file": paths[row],
            "label": tree.text(images.labels[row]),
            "suggestion": tree.text(audit.suggestions[row]) or None,
            "probability": round(float(audit.probabilities[row]), DIGITS),
            "doubt": round(float(audit.doubts[row]), DIGITS),
            "finding": str(findings[row]) or None,
        }
        for row in audit.order[:top]
    ]


def data_audit(
    *,
    data: PathLike | Sequence[PathLike] | None = None,
    tree: TreeSource | None = None,
    top: int | None = None,
    backbone: str | None = None,
    columns: str | None = None,
    ranks: str | None = None,
    device: str | None = None,
    precision: Precision | None = None,
) -> list[Row]:
    """A row for each image, or for the `top` worst: doubted labels and unusual pictures first."""
    if top is not None and top < 1:
        raise InputError(f"--top is {top}. Ask for at least 1.")
    hardware = resolve(Hardware, {"device": device, "precision": precision})
    settings = resolve(Data, {"data": data, "columns": columns, "ranks": ranks})
    file = read_tree_file(tree, ranks, columns, optional=True) if tree else None
    if file and file.data:
        settings = filled(settings, Data(data=[file.data]))
    given = file.tree if file else None
    used, listed = preparing.in_used_tree(preparing.source_of(settings, given), given)
    images = preparing.prepared(listed, survey(listed.paths).value_range)
    audit = audited(images, used, backbone, hardware)
    notice(
        f"Audited {len(images):,} images. Labels that are probably wrong: {(audit.doubted & ~audit.unusual).sum():,}. "
        f"Pictures like nothing else in the set: {audit.unusual.sum():,}"
    )
    return _rows(images, used, audit, top)
