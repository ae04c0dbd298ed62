"""Runs in which the ranks have different clocks, and different views of the control file."""

import time
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
from distributed.plan import COOLING, KILL_COOLING, REQUEST, SAVE_COOLING

import lrkit
from lrkit.stored import control
from lrkit.training import ranks


def collectives():
    return dist.group.WORLD._get_sequence_number_for_group()


def timed():
    """Rank 0's speed triples and then falls to a third. Rank 1's clock is far ahead, and slower."""
    first = dist.get_rank() == 0
    now = 0.0 if first else 1e9
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    schedule = lrkit.wsd(warmup=50, decay="40%")
    scheduler = lrkit.Scheduler(optimizer, schedule, duration="200 s", timer=lambda: now)
    rates, times, start = [], [], collectives()
    while not scheduler.finished:
        rates.append(optimizer.param_groups[0]["lr"])
        times.append(now)
        optimizer.step()
        now += (0.07 if 140 < now < 170 else 0.21) if first else 1.7
        scheduler.step()
    used = {"rates": rates, "times": times, "ended": now, "last": scheduler.get_last_lr()}
    return used | {"collectives": collectives() - start}


def with_own_numbers():
    """Each rank gives its own metrics or counts. The result is its last rate, or its error."""
    rank, results = dist.get_rank(), {}

    def run(name, weight=0.0, observes=True, count=None, **keywords):
        optimizer = torch.optim.SGD([torch.full([1], weight)], lr=1.0)
        rule = lrkit.Plateau(patience=0)
        scheduler = lrkit.Scheduler(optimizer, lrkit.constant(), plateau=rule, **keywords)
        try:
            for loss in [(2.0, 1.9), (2.0, 2.2)][rank]:
                optimizer.step()
                scheduler.step(tokens=count)
                if observes:
                    scheduler.observe(loss)
            results[name] = scheduler.get_last_lr()[0]
        except lrkit.ScheduleError as error:
            results[name] = str(error)

    run("one model")
    run("independent", independent=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The ranks have different metrics")
        run("own weights", weight=float(rank))
    run("tokens", count=10 + rank, observes=False, tokens=1000)
    ranks.WAIT = timedelta(seconds=0.1)
    run("only rank 0 observes", observes=not rank)
    return results


def cooled_down(folder, resumed):
    """On the real clock, with rank 1 slowed. It returns in mid-cool-down, for the kill."""
    rank = dist.get_rank()
    file, checkpoint = folder / f"view-{rank}" / "control", folder / "cooling.pt"
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler = lrkit.Scheduler(optimizer, lrkit.wsd(warmup=10), duration="10 h", control=file)
    if resumed:
        scheduler.load_state_dict(torch.load(checkpoint, weights_only=True))
    rates = []
    while not scheduler.finished and (resumed or len(rates) < KILL_COOLING):
        if rank == 0 and not resumed and len(rates) == REQUEST:
            control.write(file, control.cool_down(COOLING))
        if rank == 0 and not resumed and len(rates) == SAVE_COOLING:
            torch.save(scheduler.state_dict(), checkpoint)
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        time.sleep(0.003 * rank)
        scheduler.step()
    return rates
