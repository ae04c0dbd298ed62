"""Any arguments, against the formulas."""

import pickle

import numpy as np
import pytest
from compat.cases import ALL_CASES, BASES, CASES, close, each_case, rates, sgd, stepped, trace
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import lrkit
from lrkit.compat import audiocaption, encodec, muse, titok

FRACTIONS = st.sampled_from([0.5, 1.0, 2.5, 7.2, 12.75, 10 / 3, 2**0.5, 0.1 * 62, 9.87654321012])
WARMUP = st.integers(0, 24) | FRACTIONS
TOTAL = st.integers(1, 20) | FRACTIONS
RATE = st.sampled_from([0, 1e-5, 0.003, 0.1, 2])
SHARE = st.sampled_from([0, 1e-5, 0.1, 1])
POSITIVE = st.sampled_from([1e-4, 0.5, 0.98, 1, 1.5])
CYCLES = st.sampled_from([0.5, 0, 0.25, 1, 1.5, 3, 0.37, -0.5, 7.5])
SIZE = st.sampled_from([1, 64, 100.5])
EVERY = st.integers(1, 5) | st.sampled_from([1.0, 2.5, 2.8])
RISE = {
    "warmup_iter": WARMUP,
    "warmup_ratio": st.sampled_from([0, 5e-4, 0.3, 1, 1.5]),
    "warmup": st.sampled_from(["exp", "linear"]),
}
LENGTHS = {"num_warmup_steps": WARMUP, "num_training_steps": TOTAL}
ARGUMENTS = {
    "titok_constant": {"num_warmup_steps": WARMUP},
    "muse_constant": {"num_warmup_steps": WARMUP},
    "muse_linear": LENGTHS,
    "muse_cosine": LENGTHS | {"num_cycles": CYCLES.map(abs)},
    "muse_minimum": LENGTHS | {"minimum_rate": SHARE},
    "muse_restarts": LENGTHS | {"num_cycles": CYCLES.map(abs)},
    "muse_polynomial": LENGTHS
    | {"lr_end": st.sampled_from([0, 1e-7, 0.1]), "power": st.sampled_from([0, 0.9, 1, 2])},
    "soundstorm": dict.fromkeys(["init_lr", "peak_lr", "end_lr"], RATE)
    | {"warmup_steps": WARMUP, "total_steps": TOTAL, "current_step": st.integers(0, 25)},
    "exponential": {"total_iters": TOTAL, "final_lrs": RATE, "warmup_iters": WARMUP},
    "captioning_noam": {"model_size": SIZE, "factor": RATE, "warmup_iters": WARMUP},
    "captioning_cosine": {"total_iters": TOTAL, "warmup_iters": WARMUP, "num_cycles": CYCLES},
    "warm_up": {"iter_per_epoch": st.integers(0, 7), "warmup_epoch": WARMUP},
    "poly": {"power": st.sampled_from([0, 0.9, 1, 2]), "max_iter": TOTAL} | RISE,
    "stairs": {"gamma": POSITIVE | st.just(0), "interval": EVERY | st.just(0.5)} | RISE,
    "encodec_cosine": {"max_iter": TOTAL, "eta_ratio": SHARE, "legacy_phase": st.booleans()} | RISE,
    "drops": {"milestones": st.lists(st.integers(-1, 9) | EVERY, max_size=4), "gamma": RATE} | RISE,
    "titok": {"num_warmup_steps": WARMUP, "num_training_steps": TOTAL, "num_cycles": CYCLES}
    | {"base_lr": POSITIVE, "end_lr": RATE},
    "asteroid_noam": {"d_model": SIZE, "warmup_steps": WARMUP, "scale": RATE},
    "dptnet": {"steps_per_epoch": EVERY, "d_model": SIZE, "warmup_steps": WARMUP}
    | {"noam_scale": RATE, "exp_max": RATE, "exp_base": POSITIVE},
}
NEED_ROOM = {
    "soundstorm": ("warmup_steps", "total_steps"),
    "exponential": ("warmup_iters", "total_iters"),
}


