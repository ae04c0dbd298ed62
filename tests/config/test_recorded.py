"""A record's stages, joined into one schedule."""

import random

import numpy as np
import pytest

import lrkit
from lrkit.config.recorded import courses
from lrkit.stored.record import Record, Stage


def courses_of(*optimizers):
    return courses(Record(trainer="Lightning", optimizers=optimizers))


def test_one_stage_reads_as_it_was_written():
    stage = Stage(schedule=lrkit.cosine(warmup=6), peak=2e-4, run={"steps": 60}, group_peaks=[2e-4])
    ((schedule, run),) = courses_of([stage])
    assert (repr(schedule), run) == ("lrkit.cosine(peak=0.0002, warmup=6)", {"steps": 60})


def test_epochs_become_updates():
    schedule = lrkit.multistep(milestones=["1.5 epochs", "2 epochs"], warmup="10%")
    stage = Stage(schedule=schedule, peak=0.1, run={"epochs": 3, "steps_per_epoch": 20})
    assert courses_of([stage]) == [
        (lrkit.multistep(milestones=[30, 40], warmup="10%", peak=0.1), {"steps": 60})
    ]


def test_each_stage_holds_until_the_next():
    chance = random.Random(0)
    schedules = [
        lrkit.cosine(warmup="10%", end="10%"),
        lrkit.wsd(warmup="1 epoch", decay="20%"),
        lrkit.linear(warmup=3, length=50),
        lrkit.inverse_sqrt(warmup=7),
        lrkit.chain(lrkit.ramp("0.5 epochs", start=0, end="100%"), lrkit.ramp(end=0)),
        lrkit.cosine(warmup=5) * lrkit.multistep(milestones=["50%"], factor=0.5),
    ]
    for _ in range(60):
        starts = [0, *sorted(chance.sample(range(1, 60), chance.randrange(3)))]
        stages = [
            Stage(
                schedule=chance.choice(schedules),
                peak=chance.choice([1e-3, 3e-4]),
                run={
                    "steps": chance.randrange(60, 120),
                    "steps_per_epoch": chance.randrange(5, 20),
                },
                since=start,
                factor=chance.choice([1, 0.5]),
            )
            for start in starts
        ]
        t = np.arange(stages[-1].run["steps"])
        expected = np.empty(len(t))
        for stage in stages:
            curve = stage.schedule.over(peak=stage.peak, **stage.run)
            expected[stage.since :] = stage.factor * curve(t[stage.since :])
        ((schedule, run),) = courses_of(stages)
        assert lrkit.load(schedule.to_dict()).over(**run).values() == pytest.approx(expected)


def test_a_stage_that_retells_the_past_stands_alone():
    held = lrkit.constant(peak=0.1, warmup=10)
    cooled = lrkit.chain(held.until(50), lrkit.ramp(30, end=0))
    stages = [
        Stage(schedule=held, peak=0.1, run={"steps": 800}),
        Stage(schedule=cooled, peak=0.1, run={"steps": 80}, since=50),
    ]
    assert courses_of(stages) == [(cooled, {"steps": 80})]


def test_groups_and_optimizers_have_their_own_courses():
    first = Stage(
        schedule=lrkit.linear(end=0.01),
        peak=0.1,
        run={"steps": 10},
        group_peaks=[0.1, 0.1, 0.05, 0.02],
        group_schedules={3: lrkit.constant()},
    )
    second = Stage(schedule=lrkit.linear(), peak=1.0, run={"steps": 20}, group_peaks=[1.0])
    at_5 = [schedule.over(**run)(5) for schedule, run in courses_of([first], [second])]
    assert at_5 == pytest.approx([0.055, 0.0275, 0.02, 0.75])


def test_a_run_in_tokens_keeps_its_axis():
    run = {"tokens": "1M", "tokens_per_step": 3000}
    stage = Stage(schedule=lrkit.cosine(warmup="10k tokens"), peak=0.1, run=run)
    assert courses_of([stage]) == [(lrkit.cosine(warmup="10k tokens", peak=0.1), run)]


@pytest.mark.parametrize(
    ("schedule", "run", "message"),
    [
        (None, {"steps": 10}, "Python function"),
        (None, {"duration": "60 s"}, "followed the clock"),
        (lrkit.cosine(), {"miles": 3}, "unknown keyword"),
    ],
)
def test_what_does_not_settle_each_update_is_refused(schedule, run, message):
    with pytest.raises(lrkit.ScheduleError, match=message):
        courses_of([Stage(schedule=schedule, peak=0.1, run=run)])
