"""The tree of commands."""

from typing import Annotated

import typer

from hiertool.cli import catalogue, inputs, results, review, training

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"hiertool {version('hiertool')}")
        raise typer.Exit


@app.callback()
def hiertool(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Hierarchical image classification: answers at every level of your tree.

    Try it: hiertool train bcnn --tree digits.yaml | hiertool eval -
    """
    from hiertool.data.limit import lift_pillows_limit
    from hiertool.engine.memory import keep_freed_memory

    lift_pillows_limit()
    keep_freed_memory()


app.command("eval")(results.evaluate)
app.command()(results.predict)
app.command()(review.review)
app.command()(results.report)
app.command()(results.compare)
app.command()(results.export)
app.command("sweep-threshold")(training.sweep_threshold)
app.command()(catalogue.presets)
app.add_typer(training.train, name="train")
app.add_typer(inputs.tree, name="tree")
inputs.data.command()(review.audit)
app.add_typer(inputs.data, name="data")
app.add_typer(catalogue.backbones, name="backbones")
app.add_typer(catalogue.cache, name="cache")
