"""What `lrkit run` prints and writes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lrkit.audit.observing import OptimizerReport
from lrkit.files import FileKind
from lrkit.logs import Finding
from lrkit.logs.report import gravest
from lrkit.report.curves import phases
from lrkit.report.logs import check_page
from lrkit.report.page import Page
from lrkit.report.text import Block, Text
from lrkit.schedule.summary import summarize

_MOST_PICTURES = 3  # of further optimizers, only the verdict is shown


def _is_report(head: bytes) -> bool:
    data = json.loads(head)
    return isinstance(data, dict) and {"meant", "findings", "notes"} <= data.keys()


REPORT = FileKind("a report", _is_report)


def early(found: OptimizerReport, faults: Sequence[Finding]) -> Iterator[Block]:
    """Faults of a run that is still going."""
    yield Text()
    yield Text(f"lrkit: a fault is already certain. {found.title}.", "bold")
    for fault in faults:
        yield Text(f"{fault.code}: {fault.evidence}", "bold red")
        yield Text(f"  Fix: {fault.fix}")


def pages(reports: Sequence[OptimizerReport]) -> Iterator[Page]:
    """Each optimizer's curve and verdict. The command's words stay out, as they may be secret."""
    for i, found in enumerate(reports):
        number = f"optimizer {i + 1} of {len(reports)}, " if len(reports) > 1 else ""
        page = check_page(found.report, number + found.title)
        log = found.report.log
        if i >= _MOST_PICTURES or log is None or len(log.steps) < 2:
            page = replace(page, picture=None, small_picture=None)
        if found.curve is not None:
            page = replace(page, details=[*page.details, phases(summarize(found.curve))])
        yield page


def to_dict(reports: Sequence[OptimizerReport]) -> dict[str, Any]:
    """The JSON of `lrkit check`, with the findings and the notes of all optimizers."""
    findings = [each.to_dict() for found in reports for each in found.report.findings]
    notes = [note for found in reports for note in [f"{found.title}.", *found.report.notes]]
    whole = gravest(found.report for found in reports)
    return whole.to_dict() | {"findings": findings, "notes": notes}
