"""Bad input is refused at construction or on loading, by name, and changes nothing."""

import pytest
from compat.cases import ALL_CASES, BASES, CASES, close, each_case, rates, sgd, stepped

from lrkit import ScheduleError
from lrkit.compat import muse, titok


@each_case
@pytest.mark.parametrize("value", [-1, float("nan"), float("inf"), None, "many"])
def test_every_argument_is_checked(case, value):
    for name in case.arguments:
        optimizer = sgd()
        with pytest.raises(ScheduleError, match=name):
            case.build(optimizer, **{name: value})
        assert optimizer.state_dict() == sgd().state_dict()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("soundstorm", {"warmup_steps": 10}),
        ("soundstorm", {"current_step": -1}),
        ("soundstorm", {"lock_lr": -0.002}),
        ("soundstorm", {"total_steps": 1e16}),
        ("exponential", {"warmup_iters": 10}),
        ("exponential", {"final_lrs": [0.001]}),
        ("captioning_noam", {"model_size": 0}),
        ("poly", {"warmup": "cosine"}),
        ("poly", {"max_iter": 0}),
        ("poly", {"last_epoch": -2}),
        ("poly", {"last_epoch": 4}),
        ("stairs", {"interval": 0}),
        ("encodec_cosine", {"legacy_phase": "false"}),
        ("drops", {"milestones": [1, None]}),
        ("drops", {"milestones": [1e20]}),
        ("titok", {"base_lr": 0}),
        ("muse_polynomial", {"lr_end": 1.0}),
        ("muse_restarts", {"num_cycles": -1}),
        ("dptnet", {"steps_per_epoch": 0}),
    ],
)
def test_what_has_no_meaning(name, changes):
    with pytest.raises(ScheduleError, match=next(iter(changes))):
        ALL_CASES[name].build(sgd(), **changes)


def test_no_geometric_decay_leaves_zero():
    with pytest.raises(ScheduleError, match=r"Group 1 has the rate 0.*final rate of 0"):
        CASES["exponential"].build(sgd([0.1, 0]))


@each_case
def test_no_optimizer(case):
    with pytest.raises(ScheduleError, match="optimizer=None"):
        case.build(None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("cosin", 1, 2), 'name="cosin".*"cosine"'),
        (("cosine", None, 2), "needs num_warmup_steps"),
        (("cosine", 1, None), "needs num_training_steps"),
    ],
)
@pytest.mark.parametrize("module", [titok, muse])
def test_get_scheduler_names_the_fault(module, arguments, message):
    with pytest.raises(ValueError, match=message):
        module.get_scheduler(arguments[0], sgd(), *arguments[1:])


@each_case
def test_a_failed_load_changes_nothing(case):
    good = stepped(case.build(sgd()), 7).state_dict()
    positions = ("last_epoch", "_step_count", "_current_step", "step_num")
    states = [None, {}, {"scheduler": good}, good | {"recipe_format": 2}]
    states += [good | dict.fromkeys(positions, bad) for bad in (-5, "far", None)]
    if "base_lrs" in good:
        states += [good | {"base_lrs": bad} for bad in (BASES[:1], [0.1, -1], None)]
    scheduler = stepped(case.build(sgd()), 2)
    before = scheduler.state_dict(), scheduler.optimizer.state_dict()
    for state in states:
        with pytest.raises(ScheduleError):
            scheduler.load_state_dict(state)
        assert (scheduler.state_dict(), scheduler.optimizer.state_dict()) == before
    assert rates(stepped(scheduler, 1)) == close(case.expected(3))
