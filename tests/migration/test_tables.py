"""Each row of the page of equivalents: the real scheduler on the left, and lrkit's on the right."""

import inspect
import math
import re

import numpy as np
import pytest
import torch
from migration.page import table
from migration.peers import optimizer, stepped, timm

import lrkit

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of", "ignore:PlateauLRScheduler is")

# The names that the rows use, and their values in each of four runs. Most do not divide the run.
ARGUMENTS = {
    "lr": [0.1, 3e-4, 1.0, 0.025],
    "steps": [100, 101, 127, 119],
    "warmup begin": [10, 7, 1, 23],
    "length total_iters": [50, 61, 2, 89],
    "T_max T_0 step_size decay_t every timescale": [20, 7, 1, 33],
    "decay": [20, 33, 1, 41],
    "cycle": [10, 7, 3, 13],
    "cycles cycle_limit": [3, 2, 7, 1],
    "T_mult cycle_mul": [2, 3, 1, 1],
    "turns": [1, 0.4, 2.25, 3],
    "up": [10, 7, 2, 31],
    "down": [10, 12, 1, 4],
    "t1": [30, 17, 1, 70],
    "t2": [60, 53, 2, 118],
    "milestones": [[30, 60], [7, 7, 53], [2], [11, 12, 95]],
    "gamma rate decay_rate cycle_decay a": [0.5, 0.97, 0.1, 0.8],
    "factor start_factor ratio alpha": [0.1, 1 / 3, 0.01, 0.5],
    "end_factor b": [1.0, 0.1, 0.0, 0.7],
    "eta_min lr_min min_lr lr_end end": [1e-3, 1e-7, 0.0, 2e-3],
    "start base_lr": [0.0, 1e-5, 0.1, 1e-3],
    "power": [2, 0.9, 1, 0.5],
    "k": [2, 1.5, 0.5, 1],
    "lb": [-7, -6, -1, -3.5],
    "ub": [3, 4, 1, 0.5],
    "pct": [0.3, 0.25, 0.05, 0.45],
    "pct_final": [0.85, 0.5, 0.9, 0.7],
    "div": [25, 10, 3, 100],
    "final": [1e4, 1, 7, 100],
    "patience": [10, 2, 0, 5],
    "cooldown": [0, 3, 1, 0],
    "shape": ["linear", "cosine"] * 2,
    "f": [lambda t: 0.95, lambda t: 1 / (t + 1), lambda t: 0.99**t, lambda t: 1 - t % 2 / 10],
}
RUNS = [
    {name: values[i] for names, values in ARGUMENTS.items() for name in names.split()}
    for i in range(4)
]
# A loss that falls and then stalls, with noise.
METRICS = (np.exp(-np.arange(128) / 8) + np.random.default_rng(0).uniform(1, 1.05, 128)).tolist()
PEERS = {
    "torch": lambda: torch.optim.lr_scheduler,
    "transformers": lambda: pytest.importorskip("transformers.optimization"),
    "timm": timm,
    "optax": lambda: pytest.importorskip("optax").schedules,
}
ROWS = [
    pytest.param(peer, theirs.strip("`"), ours.strip("`"), id=f"{peer}-{theirs.strip('`')[:60]}")
    for peer in PEERS
    for theirs, ours, _ in table(peer)[1:]
    if ours != "No equivalent"
]


def run(code, names, advance):
    """The rate and the momentum of each update, under the scheduler that `code` makes."""
    opt = optimizer(names["lr"], momentum=0.9)
    scheduler, seen = eval(code, names | {"opt": opt}), []
    for t in range(names["steps"]):
        if t:
            advance(scheduler, t)
        seen.append([opt.param_groups[0][key] for key in ("lr", "momentum")])
    return np.array(seen)


def run_peer(peer, code, arguments):
    warm = {"warmup_t": arguments["warmup"], "warmup_lr_init": arguments["start"]}
    names = vars(PEERS[peer]()) | arguments | {"warm": warm}
    if peer == "optax":
        # One length for all runs, so that JAX compiles each operation once.
        rates = pytest.importorskip("jax").vmap(eval(code, names))(np.arange(128))
        return np.asarray(rates, dtype=float)[: arguments["steps"], None]
    if peer == "timm":
        return run(code, names, lambda scheduler, t: scheduler.step(t, METRICS[t]))
    if "plateau" in code.lower():
        return run(code, names, lambda scheduler, t: scheduler.step(METRICS[t]))
    return run(code, names, lambda scheduler, t: scheduler.step())


def run_lrkit(code, arguments):
    def advance(scheduler, t):
        if "plateau=" in code:
            scheduler.observe(METRICS[t])
        scheduler.step()

    names = {name: getattr(lrkit, name) for name in lrkit.__all__} | arguments | {"math": math}
    return run(f"Scheduler(opt, {code}, steps=steps, guards=False)", names, advance)


@pytest.mark.parametrize(("peer", "theirs", "ours"), ROWS)
def test_both_sides_of_a_row_agree(peer, theirs, ours):
    for arguments in RUNS:
        expected, actual = run_peer(peer, theirs, arguments), run_lrkit(ours, arguments)
        tolerance = (1e-6 if peer == "optax" else 1e-9) * arguments["lr"]
        np.testing.assert_allclose(actual[:, 0], expected[:, 0], rtol=0, atol=tolerance)
        if "momentum=" in ours:
            np.testing.assert_allclose(actual[:, 1], expected[:, 1], rtol=0, atol=1e-9)


def schedulers(peer):
    module = PEERS[peer]()
    if peer == "transformers":
        return {kind.value for kind in module.SchedulerType}
    is_one = inspect.isfunction if peer == "optax" else inspect.isclass
    public = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    return {name for name in public if is_one(getattr(module, name))}


@pytest.mark.parametrize("peer", PEERS)
def test_every_scheduler_of_a_library_has_a_row(peer):
    left = " ".join(row[0] for row in table(peer))
    listed = set(re.findall(r'`(?:get_scheduler\(")?(\w+)', left))
    assert len(schedulers(peer)) >= 6
    assert schedulers(peer) - listed == set()


def test_the_notes_on_transformers_restarts():
    def difference(steps):
        theirs = PEERS["transformers"]().get_scheduler(
            "cosine_with_restarts", optimizer(1.0), 10, steps, {"num_cycles": 3}
        )
        ours = lrkit.cosine_restarts(warmup=10, cycles=3).over(steps, peak=1.0)
        return np.abs(ours.values() - stepped(theirs, steps)).max()

    assert difference(100) < 1e-9 < difference(101) < 0.05


def test_a_scheduler_that_stepped_once_an_epoch():
    theirs = stepped(torch.optim.lr_scheduler.CosineAnnealingLR(optimizer(1.0), 30), 30)
    ours = lrkit.cosine(length="30 epochs").stepwise("1 epoch").over(steps_per_epoch=7, peak=1.0)
    assert ours.values() == pytest.approx(np.repeat(theirs, 7))
