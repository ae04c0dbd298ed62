"""lrkit's speed beside its peers, in one run, on a warmup followed by a cosine.

`python benchmarks/core.py steps` times the updates alone. The recipes are in `recipes.py`.
"""

import importlib.util
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.table import Table
from torch.optim.lr_scheduler import LambdaLR
from transformers import get_cosine_schedule_with_warmup

import lrkit
from lrkit.integrations.adapter import Adapter, TrainerScheduler
from lrkit.integrations.length import Progress

STEPS, WARMUP, PEAK = 10**7, 2000, 3e-4
SCHEDULE = lrkit.cosine(warmup=WARMUP)


def timm_schedulers():
    """timm's `scheduler` folder alone, since the package itself needs torchvision."""
    sys.modules["timm"] = importlib.util.module_from_spec(importlib.util.find_spec("timm"))
    return importlib.import_module("timm.scheduler")


def best_times(jobs, rounds):
    """Each job's least CPU time. They take turns, so that a busy spell hits all alike."""
    times = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            times[name].append(time.process_time() - start)
    return {name: min(each) for name, each in times.items()}


def optimizer(groups, device="cpu", **options):
    params = [{"params": [torch.zeros(1, device=device)]} for _ in range(groups)]
    return torch.optim.AdamW(params, **{"lr": PEAK, **options})


def stepping(scheduler, calls):
    def job():
        for _ in range(calls):
            scheduler.step()

    return job


class Idle(torch.optim.Optimizer):
    """Its update does nothing, so that what a scheduler adds to one can be measured."""

    def __init__(self, groups):
        super().__init__([{"params": [torch.zeros(1)]} for _ in range(groups)], {"lr": PEAK})

    def step(self, closure=None):
        pass


class Wrapper(torch.optim.Optimizer):
    """It shares its groups with an optimizer inside it, as SAM and Lookahead do."""

    def __init__(self, groups):
        self.base_optimizer = Idle(groups)
        super().__init__(self.base_optimizer.param_groups, {"lr": PEAK})
        self.param_groups = self.base_optimizer.param_groups

    def step(self, closure=None):
        self.base_optimizer.step()


class Counting(Adapter):
    """A trainer whose own facts cost next to nothing, so that lrkit's share is what is timed."""

    name, updates = "benchmark", WARMUP

    def progress(self):
        return Progress(max_steps=STEPS, step=self.updates)


def in_a_loop(optimizer):
    """What to call before `optimizer.step()`, if anything, and what after it."""
    scheduler = lrkit.Scheduler(optimizer, SCHEDULE, steps=STEPS)
    scheduler.seek(WARMUP)
    return None, scheduler.step


def under_an_adapter(optimizer):
    adapter = Counting()
    scheduler = TrainerScheduler(optimizer, SCHEDULE, {}, adapter)
    scheduler.seek(WARMUP)

    def step():
        scheduler.step()
        adapter.updates += 1

    return scheduler.sync, step


def time_updates(groups, case="", make=Idle, schedule=in_a_loop):
    """All that a scheduler adds to an update: its own calls, and its work in `optimizer.step()`."""
    calls = 400

    def loop(optimizer, before, step):
        def job():
            for _ in range(calls):
                if before:
                    before()
                optimizer.step()
                if step:
                    step()

        return job

    timm = timm_schedulers().CosineLRScheduler(
        make(groups), STEPS, warmup_t=WARMUP, warmup_prefix=True, t_in_epochs=False
    )
    hf = get_cosine_schedule_with_warmup(make(groups), WARMUP, STEPS)
    hf.last_epoch = WARMUP
    own = torch.optim.lr_scheduler.CosineAnnealingLR(make(groups), STEPS)

    def timm_job():
        for t in range(WARMUP, WARMUP + calls):
            timm.optimizer.step()
            timm.step_update(t)

    jobs = {"lrkit": loop(ours := make(groups), *schedule(ours)), "timm": timm_job}
    jobs["transformers"] = loop(hf.optimizer, None, hf.step)
    jobs["torch"] = loop(own.optimizer, None, own.step)
    best = best_times(jobs | {"bare": loop(make(groups), None, None)}, 60 if groups < 100 else 10)
    times = {name: (best[name] - best["bare"]) / calls * 1e6 for name in jobs}
    peers = ", ".join(f"{name} {times[name]:.2f} µs" for name in list(jobs)[1:])
    measure = f"added to an update, {groups} group{'s' * (groups > 1)}{case}"
    ratio = f"{times['lrkit'] / times['timm']:.2f} times timm's time"
    return measure, f"{times['lrkit']:.2f} µs", peers, ratio


def cosine_factor(t):
    if t < WARMUP:
        return t / WARMUP
    return 0.5 * (1 + math.cos(math.pi * (t - WARMUP) / (STEPS - WARMUP)))


def linear_factor(t):
    return t / WARMUP if t < WARMUP else (STEPS - t) / (STEPS - WARMUP)


def beside_lambda_lr(measure, ours, peer, also=None, calls=2000):
    """`also(t)` is what the peer's loop has to do besides, for the same job."""
    peer.last_epoch = WARMUP
    for _ in range(WARMUP):
        ours.step()

    def with_more():
        for t in range(calls):
            peer.step()
            also(t)

    jobs = {"lrkit": stepping(ours, calls), "peer": with_more if also else stepping(peer, calls)}
    mine, theirs = (each / calls * 1e6 for each in best_times(jobs, 25).values())
    ratio = f"{theirs / mine:.2f} times its speed"
    return f"step(), {measure}", f"{mine:.2f} µs", f"LambdaLR {theirs:.2f} µs", ratio


