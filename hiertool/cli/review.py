"""`data audit` and `review`."""

from typing import Annotated, Any

import typer

from hiertool.cli import output, views
from hiertool.cli.options import (
    Columns,
    FormatOption,
    MinConfidence,
    Ranks,
    RunArgument,
    Target,
    UnseenShare,
    given,
    with_settings,
)
from hiertool.config.settings import Data, Hardware

Backbone = Annotated[str | None, typer.Option(help="The pretrained backbone whose features judge the labels.")]


@with_settings(Hardware)
def audit(
    data: Annotated[list[str] | None, typer.Option(help=Data.model_fields["data"].description)] = None,
    tree: Annotated[str | None, typer.Option(help="The tree that the labels are in.")] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="List only the N worst images.")] = None,
    backbone: Backbone = None,
    columns: Columns = None,
    ranks: Ranks = None,
    format: FormatOption = None,
    **hardware: Any,
) -> None:
    """Find labels that are probably wrong, and pictures like nothing else. Needs no run."""
    from hiertool.commands.audit import data_audit

    rows = data_audit(data=data, tree=tree, top=top, backbone=backbone, columns=columns, ranks=ranks, **hardware)
    output.rows(rows, format, views.audit if top else views.findings)


@with_settings(Hardware)
def review(
    run: RunArgument,
    images: Annotated[
        list[str] | None, typer.Argument(help="Files, folders, or -. With none, the run's own doubtful labels.")
    ] = None,
    out: Annotated[str | None, typer.Option("--out", "-o", help="The page to write. Default: review.html.")] = None,
    target_accuracy: Target = None,
    min_confidence: MinConfidence = None,
    unseen: UnseenShare = None,
    data: Annotated[list[str] | None, typer.Option(help="The run's own images, if they have moved.")] = None,
    backbone: Backbone = None,
    **hardware: Any,
) -> None:
    """Write one HTML page in which to correct answers or labels. It saves corrections.csv, for --data."""
    from hiertool.commands.review import review

    answers = given(target_accuracy=target_accuracy, min_confidence=min_confidence, unseen=unseen)
    page = review(run, **given(images=images, out=out, data=data, backbone=backbone), **answers, **hardware)
    output.write([f"{page}\n"])
