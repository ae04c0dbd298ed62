"""Any result as a page: for a notebook, or as a file."""

from typing import TYPE_CHECKING, TypeAlias

from lrkit.errors import ScheduleError
from lrkit.files import Output, PathLike
from lrkit.logs import Identified, Log, Report
from lrkit.report import html, logs
from lrkit.report.page import Page

if TYPE_CHECKING:
    from lrkit.comparing import Comparison

Result: TypeAlias = "Report | Identified | Log | Comparison"


def notebook_html(result: Result) -> str:
    """What the result's `_repr_html_` returns."""
    return html.fragment(_page(result))


def save_html(result: Result, path: PathLike) -> None:
    """Write the page that `--html` writes. Only an earlier page of lrkit's is replaced.

    Args:
        result: What `check`, `identify`, `read` or `compare` returned.
        path: The file to write.
    """
    Output(path, html.HTML).write(html.document([_page(result)]))


def _page(result: Result) -> Page:
    if isinstance(result, Report):
        return logs.check_page(result)
    if isinstance(result, Identified):
        return logs.identified_page(result)
    if isinstance(result, Log):
        return logs.log_page(result)
    from lrkit.comparing import Comparison
    from lrkit.report.compare import comparison_page

    if isinstance(result, Comparison):
        return comparison_page(result)
    raise ScheduleError(
        f"A {type(result).__name__} has no page. Give the result of check, read or compare."
    )
