"""`backbones`, `presets` and `cache`."""

from typing import Annotated

import typer

from hiertool.cli import output
from hiertool.cli.options import FormatOption

backbones = typer.Typer()
cache = typer.Typer(no_args_is_help=True, help="See or clear the cache of decoded images, features and branches.")


@backbones.callback(invoke_without_command=True)
def list_backbones(context: typer.Context, format: FormatOption = None) -> None:
    """List the registered backbones. Any other timm name works too."""
    if context.invoked_subcommand is None:
        from hiertool.commands import catalogue

        output.rows(catalogue.backbones(), format)


@backbones.command()
def layers(
    name: Annotated[str, typer.Argument(help="A registered backbone or any timm name.")],
    image_size: Annotated[int | None, typer.Option(min=8, help="Give shapes for this input size.")] = None,
    format: FormatOption = None,
) -> None:
    """List the layers where a branch can attach, with their shapes."""
    from hiertool.commands import catalogue

    output.rows(catalogue.backbones_layers(name, image_size=image_size), format)


def presets(
    name: Annotated[str | None, typer.Argument(help="The one to print.")] = None, format: FormatOption = None
) -> None:
    """List the trees, schedules and configs that ship with hiertool, or print one."""
    from hiertool.commands import catalogue

    found = catalogue.presets(name)
    output.write([found]) if isinstance(found, str) else output.rows(found, format)


@cache.command()
def info(format: FormatOption = None) -> None:
    """Show where the cache is, and its size and bound."""
    from hiertool.commands import catalogue

    output.summary(catalogue.cache_info(), format)


@cache.command()
def clear(format: FormatOption = None) -> None:
    """Empty the cache. Data sets and runs are not in it."""
    from hiertool.commands import catalogue

    output.summary(catalogue.cache_clear(), format)
