"""Fill the HTML templates of this package, so that users' text stays text."""

import base64
from typing import Any

import jinja2

from jaxinc.reporting.groups import Spread
from jaxinc.utils.text import points, printable


def _format_cell(value: Any) -> Any:
    if isinstance(value, Spread):
        return points(*value)
    if value is None:
        return ""
    return printable(value) if type(value) is str else value  # Jinja's `Markup` stays as it is


def render_page(template: str, **values: Any) -> str:
    """Return the HTML of the file `template` with `values`, which are escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxinc.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_format_cell,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["embedded"] = lambda content, kind: (
        f"data:{kind};base64,{base64.b64encode(content).decode()}"
    )
    return environment.get_template(template).render(values)
