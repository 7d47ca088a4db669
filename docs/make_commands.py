"""Print docs/commands.md from the command line's own definitions."""

from typing import get_args, get_type_hints

import typer.main

from hiertool.cli.app import app


def literals(hint):
    return [hint] if isinstance(hint, str) else [word for part in get_args(hint) for word in literals(part)]


def describe(command, name):
    parameters = [parameter for parameter in command.params if parameter.name != "help"]
    if parameters and name != "hiertool":
        arguments = [p for p in parameters if p.param_type_name == "argument"]
        words = [(p.name.upper() if p.required else f"[{p.name.upper()}]") + "..." * (p.nargs != 1) for p in arguments]
        print(f"\n## {' '.join([name, *words])}\n\n{command.help}\n\n| Option | Meaning |\n|---|---|")
        for p in parameters:
            names = p.name.upper() if p in arguments else ", ".join([*p.opts, *p.secondary_opts])
            words = literals(get_type_hints(command.callback)[p.name])
            choices = f" One of: {', '.join(words)}." if words else ""
            default = p.show_default if isinstance(p.show_default, str) else p.default
            print(f"| `{names}` | {p.help}{choices}{f' Default: {default}.' if default else ''} |")
    for child, below in getattr(command, "commands", {}).items():
        describe(below, f"{name} {child}")


print("# Commands\n\nGenerated from the help by `make docs`. [Pipes and Python](interfaces.md) covers what they share.")
describe(typer.main.get_command(app), "hiertool")
