"""Every tolerance and prior is needed: for each, a log that is judged wrongly if it is changed."""

from dataclasses import replace

import numpy as np
import pytest
from logs import runs

import lrkit
from lrkit.logs import check, identify, read
from lrkit.logs.diagnose import diagnose
from lrkit.logs.fitting import tuning
from lrkit.logs.observation import Observation

PEAK = 3e-4
COSINE = {"type": "cosine", "peak": PEAK, "warmup": 100}
T = np.arange(0, 2000, 20)


def cosine(t, steps=2000, **changes):
    return runs.rates_of(COSINE | changes, steps, np.maximum(t, 0))


def drop_at(milestone):
    return {"type": "multistep", "peak": PEAK, "milestones": [milestone], "factor": 0.1}


def dropped(t, milestone):
    return np.where(t < milestone, PEAK, PEAK / 10)


def logged(folder, rates, t, rounding="none", total=None):
    return replace(read(runs.write(folder / "log.csv", t, rates, rounding)), total_steps=total)


def gives(codes, rates, meant=COSINE, steps=2000, t=T, **options):
    """`check` must report these codes, or this first code and these alternatives."""

    def is_right(folder):
        found = check(logged(folder, rates, t, **options), meant, steps if meant else None).findings
        if isinstance(codes, tuple):
            return codes == (found[0].code, *(each.code for each in found[0].alternatives))
        return codes == [finding.code for finding in found]

    return is_right


def is_healthy(rates):
    """With no schedule, `diagnose` must find nothing."""
    return lambda folder: not diagnose(Observation.of(logged(folder, rates, T))).findings


def has_factor(factor, rates):
    """`check` must report a fault with this factor."""

    def is_right(folder):
        return check(logged(folder, rates, T), COSINE, 2000).findings[0].detail["factor"] == factor

    return is_right


def is_exact(rates, meant=COSINE, t=T, **options):
    """`check` must find no difference at all."""

    def is_right(folder):
        report = check(logged(folder, rates, t, **options), meant, 2000)
        return not report.findings and "off by" not in " ".join(report.notes)

    return is_right


def is_named(expected, rates, t=T, **options):
    """`identify` must give this schedule, or one that is built on the preset of this name."""

    def is_right(folder):
        found = identify(logged(folder, rates, t, **options))
        return expected in (found.preset, found.schedule)

    return is_right


def drawn(seed, fault=None, share=1.0, odd=False):
    """`check` must be right about a drawn run."""

    def is_right(folder):
        run = runs.draw(seed, fault, share, odd)
        return runs.is_right(run, check(run.log(folder), run.args, run.steps).findings)

    return is_right


def drawn_identified(seed, fault="none", odd=False):
    """`identify` must give the true numbers of a drawn run."""

    def is_right(folder):
        run = runs.draw(seed, fault, odd=odd)
        return runs.has_true_numbers(run, identify(run.log(folder)))

    return is_right


def in_32_bits(t):
    progress = t.astype(np.float32) / np.float32(2000)
    return np.float32(PEAK / 2) * (1 + np.cos(np.float32(np.pi) * progress))


DENSE, SHORT, LONG = np.arange(2000), np.arange(60), np.arange(0, 20_000, 200)
WOBBLE = 1 + 0.003 * np.sin(T)
ODD_ROWS = np.where(np.isin(DENSE, [300, 900, 1500]), 2, 1)
LINEAR = COSINE | {"type": "linear"}
WSD = COSINE | {"type": "wsd", "decay": 200}
THREE_DROPS = lrkit.multistep(peak=PEAK, milestones=[600, 1200, 1800], factor=0.1)

