"""A resumed run that leaves its saved rate, and arguments that are probably slips."""

import math
import warnings

import pytest
from compat.cases import CASES, checkpoint, close, each_order, rates, resume, sgd, stepped
from torch.optim.lr_scheduler import LambdaLR

from lrkit import ScheduleError, ScheduleWarning
from lrkit.compat import asteroid, encodec, muse, soundstorm, titok


class OwnWarmup(encodec.WarmupCosineLrScheduler):
    def get_warmup_ratio(self):
        return 0.5


def encodec_state(position, rate):
    """With the keys that the original saves."""
    state = {"max_iter": 1000, "eta_ratio": 0.1, "warmup_iter": 50, "warmup_ratio": 1e-4}
    state |= {"warmup": "exp", "base_lrs": [3e-4], "last_epoch": position}
    return state | {"_step_count": position + 1, "_last_lr": [rate]}


def dptnet_state(**changes):
    state = {"step_num": 40_000, "noam_scale": 1.0, "d_model": 64, "warmup_steps": 4000}
    return (
        state | {"exp_max": 4e-4, "exp_base": 0.98, "steps_per_epoch": 1000, "epoch": 40} | changes
    )


@pytest.mark.parametrize("make", [encodec.WarmupCosineLrScheduler, OwnWarmup])
def test_encodecs_saved_rate_shows_which_cosine_it_ran(make):
    old, new = (3e-4 * (0.55 + 0.45 * math.cos(math.pi * n / 950)) for n in (500, 450))
    scheduler = make(sgd([3e-4]), 1000, 0.1, 50, 1e-4)
    with pytest.raises(ScheduleError, match=f"from {old:g} to {new:g} .* 500.*legacy_phase=True"):
        scheduler.load_state_dict(encodec_state(500, old))
    legacy = make(sgd([3e-4]), 1000, 0.1, 50, 1e-4, legacy_phase=True)
    legacy.load_state_dict(encodec_state(500, old))
    assert rates(legacy) == close([old])


def test_encodec_is_silent_within_the_warmup():
    scheduler = encodec.WarmupCosineLrScheduler(sgd([3e-4]), 1000, 0.1, 50, 1e-4)
    scheduler.load_state_dict(encodec_state(25, 3e-6))
    assert rates(scheduler) == close([3e-6])


def test_dptnet_with_another_epoch_length():
    scheduler = asteroid.DPTNetScheduler(sgd([1e-3]), 250, 64)
    message = f"from {4e-4 * 0.98**19:g} .* steps_per_epoch is 250 in the code and was 1000"
    with pytest.warns(ScheduleWarning, match=message):
        scheduler.load_state_dict(dptnet_state())
    assert rates(scheduler) == close([4e-4 * 0.98**79])
    asteroid.DPTNetScheduler(sgd([1e-3]), 1000, 64).load_state_dict(dptnet_state())


def test_dptnet_whose_original_had_miscounted_its_epochs():
    scheduler = asteroid.DPTNetScheduler(sgd([1e-3]), 1000, 64)
    with pytest.raises(ScheduleError, match=f"from {4e-4 * 0.98**69:g} to {4e-4 * 0.98**19:g}"):
        scheduler.load_state_dict(dptnet_state(epoch=140))


def test_noam_with_another_width():
    scheduler = asteroid.NoamScheduler(sgd([1e-3]), 16, 4)
    with pytest.warns(ScheduleWarning, match=r"from 0\.0125 to 0\.025 .* d_model is 16"):
        scheduler.load_state_dict({"step_num": 100, "d_model": 64, "warmup_steps": 4, "scale": 1})


def test_soundstorm_with_another_peak():
    scheduler = soundstorm.WarmupCosineLRSchedule(sgd(), 0, 0.2, 0, 10, 100)
    state = {"_current_step": 6, "lr": 0.05, "peak_lr": 0.1, "_last_lr": [0.04, 0.04]}
    with pytest.warns(ScheduleWarning, match=r"from 0\.05 to 0\.1 .* peak_lr is 0\.2"):
        scheduler.load_state_dict(state)


@each_order
@pytest.mark.filterwarnings("ignore:Detected call")
@pytest.mark.parametrize("module", [titok, muse])
def test_a_lambda_lrs_state_holds_no_arguments_but_shows_the_jump(module, order):
    states = checkpoint(stepped(LambdaLR(sgd(), lambda n: n / 10), 5))
    resume(lambda optimizer: module.get_scheduler("cosine", optimizer, 10, 100), states, order)
    with pytest.raises(ScheduleError, match=r"from 0\.125 to 0\.0625 .* another curve"):
        resume(lambda optimizer: module.get_scheduler("cosine", optimizer, 20, 200), states, order)


def test_another_type_with_the_same_arguments():
    states = checkpoint(stepped(muse.get_scheduler("linear", sgd(), 2, 10), 3))
    with pytest.warns(ScheduleWarning, match='"cosine" in the code and was "linear"'):
        resume(lambda optimizer: muse.get_scheduler("cosine", optimizer, 2, 10), states)


def test_an_edit_that_has_not_yet_shown_is_silent():
    case = CASES["titok"]
    states = checkpoint(stepped(case.build(sgd()), 2))
    longer = resume(lambda optimizer: case.build(optimizer, num_training_steps=99), states)
    assert rates(longer) == close(case.expected(2))


def test_a_rate_that_was_set_by_hand_is_no_jump():
    scheduler = stepped(CASES["soundstorm"].build(sgd()), 5)
    scheduler.set_lr(0.7)
    resumed = resume(CASES["soundstorm"].build, checkpoint(scheduler))
    assert rates(resumed) == close(CASES["soundstorm"].expected(5))


def test_as_an_error_the_warning_leaves_the_scheduler_as_it_was():
    scheduler = asteroid.DPTNetScheduler(sgd(), 250, 64)
    before = checkpoint(scheduler)
    with warnings.catch_warnings(), pytest.raises(ScheduleWarning):
        warnings.simplefilter("error")
        scheduler.load_state_dict(dptnet_state())
    assert checkpoint(scheduler) == before


def test_a_final_share_above_1_is_probably_a_slip():
    with pytest.warns(ScheduleWarning, match="eta_ratio=100 .*fixmatch-pytorch"):
        scheduler = encodec.WarmupCosineLrScheduler(sgd([0.5]), 4, 100, 0)
    assert rates(stepped(scheduler, 4)) == [50]
    with pytest.warns(ScheduleWarning, match="minimum_rate=10 "):
        muse.get_scheduler("cosine_with_minimum", sgd(), 2, 4, minimum_rate=10)


def test_maskbits_fourth_argument_is_not_taken_for_cycles_in_silence():
    optimizer = sgd()
    with pytest.raises(ScheduleError, match="last_epoch="):
        muse.get_cosine_schedule_with_warmup(optimizer, 10, 1000, -1)
    muse.get_cosine_schedule_with_warmup(optimizer, 10, 1000, 50)  # a new run has no position
    with pytest.warns(ScheduleWarning, match="last_epoch="):
        muse.get_cosine_schedule_with_warmup(optimizer, 10, 1000, 500)
