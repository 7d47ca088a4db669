"""`train` and `sweep-threshold`."""

from typing import Annotated, Any

import typer

from hiertool.cli import output, views
from hiertool.cli.options import Config, FormatOption, with_settings
from hiertool.config.settings import BcnnSettings, BranchSettings, FlatSettings, TreeCnnSettings

train = typer.Typer(no_args_is_help=True, help="Train a model, and print its run folder.")


def _add_method(method: str, settings: type[FlatSettings], summary: str) -> None:
    @train.command(method, help=summary)
    @with_settings(settings)
    def command(
        out: Annotated[
            str | None, typer.Option("--out", "-o", help="The new run folder. Default: one in runs/.")
        ] = None,
        config: Config = None,
        resume: Annotated[str | None, typer.Option(metavar="RUN", help="Go on with a run that was stopped.")] = None,
        **options: Any,
    ) -> None:
        from hiertool.workflows import training

        output.write([f"{getattr(training, f'train_{method}')(out=out, config=config, resume=resume, **options)}\n"])


_add_method("flat", FlatSettings, "One classifier over the leaves: the baseline, and Tree-CNN's trunk.")
_add_method("bcnn", BcnnSettings, "B-CNN: a head for each level, coarse to fine along the backbone.")
_add_method("treecnn", TreeCnnSettings, "Tree-CNN: a specialist for each group of classes that a trunk confuses.")


@with_settings(BranchSettings)
def sweep_threshold(
    thresholds: Annotated[
        str | None, typer.Option(help="0.05,0.1 or start:stop:step. Default: 20 that differ.")
    ] = None,
    groups_only: Annotated[bool, typer.Option("--groups-only", help="Count the groups, and train nothing.")] = False,
    plot: Annotated[str | None, typer.Option(help="Draw the curves in a .png, .svg or .pdf file.")] = None,
    out: Annotated[str | None, typer.Option(help="A folder for the rows, the plot and the recommended tree.")] = None,
    config: Config = None,
    format: FormatOption = None,
    **options: Any,
) -> None:
    """Tree-CNN's groups and accuracy at each threshold."""
    from hiertool.workflows.sweep import sweep_threshold

    rows = sweep_threshold(thresholds=thresholds, groups_only=groups_only, plot=plot, out=out, config=config, **options)
    output.rows(rows, format, views.sweep)
