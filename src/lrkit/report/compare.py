"""The table of `lrkit compare`, and its advice: for a terminal, as Markdown and as JSON."""

import math
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from lrkit.comparing.advice import Advice
from lrkit.comparing.ranking import Ranking, Row, Status
from lrkit.comparing.summary import Summary
from lrkit.plot import printable
from lrkit.report import text
from lrkit.report.forecast import decimals_for
from lrkit.report.text import Block, Text

WORD_COLUMNS = 4  # the first columns hold words, and the others numbers
USUAL_DECIMALS = 4
PIPE_WIDTH = 1000  # a file or a pipe has no width, so there no row is broken

_HTML = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# What Markdown reads as formatting. An underscore within a word is safe.
_FORMATTING = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)")
# GitHub finds @name and #12 even when they are escaped, but not across a zero-width space.
_REFERENCE = re.compile(r"@(?=\w)|#(?=\d)")


def blocks(ranking: Ranking, advice: Advice) -> Iterator[Block]:
    """The table, what is wrong with any run, the advice and the notes."""
    table = text.table(_headers(ranking), _cells(ranking), left=WORD_COLUMNS)
    terminal = text.console()
    if terminal.is_terminal:
        yield table
    else:
        terminal.width = PIPE_WIDTH
        for line in terminal.render_lines(table, pad=False):
            yield Text("".join(segment.text for segment in line).rstrip())
    if remarks := list(_remarks(ranking)):
        yield Text()
        yield from map(Text, remarks)
    if advice.choice:
        yield Text()
        yield from (Text(sentence, "bold") for sentence in _advice_in_words(advice))
    yield Text()
    yield from text.notes(_notes(ranking, advice))


def markdown(ranking: Ranking, advice: Advice) -> str:
    """The same, for a pull request."""
    headers = _headers(ranking)
    rule = ["---"] * WORD_COLUMNS + ["--:"] * (len(headers) - WORD_COLUMNS)
    rows = [headers, rule, *(map(_markdown_text, cells) for cells in _cells(ranking))]
    paragraphs = ["\n".join(f"| {' | '.join(cells)} |" for cells in rows)]
    if advice.choice:
        paragraphs.append(" ".join(_advice_in_words(advice)))
    # A list item that began with a run's name could be read as a heading or another list.
    items = [f"Run {remark}" for remark in _remarks(ranking)] + _notes(ranking, advice)
    if items:
        paragraphs.append("\n".join(f"- {_markdown_text(item)}" for item in items))
    return "\n\n".join(paragraphs)


def data(ranking: Ranking, advice: Advice) -> dict[str, Any]:
    """What `--json` prints."""
    return {
        "runs": [_row_data(row) for row in ranking.rows],
        "loss_kind": loss_kind(ranking),
        "choice": advice.choice and asdict(advice.choice),
        "notes": ranking.notes + advice.notes,
    }


def loss_kind(ranking: Ranking) -> str:
    """Which loss the runs are judged by."""
    return "validation" if ranking.by_validation else "training"


def _row_data(row: Row) -> dict[str, Any]:
    run = row.run
    has_loss = math.isfinite(row.final_loss)
    checked = run and run.report
    return {
        "name": row.name,
        "path": str(row.path),
        "status": row.status.value,
        "reason": row.reason,
        "rank": row.rank,
        "tie": row.tie,
        "schedule": run and run.identified.schedule.to_dict(),
        "peak": run and run.peak,
        "steps": run and run.length,
        "unit": run and run.unit,
        "verdict": run and _verdict(run),
        "findings": [finding.to_dict() for finding in checked.findings] if checked else [],
        "loss": row.final_loss if has_loss else None,
        "noise": row.loss.noise if row.loss and has_loss else None,
        "notes": run.notes if run else [],
    }


def _headers(ranking: Ranking) -> list[str]:
    loss = f"{loss_kind(ranking)} loss"
    return ["rank", "run", "schedule", "check", "peak", "length", loss, "noise"]


