"""What `lrkit run` prints and writes."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from lrkit.plot import Picture
from lrkit.report import logs
from lrkit.report.text import Block, Text, notes

if TYPE_CHECKING:
    from lrkit.audit.verdict import Verdict

_MOST_PICTURES = 3  # of further optimizers, only the verdict is printed
NOTHING_SEEN = (
    "No update of a torch optimizer was seen, so nothing was checked. lrkit cannot see the updates "
    "of a command that sets PYTHONPATH anew, starts Python with -I, -E or -S, runs in a container "
    "or on another machine, or compiles optimizer.step()."
)


def picture(verdict: "Verdict") -> Picture | None:
    if verdict.log is None or not len(verdict.log.steps):
        return None
    return logs.rates_picture(verdict.log, logs.intended_line(verdict.log, verdict.report))


def blocks(verdicts: Sequence["Verdict"]) -> Iterator[Block]:
    """Each optimizer's curve and verdict."""
    if not verdicts:
        yield Text(f"lrkit: {NOTHING_SEEN}")
    for i, verdict in enumerate(verdicts):
        number = f"optimizer {i + 1} of {len(verdicts)}, " if len(verdicts) > 1 else ""
        yield Text()
        yield Text(f"lrkit: {number}{verdict.title}.", "bold")
        if i < _MOST_PICTURES and (drawn := picture(verdict)):
            yield drawn
        if verdict.is_checked or verdict.report.findings:
            yield from logs.verdict(verdict.report)
        else:
            yield Text("Too little is known to judge this run.", "bold")
            yield from notes(verdict.report.notes)


def to_dict(verdicts: Sequence["Verdict"]) -> dict[str, Any]:
    """The JSON of `lrkit check`, with the findings and the notes of all optimizers."""
    from lrkit.logs import Report

    if not verdicts:
        return Report([], [NOTHING_SEEN]).to_dict()
    findings = [each.to_dict() for verdict in verdicts for each in verdict.report.findings]
    said = [note for verdict in verdicts for note in [f"{verdict.title}.", *verdict.report.notes]]
    return verdicts[0].report.to_dict() | {"findings": findings, "notes": said}
