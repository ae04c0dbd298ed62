import copy
import gc
import io
import pickle
import pickletools
import weakref
from types import SimpleNamespace

import pytest
import torch
from pytest import approx
from torch.optim import lr_scheduler
from training.loops import S, group, rate_of_s, rates, sgd, started, train

import lrkit
from lrkit import Plateau, ScheduleError, Scheduler


def test_update_t_uses_the_curve_at_t_and_holds_past_the_end():
    optimizer, scheduler = started(0)
    assert isinstance(scheduler, lr_scheduler.LRScheduler)
    assert [used for (used,) in train(optimizer, scheduler, 200)] == approx(
        [rate_of_s(t) for t in range(200)]
    )
    assert (scheduler.position, scheduler.last_epoch, scheduler.get_last_lr()) == (200, 200, [0])


def test_seek_writes_at_once_and_goes_anywhere():
    optimizer, scheduler = started(0, steps=10**14, schedule=lrkit.linear())
    scheduler.seek(5 * 10**13)
    assert rates(optimizer) == [0.05]


def test_a_mapping_serves_as_the_schedule():
    optimizer, _ = started(5, schedule={"type": "linear", "warmup": "10", "peak": "1e-4"})
    assert rates(optimizer) == [5e-5]


def test_groups_keep_their_ratios_so_a_floor_never_raises_a_small_one():
    optimizer, _ = started(100, 1e-6, 1e-3, schedule=lrkit.cosine(end=1e-5))
    assert rates(optimizer) == approx([1e-8, 1e-5], rel=1e-12, abs=0)


def test_the_schedules_own_peak_goes_to_the_largest_group():
    assert rates(started(0, 0.1, 0.2, schedule=lrkit.cosine(peak=1))[0]) == [0.5, 1]
    assert rates(started(0, 0.0, 0.0, schedule=lrkit.cosine(peak=1))[0]) == [1, 1]


def test_lr_scale_applies_in_warmup_and_may_change():
    optimizer = torch.optim.SGD([group(), group(lr_scale=0.5)], lr=0.1)
    scheduler = Scheduler(optimizer, lrkit.linear(warmup=10, start="10%"), steps=100)
    assert train(optimizer, scheduler, 6)[::5] == [approx([0.01, 0.005]), approx([0.055, 0.0275])]
    optimizer.param_groups[0]["lr_scale"] = 0
    scheduler.step()
    assert scheduler.get_last_lr() == approx([0, 0.0365])


def test_an_added_group_follows_at_its_own_ratio():
    optimizer, scheduler = started(55)
    optimizer.add_param_group(group(lr=0.2))
    scheduler.step()
    assert rates(optimizer) == approx([rate_of_s(56), rate_of_s(56, 0.2)])
    assert rates(optimizer, "initial_lr") == [0.1, 0.2]


def test_an_added_group_gets_its_base_though_a_checkpoint_came_first():
    optimizer, scheduler = started(55)
    optimizer.add_param_group(group(lr=0.2))
    scheduler.state_dict()
    scheduler.step()
    assert rates(optimizer, "initial_lr") == [0.1, 0.2]


def test_a_wrapper_that_skipped_torchs_constructor():
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, inner):
            self._optimizer_step_post_hooks = {}
            self.param_groups, self.step = inner.param_groups, inner.step

    optimizer = Wrapper(sgd())
    assert train(optimizer, Scheduler(optimizer, S, steps=100), 6)[-1] == [0.05]


def test_a_list_gives_each_group_its_own_schedule_and_reference():
    optimizer, scheduler = started(50, 0.01, 0.1, schedule=[S, lrkit.linear(end=0.02)])
    assert rates(optimizer) == approx([rate_of_s(50, 0.01), 0.06])
    assert scheduler.current() == approx({"lr": rate_of_s(50, 0.01), "lr/1": 0.06})