def _cells(ranking: Ranking) -> list[list[str]]:
    noises = [row.loss.noise for row in ranking.rows if row.rank and row.loss and row.loss.noise]
    decimals = decimals_for(min(noises)) if noises else USUAL_DECIMALS
    return [_row_cells(row, decimals) for row in ranking.rows]


def _row_cells(row: Row, decimals: int) -> list[str]:
    run = row.run
    if run is None:
        return [_place(row), row.name, "", "", "", "", "", ""]
    length = f"{run.length:,.10g}"
    if run.unit == "epoch":
        length += " epochs"
    loss, noise = "", ""
    if row.status is Status.DIVERGED and row.loss:
        loss = f"{row.loss.final:.4g}"
    elif row.loss:
        sign = "±" if row.loss.noise_is_known else "≥"
        loss, noise = f"{row.loss.final:.{decimals}f}", f"{sign}{row.loss.noise:.{decimals}f}"
    peak = f"{run.peak:.3g}" if run.peak_is_known else f"≥{run.peak:.3g}"
    return [_place(row), row.name, _schedule(run), _verdict(run), peak, length, loss, noise]


def _place(row: Row) -> str:
    if row.status is not Status.FINISHED:
        return str(row.status.value)
    if row.rank is None:
        return "no loss"
    return f"{row.rank} tie" if row.tie else str(row.rank)


def _schedule(run: Summary) -> str:
    """The schedule as it is typed on the command line, but for its peak."""
    preset, arguments = run.identified.preset, run.identified.schedule.to_dict()
    if preset is None:
        return "no preset"
    if arguments.pop("type") != preset:
        return repr(run.identified.schedule)  # an expression that is built on the preset
    arguments.pop("peak", None)
    return " ".join([preset, *(f"{key}={_word(value)}" for key, value in arguments.items())])


def _word(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_word, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _verdict(run: Summary) -> str:
    if run.report is None:
        return "not checked"
    if run.report.findings:
        return ", ".join(dict.fromkeys(finding.code for finding in run.report.findings))
    return "no fault seen" if run.report.intended is None else "as meant"


def _remarks(ranking: Ranking) -> Iterator[str]:
    """A line for each run that has a fault, a note or no rank. Equal lines are joined."""
    runs_by_remark: dict[str, list[str]] = {}
    for row in ranking.rows:
        sentences = [row.reason] if row.reason else []
        if row.run and row.run.report:
            sentences += [finding.evidence for finding in row.run.report.findings]
        if row.run:
            sentences += row.run.notes
        if sentences:
            runs_by_remark.setdefault(" ".join(sentences), []).append(row.name)
    for remark, names in runs_by_remark.items():
        yield f"{', '.join(names)}: {remark}"


def _advice_in_words(advice: Advice) -> Iterator[str]:
    choice = advice.choice
    if choice is None:
        return
    sentence = f"For {choice.steps:,} {advice.unit}s, use a peak of {choice.peak:.2g}."
    if choice.peak_range:
        lowest, highest = choice.peak_range
        sentence += f" The best probably lies between {lowest:.2g} and {highest:.2g}."
    yield sentence
    if choice.loss and choice.error:
        decimals = decimals_for(choice.error)
        yield f"Expect a loss of {choice.loss:.{decimals}f} ±{choice.error:.{decimals}f}."


def _notes(ranking: Ranking, advice: Advice) -> list[str]:
    notes = ranking.notes + advice.notes
    if advice.choice:
        notes += advice.choice.notes
    return notes


def _markdown_text(words: str) -> str:
    """A user's text, which must stay text: no formatting, link, HTML, mention or new cell."""
    words = _FORMATTING.sub(r"\\\g<0>", printable(words))
    words = _REFERENCE.sub("\\g<0>\N{ZERO WIDTH SPACE}", words)
    return words.translate(str.maketrans(_HTML))
