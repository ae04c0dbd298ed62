"""States, copies, tensor rates, and life among torch's other parts."""

import copy
import gc
import json
import pickle
import pickletools
import weakref
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from compat.cases import (
    BASES,
    CASES,
    checkpoint,
    close,
    each_case,
    each_case_with_bases,
    each_order,
    rates,
    resume,
    sgd,
    stepped,
    trace,
)
from torch.optim import lr_scheduler

import lrkit

SAMPLES = json.loads((Path(__file__).parent / "states-v1.json").read_text())


@each_case
@each_order
def test_resuming_anywhere_equals_an_unbroken_run(case, order):
    unbroken = trace(case.build(sgd()), 14)
    for calls in (0, 1, 3, 7, 12):
        states = checkpoint(stepped(case.build(sgd()), calls))
        scheduler = resume(case.build, states, order, sgd([0.9, 0.9]))
        assert scheduler.state_dict() == states[1]
        assert trace(scheduler, 14 - calls) == unbroken[calls:]


@pytest.mark.parametrize("name", CASES)
def test_a_state_of_format_1_loads_and_writes_the_rate_at_once(name):
    scheduler = CASES[name].build(sgd([0.9, 0.9]))
    scheduler.load_state_dict(SAMPLES[name])
    assert rates(scheduler) == close(CASES[name].expected(5))
    assert rates(stepped(scheduler, 2)) == close(CASES[name].expected(7))
    assert scheduler.state_dict().keys() == SAMPLES[name].keys()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@each_order
@pytest.mark.parametrize("original", [False, True])
def test_the_arguments_come_from_the_code(case, order, original):
    name = next(key for key in case.arguments if "warmup" in key)
    states = checkpoint(stepped(case.build(sgd()), 5))
    if original:
        del states[1]["recipe_format"], states[1]["recipe_settings"]
    jumps = case.expected(5) != close(case.expected(5, **{name: 7}))
    with pytest.warns(lrkit.ScheduleWarning, match=f"{name} is 7") if jumps else nullcontext():
        scheduler = resume(lambda optimizer: case.build(optimizer, **{name: 7}), states, order)
    assert getattr(scheduler, name) == 7
    assert trace(scheduler, 4) == close([case.expected(n, **{name: 7})[0] for n in range(5, 10)])


@each_case_with_bases
def test_last_epoch_resumes_from_the_initial_rates(case):
    optimizer = sgd([0.9, 0.9])
    optimizer.load_state_dict(checkpoint(stepped(case.build(sgd()), 5))[0])
    scheduler = case.build(optimizer, last_epoch=4)
    assert (scheduler.last_epoch, scheduler.base_lrs) == (5, list(BASES))
    assert trace(scheduler, 3) == close([case.expected(n)[0] for n in range(5, 9)])


@each_case
def test_the_optimizers_state_alone_is_left_as_it_is(case):
    states = checkpoint(stepped(case.build(sgd()), 5))
    assert rates(resume(case.build, states, "BO")) == close(case.expected(5))


@each_case
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_by_itself(case, clone):
    scheduler = stepped(case.build(sgd()), 4)
    other = clone(scheduler)
    assert isinstance(other, lr_scheduler.LRScheduler)
    assert rates(stepped(other, 3)) == close(case.expected(7))
    assert rates(scheduler) == close(case.expected(4))
    other.load_state_dict(scheduler.state_dict())
    other.optimizer.load_state_dict(sgd().state_dict())
    assert rates(other) == close(case.expected(4))


@each_case
@each_order
def test_each_group_keeps_one_tensor_of_its_own(case, order):
    def adam():
        groups = [{"params": [torch.zeros(1, requires_grad=True)]} for _ in range(2)]
        return torch.optim.Adam(groups, lr=torch.tensor(0.25, dtype=torch.float64), foreach=False)

    tensors = []

    def build(optimizer):
        scheduler = case.build(optimizer)
        tensors[:] = [group["lr"] for group in optimizer.param_groups]
        return scheduler

    states = checkpoint(stepped(build(adam()), 5))
    scheduler = stepped(resume(build, states, order, adam()), 2)
    first, second = (group["lr"] for group in scheduler.optimizer.param_groups)
    assert first is tensors[0] and second is tensors[1] and first is not second
    assert rates(scheduler) == scheduler.get_last_lr() == close(case.expected(7, [0.25, 0.25]))
    assert json.dumps(scheduler.state_dict())


@each_case
def test_a_pickle_names_only_the_recipes_own_class(case):
    scheduler = stepped(case.build(sgd([torch.tensor(0.25)])), 4)
    words = {str(word) for _, word, _ in pickletools.genops(pickle.dumps(scheduler, protocol=2))}
    kind = type(scheduler)
    assert {word for word in words if "lrkit" in word} == {f"{kind.__module__} {kind.__name__}"}
    assert not {word for word in words if word.startswith("_recipe_") and hasattr(kind, word)}


@each_case
def test_an_optimizer_that_holds_its_scheduler_can_be_pickled(case):
    scheduler = stepped(case.build(sgd()), 4)
    scheduler.optimizer.param_groups[0]["scheduler"] = scheduler
    optimizer = pickle.loads(pickle.dumps(scheduler.optimizer))
    assert rates(stepped(optimizer.param_groups[0]["scheduler"], 1)) == close(case.expected(5))


