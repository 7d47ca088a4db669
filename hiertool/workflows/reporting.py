"""`report`: one HTML page about a run."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image

from hiertool import files
from hiertool.config.settings import Hardware, Precision, resolve
from hiertool.data.decode import PixelFormat, decode
from hiertool.files import PathLike
from hiertool.runs import Run
from hiertool.text.tables import Row
from hiertool.workflows.evaluation import image_rows
from hiertool.workflows.scored import Result, score, select

MISTAKES = 48
THUMBNAIL_SIDE = 128


def _worst_mistakes(result: Result) -> list[Row]:
    """The farthest in the tree first, and among those the surest."""
    scored, rows = result.scored, image_rows(result)
    order = np.lexsort((-scored.paths.probabilities[:, -1], -scored.distances[:, 0]))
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
    data: PathLike | None = None,
    split: str = "test",
    device: str | None = None,
    precision: Precision | None = None,
) -> Path:
    """Write a page that needs no network, and return its path."""
    hardware = resolve(Hardware, {"device": device, "precision": precision})
    opened, target = Run.open(run), files.output_path(out, (".html", ".htm"))
    result = score(opened, select(opened, data, split), hardware, opened.tree)
    from hiertool.reports.page import render

    files.write(target, render(opened, split, result.scored, _worst_mistakes(result)).encode(errors="replace"))
    return target
