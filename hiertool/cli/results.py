"""The commands that use a finished run."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

from hiertool.cli import output, views
from hiertool.cli.options import (
    FormatOption,
    OtherData,
    OtherTree,
    Rank,
    RunArgument,
    Split,
    Target,
    given,
    with_settings,
)
from hiertool.config.settings import Hardware
from hiertool.console import notice

TABLE_ROWS = 200  # a terminal gets a table for each so many, so that a long job shows its rows as it goes


@with_settings(Hardware)
def evaluate(
    run: RunArgument,
    data: OtherData = None,
    split: Split = None,
    baseline: Annotated[str | None, typer.Option(metavar="RUN", help="Compare image by image with this run.")] = None,
    tree: OtherTree = None,
    target_accuracy: Target = None,
    rank: Rank = "probability",
    per: Annotated[Literal["class", "node", "image"] | None, typer.Option(help="Print a row for each.")] = None,
    plot: Annotated[str | None, typer.Option(help="With --baseline: draw each class's change in this file.")] = None,
    format: FormatOption = None,
    **hardware: Any,
) -> None:
    """Score a run at every level of its tree."""
    from hiertool.workflows.evaluation import evaluate

    options = given(
        data=data, split=split, baseline=baseline, tree=tree, target_accuracy=target_accuracy, per=per, plot=plot
    )
    result = evaluate(run, rank=rank, **options, **hardware)
    if per and format != "json":
        output.rows(result["rows"], format)
    else:
        output.summary(result, format, views.evaluation, result["baseline"]["classes"] if baseline else None)
    if result["unreadable"]:
        raise typer.Exit(1)


@with_settings(Hardware)
def predict(
    run: RunArgument,
    images: Annotated[list[str], typer.Argument(help="Files, folders, or - for a path on each line of a pipe.")],
    target_accuracy: Target = None,
    level: Annotated[str | None, typer.Option(help="Answer no deeper than this level.")] = None,
    early_exit: Annotated[
        bool, typer.Option("--early-exit", help="With --level: use a B-CNN's own head, and run no further.")
    ] = False,
    top: Annotated[int | None, typer.Option(help="Also list this many best classes.")] = None,
    rank: Rank = "probability",
    only: Annotated[
        str | None, typer.Option(metavar="NODE", help="The images are known to lie under this node.")
    ] = None,
    format: FormatOption = None,
    **hardware: Any,
) -> None:
    """Classify images, with a probability at each level."""
    from itertools import islice

    from hiertool.workflows.answering import Question
    from hiertool.workflows.prediction import check_sources, load

    check_sources(run, images)
    predictor, question = load(run, **hardware), Question(target_accuracy, level, early_exit, top, rank, only)
    answerer, failed = predictor.answerer(question), []

    def noting_failures() -> Iterator[dict[str, Any]]:
        for row in predictor.stream(images, question):
            failed.extend([row["file"]] * ("error" in row))
            yield row

    rows, format = noting_failures(), output.chosen(format, "csv")
    if format == "table":
        while page := list(islice(rows, TABLE_ROWS)):
            output.table(views.prediction(row, answerer.flat(row)) for row in page)
    else:
        output.rows(map(answerer.flat, rows) if format == "csv" else rows, format)
    if failed:
        notice(f"{len(failed)} of the files could not be read; see their rows")
        raise typer.Exit(1)


@with_settings(Hardware)
def report(
    run: RunArgument,
    out: Annotated[str | None, typer.Option("--out", "-o", help="The page to write. Default: report.html.")] = None,
    data: OtherData = None,
    split: Split = None,
    **hardware: Any,
) -> None:
    """Write one HTML page of curves, scores, confusions and mistakes."""
    from hiertool.workflows.reporting import report

    output.write([f"{report(run, **given(out=out, data=data, split=split), **hardware)}\n"])


@with_settings(Hardware)
def compare(
    runs: Annotated[list[str], typer.Argument(help="Run folders, or - for one on each line of a pipe.")],
    data: OtherData = None,
    split: Split = None,
    tree: OtherTree = None,
    plot: Annotated[str | None, typer.Option(help="Draw their curves in a .png, .svg or .pdf file.")] = None,
    format: FormatOption = None,
    **hardware: Any,
) -> None:
    """Put runs side by side, over their seeds, against the first."""
    from hiertool.workflows.comparison import compare

    rows = compare(runs, **given(data=data, split=split, tree=tree, plot=plot), **hardware)
    output.rows(rows, format, views.comparison)


def export(
    run: RunArgument,
    out: Annotated[str | None, typer.Option("--out", "-o", help="The file to write. Default: model.onnx.")] = None,
    format: FormatOption = None,
) -> None:
    """Write a run as one ONNX file, checked against predict."""
    from hiertool.workflows.exporting import export

    output.summary(export(run, **given(out=out)), format)