def time_two_schedules():
    ours = lrkit.Scheduler(optimizer(8), [SCHEDULE, lrkit.linear(warmup=WARMUP)] * 4, steps=STEPS)
    peer = LambdaLR(optimizer(8), [cosine_factor, linear_factor] * 4)
    return beside_lambda_lr("8 groups on two schedules", ours, peer)


def time_layer_decay():
    def make():
        adam = optimizer(8)
        for depth, group in enumerate(adam.param_groups):
            group["lr"] *= 0.8**depth
        return adam

    ours = lrkit.Scheduler(make(), SCHEDULE, steps=STEPS)
    return beside_lambda_lr("8 groups at 8 rates", ours, LambdaLR(make(), cosine_factor))


def time_weight_decay():
    ours = lrkit.Scheduler(optimizer(8), SCHEDULE, steps=STEPS, weight_decay=lrkit.cosine(end=0.4))
    peer = LambdaLR(optimizer(8), cosine_factor)

    def write_decay(t):
        decay = 0.4 - 0.195 * (1 + math.cos(math.pi * t / STEPS))
        for group in peer.optimizer.param_groups:
            group["weight_decay"] = decay

    return beside_lambda_lr("8 groups with weight decay", ours, peer, write_decay)


def time_tensors(device):
    def make():
        rate = torch.tensor(PEAK, device=device)
        return optimizer(8, device, lr=rate, capturable=device == "cuda")

    ours = lrkit.Scheduler(make(), SCHEDULE, steps=STEPS)
    peer = LambdaLR(make(), cosine_factor)
    return beside_lambda_lr(f"8 tensors on {device}", ours, peer, calls=500)


def time_steering(groups, *keywords):
    with tempfile.TemporaryDirectory() as folder:
        given = {"duration": "4 h", "control": Path(folder, "control"), "steps": STEPS}
        ours = lrkit.Scheduler(optimizer(groups), SCHEDULE, **{key: given[key] for key in keywords})
        measure = f"{groups} group{'s' * (groups > 1)}, {'=, '.join(keywords)}="
        return beside_lambda_lr(measure, ours, LambdaLR(optimizer(groups), cosine_factor))


def by_hand(steps):
    values = np.arange(steps, dtype=np.float64)
    values[:WARMUP] *= PEAK / WARMUP
    decay = values[WARMUP:]
    decay -= WARMUP
    decay *= np.pi / (steps - WARMUP)
    np.cos(decay, out=decay)
    decay += 1
    decay *= PEAK / 2
    return values


def time_values(steps):
    curve = SCHEDULE.over(steps, peak=PEAK)
    np.testing.assert_allclose(curve.values(), by_hand(steps), rtol=0, atol=1e-15)
    times = best_times({"lrkit": curve.values, "numpy": lambda: by_hand(steps)}, 15)
    tracemalloc.start()
    size = curve.values().nbytes
    memory = tracemalloc.get_traced_memory()[1] / size
    tracemalloc.stop()
    ratio = f"{times['lrkit'] / times['numpy']:.2f} times the time, {memory:.2f} times the result"
    mine, theirs = (f"{each * 1e3:.1f} ms" for each in times.values())
    return f"values(), {steps:,} steps", mine, f"in-place NumPy {theirs}", ratio


def time_resume():
    def job(steps):
        def resume():
            scheduler = lrkit.Scheduler(adam, SCHEDULE, steps=steps)
            scheduler.seek(steps // 2)
            scheduler.load_state_dict(state := scheduler.state_dict())
            sizes[steps] = len(json.dumps(state))

        return resume

    adam, sizes = optimizer(1), {}
    short, long = best_times({steps: job(steps) for steps in (10**4, 10**12)}, 200).values()
    peer = f"at 10,000 steps {short * 1e3:.2f} ms, {sizes[10**4]} bytes"
    mine = f"{long * 1e3:.2f} ms, {sizes[10**12]} bytes"
    return (
        "build, seek, save, load at 10^12 steps",
        mine,
        peer,
        f"{long / short:.2f} times the time",
    )


def time_import():
    def seconds(module):
        code = (
            f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        )
        cached = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        return float(subprocess.check_output([sys.executable, "-c", code], env=cached))

    ours, numpy = np.min([(seconds("lrkit"), seconds("numpy")) for _ in range(20)], axis=0)
    ratio = f"{ours / numpy:.2f} times the time"
    return "import lrkit", f"{ours * 1e3:.0f} ms", f"NumPy {numpy * 1e3:.0f} ms", ratio


def main():
    warnings.filterwarnings("ignore", "Detected call of")  # no update is made between the steps
    rows = [time_updates(groups) for groups in (1, 8, 300)]
    rows += [time_updates(groups, ", wrapped", make=Wrapper) for groups in (1, 8, 300)]
    rows += [time_updates(groups, ", adapter", schedule=under_an_adapter) for groups in (1, 8, 300)]
    rows += [time_layer_decay(), time_two_schedules(), time_weight_decay(), time_tensors("cpu")]
    if torch.cuda.is_available():
        rows.append(time_tensors("cuda"))
    for keywords in ["duration"], ["steps", "control"], ["duration", "control"]:
        rows += [time_steering(groups, *keywords) for groups in (1, 8)]
    if "steps" not in sys.argv[1:]:
        rows += [time_values(10**6), time_values(10**7), time_resume(), time_import()]
    table = Table("Measure", "lrkit", "Beside", "Ratio")
    for row in rows:
        table.add_row(*row)
    Console(width=140).print(table)


if __name__ == "__main__":
    main()
