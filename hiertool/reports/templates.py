"""Filling a page's template. Jinja escapes every name, and the pages' scripts only ever set text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def fill(template: str, **values: Any) -> bytes:
    environment = Environment(loader=PackageLoader("hiertool.reports", ""), autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["share"] = lambda value: "–" if value is None else f"{value:.1%}"
    environment.filters["number"] = lambda value: "–" if value is None else f"{value:.3f}"
    return environment.get_template(template).render(values).encode(errors="replace")
