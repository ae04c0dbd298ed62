"""Tensor rates: under torch.compile, and on a GPU where there is one."""

import copy

import pytest
import torch
from pytest import approx
from training.loops import S, group, rate_of_s, rates, train

import lrkit
from lrkit import Scheduler, ScheduleWarning

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_groups_that_share_a_tensor_each_get_their_own_and_keep_it():
    shared = torch.tensor(0.1)
    optimizer = torch.optim.Adam([group(), group()], lr=shared)
    scheduler = Scheduler(optimizer, [S, lrkit.linear()], steps=100)
    tensors = [each["lr"] for each in optimizer.param_groups]
    train(optimizer, scheduler, 54)
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.add_param_group(group())
    scheduler.step()
    assert rates(optimizer) == approx([0.05, 0.045, 0.05])
    assert all(each["lr"] is t for each, t in zip(optimizer.param_groups, tensors, strict=False))
    assert shared.item() == approx(0.1)
    assert {type(rate) for rate in scheduler.get_last_lr()} == {float}


def test_a_step_never_reads_a_tensor_rate():
    optimizer = torch.optim.Adam([group()], lr=torch.tensor(0.1), weight_decay=0.1)
    scheduler = Scheduler(optimizer, S, steps=100, weight_decay=S)
    with torch.profiler.profile() as profile:
        for _ in range(5):
            scheduler.step()
            scheduler.get_last_lr()
            scheduler.current()
    assert {event.name for event in profile.events()} == {"aten::fill_"}


def test_a_compiled_step_is_one_graph_for_the_whole_run():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    def run(compiled):
        optimizer = torch.optim.AdamW([group(), group()], lr=torch.tensor(0.1), foreach=False)
        scheduler = Scheduler(optimizer, [S, lrkit.cosine()], steps=100)
        step = torch.compile(optimizer.step, backend=backend) if compiled else optimizer.step
        for _ in range(110):
            step()
            scheduler.step()
        return torch.cat([each["params"][0] for each in optimizer.param_groups])

    torch.testing.assert_close(run(compiled=True), run(compiled=False), rtol=1e-4, atol=0)
    assert len(graphs) == 1


def test_a_group_keeps_its_tensor_through_other_schedulers_and_a_load_between_them():
    optimizer = torch.optim.AdamW([group()], lr=torch.tensor(0.1))
    Scheduler(optimizer, lrkit.constant())
    captured = optimizer.param_groups[0]["lr"]
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    Scheduler(optimizer, S, steps=100).seek(0)
    Scheduler(optimizer, S, steps=100).seek(55)
    assert optimizer.param_groups[0]["lr"] is captured and captured.item() == approx(0.05)


@pytest.mark.filterwarnings("ignore:The loss")
def test_a_range_test_sweeps_the_tensor_that_the_group_holds():
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=(captured := torch.tensor(0.1)))
    result = lrkit.range_test(model, optimizer, lambda _: captured.item(), [0], end=1e-6)
    assert result.losses == approx(result.rates) and captured.item() == approx(0.1)


def test_capturable_with_a_float_rate_is_a_warning():
    with pytest.warns(ScheduleWarning, match=r"capturable=True.*lr=torch.tensor\(0.1,"):
        Scheduler(torch.optim.AdamW([group()], lr=0.1, capturable=True), S, steps=100)


def on_gpu(**options):
    weight = torch.zeros(1, device="cuda", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    rate = torch.tensor(0.1, device="cuda")
    optimizer = torch.optim.AdamW([weight], lr=rate, weight_decay=0, **options)
    return weight, optimizer, Scheduler(optimizer, S, steps=100)


# Under a constant gradient, each of Adam's updates moves the weight by exactly its rate.
TRAVEL = -sum(rate_of_s(t) for t in range(100))


@gpu
@pytest.mark.parametrize("option", ["fused", "capturable"])
def test_on_a_gpu_step_never_waits(option):
    weight, optimizer, scheduler = on_gpu(**{option: True})
    for _ in range(100):
        optimizer.step()
        torch.cuda.set_sync_debug_mode("error")
        try:
            scheduler.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert weight.item() == approx(TRAVEL, rel=1e-3)


@gpu
def test_a_cuda_graph_follows_the_curve():
    weight, optimizer, scheduler = on_gpu(capturable=True)
    train(optimizer, scheduler, 1)  # makes the optimizer's state
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        optimizer.step()
    for _ in range(99):
        graph.replay()
        scheduler.step()
    assert weight.item() == approx(TRAVEL, rel=1e-3)


def captured(optimizer):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        optimizer.step()
    return graph


def travel(weight, graph, scheduler, updates):
    """How far these replays move the weight."""
    start = weight.item()
    for _ in range(updates):
        graph.replay()
        scheduler.step()
    return weight.item() - start


@gpu
def test_a_cuda_graph_follows_a_second_scheduler_a_load_and_a_cool_down():
    weight, optimizer, first = on_gpu(capturable=True)
    train(optimizer, first, 1)
    graph = captured(optimizer)
    second = Scheduler(optimizer, S, steps=100)
    assert travel(weight, graph, second, 100) == approx(TRAVEL, rel=1e-3)

    first.seek(55)
    second.load_state_dict(first.state_dict())
    second.cool_down(10, shape="linear")
    assert travel(weight, graph, second, 10) == approx(-0.05 * 5.5, rel=1e-3)


@gpu
def test_a_cuda_graph_that_was_captured_before_any_scheduler_follows_it():
    weight = torch.zeros(1, device="cuda", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    rate = torch.tensor(0.1, device="cuda")
    optimizer = torch.optim.AdamW([weight], lr=rate, weight_decay=0, capturable=True)
    optimizer.step()
    graph = captured(optimizer)
    assert travel(weight, graph, Scheduler(optimizer, S, steps=100), 100) == approx(
        TRAVEL, rel=1e-3
    )


@gpu
def test_a_range_test_replays_a_cuda_graph_and_leaves_it_on_the_curve():
    weight, optimizer, scheduler = on_gpu(capturable=True)
    train(optimizer, scheduler, 1)
    graph, model = captured(optimizer), torch.nn.Module()

    def update(batch):
        graph.replay()
        return weight.item()

    with pytest.warns(ScheduleWarning, match="still falling"):
        result = lrkit.range_test(model, optimizer, update, [0], start=1e-3, end=1, steps=30)
    assert result.losses == approx(-result.rates.cumsum(), rel=1e-3)
    assert travel(weight, graph, scheduler, 99) == approx(TRAVEL, rel=1e-3)


@gpu
def test_a_cuda_graph_does_keep_a_float_rate_as_the_warning_says():
    weight = torch.zeros(1, device="cuda", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    optimizer = torch.optim.AdamW([weight], lr=0.1, weight_decay=0, capturable=True)
    with pytest.warns(ScheduleWarning, match="capturable=True"):
        scheduler = Scheduler(optimizer, lrkit.linear(), steps=100)
    optimizer.step()
    assert travel(weight, captured(optimizer), scheduler, 100) == approx(-0.1 * 100, rel=1e-3)


@gpu
def test_nccl_carries_rank_0s_decision():
    from lrkit.training import ranks

    dist = torch.distributed
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert ranks.from_first([2**60, 7], b"{}", on_gpu(fused=True)[1]) == ([2**60, 7], b"{}")
    finally:
        dist.destroy_process_group()