def near(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-13)


@pytest.mark.parametrize("name", ALL_CASES)
@settings(max_examples=25)
@given(data=st.data())
def test_rates_and_schedule_follow_the_formula(name, data):
    case, arguments = ALL_CASES[name], data.draw(st.fixed_dictionaries(ARGUMENTS[name]))
    if name in NEED_ROOM:
        assume(len({arguments[key] for key in NEED_ROOM[name]}) == 2)
    if name == "muse_restarts":  # at a cycle's very edge, a float's last digit picks the side
        assume(arguments["num_warmup_steps"] < arguments["num_training_steps"])
    first = st.sampled_from([3e-4, 1.0] if name == "exponential" else [3e-4, 1.0, 0])
    bases = data.draw(first), 0.01
    scheduler = case.build(sgd(bases), **arguments)
    expected = [case.expected(n, bases, **arguments) for n in range(30)]
    assert {key: getattr(scheduler, key) for key in arguments} == arguments | (
        {"final_lrs": [arguments["final_lrs"]] * 2} if name == "exponential" else {}
    )
    for n, each in enumerate(expected):
        assert rates(scheduler) == scheduler.get_last_lr() == near(each), n
        scheduler.step()
    curve = lrkit.load(scheduler.schedule.to_dict()).over(1000)
    assert [curve(n) for n in range(30)] == near([each[0] for each in expected])
    assert curve(range(30)).tolist() == near([each[0] for each in expected])


@each_case
def test_the_schedule_drives_a_native_scheduler_for_the_runs_length(case):
    schedule = pickle.loads(pickle.dumps(case.build(sgd()).schedule))
    native = lrkit.Scheduler(sgd([0.7]), schedule, steps=10)
    assert trace(native, 14) == close([case.expected(n)[0] for n in range(15)])


@pytest.mark.parametrize("warmup", [200.2, 0.1 * 2002, 2000 / 7, 100 * np.pi])
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("soundstorm", ("warmup_steps", "total_steps")),
        ("exponential", ("warmup_iters", "total_iters")),
        ("poly", ("warmup_iter", "max_iter")),
        ("titok", ("num_warmup_steps", "num_training_steps")),
    ],
)
def test_a_fractional_warmup_in_a_long_run(name, keys, warmup):
    changes = dict(zip(keys, (warmup, 10**7), strict=True))
    curve = CASES[name].build(sgd(), **changes).schedule.over(10**7)
    for n in (0, 1, 200, 201, 202, 286, 315, 316, 10**6, 9 * 10**6, 10**7 + 1):
        assert curve(n) == close(CASES[name].expected(n, **changes)[0]), n


@each_case
def test_numpy_numbers_become_builtin(case):
    numbers = {key: np.array(value)[()] for key, value in case.arguments.items()}
    scheduler = stepped(case.build(sgd(np.array(BASES)), **numbers), 5)
    assert rates(scheduler) == close(case.expected(5))
    assert "np." not in repr(scheduler.state_dict())
    assert {type(group["lr"]) for group in scheduler.optimizer.param_groups} == {float}


@pytest.mark.parametrize("finals", [[0.025, 0, 0], (0.025, 0, 0), np.array([0.025, 0, 0])])
def test_each_group_has_its_own_final_rate_and_may_be_frozen(finals):
    scheduler = audiocaption.ExponentialDecayScheduler(sgd([0.1, 0.2, 0]), 4, finals, 2)
    assert rates(stepped(scheduler, 1)) == close([0.1, 0.2, 0])
    assert rates(stepped(scheduler, 1)) == close([0.05, 0, 0])


def test_lr_lambda_gives_the_factor():
    scheduler = audiocaption.CosineWithWarmup(sgd(), 12, 4, verbose=True)
    assert [scheduler.lr_lambda(i) for i in (0, 1, 4, 8, 12, 99)] == close([0, 0.25, 1, 0.5, 0, 0])


