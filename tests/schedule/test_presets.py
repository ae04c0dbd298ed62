"""Each preset and shape against its published formula, written out here on its own."""

from math import cos, floor, log, pi, sqrt, tanh

import numpy as np
import pytest

import lrkit
from lrkit.schedule.base import KINDS

T, W, PEAK, END = 1000, 100, 0.2, 0.02


def warm(after):
    return lambda t: PEAK * t / W if t < W else after(t)


def decayed(left):
    return warm(lambda t: END + (PEAK - END) * left(min((t - W) / (T - W), 1)))


def half_cosine(p):
    return (1 + cos(pi * p)) / 2


def between(t, *points, ease=lambda p: 1 - p):
    for (t0, v0), (t1, v1) in zip(points, points[1:], strict=False):  # noqa: RUF007
        if t < t1:
            return v1 + (v0 - v1) * ease((t - t0) / (t1 - t0))
    return points[-1][1]


def triangle(t):
    return 1 - abs(t % 100 / 50 - 1)


def restarts(t):
    cycle = floor(log(t / 100 + 1, 2) + 1e-12)
    p = (t - 100 * (2**cycle - 1)) / (100 * 2**cycle)
    height = p / 0.1 if p < 0.1 else half_cosine((p - 0.1) / 0.9)
    return END + (PEAK * 0.5**cycle - END) * height


def noam(i, warmup=W):
    return 2 * 64**-0.5 * min(i**-0.5, i * warmup**-1.5)


