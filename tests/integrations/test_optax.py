"""`as_optax`, against optax's own schedules, formulas, and the curve in float64."""

import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from schedule.strategies import RUN, STEPS, schedules

import lrkit

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")

from lrkit.integrations.optax import as_optax  # noqa: E402

jnp = jax.numpy
LARGEST = 2**31 - 1
HALVES = lrkit.chain(lrkit.hold(3), lrkit.hold(4, level="50%"))


def assert_follows(curve, counts, tolerance=2e-6):
    counts = np.asarray(counts)
    expected = curve(counts)
    values = jax.jit(jax.vmap(as_optax(curve)))(jnp.asarray(counts))
    np.testing.assert_allclose(values, expected, rtol=1e-5, atol=tolerance * expected.max())


def around(*positions):
    return [position + by for position in positions for by in range(-3, 4)]


def test_it_gives_the_values_of_optaxs_own():
    ours = as_optax(lrkit.cosine(peak=0.1, warmup=10, end=0.01).over(100))
    theirs = optax.warmup_cosine_decay_schedule(0, 0.1, 10, 100, 0.01)
    np.testing.assert_allclose(ours(jnp.arange(120)), theirs(jnp.arange(120)), atol=2e-8)


def test_an_optimizer_follows_the_curve_under_jit_and_scan():
    rate = as_optax(lrkit.linear(peak=1.0, warmup=2).over(6))
    optimizer = optax.inject_hyperparams(optax.sgd)(learning_rate=rate)

    def update(state, _):
        change, state = optimizer.update(jnp.ones(()), state)
        return state, -change

    _, rates = jax.jit(lambda state: jax.lax.scan(update, state, length=8))(optimizer.init(0.0))
    assert rates.tolist() == pytest.approx([0, 0.5, 1, 0.75, 0.5, 0.25, 0, 0])


@pytest.mark.filterwarnings("ignore::lrkit.ScheduleWarning")
@settings(max_examples=15)
@given(schedules)
def test_any_schedule(schedule):
    assert_follows(schedule.over(**RUN, peak=0.01), range(STEPS + 20))


@pytest.mark.parametrize(
    "schedule",
    [
        lrkit.repeat(HALVES, stretch=1.5),
        lrkit.repeat(lrkit.repeat(HALVES).until(20), stretch=2, factor=0.9),
        lrkit.repeat(lrkit.chain(lrkit.hold(3), lrkit.ramp(4.25, end=0))).stretch(1.3),
        lrkit.repeat(HALVES).stretch(math.pi),
        lrkit.repeat(HALVES, factor=0).stretch(0.3).shift(-5),
        lrkit.linear().stepwise(7.5).stretch(1.1),
        lrkit.staircase(every=2, factor=10).clip(high=100),
    ],
    ids=repr,
)
def test_cycles_that_are_stretched_fractional_or_nested(schedule):
    assert_follows(schedule.over(STEPS, peak=1.0), range(STEPS))


def test_boundaries_above_what_float32_counts():
    drop = 100_000_001
    schedule = lrkit.chain(lrkit.hold(drop), lrkit.ramp(4, start=0.5, end=0), peak=1.0)
    values = as_optax(schedule.over())(jnp.arange(drop - 1, drop + 5))
    assert values.tolist() == [1, 0.5, 0.375, 0.25, 0.125, 0]


@pytest.mark.parametrize(
    ("schedule", "positions"),
    [
        (lrkit.repeat(HALVES), [10**8, LARGEST - 3]),
        (lrkit.repeat(HALVES).stretch(1.1), [10**8, 2 * 10**9]),
        (lrkit.repeat(HALVES, stretch=2), [7 * (2**26 - 1), 7 * (2**26 - 1) + 3 * 2**26]),
        (lrkit.staircase(every=100_000_000.3, factor=0.5), [300_000_001, 1_900_000_006]),
        (lrkit.staircase(every=1_500_000_001, factor=0.5), [1_500_000_001]),
        (lrkit.staircase(every=1, factor=0.9999999), [10**7]),
        (lrkit.multistep(milestones=[10**9 + 1]).stepwise(3), [10**9]),
        (lrkit.wsd(warmup=3 * 10**9), [LARGEST - 3]),
    ],
    ids=repr,
)
def test_a_very_long_run(schedule, positions):
    assert_follows(schedule.over(10**10, peak=1.0), around(*positions))


def test_any_kind_of_count():
    schedule = as_optax(lrkit.linear(peak=1.0).over(4))
    for count in (1, 1.0, np.int64(1), jnp.uint32(1), jnp.int8(1), jnp.array([[1]])):
        value = schedule(count)
        assert (value.item(), value.dtype, value.shape) == (0.75, jnp.float32, np.shape(count))
    assert [schedule(count).item() for count in (0.5, -1, jnp.uint32(2**31))] == [0.875, 1, 0]
    assert as_optax(lrkit.constant(peak=0.5).over())(jnp.arange(2)).tolist() == [0.5, 0.5]


def test_no_part_gives_nan_outside_its_range():
    curve = lrkit.wsd(peak=1.0, warmup=7, warmup_shape="1-sqrt", decay_shape="sqrt-remaining")
    with jax.disable_jit(), jax.debug_nans():
        assert as_optax(curve.over(100))(jnp.array([0, 50, 200])).tolist() == [0, 1, 0]


def test_64_bit_numbers_are_used_if_they_are_on():
    curve = lrkit.cosine(peak=1.0, warmup=10**10).over(10**12)
    with jax.enable_x64():
        value = as_optax(curve)(10**10 + 33 * 10**10)
    assert value.item() == pytest.approx(0.75, rel=1e-14)


@pytest.mark.parametrize(
    ("curve", "message"),
    [
        ((lrkit.linear(peak=1.0) * lrkit.custom(abs)).over(10), "custom.*JAX cannot trace"),
        (lrkit.linear(), r"is a schedule.*\.over\("),
        (0.1, "is not a curve"),
        (lrkit.linear(peak=1.0).over(tokens="20B"), "tokens long.*jax_enable_x64"),
    ],
)
def test_what_has_no_form_for_optax(curve, message):
    with pytest.raises(lrkit.ScheduleError, match=message):
        as_optax(curve)


def test_a_curve_in_tokens_is_not_given_updates():
    curve = lrkit.linear(peak=1.0).over(tokens=1000, tokens_per_step=10)
    with pytest.raises(lrkit.ScheduleError, match='counts="tokens"'):
        as_optax(curve)
    assert as_optax(curve, counts="tokens")(250) == 0.75


def test_it_needs_no_torch_and_says_if_jax_is_missing():
    script = """
import sys
sys.modules.update(torch=None, jax=None)
import lrkit.integrations.optax
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "needs JAX. Run `pip install optax`" in result.stderr.splitlines()[-1]
