import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from torch.optim.lr_scheduler import ReduceLROnPlateau
from training.loops import S, rates, sgd, started, train

import lrkit
from lrkit import Plateau

rules = st.fixed_dictionaries(
    {
        "patience": st.integers(0, 3),
        "factor": st.sampled_from([0.01, 0.5]),
        "mode": st.sampled_from(["min", "max"]),
        "threshold": st.sampled_from([1e-4, 0.13]),
        "threshold_mode": st.sampled_from(["rel", "abs"]),
        "cooldown": st.integers(0, 2),
        "min_lr": st.sampled_from([0, 0.003]),
    }
)
metrics = st.lists(st.sampled_from([-1.0, 0.0, 0.9, 1.0, 1.1, 2.0, float("nan")]), max_size=40)


@settings(max_examples=100)
@given(rules, metrics, st.integers(0, 40))
def test_with_no_warmup_it_is_torchs_rule_and_it_resumes(rule, metrics, stop):
    def build():
        return started(0, schedule=lrkit.constant(), plateau=Plateau(**rule))

    (optimizer, scheduler), theirs = build(), sgd()
    peer = ReduceLROnPlateau(theirs, **rule)
    for i, metric in enumerate(metrics):
        if i == stop:
            state, (optimizer, scheduler) = scheduler.state_dict(), build()
            scheduler.load_state_dict(state)
        if rule["threshold_mode"] == "rel":
            metric = abs(metric)  # torch takes a flat negative metric for an improvement
        scheduler.observe(metric)
        peer.step(metric)
        assert rates(optimizer) == approx(rates(theirs), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    "schedule",
    [
        lrkit.constant(warmup=10),
        lrkit.multistep(milestones=[90], warmup="10%"),
        lrkit.chain(lrkit.hold(4, level=0), lrkit.ramp(6, end="100%"), lrkit.hold()),
    ],
)
def test_no_patience_is_counted_during_warmup(schedule):
    optimizer, scheduler = started(0, schedule=schedule, plateau=Plateau(patience=2, factor=0.5))
    used = []
    for _ in range(17):
        scheduler.observe(1.0)
        used += train(optimizer, scheduler, 1)[0]
    assert used[10:] == [0.1, 0.1, 0.1, 0.05, 0.05, 0.05, 0.025]


def test_the_floor_suits_absolute_levels_and_a_cycles_warmup_counts_as_one():
    schedule = lrkit.repeat(lrkit.knots({0: 0, 10: 1e-3, 50: 1e-3}))
    plateau = Plateau(patience=0, min_lr=1e-5)
    optimizer, scheduler = started(0, 1.0, schedule=schedule, plateau=plateau)
    for position, rate in (55, 5e-4), (70, 1e-5):
        scheduler.seek(position)
        for _ in range(9):
            scheduler.observe(1.0)
        assert rates(optimizer) == approx([rate])


def test_a_metric_passed_to_step_is_observed_and_scales_every_group():
    _, scheduler = started(48, 0.1, 0.01, schedule=lrkit.linear(), plateau=Plateau(patience=0))
    scheduler.step(1.0)
    scheduler.step(float("nan"))
    assert scheduler.get_last_lr() == approx([0.005, 0.0005])


def test_a_run_switches_from_torchs_rule():
    optimizer = sgd()
    peer = ReduceLROnPlateau(optimizer, patience=1, factor=0.5)
    for metric in [1, 1, 1, 1]:
        peer.step(metric)
    scheduler = lrkit.Scheduler(
        optimizer, lrkit.constant(), plateau=Plateau(patience=1, factor=0.5)
    )
    scheduler.load_state_dict(peer.state_dict())
    scheduler.observe(1)
    assert rates(optimizer) == [0.025]


@pytest.mark.parametrize("bad", [{"factor": 1}, {"patience": -1}, {"mode": "low"}, {"min_lr": "x"}])
def test_a_bad_rule_names_its_argument(bad):
    with pytest.raises(lrkit.ScheduleError, match=next(iter(bad))):
        Plateau(**bad)


def cut_by_torch(*group_rates, **rule):
    """Its rate has been halved twice, and the next bad metric halves it again."""
    optimizer = sgd(*group_rates)
    peer = ReduceLROnPlateau(optimizer, patience=1, factor=0.5, **rule)
    for _ in range(6):
        peer.step(1)
    return optimizer.state_dict(), peer.state_dict()


HALVING = Plateau(patience=1, factor=0.5)


