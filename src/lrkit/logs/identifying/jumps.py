"""Presets with jumps or cycles: the first stretch is identified, and the rest read off."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from lrkit.logs.identifying import families
from lrkit.logs.identifying.answer import Answer
from lrkit.logs.identifying.smooth import Search
from lrkit.logs.identifying.snapping import Length
from lrkit.logs.log import Indices
from lrkit.logs.roundness import digits, roundest, roundings
from lrkit.logs.rows import SMALL, Rows

Written = dict[str, Any]

# More drops than this at equal distances read better as a staircase.
_FEW_DROPS = 4
_MAX_MILESTONES = 30


def stairs(rows: Rows, length: Length) -> Answer | None:
    """`multistep` or `staircase`."""
    first = rows.summit[0]
    change = np.diff(rows.rates[first:])
    drops = first + 1 + np.flatnonzero(change < -rows.slack[first + 1 :] / 2)
    is_flat = len(drops) <= 0.75 * len(change) and change.max(initial=0) <= rows.slack[first]
    if not len(drops) or not is_flat:
        return None
    if len(drops) > 1 and drops[0] + len(drops) == len(rows):
        return None  # a short decay
    head = rows[: drops[0]]
    search = Search(head, length)
    opening = search.exact([families.CONSTANT]) or search.near()
    if opening is None:
        return None
    trials = _stairs(rows, drops, opening, length)
    return _first_fit(rows, (Answer.of(written, length.steps) for written in trials))


def _stairs(rows: Rows, drops: Indices, opening: Answer, length: Length) -> Iterator[Written]:
    common = opening.schedule.to_dict()
    live = drops[rows.rates[drops] > 10 * rows.slack[drops]] if len(drops) > 1 else drops
    live = live if len(live) else drops[:1]
    ratios = rows.rates[live] / rows.rates[live - 1]
    gentlest = ratios[ratios > ratios.max() ** 1.4]
    estimate = float(np.prod(gentlest) ** (1 / len(gentlest))) if len(gentlest) else 0.0
    head = rows[: drops[0]]
    offsets = [k for k in rows.offsets if head.aligned(k).exact(opening.curve)] or [*rows.offsets]
    for factor in roundings(estimate, 8):
        if not 0 < factor < 1:
            continue
        levels = np.maximum(rows.rates[drops], rows.slack[drops] / 10) / common["peak"]
        counts = np.maximum(np.rint(np.log(levels) / np.log(factor)), 1).astype(int)
        shared = common | {"factor": factor}
        for offset in offsets if len(drops) > _FEW_DROPS else ():
            before, after = (
                rows.steps[i] + offset - common.get("warmup", 0) for i in (drops - 1, drops)
            )
            low, high = ((before + 1) / counts).max(), (after / counts)[: len(live)].min()
            yield shared | {"type": "staircase", "every": roundest(min(low, high), high)}
        if counts[-1] <= min(_MAX_MILESTONES, len(drops) + 1):
            places = np.repeat(drops, np.diff(counts, prepend=0).clip(0))
            options = [_milestones(rows, places, offset, length) for offset in offsets]
            milestones = min(options, key=lambda each: sum(map(digits, each)))
            yield common | {"type": "multistep", "milestones": milestones, "factor": factor}


def _milestones(rows: Rows, drops: Indices, offset: float, length: Length) -> list[int]:
    before, after = rows.steps[drops - 1] + offset, rows.steps[drops] + offset
    return [min(roundest(a + 1, b), length.steps) for a, b in zip(before, after, strict=True)]


def first_climb(rows: Rows) -> int | None:
    """The last row before the rate, having fallen, rises again."""
    rates = rows.rates
    fallen = np.maximum.accumulate(rates) - rates > 2 * rows.slack
    if not fallen.any():
        return None
    start = int(fallen.argmax())
    rise = rates[start:] - np.minimum.accumulate(rates[start:])
    risen = rise > 2 * rows.slack[start:] + SMALL / 10 * rows.top
    if not risen.any():
        return None
    stop = start + int(risen.argmax())
    return stop - 1 - int(rates[start:stop][::-1].argmin())


def cycles(rows: Rows, length: Length) -> Answer | None:
    """`cosine_restarts`, `triangular` or `repeated_wsd`."""
    if (valley := first_climb(rows)) is None or valley < 3:
        return None
    head = rows[:valley] if valley > 8 else rows[: valley + 1]
    ends = Length(roundest(rows.steps[valley] - rows.interval, rows.steps[valley + 1] + 1), False)
    for end in dict.fromkeys([Length(roundest(*rows.steps[valley : valley + 2] + 1), False), ends]):
        search = Search(head, end)
        # A cycle of transformers need not be a whole number of updates, and then only comes near.
        once = search.exact([families.LINEAR, families.COSINE, *families.PLATEAUS]) or search.near()
        if once and (answer := _first_fit(rows, _repeats(rows[valley + 1 :], once, length))):
            return answer
    return None


def _repeats(rest: Rows, once: Answer, length: Length) -> Iterator[Answer | None]:
    args = once.schedule.to_dict()
    kind, warmup = args.pop("type"), args.get("warmup", 0)
    heights = [1.0, *roundings(rest.top / args["peak"], 2), 0.5]
    if kind == "linear" and warmup:
        sides = {"up": warmup} | ({"down": once.steps - warmup} if once.steps != 2 * warmup else {})
        low = {"low": args["end"]} if "end" in args else {}
        for factor in dict.fromkeys(heights):
            written = {"type": "triangular", "peak": args["peak"], **sides, **low}
            yield Answer.of(written | _unless_one(factor=factor), length.steps)
    elif kind == "cosine":
        bare = {name: value for name, value in args.items() if name in ("peak", "end")}
        forms = [args | {"cycle": once.steps - warmup}]
        count = round((length.steps - warmup) / (once.steps - warmup))
        forms += [args | {"cycles": count}] * (count > 1)
        forms += [bare | {"cycle": once.steps, "cycle_warmup": warmup}] * bool(warmup)
        for factor, stretch, form in product(dict.fromkeys(heights), (1, 2, 1.5, 3, 4), forms):
            more = _unless_one(stretch=stretch, factor=factor)
            yield Answer.of({"type": "cosine_restarts", **form, **more}, length.steps)
    elif kind == "wsd":
        cycle = once.steps - warmup
        count = max(int(np.ceil((length.steps - warmup) / cycle - 0.05)), 2)
        for steps in (length.steps, warmup + count * cycle):
            yield Answer.of({"type": "repeated_wsd", **args, "cycles": count}, steps)


def _unless_one(**numbers: float) -> Written:
    return {name: value for name, value in numbers.items() if value != 1}


def _first_fit(rows: Rows, trials: Iterator[Answer | None]) -> Answer | None:
    close = []
    for trial in trials:
        if trial and rows.sample.is_near(trial.curve, reach=4):
            if answer := trial.exact(rows) or trial.lagged(rows):
                return answer
            close.append(trial)
    return min(close, key=lambda trial: rows.spread(trial.curve)).near(rows) if close else None
