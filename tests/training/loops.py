"""Real optimizers and loops for the scheduler's tests."""

import torch

import lrkit

S = lrkit.linear(warmup=10)


def rate_of_s(t, peak=0.1):
    """`S` over 100 updates, worked out by hand."""
    return peak * t / 10 if t < 10 else peak * max(100 - t, 0) / 90


def group(**settings):
    weight = torch.ones(2, requires_grad=True)
    weight.grad = torch.ones(2)
    return {"params": [weight], **settings}


def sgd(*rates):
    return torch.optim.SGD([group(lr=rate) for rate in rates] or [group()], lr=0.1)


def adam(rate=0.1):
    """Its state counts the updates."""
    return torch.optim.Adam([group()], lr=rate)


def rates(optimizer, key="lr"):
    return [float(each[key]) for each in optimizer.param_groups]


def train(optimizer, scheduler, updates):
    """The rates that each update used."""
    used = []
    for _ in range(updates):
        used.append(rates(optimizer))
        optimizer.step()
        scheduler.step()
    return used


def started(updates, *group_rates, schedule=S, **keywords):
    optimizer = sgd(*group_rates)
    scheduler = lrkit.Scheduler(optimizer, schedule, **{"steps": 100, **keywords})
    train(optimizer, scheduler, updates)
    return optimizer, scheduler


def to_the_end(optimizer, scheduler):
    used = []
    while not scheduler.finished:
        used += train(optimizer, scheduler, 1)
    return [first for first, *_ in used]
