"""`train` and `sweep-threshold`."""

from typing import Annotated, Any

import typer

from hiertool.cli import output, views
from hiertool.cli.options import Config, FormatOption, with_settings
from hiertool.methods import METHODS
from hiertool.methods.treecnn.settings import BranchSettings
from hiertool.training.method import Method

train = typer.Typer(no_args_is_help=True, help="Train a model, and print its run folder.")


def _add_method(method: Method) -> None:
    @train.command(method.name, help=method.summary)
    @with_settings(method.settings, as_text={"seed"})
    def command(
        out: Annotated[
            str | None, typer.Option("--out", "-o", help="The new run folder. Default: one in runs/.")
        ] = None,
        config: Config = None,
        resume: Annotated[str | None, typer.Option(metavar="RUN", help="Go on with a run that was stopped.")] = None,
        **options: Any,
    ) -> None:
        from hiertool.commands import training

        for run in training.train(method, out, config, resume, options):
            output.write([f"{run}\n"])


for _method in METHODS:
    _add_method(_method)


@with_settings(BranchSettings)
def sweep_threshold(
    thresholds: Annotated[
        str | None, typer.Option(help="0.05,0.1 or start:stop:step. Default: 20 that differ.")
    ] = None,
    groups_only: Annotated[bool, typer.Option("--groups-only", help="Count the groups, and train nothing.")] = False,
    plot: Annotated[str | None, typer.Option(help="Draw the curves in a .png, .svg or .pdf file.")] = None,
    out: Annotated[str | None, typer.Option(help="A folder for the rows, the plot and the recommended tree.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the tree in --out.")] = False,
    config: Config = None,
    format: FormatOption = None,
    **options: Any,
) -> None:
    """Tree-CNN's groups and accuracy at each threshold."""
    from hiertool.commands.sweep import sweep_threshold

    rows = sweep_threshold(
        thresholds=thresholds, groups_only=groups_only, plot=plot, out=out, force=force, config=config, **options
    )
    output.rows(rows, format, views.sweep)
