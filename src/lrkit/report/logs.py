"""What `lrkit identify` and `lrkit check` print and draw."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from lrkit.plot import Line, Panel, Picture
from lrkit.report.text import Block, Text, notes

if TYPE_CHECKING:  # reading logs loads SciPy, which the other commands do without
    from lrkit.logs import Identified, Log, Report

_MOST_DOTS = 400  # more rows than this are drawn as a line
_NO_ERROR = 1e-6  # as a share of the peak; float32 rounds more finely than this


def rates_picture(log: "Log", beside: Line | None, with_loss: bool = False) -> Picture:
    """The logged rates over another curve and, if asked, the loss in a panel below them."""
    logged = Line(
        log.steps, log.rates, "logged", "dots" if len(log.steps) < _MOST_DOTS else "dashed"
    )
    panels = [Panel([beside, logged] if beside else [logged], "lr")]
    if with_loss and len(log.losses):
        panels.append(Panel([Line(log.loss_steps, log.losses)], "loss"))
    return Picture(panels, log.unit)


def identified_line(log: "Log", found: "Identified") -> Line | None:
    """The curve that was identified, at the log's rows."""
    return None if found.fitted is None else Line(log.steps, found.fitted, "identified")


def intended_line(log: "Log", report: "Report") -> Line | None:
    """The curve that was meant, at the log's rows, if there is one."""
    return None if report.intended is None else Line(log.steps, report.intended, "intended")


def identified(found: "Identified") -> Iterator[Block]:
    """The schedule as a line to paste, how well it fits, and the notes."""
    error = f"{100 * found.max_error:.2g}% of the peak" if found.max_error > _NO_ERROR else "none"
    yield Text()
    yield Text(repr(found.schedule), "bold")
    yield Text(f"over {found.steps} {found.unit}s. Largest error: {error}.")
    yield Text()
    yield from notes(found.notes)


def verdict(report: "Report") -> Iterator[Block]:
    """The verdict; what was meant; each finding with its reason and fix; the notes."""
    yield Text()
    reason = "" if report.verdict == "fault" else f" {report.reason}"
    yield Text(f"Verdict: {report.verdict}.{reason}", "bold" if report.ok else "bold red")
    if report.meant:
        yield Text(f"Meant: {report.meant}.")
    for finding in report.findings:
        yield Text()
        yield Text(f"{finding.code}: {finding.evidence}", "bold" if report.ok else "bold red")
        yield Text(f"  Why: {finding.reason}")
        yield Text(f"  Fix: {finding.fix}")
    yield Text()
    yield from notes(report.notes)
