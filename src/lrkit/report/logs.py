"""The pages of one run: the verdict on it, the schedule that it follows, and its log."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lrkit.logs import Finding, Identified, Log, Meant, Report
from lrkit.logs.diagnose import is_harmless
from lrkit.logs.findings import counted
from lrkit.logs.log import Floats
from lrkit.plot import Line, Mark, Panel, Picture
from lrkit.report.page import Card, Code, Heading, Page, Part, Tone
from lrkit.report.text import TextTable
from lrkit.schedule.base import KINDS, Schedule

_TONES: dict[str, Tone] = {
    "as meant": "good",
    "no fault seen": "good",
    "fault": "bad",
    "not checked": "unsure",
}
_MOST_DOTS = 400  # more rows than this are drawn as a line
_NO_ERROR = 1e-6  # as a share of the peak; float32 rounds more finely than this
_VISIBLE_GAP = 0.02  # between the logged and the intended rate, as a share of the peak
_WIDE_LOSS = 20  # a loss that spans more than this factor is drawn on a log scale
_MOST_LISTED = 4  # positions in one phrase
_LONGEST_EXPRESSION = 300  # characters. A longer schedule is drawn, and is whole in the JSON.

# What happened in a run, such as "resumed", and the positions at which it did.
Events = dict[str, list[float]]


def check_page(report: Report, subject: str = "") -> Page:
    """The verdict, each finding with its fix, and what the run was meant to do."""
    log, events = report.log, _events(report.log, report.compared)
    lead: list[Part] = [] if report.verdict == "fault" else [report.reason]
    lead += map(_card, report.findings)
    page = Page(
        subject or _subject("Learning-rate check", log),
        f"Verdict: {report.verdict}.",
        _TONES[report.verdict],
        lead,
        details=list(_the_run(report, events)),
        notes=report.notes,
    )
    if log is None:
        return page
    marks = [*_marks_of_findings(report, log), *_marks(events)]
    if report.intended is None and report.identified:
        return _with_pictures(page, log, "identified", report.identified.fitted, marks)
    return _with_pictures(page, log, "intended", report.intended, marks)


def identified_page(found: Identified) -> Page:
    """The schedule as a line to paste, and how well it fits."""
    log = found.log
    error = f"{100 * found.max_error:.2g}% of the peak" if found.max_error > _NO_ERROR else "none"
    page = Page(
        _subject("The schedule", log),
        f"The log follows {found.preset or _kind(found.schedule)}.",
        lead=[
            Code(repr(found.schedule)),
            f"over {found.steps} {found.unit}s. Largest error: {error}.",
        ],
        notes=found.notes,
    )
    if log is None:
        return page
    return _with_pictures(page, log, "identified", found.fitted, _marks(_events(log)))


def log_page(log: Log) -> Page:
    """What a log holds."""
    rows = [
        [name, f"{len(values):,}", *(f"{value:.4g}" for value in _key_values(values))]
        for name, _, values in [(log.columns.get("lr", "lr"), log.steps, log.rates), *_losses(log)]
        if len(values)
    ]
    table = TextTable(["column", "rows", "first", "lowest", "highest", "last"], rows)
    events = _events(log)
    page = Page(_subject("The log", log), _coverage(log, events), details=[table], notes=log.notes)
    return _with_pictures(page, log, "", None, _marks(events))


def _subject(what: str, log: Log | None) -> str:
    """`what`, and the name of the run or its file if it has one."""
    if log is None or not (log.run or log.folder or log.files):
        return what
    name = log.run or (log.folder.resolve().name if log.folder else log.files[-1].as_posix())
    return f'{what} of "{name}"'


def _card(finding: Finding) -> Card:
    entries = [("Why", finding.reason), ("Fix", finding.fix)]
    entries.append(("More", f"`lrkit explain {finding.code}`"))
    title = f"{finding.code}: {finding.evidence}"
    if is_harmless(finding):
        return Card(f"{title} This does not fail the run.", entries, "plain")
    return Card(title, entries, "bad")


# The run in words


def _the_run(report: Report, events: Events) -> Iterator[Part]:
    meant, log = report.compared, report.log
    if meant:
        schedule, steps = meant.first or (meant.schedule, meant.steps)
        unit = "epochs" if meant.unit == "epoch" else "updates"
        phrases = [_kind(schedule), *([f"planned for {steps:,} {unit}"] if steps else [])]
        source = f" From {meant.source} ({meant.tool})." if meant.source else ""
        yield Heading("The run")
        yield f"Meant: {', '.join([*phrases, *_phrases(events)])}.{source}"
        yield from _expression(schedule)
    elif report.identified:
        yield Heading("The run")
        yield f"Its rates follow {_kind(report.identified.schedule)}."
        yield from _expression(report.identified.schedule)
    if log is not None and len(log.steps):
        yield _coverage(log, {} if meant else events)


def _kind(schedule: Schedule) -> str:
    """The name of the preset, such as "wsd". One that holds a Python function has no `to_dict`."""
    name = repr(schedule).removeprefix("lrkit.").partition("(")[0]
    return name if name in KINDS and KINDS[name].role == "preset" else "a schedule of its own"


def _expression(schedule: Schedule) -> list[Code]:
    return [Code(repr(schedule))] if len(repr(schedule)) <= _LONGEST_EXPRESSION else []


def _coverage(log: Log, events: Events) -> str:
    if not len(log.steps):
        return "The log holds no rate."
    span = f"from {log.unit} {log.steps[0]:,.10g} to {log.steps[-1]:,.10g}"
    subject = "The log" if log.files else "The run"
    rows = f"{subject} has {counted(len(log.steps), 'rate')}, {span}"
    return f"{', '.join([rows, *_phrases(events)])}."


def _events(log: Log | None, meant: Meant | None = None) -> Events:
    """The resumes and the changes of course, in the order in which they first happened."""
    resumes = [(position, "resumed") for position in log.resumes] if log else []
    events: Events = {}
    for position, what in sorted({*resumes, *(meant.changes if meant else ())}):
        events.setdefault(what, []).append(position)
    return events


def _phrases(events: Events) -> Iterator[str]:
    for what, positions in events.items():
        listed = [f"{position:,.10g}" for position in positions]
        if len(listed) > _MOST_LISTED:
            yield f"{what} {len(listed):,} times, from {listed[0]} to {listed[-1]}"
        else:
            yield f"{what} at {' and '.join(listed)}"


# The picture


def _marks(events: Events) -> list[Mark]:
    return list(map(Mark, events.values(), _phrases(events)))


def _marks_of_findings(report: Report, log: Log) -> Iterator[Mark]:
    """Each finding at its step. A fault of the whole run is marked where it first shows."""
    for finding in report.findings:
        if (position := finding.detail.get("at_step")) is not None:
            if report.row_updates is not None:  # the axis counts epochs or batches
                position = float(np.interp(position, report.row_updates, log.steps))
            yield Mark([position], f"{finding.code} at {position:,.10g}", not is_harmless(finding))
        elif report.intended is not None and not is_harmless(finding):
            peak = np.nanmax(np.abs(report.intended), initial=0)
            apart = log.steps[np.abs(log.rates - report.intended) > _VISIBLE_GAP * peak]
            if len(apart):
                yield Mark([apart[0]], f"{finding.code}: the rates part at {apart[0]:,.10g}", True)


def _with_pictures(
    page: Page, log: Log, name: str, curve: Floats | None, marks: Sequence[Mark]
) -> Page:
    """The logged rates over a curve and, except in a terminal, the losses beneath them."""
    if not len(log.steps):
        return page
    lines = [] if curve is None else [Line(log.steps, curve, name)]
    is_sparse = len(log.steps) < _MOST_DOTS
    logged = Line(log.steps, log.rates, "logged", "dots" if is_sparse else "dashed")
    rates = Panel([*lines, logged], "lr")
    picture = small = Picture([rates], log.unit, marks=marks)
    if losses := _losses(log):
        every = np.concatenate([values[np.isfinite(values)] for _, _, values in losses])
        is_wide = len(every) > 0 and 0 < _WIDE_LOSS * every.min() < every.max()
        lines = [Line(steps, values, column) for column, steps, values in losses]
        picture = replace(small, panels=[rates, Panel(lines, "loss", bool(is_wide), first_color=2)])
    return replace(page, picture=picture, small_picture=small)


def _losses(log: Log) -> list[tuple[str, Floats, Floats]]:
    """The name, the steps and the values of each loss."""
    losses = [(log.columns.get("loss", "loss"), log.loss_steps, log.losses)]
    if (other := log.validation) and other.name != losses[0][0]:
        losses.append((other.name, other.steps, other.values))
    return [loss for loss in losses if len(loss[1])]


def _key_values(values: Floats) -> list[float]:
    """The first, the lowest, the highest and the last."""
    return [values[0], np.fmin.reduce(values), np.fmax.reduce(values), values[-1]]
