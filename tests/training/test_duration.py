"""Runs that go by the clock. The timer is a number that the loop moves, so nothing sleeps."""

import copy
import math
import pickle
import random
from datetime import timedelta
from itertools import pairwise

import pytest
from pytest import approx
from training.loops import rates, sgd

import lrkit
from lrkit import ScheduleError, Scheduler, ScheduleWarning

PEAK, DEADLINE = 0.1, 100
WSD = lrkit.wsd(warmup=50, decay="20%")


class Job:
    """Keeps the time at which each update began, and its rate."""

    def __init__(self, schedule=WSD, start=1e6, optimizer=None, **keywords):
        self.now = self.start = start
        self.optimizer = optimizer or sgd()
        keywords = {"duration": f"{DEADLINE} s", "timer": self.timer, **keywords}
        self.scheduler = Scheduler(self.optimizer, schedule, **keywords)
        self.times, self.rates = [], []

    def timer(self):
        return self.now

    @property
    def elapsed(self):
        return self.now - self.start

    def run(self, seconds=lambda elapsed: 0.1, updates=10**5):
        for _ in range(updates):
            if self.scheduler.finished:
                break
            self.times.append(self.elapsed)
            self.rates.append(rates(self.optimizer)[0])
            self.optimizer.step()
            self.now += seconds(self.elapsed)
            self.scheduler.step()
        return self


def changing(factor, at):
    return lambda elapsed: 0.1 if elapsed < at else 0.1 / factor


SPEEDS = [changing(1, 0), changing(3, 30), changing(1 / 3, 30), changing(3, 85), changing(1 / 3, 2)]


def never_rises(values):
    return all(after <= before for before, after in pairwise(values))


@pytest.mark.parametrize("seconds", SPEEDS)
def test_the_warmup_is_in_updates_and_the_decay_in_time(seconds):
    job = Job().run(seconds)
    assert job.rates[:51] == lrkit.constant(warmup=50).over(51, peak=PEAK).values().tolist()
    expected = [PEAK * min(1, (DEADLINE - time) / 20) for time in job.times[50:]]
    assert job.rates[50:] == approx(expected, abs=1e-7)
    assert DEADLINE - 0.31 < job.elapsed <= DEADLINE + 1e-6
    assert (job.scheduler.get_last_lr(), job.scheduler.position) == ([0], DEADLINE)