def eden(t):
    by_step = ((t**2 + 300**2) / 300**2) ** -0.25
    by_epoch = (((t // 50) ** 2 + 6**2) / 6**2) ** -0.25
    return PEAK * by_step * by_epoch * min(0.5 + 0.5 * t / W, 1)


BOTH = {"warmup": W, "end": END}
CASES = [
    (lrkit.constant(warmup=W), warm(lambda t: PEAK)),
    (lrkit.linear(**BOTH), decayed(lambda p: 1 - p)),
    (lrkit.cosine(**BOTH), decayed(half_cosine)),
    (lrkit.polynomial(power=0.9, **BOTH), decayed(lambda p: (1 - p) ** 0.9)),
    (lrkit.rex(**BOTH), decayed(lambda p: (1 - p) / (1 / 2 + (1 - p) / 2))),
    (lrkit.k_decay(k=2, **BOTH), decayed(lambda p: half_cosine(p**2))),
    (lrkit.k_decay(shape="polynomial", power=3, **BOTH), decayed(lambda p: (1 - p**1.5) ** 3)),
    (
        lrkit.tanh(lower=-6, **BOTH),
        decayed(lambda p: (1 - tanh(-6 * (1 - p) + 3 * p)) / 2 if p < 1 else 0),
    ),
    (lrkit.exponential(**BOTH), warm(lambda t: PEAK * 0.1 ** min((t - W) / (T - W), 1))),
    (lrkit.wsd(**BOTH), lambda t: between(t, (0, 0), (W, PEAK), (800, PEAK), (T, END))),
    (
        lrkit.tri_stage(hold=400, **BOTH),
        warm(lambda t: PEAK * 0.1 ** min(max(t - 500, 0) / 500, 1)),
    ),
    (
        lrkit.staircase(factor=0.5, every="2 epochs", warmup=W),
        warm(lambda t: PEAK * 0.5 ** ((t - W) // 100)),
    ),
    (
        lrkit.multistep(milestones=["80%", 300, 300], warmup=W),
        warm(lambda t: PEAK * 0.1 ** (2 * (t >= 300) + (t >= 800))),
    ),
    (lrkit.inverse_sqrt(warmup=W), warm(lambda t: PEAK * sqrt(W / t))),
    (lrkit.inverse_sqrt(warmup=W, timescale=7), warm(lambda t: PEAK * sqrt(7 / (7 + t - W)))),
    (lrkit.inverse_time(timescale=40), lambda t: PEAK / (1 + t / 40)),
    (lrkit.power_law(power=0.3, warmup=W), warm(lambda t: PEAK * (t / W) ** -0.3)),
    (lrkit.t5(hold=100, peak=0.1), lambda t: 1 / sqrt(max(t, 100))),
    (lrkit.noam(d_model=64, warmup=W, scale=2), lambda t: noam(t + 1)),
    (lrkit.noam(d_model=64, warmup=0, scale=2), lambda t: 2 / 8 / sqrt(t + 1)),
    (
        lrkit.noam(d_model=64, warmup=W, scale=2, hold=200),
        lambda t: noam(t + 1 if t < W else max(t + 1 - 200, W)),
    ),
    *(
        (
            lrkit.dptnet(d_model=64, warmup=w, scale=2),
            lambda t, w=w: noam(t + 1, w) if t < w else 4e-4 * 0.98 ** (((t + 1) // 50 - 1) // 2),
        )
        for w in (0, 20, 130)
    ),
    (
        lrkit.dptnet(d_model=64, warmup=0, epoch=2.8),
        lambda t: 4e-4 * 0.98 ** (((t + 1) * 5 // 14 - 1) // 2),
    ),
    (lrkit.eden(timescale=300, warmup=W), eden),
    (
        lrkit.one_cycle(),
        lambda t: between(t, (0, PEAK / 25), (299, PEAK), (999, PEAK / 25e4), ease=half_cosine),
    ),
    (
        lrkit.one_cycle_momentum(warmup="33.35%", shape="linear"),
        lambda t: between(t, (0, 0.95), (332.5, 0.85), (999, 0.95)),
    ),
    (lrkit.slanted_triangle(), lambda t: between(t, (0, PEAK / 32), (W, PEAK), (T, PEAK / 32))),
    (lrkit.triangular(up=50, low=END), lambda t: END + (PEAK - END) * triangle(t)),
    (
        lrkit.triangular(up=50, low=END, factor=0.5),
        lambda t: END + (PEAK - END) * triangle(t) / 2 ** (t // 100),
    ),
    (
        lrkit.triangular(up=50, low=END, gamma=0.999),
        lambda t: END + (PEAK - END) * triangle(t) * 0.999**t,
    ),
    (lrkit.cosine_restarts(cycle=100, stretch=2, factor=0.5, cycle_warmup=10, end=END), restarts),
    (
        lrkit.cosine_restarts(cycles=3, warmup=W),
        warm(lambda t: PEAK * half_cosine((t - W) % 300 / 300) * (t < T)),
    ),
    (
        lrkit.repeated_wsd(cycles=3, **BOTH),
        warm(
            lambda t: between((t - W) % 300, (0, PEAK), (270, PEAK), (300, END)) if t < T else END
        ),
    ),
    (
        lrkit.cubic(start=0.1, end=0.9, delay=200),
        lambda t: 0.9 - 0.8 * (1 - min(max(t - 200, 0) / 800, 1)) ** 3,
    ),
]


@pytest.mark.parametrize(("schedule", "formula"), CASES, ids=[repr(case[0]) for case in CASES])
def test_preset(schedule, formula):
    curve = schedule.over(T, peak=PEAK, steps_per_epoch=50)
    expected = [formula(t) for t in range(T + 200)]
    np.testing.assert_allclose(curve(range(T + 200)), expected, rtol=1e-10, atol=1e-15)


def test_every_preset_has_a_case_and_is_public():
    presets = {name for name, kind in KINDS.items() if kind.role == "preset"}
    assert presets == {schedule.to_dict()["type"] for schedule, _ in CASES}
    assert presets <= set(lrkit.__all__)


@pytest.mark.parametrize(
    ("shape", "formula"),
    [
        ("linear", lambda p: 3 - 2 * p),
        ("cosine", lambda p: 2 + cos(pi * p)),
        ("exponential", lambda p: 3 ** (1 - p)),
        ("reciprocal", lambda p: 1 / ((1 - p) / 3 + p)),
        ("polynomial", lambda p: 1 + 2 * (1 - p) ** 2),
        ("logarithmic", lambda p: 3 - 2 * log(1 + 50 * p) / log(51)),
        ("1-sqrt", lambda p: 1 + 2 * (1 - sqrt(p))),
        ("halving", lambda p: 2 ** (2 - p) - 1),
        ("sqrt-remaining", lambda p: 1 + 2 * sqrt(1 - p)),
    ],
)
def test_shape(shape, formula):
    curve = lrkit.ramp(50, start=3, end=1, shape=shape).over()
    assert [curve(t) for t in range(51)] == pytest.approx([formula(t / 50) for t in range(51)])


@pytest.mark.parametrize(("beta2", "warmup"), [(0.999, 2000), (0.99, 200), (0.98, 100), (0.7, 7)])
def test_adam_warmup(beta2, warmup):
    assert lrkit.adam_warmup(beta2) == warmup
