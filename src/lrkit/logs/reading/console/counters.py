"""Which of the counts on a line are the step and the epoch, judged by how they move."""

import numpy as np

from lrkit import names
from lrkit.logs.formats.base import NotALogError
from lrkit.logs.log import Floats
from lrkit.logs.reading import choose
from lrkit.logs.reading.choose import PositionColumns, naming

_EVEN_SHARE = 0.5  # of the rises of a step counter equal its logging interval
_AGREEING_SHARE = 0.8  # of the changes of an epoch fall where the step starts again
_UNIX_TIME = 1e9  # seconds; no run has as many steps


def position_among(counts: dict[str, Floats], totals: dict[str, Floats]) -> PositionColumns | None:
    """The position, given each count's values on the rows of the rate, from left to right.

    Names decide where they can. Unnamed counts, as in [3/40][120/390], show what they are: the
    step rises evenly, and the epoch moves on when the step starts again.
    """
    named = choose.best_first({n: v for n, v in counts.items() if names.step_rank(n) is not None})
    epoch = next((name for name in named if names.is_epoch(name)), None)
    moving = [name for name in named if choose.varies(counts[name])]
    step = next((name for name in moving if not names.is_epoch(name)), None)
    if step is None and not (epoch and _has_fractions(counts[epoch])):
        step = _unnamed_step(counts)
    inner = names.total_of(str(step))
    if step is not None and inner in counts and _encloses(counts[step], counts[inner]):
        return PositionColumns(inner, step)  # whatever its name, the 3 of "Batch 3/100" is an epoch
    if step is not None and (outer := names.described_by(step)) != step and outer in counts:
        return PositionColumns(step, epoch or outer)  # the same, in a log of one epoch
    if step is not None:
        return PositionColumns(step, epoch or epoch_around(step, counts))
    # A count that stands still, as in "Epoch [3][50/66]" once an epoch, still places the row.
    if epoch in moving and not _has_fractions(counts[epoch]):
        for name in list(counts)[list(counts).index(epoch) + 1 :]:
            is_still = name in totals and name != names.BAR and not choose.varies(counts[name])
            if is_still and np.nanmax(counts[name]) < np.nanmin(totals[name]):
                return PositionColumns(name, epoch)
    best = next(iter(moving or named), None)
    return None if best is None else PositionColumns(best, epoch)


def _has_fractions(values: Floats) -> bool:
    return bool(np.nanmax(values % 1) > 0)


def _unnamed_step(counts: dict[str, Floats]) -> str | None:
    found = [name for name in counts if names.is_counter(name) or names.described_by(name) != name]
    found = [name for name in found if _is_even(name, counts[name])]
    if names.BAR in found:
        return names.BAR
    epochs = [name for name in found if any(_encloses(counts[name], counts[o]) for o in found)]
    found = [name for name in found if name not in epochs]
    # A count that moves only with a named epoch says nothing new.
    for name in filter(names.is_epoch, counts):
        moves = np.diff(counts[name]) != 0
        found = [each for each in found if (np.diff(counts[each]) != 0)[~moves].any()]
    if len(found) > 1:
        falls = {name: np.count_nonzero(np.diff(counts[name]) < 0) for name in found}
        found = [name for name in found if falls[name] == min(falls.values())]
    if any(np.nanmax(np.abs(counts[name] - counts[found[0]])) > 1 for name in found):
        examples = ", ".join(
            f"{name!r} ({counts[name][0]:.12g}, {counts[name][1]:.12g}, ...)" for name in found
        )
        raise NotALogError(
            f"it is unclear which number is the step: {examples}. Pick one with {naming('step')}."
        )
    return next(iter(found), None)


def _is_even(name: str, values: Floats) -> bool:
    values = values[np.isfinite(values)]
    if not choose.mostly_rises(values) and not _rises_and_restarts(values):
        return False
    if name == names.BAR:  # it is drawn by the clock, not by the count
        return True
    changes = np.diff(values)
    rises = changes[changes > 0]
    return bool(np.mean(rises == np.median(rises)) >= _EVEN_SHARE and values.max() < _UNIX_TIME)


def _rises_and_restarts(values: Floats) -> bool:
    """With two rows to an epoch, a count falls as often as it rises. Ranks do so by 1."""
    changes = np.diff(values)
    return bool(len(changes) and np.mean(changes > 1) >= 1 - _EVEN_SHARE - 1 / len(changes) > 0)


def _encloses(outer: Floats, inner: Floats) -> bool:
    """Whether `outer` moves on just where `inner` starts again."""
    moves = np.diff(outer) > 0
    if not moves.any():
        return False
    return bool(np.mean(np.diff(inner)[moves] < 0) >= _AGREEING_SHARE)


def epoch_around(step: str, counts: dict[str, Floats]) -> str | None:
    """An unnamed count before the step that is its epoch."""
    before = list(counts)[: list(counts).index(step)]
    before = [name for name in before if names.is_counter(name)]
    for name in reversed(before):
        if _encloses(counts[name], counts[step]):
            return name
    # Within one epoch it stands still, and only its place tells: [0/300][170/390].
    if before and names.is_counter(step) and not choose.varies(counts[before[-1]]):
        return before[-1]
    return None
