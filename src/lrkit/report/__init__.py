"""From a result to what people read: in a terminal, as Markdown, as HTML or in a notebook.

`logs.py` and `compare.py` describe a result as a `Page`, which `page.py`, `markdown.py` and
`html.py` each turn into one form.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lrkit.report.results import save_html

__all__ = ["save_html"]


def __getattr__(name: str) -> Any:
    """`save_html` loads on first use, since commands that read no log import this package too."""
    if name != "save_html":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lrkit.report.results import save_html

    return save_html
