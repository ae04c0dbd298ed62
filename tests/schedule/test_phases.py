"""A phase's name says what the values do, and the warmup's end follows from the phases."""

import numpy as np
import pytest
from hypothesis import given
from schedule.strategies import RUN, schedules

import lrkit
from lrkit.schedule import units
from lrkit.schedule.base import uses_unit
from lrkit.schedule.curve import warmup_end


@given(schedules)
def test_the_values_do_what_a_phase_is_called(schedule):
    curve = schedule.over(**RUN, peak=0.1)
    for name, start, stop in curve.phases:
        changes = np.diff(curve.values()[start:stop])
        if name == "hold":
            assert not changes.any()
        elif " and " not in name and name.endswith("rise"):
            assert (changes >= -1e-15).all()
        elif " and " not in name and name.endswith("decay"):
            assert (changes <= 1e-15).all()


def test_a_stepwise_curve_holds_from_its_next_reading_on():
    curve = lrkit.linear(length=250).stepwise(100).over(400, peak=1.0)
    assert curve.phases == [("linear decay", 0, 300), ("hold", 300, 400)]


@pytest.mark.parametrize(
    ("schedule", "end"),
    [
        (lrkit.cosine(), 0),
        (lrkit.wsd(warmup=10), 10),
        (lrkit.chain(lrkit.hold(5, level=0), lrkit.linear(warmup=10)), 15),
        (lrkit.knots({0: 0, 10: "50%", 20: "50%", 30: "100%", "100%": 0}), 30),
        (lrkit.cosine(warmup=10) * lrkit.knots({0: 0.999, "100%": 1}), 10),
        (lrkit.cosine() * lrkit.constant(warmup=20), 20),
        (lrkit.chain(lrkit.linear(length=50), lrkit.linear(warmup=10)), 0),
    ],
)
def test_the_warmup_ends_with_the_first_rise(schedule, end):
    assert warmup_end(schedule.over(1000, peak=1.0)) == end


OLD = lrkit.cosine(warmup=100, start="10%", length=1000)


@pytest.mark.parametrize("past", [OLD.until(0), OLD.until("0%"), lrkit.chain(OLD.until(0))])
def test_a_chain_goes_on_from_a_schedule_that_is_cut_at_its_start(past):
    curve = lrkit.chain(past, lrkit.ramp(50, end=0)).over(100, peak=1.0)
    assert curve([0, 25]) == pytest.approx([0.1, 0.05])


def test_a_schedule_knows_its_units_however_it_was_written():
    assert uses_unit(lrkit.eden(), units.EPOCHS)
    assert uses_unit(lrkit.chain(lrkit.hold("1 epoch"), lrkit.cosine()) * 2, units.EPOCHS)
    assert not uses_unit(lrkit.eden(epoch=100, epoch_timescale=600), units.EPOCHS)