def test_schedules_by_group_name():
    optimizer = torch.optim.SGD([group(name="backbone", lr=1.0), group(name="head")], lr=0.1)
    late = lrkit.chain(lrkit.hold(20, level=0), lrkit.linear())
    scheduler = Scheduler(optimizer, lrkit.linear(peak=0.2), steps=100, groups={"backbone": late})
    assert scheduler.current() == {"lr": 0.2, "lr/backbone": 0, "lr/head": 0.2}
    train(optimizer, scheduler, 60)
    assert rates(optimizer) == approx([0.5, 0.08])


def test_no_key_but_initial_lr_is_added_to_the_groups():
    optimizer = torch.optim.AdamW([group()])
    before = set(optimizer.param_groups[0])
    Scheduler(optimizer, S, steps=100, weight_decay=S, beta1=lrkit.constant())
    assert set(optimizer.param_groups[0]) - before == {"initial_lr"}


def test_tokens_as_the_axis_with_a_growing_batch():
    optimizer = sgd()
    scheduler = Scheduler(optimizer, lrkit.linear(warmup="1k tokens"), tokens="10k")
    seen = 0
    for tokens in [100] * 5 + [250] * 10 + [torch.tensor(1000)] * 5:
        optimizer.step()
        scheduler.step(tokens=tokens)
        seen += int(tokens)
        assert (scheduler.position, rates(optimizer)) == (seen, approx([rate_of_s(seen / 100)]))


def test_a_known_batch_size_advances_the_axis_by_itself():
    _, scheduler = started(55, steps=None, samples=800, samples_per_step=8)
    assert (scheduler.position, scheduler.get_last_lr()) == (440, [0.05])


def test_a_positional_argument_is_never_a_position():
    _, scheduler = started(0)
    with pytest.raises(ScheduleError, match=r"seek.*plateau="):
        scheduler.step(50)
    assert scheduler.position == 0


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_goes_on_alone(twin):
    optimizer, scheduler = started(55)
    other = twin(scheduler)
    assert train(other.optimizer, other, 30) == [approx([rate_of_s(t)]) for t in range(55, 85)]
    assert rates(optimizer) == [0.05]


def test_the_optimizer_does_not_keep_the_scheduler_alive():
    optimizer, scheduler = started(5)
    reference = weakref.ref(scheduler)
    del scheduler
    gc.collect()
    optimizer.step()
    assert reference() is None


@pytest.mark.parametrize("stop", [10, 45])
@pytest.mark.parametrize("ours_first", [True, False])
def test_inside_sequential_lr(ours_first, stop):
    def build():
        optimizer = sgd()
        theirs = lr_scheduler.LambdaLR(optimizer, lambda t: 0.25)
        both = [Scheduler(optimizer, S, steps=100), theirs][:: 1 if ours_first else -1]
        return optimizer, lr_scheduler.SequentialLR(optimizer, both, [30])

    optimizer, sequence = build()
    used = train(optimizer, sequence, stop)
    saved = optimizer.state_dict(), sequence.state_dict()
    optimizer, sequence = build()
    optimizer.load_state_dict(saved[0])
    sequence.load_state_dict(saved[1])
    used += train(optimizer, sequence, 80 - stop)
    if ours_first:
        expected = [rate_of_s(t) for t in range(30)] + [0.025] * 50
    else:
        expected = [0.025] * 30 + [rate_of_s(t) for t in range(50)]
    assert [rate for (rate,) in used] == approx(expected)


def test_the_sequential_lr_of_older_torch_hands_over_with_step_0():
    optimizer, scheduler = started(0)
    scheduler.last_epoch -= 1
    optimizer.param_groups[0]["lr"] = 0.7
    for _ in range(40):
        optimizer.step()
    scheduler.step(0)
    assert train(optimizer, scheduler, 6)[::5] == [[0], [0.05]]