@pytest.mark.parametrize("seconds", SPEEDS)
def test_a_cosine_runs_from_the_end_of_its_warmup_to_the_deadline(seconds):
    job = Job(lrkit.cosine(warmup=50, end="10%")).run(seconds)
    start = job.times[50]
    shares = [(time - start) / (DEADLINE - start) for time in job.times[50:]]
    expected = [0.01 + 0.045 * (1 + math.cos(math.pi * share)) for share in shares]
    assert job.rates[50:] == approx(expected, abs=1e-7)
    assert job.scheduler.curve(job.times[500 // 3]) == approx(job.rates[500 // 3], abs=1e-7)
    assert job.scheduler.get_last_lr() == [0.01]


@pytest.mark.parametrize("seed", range(5))
def test_no_clock_makes_the_rate_rise(seed):
    """Updates of any length, pauses, and a wall clock that is set back."""
    draw = random.Random(seed)
    schedule = draw.choice([WSD, lrkit.cosine(warmup=50), lrkit.wsd(warmup=50, decay=100)])
    job = Job(schedule).run(lambda _: draw.choice([0.01, 0.1, 0.1, 0.3, 2 * draw.random(), -0.05]))
    assert job.rates[:51] == approx([PEAK * t / 50 for t in range(51)], rel=1e-14)
    assert never_rises(job.rates[50:]) and job.scheduler.get_last_lr() == [0]


def test_lengths_may_be_times():
    schedule = lrkit.wsd(warmup="90 s", decay="10 min")
    job = Job(schedule, duration="0.5h").run(lambda _: 3)
    assert job.rates == approx([PEAK * min(t / 90, 1, (1800 - t) / 600) for t in range(0, 1800, 3)])


@pytest.mark.parametrize(
    "schedule",
    [
        lrkit.inverse_sqrt(warmup=20),
        lrkit.staircase(every=70),
        lrkit.multistep(milestones=[100, 250], warmup=10),
        lrkit.noam(d_model=64, warmup=30),
    ],
)
def test_a_schedule_that_is_all_in_updates_stays_exact(schedule):
    job = Job(schedule).run(changing(1 / 3, 10))
    assert job.rates == approx(schedule.over(len(job.rates), peak=PEAK).values(), rel=1e-12)


def test_a_warmup_as_a_factor_leaves_the_other_factor_on_the_clock():
    job = Job(lrkit.linear() * lrkit.constant(warmup=300)).run()
    expected = [PEAK * (1 - t / 1000) * min(t / 300, 1) for t in range(1000)]
    assert job.rates == approx(expected, abs=0.01 * PEAK)


@pytest.mark.parametrize("slow", ["loading", "the first update", "loading on a resume"])
def test_a_slow_start_uses_up_the_time_but_not_the_warmup(slow):
    job = Job(lrkit.linear(warmup="20%"))
    if slow == "loading on a resume":
        job.scheduler.load_state_dict(
            Job(lrkit.linear(warmup="20%")).run(updates=20).scheduler.state_dict()
        )
        job.start -= 2
    if slow == "the first update":
        job.run(lambda _: 30, 1)
    else:
        job.now += 30
    twin = Job(lrkit.linear(warmup="20%"))
    twin.scheduler.load_state_dict(job.run(updates=10).scheduler.state_dict())
    assert job.rates[-1] < 0.21 * PEAK
    assert twin.run().rates == approx(job.run().rates[-len(twin.rates) :], abs=1e-6)
    assert max(job.rates) == approx(PEAK, rel=0.01) and job.scheduler.get_last_lr() == [0]
    assert DEADLINE - 0.2 < job.elapsed <= DEADLINE + 1e-6


def test_10m_may_be_minutes_and_is_refused():
    with pytest.raises(ScheduleError, match='"10 min"'):
        Job(lrkit.cosine(warmup="10m"))


def test_processes_that_cannot_reach_each_other_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "8")
    with pytest.raises(ScheduleError, match="independent=True"):
        Job().run(updates=1)
    assert len(Job(independent=True).run().rates) == 1000


def test_a_decay_in_updates_uses_the_speed_so_far():
    job = Job(lrkit.wsd(warmup=10, decay=200)).run(lambda elapsed: 5 if not elapsed else 0.1)
    assert sum(rate < PEAK for rate in job.rates[10:]) == approx(200, rel=0.2)


def test_a_slow_warmup_leaves_less_time_for_the_decay():
    job = Job(lrkit.wsd(warmup=300, decay="20%")).run(lambda _: 0.3)
    assert job.rates[300:] == approx(
        [PEAK * (DEADLINE - t) / 10 for t in job.times[300:]], abs=1e-6
    )
    assert job.scheduler.get_last_lr() == [0]


def test_a_warmup_that_cannot_end_in_time_is_an_early_warning():
    job = Job(lrkit.cosine(warmup=2000))
    with pytest.warns(ScheduleWarning, match="first 2000 updates") as seen:
        job.run(updates=100)
    assert job.run().scheduler.finished and len(seen) == 1


@pytest.mark.parametrize("stop", [0, 20, 50, 400, 900])
def test_a_requeued_job_goes_on_where_it_was(stop):
    seconds = changing(2, 60.03)
    first = Job().run(seconds, stop)
    second = Job(start=7.0)
    second.now += 500  # loading takes time too
    second.scheduler.load_state_dict(first.scheduler.state_dict())
    second.start = second.now - first.elapsed
    assert rates(second.optimizer) == rates(first.optimizer)
    assert second.run(seconds).rates == approx(first.run(seconds).rates[stop:], abs=1e-7)


def test_a_custom_schedule_is_given_seconds():
    job = Job(lrkit.custom(lambda seconds: 1 / (1 + seconds))).run(updates=50)
    assert job.rates == approx([1 / (1 + time) for time in job.times], rel=1e-5)


def test_other_values_follow_the_clock():
    optimizer = sgd()
    optimizer.param_groups[0]["weight_decay"] = 0.2
    job = Job(optimizer=optimizer, weight_decay=lrkit.linear()).run(updates=750)
    assert rates(job.optimizer, "weight_decay") == approx([0.05])


def test_seek_takes_seconds():
    job = Job()
    job.scheduler.seek(90.5)
    assert (job.scheduler.position, rates(job.optimizer)) == (90.5, approx([0.0475]))
    assert len(job.run().rates) == 95


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_keeps_its_time(twin):
    scheduler = Scheduler(sgd(), lrkit.linear(), duration="100 h")
    scheduler.seek(180_000)
    other = twin(scheduler)
    other.step()
    assert other.get_last_lr() == approx([0.05], rel=1e-3)


@pytest.mark.parametrize("seconds", [changing(1, 0), changing(3, 45), changing(1 / 3, 45)])
def test_a_cool_down_in_updates_is_exact_on_the_clock(seconds):
    job = Job().run(seconds, 400)
    job.scheduler.cool_down(100, shape="linear")
    assert job.run(seconds).rates[400:] == approx([PEAK * (1 - t / 100) for t in range(100)])
    assert job.scheduler.get_last_lr() == [0]


@pytest.mark.parametrize(
    ("length", "updates"), [("10 s", 100), ("5%", 50), (9000, 600), ("1 h", 600)]
)
def test_a_cool_down_ends_after_its_time_or_at_the_deadline(length, updates):
    job = Job().run(updates=400)
    job.scheduler.cool_down(length, shape="linear")
    expected = [PEAK * (1 - t / updates) for t in range(updates)]
    assert job.run().rates[400:] == approx(expected, abs=1e-6)


def test_a_second_cool_down_goes_on_from_a_first_that_was_hurried():
    job = Job().run(updates=400)
    job.scheduler.cool_down("1 h", shape="linear")
    job.run(updates=300).scheduler.cool_down("10 s", shape="linear")
    assert job.run().rates[700:] == approx([0.05 * (1 - t / 100) for t in range(100)], abs=1e-6)


@pytest.mark.parametrize("at", [20, 400])
def test_a_switch_counts_its_own_first_updates_and_ends_at_the_deadline(at):
    job = Job().run(updates=at)
    level = PEAK * min(at / 50, 1)
    job.scheduler.switch(lrkit.chain(lrkit.ramp(30, end="20%"), lrkit.ramp(end=0)))
    job.run(lambda _: 0.2)
    assert job.rates[at : at + 30] == approx([level + (0.02 - level) * t / 30 for t in range(30)])
    left = DEADLINE - job.times[at + 30]
    expected = [0.02 * (DEADLINE - time) / left for time in job.times[at + 30 :]]
    assert job.rates[at + 30 :] == approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("4h", 14400), ("4 H", 14400), ("1.5 hours", 5400), ("10 mins", 600), ("30m", 1800)],
        *[("1h30m", 5400), ("2 days", 172800), ("5000 ms", 5), ("1e2 s", 100), (" 90sec ", 90)],
        *[("04:00:00", 14400), ("1-00:00:10", 86410), (timedelta(minutes=2), 120)],
    ],
)
def test_ways_to_write_a_duration(text, seconds):
    curve = lrkit.linear().over(duration=text, peak=1.0)
    assert (curve.axis, curve.steps, curve(seconds / 4)) == ("seconds", seconds, 0.75)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        *(({"duration": each}, "no time with a unit") for each in (0, 3600, "4", "4 x", "5%", "")),
        *(({"duration": each}, "no time with a unit") for each in ("nan s", "2k steps", "4:00")),
        *(({"duration": each}, "not above 0") for each in ("0 s", "-1 h", timedelta(0))),
        ({"duration": "1e99 d"}, "above the limit"),
        ({"duration": "1 h", "steps": 100}, "both give the run's length"),
        ({"duration": "1 h", "timer": 5}, "no function"),
        ({"duration": "1 h", "timer": lambda: None}, "must return seconds"),
        ({"duration": "1 h", "timer": lambda: math.nan}, "must return seconds"),
        ({"steps": 100, "timer": lambda: 0}, "does nothing without a duration"),
    ],
)
def test_bad_input_is_refused(keywords, message):
    with pytest.raises(ScheduleError, match=message):
        Scheduler(sgd(), lrkit.linear(), **keywords)


def test_a_time_needs_a_duration():
    with pytest.raises(ScheduleError, match=r"is a time.*duration="):
        Scheduler(sgd(), lrkit.linear(warmup="90 s"), steps=100)