def test_the_ratios_are_public():
    scheduler = stepped(encodec.WarmupPolyLrScheduler(sgd(), 2, 8, 4, 0.2, "linear"), 2)
    assert (scheduler.get_warmup_ratio(), scheduler.get_lr_ratio()) == close((0.6, 0.6))
    assert scheduler.get_main_ratio() == 1
    stepped(scheduler, 4)
    assert (scheduler.get_main_ratio(), scheduler.get_lr_ratio()) == close((0.25, 0.25))


def test_step_takes_a_position_where_the_original_did():
    jumps, counts = CASES["poly"].build(sgd()), CASES["exponential"].build(sgd())
    jumps.step(7)
    counts.step(7)
    assert rates(jumps) == close(CASES["poly"].expected(7))
    assert rates(counts) == close(CASES["exponential"].expected(1))


@pytest.mark.parametrize("name", ["cosine", titok.SchedulerType.COSINE])
def test_get_scheduler(name):
    scheduler = titok.get_scheduler(name, sgd([0.5]), 2, 4, base_lr=0.1, end_lr=0.02)
    assert trace(scheduler, 5) == close([0, 0.25, 0.5, 0.3, 0.1, 0.1])
    assert scheduler.lr_lambdas[0](3) == close(0.6)


def test_get_scheduler_looks_in_the_dict(monkeypatch):
    functions = titok.TYPE_TO_SCHEDULER_FUNCTION
    monkeypatch.setitem(functions, titok.SchedulerType.COSINE, lambda optimizer, **given: given)
    expected = {"num_warmup_steps": 0, "num_training_steps": 4, "base_lr": 1e-4, "end_lr": 0}
    assert titok.get_scheduler("cosine", sgd(), 0, 4) == expected


@pytest.mark.parametrize(
    ("module", "name", "expected"),
    [
        (titok, "constant", [0, 0.5, 1, 1, 1, 1, 1, 1]),
        (muse, "constant", [1] * 8),
        (muse, "constant_with_warmup", [0, 0.5, 1, 1, 1, 1, 1, 1]),
        (muse, "linear", [0, 0.5, 1, 0.75, 0.5, 0.25, 0, 0]),
        (muse, "cosine", [0, 0.5, 1, 0.853553, 0.5, 0.146447, 0, 0]),
        (muse, "cosine_with_minimum", [0, 0.5, 1, 0.882843, 0.6, 0.317157, 0.2, 0.2]),
        (muse, "cosine_with_restarts", [0, 0.5, 1, 0.5, 1, 0.5, 0, 0]),
        (muse, "polynomial", [0, 0.5, 1, 0.5625, 0.25, 0.0625, 1e-7, 1e-7]),
    ],
)
def test_each_name_gets_only_its_own_options(module, name, expected):
    options = (2, 2, 0.2) if module is muse else ()  # num_cycles, power, minimum_rate
    for key in (name, module.SchedulerType(name)):
        scheduler = module.get_scheduler(key, sgd([1.0]), 2, 6, *options)
        assert trace(scheduler, 7) == pytest.approx(expected, rel=1e-5)


def test_a_constant_needs_no_length_that_it_does_not_use():
    assert trace(muse.get_scheduler("constant", sgd([0.5])), 1) == [0.5, 0.5]
    assert trace(muse.get_scheduler("constant_with_warmup", sgd([0.5]), 2), 1) == [0, 0.25]
    # TiTok subtracts the discriminator's start from the length, which a short run makes negative.
    assert trace(titok.get_scheduler("constant", sgd([0.5]), 2, -100), 1) == [0, 0.25]


def test_a_replaced_function_applies_to_its_group_and_is_pickled():
    scheduler = CASES["titok"].build(sgd([1.0, 0.5]))
    scheduler.lr_lambdas[1] = abs
    scheduler = stepped(pickle.loads(pickle.dumps(scheduler)), 2)
    assert rates(scheduler) == close([2 / 3, 1.0])