@pytest.mark.parametrize(
    ("schedule", "keywords", "message"),
    [
        (S, {"steps": None}, "Pass steps="),
        (0.1, {}, "lr=0.1 is not a schedule"),
        ([S, S], {}, "2 schedules for 1 parameter groups"),
        (lrkit.cosine(end=0.5), {}, "above the peak"),
        (lrkit.cosine(warmup=10, start=0.5), {}, "above the peak.*percentage"),
        (lrkit.cosine(peak=3e-4) * lrkit.constant(peak=3e-4), {}, "own peak"),
        (lrkit.linear(length=30), {}, "most of the run"),
        (lrkit.staircase(every=5), {}, '"10 epochs"'),
        (S, {"groups": {0: S}}, "no name"),
        (S, {"weight_decy": S}, 'Did you mean "weight_decay"'),
        (S, {"beta2": S}, "beta2= is neither"),
        (S, {"nesterov": S}, "not a number"),
        (S, {"weight_decay": 0.1}, "weight_decay=0.1 is not a schedule"),
        (S, {"weight_decay": lrkit.ramp(end=-1)}, "weight_decay falls to"),
        (S, {"peak": 0.1}, "belongs to the schedule"),
        (S, {"total_steps": 5}, 'Did you mean "steps"'),
        (S, {"plateau": 3}, "lrkit.Plateau"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_optimizer_alone(schedule, keywords, message):
    optimizer = sgd()
    before = copy.deepcopy(optimizer.state_dict())
    with pytest.raises(ScheduleError, match=message):
        Scheduler(optimizer, schedule, **{"steps": 100, **keywords})
    assert optimizer.state_dict() == before


def test_bad_calls_leave_the_position_alone():
    _, by_updates = started(3)
    by_tokens = Scheduler(sgd(), lrkit.linear(), tokens=100)
    for call, message in [
        (lambda: by_updates.seek(-1), "position=-1"),
        (lambda: by_updates.seek(1.5), "position=1.5"),
        (lambda: by_updates.step(tokens=5), "counts updates"),
        (lambda: by_updates.observe(1.0), "plateau="),
        (by_tokens.step, r"step\(tokens=n\)"),
        (lambda: by_tokens.step(tokens=-5), "tokens=-5"),
        (lambda: by_tokens.step(samples=5), "counts tokens"),
    ]:
        with pytest.raises(ScheduleError, match=message):
            call()
    assert (by_updates.position, by_tokens.position) == (3, 0)


def test_a_rate_of_nan_or_0_is_refused():
    with pytest.raises(ScheduleError, match="lr=nan"):
        started(0, float("nan"))
    with pytest.raises(ScheduleError, match="lr is 0"):
        started(0, 0.0)


@pytest.mark.skipif(torch.__version__ < "2.4", reason="torch has no list of safe functions")
def test_a_schedule_and_a_rule_load_with_weights_only():
    ported = lrkit.load({"stage": "sft", "learning_rate": 0.1, "warmup_ratio": 0.07})
    stored = [lrkit.chain(S.until(5), lrkit.knots({0: 1, 9: 0}) * 2), ported, Plateau(patience=3)]
    torch.save(stored, file := io.BytesIO())
    file.seek(0)
    assert torch.load(file, weights_only=True) == stored


def test_a_pickle_names_three_things_of_ours():
    _, scheduler = started(30, plateau=Plateau(), momentum=lrkit.hold(level=0.9))
    scheduler.drive(SimpleNamespace(beta=1.0), "beta", S)
    scheduler.cool_down(10)
    operations = pickletools.genops(pickle.dumps(scheduler, protocol=2))
    names = {name for code, name, _ in operations if code.name == "GLOBAL" and "lrkit" in name}
    assert {name.split()[1] for name in names} == {"Scheduler", "Plateau", "_rebuild"}


def test_a_step_after_last_epoch_was_rewound_goes_to_the_start():
    optimizer, scheduler = started(55)
    scheduler.last_epoch = -1
    scheduler.step()
    assert train(optimizer, scheduler, 2) == [[0], approx([0.01])]


def test_a_load_writes_after_a_loop_has_rewound_last_epoch():
    optimizer, scheduler = started(0)
    scheduler.last_epoch = -1
    scheduler.load_state_dict(started(55)[1].state_dict())
    assert rates(optimizer) == [0.05]
