"""The commands that use a finished run."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

from hiertool.cli import output, views
from hiertool.cli.options import (
    Columns,
    FormatOption,
    MinConfidence,
    OtherData,
    OtherTree,
    Rank,
    Ranks,
    RunArgument,
    Split,
    Target,
    UnseenShare,
    given,
    with_settings,
)
from hiertool.config.settings import Hardware
from hiertool.console import notice

TABLE_ROWS = 200  # a terminal gets a table for each so many, so that a long job shows its rows as it goes
WithUnseen = Annotated[
    bool, typer.Option("--with-unseen", help="Also score the images in --data whose class the run never saw.")
]


@with_settings(Hardware)
def evaluate(
    run: RunArgument,
    data: OtherData = None,
    columns: Columns = None,
    ranks: Ranks = None,
    split: Split = None,
    baseline: Annotated[str | None, typer.Option(metavar="RUN", help="Compare image by image with this run.")] = None,
    tree: OtherTree = None,
    target_accuracy: Target = None,
    min_confidence: MinConfidence = None,
    unseen: UnseenShare = None,
    with_unseen: WithUnseen = False,
    rank: Rank = "probability",
    per: Annotated[Literal["class", "node", "image"] | None, typer.Option(help="Print a row for each.")] = None,
    plot: Annotated[str | None, typer.Option(help="With --baseline: draw each class's change in this file.")] = None,
    format: FormatOption = None,
    **hardware: Any,
) -> None:
    """Score a run at every level of its tree."""
    from hiertool.commands.evaluation import evaluate

    images = given(data=data, columns=columns, ranks=ranks, split=split, with_unseen=with_unseen)
    answers = given(target_accuracy=target_accuracy, min_confidence=min_confidence, unseen=unseen, rank=rank)
    result = evaluate(run, **images, **answers, **given(baseline=baseline, tree=tree, per=per, plot=plot), **hardware)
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
    min_confidence: MinConfidence = None,
    unseen: UnseenShare = None,
    level: Annotated[str | None, typer.Option(help="Answer no deeper than this level.")] = None,
    early_exit: Annotated[
        bool, typer.Option("--early-exit", help="With --level: use a B-CNN's own head, and run no further.")
    ] = False,
    top: Annotated[int | None, typer.Option(help="Also list this many best classes.")] = None,
    rank: Rank = "probability",
    only: Annotated[
        str | None, typer.Option(metavar="NODE", help="The images are known to lie under this node.")
    ] = None,
    sort_into: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also link or copy the images into nested folders, by answer.")
    ] = None,
    format: FormatOption = None,
    **hardware: Any,
) -> None:
    """Classify images, with a probability at each level."""
    from itertools import islice

    from hiertool.commands.prediction import check_sources, load
    from hiertool.scoring.answers import Question

    check_sources(run, images)
    answers = given(min_confidence=min_confidence, unseen=unseen)
    predictor, question = (
        load(run, **hardware),
        Question(target_accuracy, level, early_exit, top, rank, only, **answers),
    )
    answerer, failed = predictor.answerer(question), []
    stream = predictor.sorting(images, question, sort_into) if sort_into else predictor.stream(images, question)

    def noting_failures() -> Iterator[dict[str, Any]]:
        for row in stream:
            if "error" in row:
                failed.append(row["file"])
            yield row

    rows, format = noting_failures(), output.chosen(format, "csv")
    try:
        if format == "table":
            while page := list(islice(rows, TABLE_ROWS)):
                views.predictions(page)
        else:
            output.rows(rows if format in ("json", "jsonl") else map(answerer.cells, rows), format)
    except typer.Exit:  # the reader has seen enough, as with `| head`, but the folders are still to be filled
        if not sort_into:
            raise
        for _ in rows:
            pass
    if failed:
        notice(f"{len(failed)} of the files could not be read; see their rows")
        raise typer.Exit(1)


@with_settings(Hardware)
def report(
    run: RunArgument,
    out: Annotated[str | None, typer.Option("--out", "-o", help="The page to write. Default: report.html.")] = None,
    data: OtherData = None,
    columns: Columns = None,
    ranks: Ranks = None,
    split: Split = None,
    with_unseen: WithUnseen = False,
    **hardware: Any,
) -> None:
    """Write one HTML page of curves, scores, confusions and mistakes."""
    from hiertool.commands.reporting import report

    images = given(data=data, columns=columns, ranks=ranks, split=split, with_unseen=with_unseen)
    output.write([f"{report(run, **given(out=out), **images, **hardware)}\n"])


@with_settings(Hardware)
def compare(
    runs: Annotated[list[str], typer.Argument(help="Run folders, or - for one on each line of a pipe.")],
    data: OtherData = None,
    columns: Columns = None,
    ranks: Ranks = None,
    split: Split = None,
    tree: OtherTree = None,
    plot: Annotated[str | None, typer.Option(help="Draw their curves in a .png, .svg or .pdf file.")] = None,
    format: FormatOption = None,
    **hardware: Any,
) -> None:
    """Put runs side by side, over their seeds, against the first."""
    from hiertool.commands.comparison import compare

    rows = compare(
        runs, **given(data=data, columns=columns, ranks=ranks, split=split, tree=tree, plot=plot), **hardware
    )
    output.rows(rows, format, output.table if format == "markdown" else views.comparison)


def export(
    run: RunArgument,
    out: Annotated[str | None, typer.Option("--out", "-o", help="The file to write. Default: model.onnx.")] = None,
    precision: Annotated[Literal["fp32", "int8"], typer.Option(help="int8 is smaller, and faster on a CPU.")] = "fp32",
    unseen: UnseenShare = None,
    format: FormatOption = None,
) -> None:
    """Write a run as one ONNX file, checked against predict."""
    from hiertool.commands.exporting import export

    output.summary(export(run, **given(out=out, precision=precision, unseen=unseen)), format)
