"""`tree` and `data`."""

import json
from typing import Annotated, Literal

import typer

from hiertool.cli import output, views
from hiertool.cli.options import FormatOption, given
from hiertool.config.settings import Linkage, SimilarityKind

tree = typer.Typer(no_args_is_help=True, help="Build and show label trees.")
data = typer.Typer(no_args_is_help=True, help="Look over images and their labels.")


@tree.command()
def build(
    source: Annotated[
        str | None, typer.Option("--from", help="YAML, JSON, CSV, TSV, 'a > b > c' lines, nested folders, or -.")
    ] = None,
    ranks: Annotated[str | None, typer.Option(help="A table's rank columns, coarse to fine: family,genus.")] = None,
    trunk: Annotated[str | None, typer.Option(metavar="RUN", help="Learn the tree from this run's confusions.")] = None,
    threshold: Annotated[
        list[float] | None, typer.Option(help="Group above this similarity. Repeat for levels.")
    ] = None,
    groups: Annotated[list[int] | None, typer.Option(help="Make this many groups. Repeat for levels.")] = None,
    similarity: Annotated[SimilarityKind | None, typer.Option(help="As for `train treecnn`.")] = None,
    linkage: Annotated[Linkage | None, typer.Option(help="As for `train treecnn`.")] = None,
    plot: Annotated[str | None, typer.Option(help="Draw the similarity map and dendrogram in this file.")] = None,
    out: Annotated[str | None, typer.Option("--out", "-o", help="Write the YAML here, and print nothing.")] = None,
) -> None:
    """Make a tree file from a taxonomy, or learn one from a trunk."""
    from hiertool.commands.trees import tree_build
    from hiertool.tree.write import to_yaml

    learning = given(trunk=trunk, threshold=threshold, groups=groups, similarity=similarity, linkage=linkage, plot=plot)
    built = tree_build(source, ranks=ranks, out=out, **learning)
    if not out:
        output.write([to_yaml(built.tree, built.data)])


@tree.command()
def show(
    source: Annotated[str, typer.Argument(metavar="TREE", help="A tree file, a preset, a folder, a run, or -.")],
    format: Annotated[Literal["tree", "paths", "json", "svg"], typer.Option(help="How to print it.")] = "tree",
) -> None:
    """Print a tree."""
    from hiertool.commands.trees import shown_tree
    from hiertool.tree import write

    shown = shown_tree(source)
    if format == "json":
        output.write([json.dumps(write.to_dict(shown), ensure_ascii=False) + "\n"])
    else:
        output.write([{"tree": write.to_outline, "paths": write.to_paths, "svg": write.to_svg}[format](shown)])


@data.command()
def check(
    source: Annotated[str | None, typer.Option("--data", help="A data set's name, a folder or a CSV manifest.")] = None,
    tree: Annotated[str | None, typer.Option(help="The tree that the labels should be in.")] = None,
    format: FormatOption = None,
) -> None:
    """Count the images for each node and split, and list faults. Exits 1 if there are any."""
    from hiertool.commands.checking import data_check

    result = data_check(data=source, tree=tree)
    output.summary(result, format, views.data_check, result["nodes"])
    if result["problems"]:
        raise typer.Exit(1)