@each_case
@pytest.mark.filterwarnings("ignore:lr jumps from 0.5")  # the new group was not yet on the curve
def test_state_dict_changes_nothing_after_a_group_was_added(case):
    scheduler = stepped(case.build(sgd()), 4)
    scheduler.optimizer.add_param_group({"params": [torch.zeros(1)], "lr": 0.5})
    before = repr(vars(scheduler))
    states = checkpoint(scheduler)
    assert repr(vars(scheduler)) == before
    resumed = resume(case.build, states, optimizer=sgd([1, 1, 1]))
    assert rates(stepped(resumed, 1)) == close(case.expected(5, [*BASES, 0.5]))


def test_a_later_recipe_fills_the_same_tensor():
    optimizer = sgd([torch.tensor(0.25)])
    CASES["poly"].build(optimizer)
    tensor = optimizer.param_groups[0]["lr"]  # as a CUDA graph would keep it
    stepped(CASES["soundstorm"].build(optimizer), 4)
    assert tensor.item() == pytest.approx(0.1)


class Wrapper(torch.optim.Optimizer):
    """Shares its groups with the optimizer that makes the update, as SAM does."""

    def __init__(self, inner):
        super().__init__(inner.param_groups, inner.defaults)
        self.base_optimizer, self.param_groups = inner, inner.param_groups


@each_case
def test_the_optimizer_inside_a_wrapper_gets_the_rates_after_a_load(case):
    states = checkpoint(stepped(case.build(Wrapper(sgd())), 5))
    inner = stepped(
        resume(case.build, states, optimizer=Wrapper(sgd())), 1
    ).optimizer.base_optimizer
    assert [group["lr"] for group in inner.param_groups] == close(case.expected(6))


def test_a_copy_fills_its_own_tensor():
    scheduler = CASES["poly"].build(sgd([torch.tensor(0.25)]))
    other = copy.deepcopy(scheduler)
    tensor = other.optimizer.param_groups[0]["lr"]
    stepped(other, 3)
    assert (tensor.item(), rates(scheduler)) == (0.25, pytest.approx([0.25 * 5e-4]))


@each_case
def test_an_added_group_follows_and_resumes(case):
    scheduler = stepped(case.build(sgd()), 4)
    scheduler.optimizer.add_param_group({"params": [torch.zeros(1)], "lr": 0.5})
    states = checkpoint(stepped(scheduler, 1))
    assert rates(scheduler) == close(case.expected(5, [*BASES, 0.5]))
    resumed = resume(case.build, states, optimizer=sgd([1, 1, 1]))
    assert rates(stepped(resumed, 1)) == close(case.expected(6, [*BASES, 0.5]))


@each_case
def test_the_optimizer_may_be_replaced(case):
    scheduler = stepped(case.build(sgd()), 4)
    scheduler.optimizer = sgd()
    assert rates(stepped(scheduler, 1)) == close(case.expected(5))


@each_case
def test_the_optimizer_does_not_keep_the_scheduler_alive(case):
    optimizer = sgd()
    scheduler = weakref.ref(case.build(optimizer))
    if scheduler() is not None:  # a LambdaLR refers to itself
        gc.collect()
    optimizer.load_state_dict(sgd().state_dict())
    assert scheduler() is None


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
@pytest.mark.parametrize("calls", [2, 6, 10])
def test_in_a_sequential_lr(calls):
    def build(optimizer):
        parts = [
            CASES["warm_up"].build(optimizer, warmup_epoch=1),
            lr_scheduler.ConstantLR(optimizer, 0.5, total_iters=99),
            CASES["captioning_cosine"].build(optimizer),
        ]
        return lr_scheduler.SequentialLR(optimizer, parts, [4, 8])

    expected = [0, 0.0625, 0.125, 0.1875, *[0.125] * 4]
    expected += [CASES["captioning_cosine"].expected(n)[0] for n in range(6)]
    first = build(sgd())
    first.optimizer.step()
    assert trace(first, calls) == close(expected[: calls + 1])
    assert trace(resume(build, checkpoint(first)), 13 - calls) == close(expected[calls:])


@each_case
def test_under_accelerate_with_accumulation(case):
    accelerate = pytest.importorskip("accelerate")
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
    try:
        optimizer = sgd()
        optimizer, scheduler = accelerator.prepare(optimizer, case.build(optimizer))
        seen = []
        for _ in range(36):
            with accelerator.accumulate():
                optimizer.step()
                scheduler.step()
            seen += [rates(scheduler.scheduler)[0]] if accelerator.sync_gradients else []
    finally:
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        accelerate.state.GradientState._reset_state()
    assert seen == close([case.expected(n)[0] for n in range(1, 13)])


def test_titok_gives_a_lambda_lr_whose_state_torch_reads():
    scheduler = stepped(CASES["titok"].build(sgd()), 5)
    theirs = lr_scheduler.LambdaLR(sgd([1, 1]), lambda n: 1 / (n + 1))
    theirs.load_state_dict(scheduler.state_dict())
    assert isinstance(scheduler, lr_scheduler.LambdaLR)
    assert (theirs.last_epoch, theirs.base_lrs) == (5, list(BASES))


@each_case_with_bases
def test_the_native_scheduler_takes_over_a_state(case):
    old = stepped(case.build(sgd(BASES[:1])), 5)
    native = lrkit.Scheduler(sgd(BASES[:1]), old.schedule)
    native.load_state_dict(old.state_dict())
    assert trace(native, 3) == close([case.expected(n)[0] for n in range(5, 9)])
