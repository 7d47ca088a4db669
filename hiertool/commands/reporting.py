"""`report`: one HTML page about a run."""

import base64
import io
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from hiertool import files
from hiertool.commands.evaluation import image_rows
from hiertool.commands.scored import Result, labelled_in, score, select
from hiertool.config.settings import Data, Hardware, Precision, resolve
from hiertool.data.decode import PixelFormat, decode
from hiertool.files import PathLike
from hiertool.runs import Run
from hiertool.text.tables import Row

MISTAKES = 48
THUMBNAIL_SIDE = 128


def _worst_mistakes(result: Result) -> list[Row]:
    """The farthest in the tree first, and among those the surest."""
    scored, rows = result.scored, image_rows(result)
    order = np.lexsort((-scored.ranked.along[:, -1], -scored.distances[:, 0]))
    mistakes = []
    for index in order[scored.leaf_hits[order] == 0][:MISTAKES]:
        if not isinstance(pixels := decode(rows[index]["file"], PixelFormat(THUMBNAIL_SIDE, 3)), str):
            Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=80)
            # The page is made to be passed on, so it names a file without the folders above the data.
            file = result.images.files[index]
            name = Path(file).name if Path(file).is_absolute() else file
            mistakes.append(rows[index] | {"file": name, "jpeg": base64.b64encode(jpeg.getvalue()).decode()})
    return mistakes


def report(
    run: PathLike,
    out: PathLike = "report.html",
    *,
    data: PathLike | Sequence[PathLike] | None = None,
    columns: str | None = None,
    ranks: str | None = None,
    split: str = "test",
    device: str | None = None,
    precision: Precision | None = None,
) -> Path:
    """Write a page that needs no network, and return its path."""
    hardware = resolve(Hardware, {"device": device, "precision": precision})
    source, opened = resolve(Data, {"data": data, "columns": columns, "ranks": ranks}), Run.open(run)
    target = files.output_path(out, (".html", ".htm"), inputs=chain(source.data, opened.inputs()))
    images = labelled_in(opened.tree, select(opened, source, split).images, opened.trunk.tree)
    result = score(opened, images, hardware, opened.tree)
    from hiertool.reports.page import render

    files.write(target, render(opened, split, result.scored, _worst_mistakes(result)).encode(errors="replace"))
    return target