@pytest.mark.parametrize("peak", [None, 0.1])
@pytest.mark.parametrize("optimizers_turn", range(3))
def test_torchs_cuts_stay_cuts(peak, optimizers_turn):
    weights, state = cut_by_torch(0.1, 0.01)
    optimizer = sgd(0.1, 0.01)
    if optimizers_turn == 0:
        optimizer.load_state_dict(weights)
    scheduler = lrkit.Scheduler(optimizer, lrkit.constant(peak=peak), plateau=HALVING)
    if optimizers_turn == 1:
        optimizer.load_state_dict(weights)
    scheduler.load_state_dict(state)
    if optimizers_turn == 2:
        optimizer.load_state_dict(weights)
    assert train(optimizer, scheduler, 2) == [approx([0.025, 0.0025])] * 2
    scheduler.observe(1)
    assert rates(optimizer) == approx([0.0125, 0.00125])
    if optimizers_turn:  # the code's rates are still the bases, so the next resume is silent too
        again = lrkit.Scheduler(sgd(0.1, 0.01), lrkit.constant(peak=peak), plateau=HALVING)
        again.load_state_dict(scheduler.state_dict())
        assert again.get_last_lr() == approx([0.0125, 0.00125])


def test_torchs_cuts_that_stopped_at_a_floor_are_kept():
    optimizer, scheduler = started(0, 0.1, 0.04, schedule=lrkit.constant(), plateau=HALVING)
    scheduler.load_state_dict(cut_by_torch(0.1, 0.04, min_lr=0.03)[1])
    assert train(optimizer, scheduler, 1) == [approx([0.03, 0.03])]


def test_torchs_count_of_observations_is_not_held_against_a_warmup():
    optimizer, scheduler = started(0, schedule=lrkit.constant(warmup=10), plateau=HALVING)
    scheduler.load_state_dict(cut_by_torch()[1])
    with pytest.raises(lrkit.ScheduleError, match=r"seek\(updates\)"):
        optimizer.step()
    scheduler.seek(60)
    assert train(optimizer, scheduler, 1) == [[0.025]]


def test_torchs_cuts_are_found_in_the_optimizers_state_alone():
    optimizer, scheduler = started(0, schedule=lrkit.constant(), plateau=HALVING)
    optimizer.load_state_dict(cut_by_torch()[0])
    scheduler.seek(60)
    assert train(optimizer, scheduler, 1) == [[0.025]]


def test_a_rule_is_immutable():
    rule = Plateau(patience=3)
    assert {rule} == {Plateau(patience=3)}
    with pytest.raises(AttributeError):
        rule.factor = 0.5


@pytest.mark.parametrize(("mode", "gain"), [("min", -1), ("max", 1)])
def test_a_negative_metric_must_improve_as_much_as_a_positive_one(mode, gain):
    _, scheduler = started(0, schedule=lrkit.constant(), plateau=Plateau(patience=0, mode=mode))
    for metric in -5, -5 + gain * 1e-3, -5 + gain * 1.1e-3:
        scheduler.observe(metric)
    assert scheduler.get_last_lr() == approx([0.01])


def test_a_rising_factor_is_no_warmup_while_the_rate_falls():
    schedule = S * lrkit.knots({0: 0.999, "100%": 1})
    _, scheduler = started(55, schedule=schedule, plateau=Plateau(patience=0))
    for metric in 1, 2:
        scheduler.observe(metric)
    assert scheduler.get_last_lr() == approx([0.005], rel=1e-3)


@pytest.mark.parametrize(
    ("mode", "metrics"), [("min", [0.3, 0.5, 0.6, 0.7]), ("max", [4, 3, 2, 1])]
)
def test_a_metric_that_only_goes_the_wrong_way_is_a_warning_and_no_fault(mode, metrics):
    # It may be an accuracy under the wrong mode, or the loss of a fine-tune that overfits.
    _, scheduler = started(0, schedule=lrkit.constant(), plateau=Plateau(patience=2, mode=mode))
    with pytest.warns(lrkit.ScheduleWarning, match="pass mode=.*Otherwise the rule is right"):
        for metric in metrics:
            scheduler.observe(metric)
    assert (scheduler.get_last_lr(), scheduler.faults) == (approx([0.01]), ())


def test_a_loss_that_has_fallen_and_then_rises_is_no_such_fault():
    _, scheduler = started(0, schedule=lrkit.constant(), plateau=Plateau(patience=2))
    for metric in 3, 2, 3, 4, 5, 6:
        scheduler.observe(metric)
    assert (scheduler.get_last_lr(), scheduler.faults) == (approx([0.01]), ())
