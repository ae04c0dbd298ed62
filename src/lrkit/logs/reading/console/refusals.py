"""Say why console text is no log, and what would make it one."""

from collections import Counter

import numpy as np

from lrkit import names
from lrkit.errors import option
from lrkit.logs.formats.base import NotALogError
from lrkit.logs.reading import choose
from lrkit.logs.reading.choose import naming
from lrkit.logs.reading.console.kinds import LineReport, is_settings
from lrkit.logs.reading.console.neighbours import FEWEST_APART
from lrkit.logs.reading.table import Table
from lrkit.names import RateRank


def refuse_part(table: Table, report: LineReport, reports: list[LineReport]) -> None:
    """Refuse rows that are not the run: a lone line, cuts alone, or a few among many."""
    rows = report.column.rows
    if table.request.pattern is not None:
        return
    if len(rows) == 1:
        raise NotALogError(
            f"only one line has a rate: {table.first_of(report.kind)}. That is a summary or a "
            "setting, or the run has only just begun."
        )
    if report.announces_cuts and not table.request.lr:
        raise NotALogError(
            f"it only announces cuts of the rate, as on {table.first_of(report.kind)}, so the "
            "rates before and between them are missing. Log the rate with each epoch."
        )
    for other in reports:
        every = other.column.rows
        passed_over = np.count_nonzero((every < rows[0]) | (every > rows[-1]))
        is_rival = names.rate_rank(other.name) is RateRank.RATE and not other.kind.is_validation
        if is_rival and passed_over > len(every) / 2 > len(rows):
            raise NotALogError(why_no_position(table, other))


def why_no_position(table: Table, report: LineReport) -> str:
    rates, example = report.column.values, table.first_of(report.kind)
    if not choose.varies(rates) and not any(map(names.loss_rank, report.kind.names)):
        return (
            f"it states a learning rate only as a setting, on {example}. No line "
            f"reports the rate during training. {_offer(table)}"
        )
    if len(rates) < FEWEST_APART:
        return (
            f"it has too few rates to be a log: {len(rates)}, on lines like "
            f"{example}. {_offer(table)}"
        )
    others = [name for name in report.kind.names if name != report.name]
    candidates = f" The other numbers there are {names.listing(others)}." if others else ""
    return (
        f"no step or epoch counts up with {report.name!r}, on lines like "
        f"{example}.{candidates} Name the position with {naming('step')}, count "
        f"the lines with {naming('step', names.ROW)}, or describe them with "
        f"{option('pattern')}."
    )


def why_no_rates(table: Table) -> str:
    for kind in table.line_kinds:
        if any(map(names.is_rate, kind.names)) and is_settings(kind):
            return (
                f"it states a learning rate only among settings, on {table.first_of(kind)}. "
                f"No line reports the rate during training. {_offer(table)}"
            )
    return f"no line has a number that is named like a learning rate. {_offer(table)}"


def _offer(table: Table) -> str:
    """The commonest line with several numbers, in case the rate is among them."""
    assert table.lines is not None
    sizes = Counter(table.lines.values.astype(int).tolist())
    common = [
        table.line_kinds[place]
        for place, size in sizes.most_common()
        if size >= FEWEST_APART and len(table.line_kinds[place].names) > 1
    ]
    common = [kind for kind in common if not is_settings(kind)]
    common = [
        kind
        for kind in common
        if any(names.loss_rank(name) or names.is_position(name) for name in kind.names)
    ]
    common.sort(key=lambda kind: not any(map(names.loss_rank, kind.names)))
    if not common:
        return f"Log the rate with each step, or describe its lines with {option('pattern')}."
    numbers = [name for name in common[0].names if names.described_by(name) == name]
    return (
        f"Lines like {table.first_of(common[0])} have {names.listing(numbers)}. If one of these "
        f"is the rate, name it with {naming('lr')}, or use {option('pattern')}."
    )
