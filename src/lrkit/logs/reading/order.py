"""Put rows in the order of the run, one for each step."""

from dataclasses import dataclass

import numpy as np

from lrkit.logs.log import Floats, Indices


@dataclass(frozen=True)
class Order:
    """The rows that count, by rising label, and what was done to get there."""

    keep: Indices
    resumes: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()


def arrange(labels: Floats) -> Order:
    """Where a label comes twice the later row counts, and a resume voids what it overtakes."""
    rows = np.flatnonzero(np.diff(labels, append=np.nan))  # the last of each run of repeats
    labels = labels[rows]
    backs = np.flatnonzero(np.diff(labels) < 0) + 1
    if not len(backs):
        return Order(rows)
    distinct, from_end = np.unique(labels[::-1], return_index=True)
    overlaps = len(distinct) < len(labels) or _overtakes(labels, backs)
    if not overlaps or len(backs) > max(2, len(labels) / 5):
        return Order(rows[::-1][from_end], notes=("The rows are out of order and were sorted.",))
    lowest_later = np.minimum.accumulate(np.append(labels[1:], np.inf)[::-1])[::-1]
    keep = rows[labels < lowest_later]
    notes = []
    if len(again := backs[labels[backs] <= labels[0]]):
        notes.append(
            f"The step counter starts again at {labels[again[-1]]:.12g} after reaching "
            f"{labels[again[-1] - 1]:.12g}, so only the rows from there on are used. If that was "
            "meant as a resume, the counter was not restored, and perhaps the schedule neither."
        )
        backs = backs[backs >= again[-1]]
    resumes = tuple(labels[backs].tolist())
    if later := resumes[1:] if len(again) else resumes:
        places = ", ".join(f"{label:.12g}" for label in later[:8]) + ", ..." * (len(later) > 8)
        notes.append(f"The log goes back to {places}, as after a resume; the later rows count.")
    return Order(keep, resumes, tuple(notes))


def _overtakes(labels: Floats, backs: Indices) -> bool:
    """Whether each pass goes back by several rows and then beyond the one before it."""
    ends = labels[np.append(backs - 1, -1)]
    seconds = labels.take(backs + 1, mode="clip")
    return bool((np.diff(ends) > 0).all() and (seconds < ends[:-1]).all())


def epoch_length(labels: Floats, epochs: Floats) -> float | None:
    """The steps in an epoch if the labels start again with each one, else None."""
    rises, backs = np.diff(np.floor(epochs)) > 0, np.diff(labels) < 0
    both = int((rises & backs).sum())
    if not both or both < 0.8 * max(rises.sum(), backs.sum()):
        return None
    gaps = np.diff(labels)
    interval = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1
    # Labels 10, 20, ... count finished steps; 0, 10, ... and 9, 19, ... count from 0.
    if labels.min() == 0:
        return float(labels.max() + interval)
    return float(labels.max() + interval - min(labels.min(), interval))


def repeats_differ(labels: Floats, values: Floats) -> bool:
    """Whether neighbouring rows often share a label but not a value."""
    clashes = (np.diff(labels) == 0) & (np.diff(values) != 0)
    return bool(clashes.sum() > len(labels) / 10)


def cycles(labels: Floats, values: Floats) -> int:
    """How often the labels run over the same range with other values each time; else 0."""
    starts = np.flatnonzero(np.diff(labels) < 0) + 1
    if len(starts) < 2 or np.ptp(labels[starts]) or np.ptp(labels[starts - 1]):
        return 0
    first, second = values[: starts[0]], values[starts[0] : starts[1]]
    if labels[starts[0]] != labels[0] or np.array_equal(first, second):
        return 0
    return len(starts) + 1
