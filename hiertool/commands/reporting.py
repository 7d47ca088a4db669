"""`report`: one HTML page about a run."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from hiertool import files
from hiertool.commands.evaluation import image_rows
from hiertool.commands.scored import Result, labelled_in, score, score_unseen, select
from hiertool.config.settings import Data, Hardware, Precision, resolve
from hiertool.data.decode import ValueRange
from hiertool.errors import InputError
from hiertool.files import PathLike
from hiertool.reports.pictures import thumbnail
from hiertool.runs import Run
from hiertool.scoring.unseen import Unseen
from hiertool.text.tables import Row

MISTAKES = 48
THUMBNAIL_LENGTH = 8000


def _worst_mistakes(result: Result, value_range: ValueRange | None) -> list[Row]:
    """The farthest in the tree first, and among those the surest."""
    scored, rows = result.scored, image_rows(result)
    order = np.lexsort((-scored.ranked.along[:, -1], -scored.distances[:, 0]))
    mistakes = []
    for index in order[scored.leaf_hits[order] == 0][:MISTAKES]:
        if picture := thumbnail(rows[index]["file"], THUMBNAIL_LENGTH, value_range):
            # The page is made to be passed on, so it names a file without the folders above the data.
            file = result.images.files[index]
            name = Path(file).name if Path(file).is_absolute() else file
            mistakes.append(rows[index] | {"file": name, "picture": picture})
    return mistakes


def report(
    run: PathLike,
    out: PathLike = "report.html",
    *,
    data: PathLike | Sequence[PathLike] | None = None,
    columns: str | None = None,
    ranks: str | None = None,
    split: str = "test",
    with_unseen: bool = False,
    device: str | None = None,
    precision: Precision | None = None,
) -> Path:
    """Write a page that needs no network, and return its path."""
    hardware = resolve(Hardware, {"device": device, "precision": precision})
    source, opened = resolve(Data, {"data": data, "columns": columns, "ranks": ranks}), Run.open(run)
    target = files.output_path(out, (".html", ".htm"), inputs=chain(source.data, opened.inputs()))
    selection, tree = select(opened, source, split, with_unseen=with_unseen), opened.tree
    if not len(selection.images):
        raise InputError("A report needs images of the run's own classes too. For these alone, use eval --with-unseen.")
    result = score(opened, labelled_in(tree, selection.images, opened.trunk.tree), hardware, tree)
    unseen = None
    if selection.unseen:
        unseen = score_unseen(opened, selection.unseen, hardware, tree, "probability", None)
    elif len(validation := opened.validation()):
        unseen = Unseen.simulated(validation)
    from hiertool.reports.page import render

    page = render(
        opened,
        split,
        result.scored,
        _worst_mistakes(result, opened.manifest.preprocessing.value_range),
        trained_nodes=labelled_in(tree, opened.images.part("train"), opened.trunk.tree).labels,
        unseen=unseen,
        is_simulated=not selection.unseen,
    )
    files.write(target, page)
    return target