# For each name: another value, and a test of a log that passes only with the present one.
NEEDS = {
    "FLOAT32_NOISE": (0, is_exact(in_32_bits(T), COSINE | {"warmup": 0})),
    "USUAL_DIGITS": (
        8,
        is_exact(
            cosine(T[:4], warmup=130), COSINE | {"warmup": 130}, T[:4], rounding="{:.1e}".format
        ),
    ),
    "NEGLIGIBLE": (1e-4, gives([], cosine(T) * WOBBLE)),
    "NEGLIGIBLE_OF_RATE": (10, gives(["mismatch"], cosine(T, end=0.008 * PEAK))),
    "MOST_DRIFT": (0, gives([], cosine(T + 4))),
    "UPDATES_PER_DRIFT": (
        1,
        gives(["mismatch"], cosine(SHORT + 4, 60, warmup=10), COSINE | {"warmup": 10}, 60, SHORT),
    ),
    "EARLY_SKIPS": (0, gives(["lagging"], cosine(T - 8))),
    "UPDATES_PER_SKIP": (
        1e9,
        gives(["lagging"], cosine(LONG - LONG // 700 - 3, 20_000), steps=20_000, t=LONG),
    ),
    "ODD_ROW_SHARE": (1e-9, gives([], cosine(DENSE) * ODD_ROWS, t=DENSE)),
    "FEWEST_ROWS_WITH_ODD_ONE": (4, gives(["mismatch"], cosine(T[:5]) * [1, 1, 2, 1, 1], t=T[:5])),
    "SPIKE": (1e9, gives(["too-fast"], cosine(2 * T) + 2 * PEAK * (T == 500))),
    "LAG_COST": (10, gives(["lagging"], dropped(SHORT, 33), drop_at(30), 60, SHORT)),
    "SKIP_COST": (3, gives(["lagging"], dropped(SHORT, 33), drop_at(30), 60, SHORT)),
    "NEAR_COST": (
        0,
        is_named(lrkit.cosine(peak=3.0012e-4, warmup=100), cosine(T, peak=3.0012e-4)),
    ),
    "MISFIT_COST": (0, has_factor(1.505, cosine(T / 1.505) * (1 + (WOBBLE - 1) / 10))),
    "UNUSUAL_PRESET": (
        30,
        is_named("polynomial", 1e-3 * (1 - T / 2000) ** 0.9, rounding="{:.4f}".format),
    ),
    "RARE_PRESET": (
        0,
        is_named("polynomial", 1e-3 * (1 - T / 2000) ** 0.9, rounding="{:.4f}".format),
    ),
    "LAGGED_PRESET": (100, is_named(lrkit.load(LINEAR), cosine(T - 6 * (T > 50), type="linear"))),
    "LEVEL_DIGIT": (
        0,
        is_named(lrkit.load(LINEAR | {"warmup": 0}), cosine(T, 2013, type="linear", warmup=0)),
    ),
    "LENGTH_DIGIT": (0, drawn_identified(3)),
    "SURPRISE": (
        0,
        is_named(
            lrkit.load(LINEAR | {"warmup": 0, "peak": 2.5e-4}),
            cosine(T[25:], type="linear", warmup=0, peak=2.5e-4),
            T[25:],
        ),
    ),
    "HIGH_FLOOR": (1, is_named(lrkit.load(LINEAR), cosine(T[:51], 1900, type="linear"), T[:51])),
    "OTHER_LENGTH": (
        0,
        is_named(
            lrkit.load(LINEAR | {"end": 3e-5}),
            cosine(T[:15], 1900, type="linear", end=3e-5),
            T[:15],
            total=1900,
        ),
    ),
    "NEARLY_ONE": (0, is_named("linear", PEAK * (1 - T / 2000) ** 1.01)),
    "HOPELESS": (0.01, is_named("cosine", cosine(T) * WOBBLE)),
    "CURVED_WARMUP": (
        1e30,
        is_named(
            lrkit.load(COSINE | {"warmup": 400, "warmup_shape": "cosine"}),
            np.where(T < 400, PEAK - cosine(T, 400, warmup=0), cosine(T, warmup=400)),
            rounding="3 digits",
        ),
    ),
    "FEW_DROPS": (0, is_named(THREE_DROPS, PEAK * 0.1 ** (T // 600))),
    "LOOSE_WARMUP": (
        0,
        is_named(
            "cosine", cosine(T, warmup=400) + 0.1 * PEAK * np.sin(T * np.pi / 200) * (T < 400)
        ),
    ),
    "LOOSE_CURVE": (
        0,
        is_named("linear", cosine(T, type="linear") + 0.018 * PEAK * np.sin(T / 100)),
    ),
    "LESS_USUAL_FAULT": (-0.5, gives(["too-fast"], cosine(2 * T[:3]), t=T[:3])),
    "OCCASIONAL_FAULT": (10, drawn(1, "per-epoch", 0.05)),
    "RARE_FAULT": (0, gives([], np.where(T < 20, 0, cosine(T, warmup=0)), COSINE | {"warmup": 20})),
    "SECOND_FAULT": (0, gives(["wrong-peak"], 1.37 * cosine(T[:4]), t=T[:4])),
    "POWER_OF_TWO": (5, gives(["too-fast"], cosine(2 * T[:3]), t=T[:3])),
    "LARGEST_USUAL_FACTOR": (1, gives(["too-fast"], cosine(2 * T[:3]), t=T[:3])),
    "SIMPLE_CAUSE": (0, gives(["too-slow"], cosine(T[:9], 8000), t=T[:9])),
    "ALTERNATIVE_MARGIN": (
        0,
        gives(("too-fast", "wrong-peak", "mismatch"), cosine(2 * T[:3]), t=T[:3]),
    ),
    "MOST_UNEXPLAINED": (100, gives(["mismatch"], cosine(T[:12]), LINEAR, t=T[:12])),
    "LONGEST_PLATEAU": (1, gives(["too-slow"], cosine(T, 8000, **WSD), WSD)),
    "SPARE_LENGTH": (1, gives([], cosine(T, 2200), None, total=2000)),
    "IDLE_FLOOR": (1, gives([], cosine(T, 1000, end=PEAK / 10), None)),
    "IDLE_SHARE": (0, gives([], cosine(T, 1920), steps=1920)),
    "DEAD_RATE": (1e-2, is_healthy(PEAK * 0.1 ** (T // 400))),
}


def test_every_number_has_a_log_that_needs_it():
    assert NEEDS.keys() == {name for name in vars(tuning) if name.isupper()}


@pytest.mark.parametrize("name", NEEDS)
def test_the_log_is_judged_wrongly_with_another_value(name, tmp_path, monkeypatch):
    other_value, is_right = NEEDS[name]
    assert is_right(tmp_path)
    monkeypatch.setattr(tuning, name, other_value)
    assert not is_right(tmp_path)
