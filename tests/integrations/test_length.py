"""The rule for a run's length, with no trainer."""

import random
from dataclasses import replace
from fractions import Fraction

import pytest

from lrkit.integrations.length import LengthTracker, Progress
from lrkit.stored.record import from_data, to_data


def epochs(promised, *real, first=0, **fields):
    """The progress before each update. Each of `real` lists the batches of an epoch that update."""
    fields = {"max_epochs": Fraction(4), "epoch_size": Fraction(promised)} | fields
    return [
        Progress(epoch=epoch, in_epoch=Fraction(batch, promised), **fields)
        for epoch, batches in enumerate(real, first)
        for batch in batches
    ]


def steps(numbers, **fields):
    return [Progress(step=step, **{"max_steps": 120} | fields) for step in numbers]


def lengths(run, is_stored=False):
    """By the update before which it was taken, each length and whether the curve is spread."""
    tracker = LengthTracker.first(run[0])
    found = {0: tracker.length}
    for updates, progress in enumerate(run):
        earlier = from_data(to_data(tracker), LengthTracker) if is_stored else tracker
        tracker = earlier.after(progress, updates)
        if tracker.length != earlier.length:
            found[updates] = tracker.length, tracker.keeps_curve_of(earlier)
    return found


FULL, HALF = range(10), Fraction(1, 2)
SPREAD, ANEW = True, False
TABLE = {
    "as promised": (epochs(10, *[FULL] * 4), {0: 40}),
    "part of an epoch": (epochs(10, FULL, range(6), max_epochs=Fraction(8, 5)), {0: 16}),
    "accumulation that runs on": (
        epochs(
            31, range(2, 31, 3), range(1, 31, 3), max_epochs=Fraction(2), epoch_size=Fraction(31, 3)
        ),
        {0: 20},
    ),
    "the nearer limit": (epochs(10, range(1), max_steps=25), {0: 25}),
    "no limit": (epochs(10, FULL, range(5), FULL, max_epochs=None), {0: None}),
    "short epochs": (epochs(10, *[range(5)] * 4), {0: 40, 5: (20, SPREAD)}),
    "one short epoch": (
        epochs(10, FULL, range(5), FULL, FULL),
        {0: 40, 15: (25, SPREAD), 25: (35, SPREAD)},
    ),
    "an update that moves on": (epochs(10, range(9), FULL, FULL, FULL), {0: 40}),
    "an update too many": (epochs(10, [0, *FULL], FULL, FULL, FULL), {0: 40, 11: (41, SPREAD)}),
    "each one short": (epochs(10, *[range(9)] * 4), {0: 40, 18: (36, SPREAD)}),
    "a stated size": (epochs(10, *[range(5)] * 4, is_size_stated=True), {0: 40}),
    "every fourth batch": (epochs(400, range(0, 400, 4)), {0: 1600, 2: (400, ANEW)}),
    "five to a batch": (epochs(10, sorted([*FULL] * 5)), {0: 40, 10: (200, ANEW)}),
    "a late start": (epochs(10, range(5, 10), FULL, first=2), {0: 15}),
    "a smaller batch": (
        epochs(10, FULL, FULL) + epochs(20, range(20), first=2),
        {0: 40, 20: (60, SPREAD)},
    ),
    "the same within an epoch": (
        epochs(10, FULL, range(4)) + epochs(20, range(4, 20), range(20), first=1),
        {0: 40, 14: (70, SPREAD)},
    ),
    "an epoch begun again": (
        epochs(10, FULL, range(8)) + epochs(10, FULL, FULL, first=1),
        {0: 40, 18: (48, SPREAD)},
    ),
    "an epoch left out": (
        epochs(10, FULL) + epochs(10, FULL, FULL, first=2),
        {0: 40, 10: (30, SPREAD)},
    ),
    "more epochs": (
        epochs(10, FULL) + epochs(10, FULL, first=1, max_epochs=Fraction(8)),
        {0: 40, 10: (80, ANEW)},
    ),
    "more epochs and a smaller batch": (
        epochs(10, FULL) + epochs(20, FULL, first=1, max_epochs=Fraction(8)),
        {0: 40, 10: (150, ANEW)},
    ),
    "more steps": (steps(range(9)) + steps([9], max_steps=500), {0: 120, 9: (500, ANEW)}),
    "its share of the steps": (steps(range(0, 120, 2), step_size=HALF), {0: 60}),
    "another share": (steps(range(0, 120, 6), step_size=HALF), {0: 60, 3: (20, ANEW)}),
    "a peer that starts late": (
        steps(range(40), step_size=HALF) + steps(range(40, 120, 2), step_size=HALF, peers=1),
        {0: 60, 8: (120, ANEW), 40: (80, SPREAD)},
    ),
}


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("name", TABLE)
def test_the_length_is_what_is_done_plus_what_is_left(name, is_stored):
    run, expected = TABLE[name]
    assert lengths(run, is_stored) == expected


@pytest.mark.parametrize("share", [0.17, 0.48, 0.52, 0.83])
def test_an_irregular_pace_ends_near_the_length_after_few_corrections(share):
    draw, limit = random.Random(0), 10_000
    updating = [step for step in range(limit) if draw.random() < share]
    in_steps = steps(updating, max_steps=limit, step_size=HALF)
    for run in in_steps, epochs(limit, updating, max_epochs=Fraction(1)):
        _, *corrections = lengths(run).values()
        assert abs(corrections[-1][0] - len(run)) <= 2 and len(corrections) < 40


@pytest.mark.parametrize("seed", range(40))
def test_a_run_whose_last_epochs_are_alike_ends_with_its_length(seed):
    draw = random.Random(seed)
    promised = draw.randint(12, 60)
    kinds = [range(0, draw.randint(9, promised), draw.randint(1, 3)) for _ in range(3)]
    real = [*draw.choices(kinds, k=draw.randint(0, 4)), *[kinds[0]] * 4]
    run = [replace(each, max_epochs=Fraction(len(real))) for each in epochs(promised, *real)]
    tracker = LengthTracker.first(run[0])
    for updates, progress in enumerate(run):
        tracker = tracker.after(progress, updates)
    assert abs(tracker.length - len(run)) <= 1


def test_a_pace_that_changes_once_the_run_is_under_way_is_spread():
    run = epochs(400, [*range(56), *range(56, 400, 4)], max_epochs=Fraction(1))
    _, *corrections = lengths(run).values()
    assert corrections[-1][0] == len(run) and all(spread for _, spread in corrections)
