"""The schedulers of one accelerator, whose optimizers may start late or differ in their pace."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from lrkit.integrations.follower import Follower
from lrkit.integrations.plan import TOLERANCE

# Optimizers that take turns, such as a generator and its critic, each have one within this many
# updates of the other.
LONGEST_TURN = 20
# An optimizer that waits for more than this many of its own turns has started late.
_TURNS_TO_BE_LATE = 2

# Keys of a scheduler's notes, which are saved with its state.
_BEGAN = "began"  # the updates of every scheduler, as this one made its first
_APART = "apart"  # their counts of updates have differed


def note_start(scheduler: Follower, company: Sequence[Follower]) -> None:
    """Call it just before the scheduler's first update."""
    scheduler._notes[_BEGAN] = [each._updates for each in company]


def updates_at_start(scheduler: Follower, company: Sequence[Follower]) -> list[int]:
    """The updates that each of the company had made before the scheduler's first."""
    began: list[int] = scheduler._notes.get(_BEGAN, [])
    return [*began, *[0] * len(company)][: len(company)]


def has_been_joined(other: Follower, began: int, epochs: Fraction) -> bool:
    """Whether `other` trained alone for `began` updates and `epochs`, and now has a newcomer."""
    turn = other._updates - began  # its updates since the newcomer's first
    return turn > 0 and (epochs >= 1 or began > min(_TURNS_TO_BE_LATE * turn, LONGEST_TURN))


def speeds(company: Sequence[Any]) -> list[Fraction]:
    """Each one's updates in an epoch or, until that is known, since the last of them began."""
    if all(each._knows_its_epoch for each in company):
        return [each._plan.steps_per_epoch for each in company]
    began = max((updates_at_start(each, company) for each in company), key=sum)
    counts = [each._updates - before for each, before in zip(company, began, strict=True)]
    most = max(counts)
    # The one whose turn comes later in the batch is one update behind.
    return [Fraction(most if most - count <= 1 else count) for count in counts]


def keep_step(company: Sequence[Follower]) -> bool:
    """Whether all have made about as many updates so far, so that one step can stand for all."""
    counts, notes = [each._updates for each in company], company[0]._notes
    if max(counts) - min(counts) > 1 + TOLERANCE * max(counts):
        notes[_APART] = True
    return _APART not in notes
