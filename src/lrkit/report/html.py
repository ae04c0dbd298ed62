"""Pages as one HTML file that needs no network and runs no script, or as a notebook's output."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from lrkit.files import FileKind
from lrkit.report.page import Page
from lrkit.report.sharing import spans
from lrkit.report.text import is_routine

if TYPE_CHECKING:
    from jinja2 import Template

_START = "<!doctype html>\n<!-- Written by lrkit, which replaces this file when asked to. -->\n"
HTML = FileKind("a report", lambda head: head.startswith(_START.encode()))
# In inches. A wide drawing that is scaled down to a phone has labels too small to read.
_WIDE, _NARROW = 8.4, 3.7


def document(pages: Sequence[Page]) -> str:
    """A whole file."""
    widths = {"wide": _WIDE, "narrow": _NARROW}
    return _START + _template("document.html").render(pages=pages, widths=widths)


def fragment(page: Page) -> str:
    """What a notebook shows, in the notebook's own colours."""
    return _template("pages.html").render(pages=[page], widths={"only": _WIDE})


@cache
def _template(name: str) -> "Template":
    from importlib.metadata import version

    import jinja2

    from lrkit.plot import web

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lrkit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(spans=spans, kind=lambda part: type(part).__name__)
    environment.tests["routine"] = is_routine
    environment.globals.update(svg=web.svg, legend=web.legend, version=version("lrkit"))
    return environment.get_template(name)
