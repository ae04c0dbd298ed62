"""What the source of a script's loops settles, and what it leaves unknown."""

import argparse
import os
import textwrap
import threading
from contextlib import suppress

import pytest
import torch
from torch.optim.lr_scheduler import CosineAnnealingLR
from torch.utils.data import DataLoader, DistributedSampler, Subset
from tqdm import tqdm

from lrkit.audit.probe.loops import read_loops

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the source is read in a fork")


class FirstUpdate(BaseException):
    pass


def read(source, tmp_path):
    """Runs a script up to its first `update()`. Its loader has 20 batches."""
    path = tmp_path / "train.py"
    path.write_text(textwrap.dedent(source))
    data = list(range(160))
    names = {"data": data, "loader": DataLoader(data, 8), "Cosine": CosineAnnealingLR}
    names["opt"] = optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    names["sched"] = CosineAnnealingLR(optimizer, 200)
    names["args"] = argparse.Namespace(steps=20, every=4)
    names |= {each.__name__: each for each in (DataLoader, DistributedSampler, Subset, tqdm)}

    def update(scheduler=None):
        found.append(read_loops(optimizer, (), [(scheduler or names["sched"], {})], 0))
        raise FirstUpdate

    def run():
        with suppress(FirstUpdate):
            exec(compile(path.read_text(), str(path), "exec"), names)

    names["update"], found = update, []
    thread = threading.Thread(target=run)  # so that pytest's own loops are not on the stack
    thread.start()
    thread.join()
    return found[0]


def epochs(each_epoch="pass", over="loader", before="", step="sched.step()", after=""):
    return (
        f"{before}\nfor epoch in range(10):\n    for batch in {over}:\n"
        f"        update()\n        {step}\n    {each_epoch}\n{after}"
    )


def by_function(call, first="pass", over="batches", before=""):
    return (
        f"{before}\ndef train(batches, epoch, sched=None):\n    {first}\n"
        f"    for batch in {over}:\n        update()\nfor epoch in range(10):\n    {call}"
    )


TRAINER = """
class Trainer:
    def __init__(self):
        self.loader = loader
    def shrink(self):
        self.loader = DataLoader(data, 32)
    def one_epoch(self):
        for batch in self.loader:
            update()
    def fit(self):
        for self.epoch in range(10):
            self.one_epoch()
            {}
Trainer().fit()
"""
SAMPLER = "sampler = DistributedSampler(data, 1, 0)\nloader = DataLoader(data, 8, sampler=sampler)"
ACCUMULATION = """
for epoch in range(10):
    for i, batch in enumerate(range(80)):
        if (i + 1) % args.every == 0:
            update()
    {}
"""

PLAIN = {
    "a loader": epochs(),
    "its length is printed": epochs("print(len(loader), len(loader.dataset), loader.batch_size)"),
    "an option": epochs(over="range(args.steps)"),
    "a reshuffled sampler": epochs("sampler.set_epoch(epoch)", before=SAMPLER),
    "an argument": by_function("train(loader, epoch)"),
    "a keyword": by_function("train(epoch=epoch, batches=loader)"),
    "a bar with a name": by_function(
        "train(loader, epoch)", "bar = tqdm(batches, desc=str(epoch), disable=True)", "bar"
    ),
    "a method": TRAINER.format("pass"),
    "accumulation": ACCUMULATION.format("pass"),
    "a checkpoint at the end": epochs(before="def save(o): o.state_dict()", after="save(opt)"),
}
CHANGING = {
    "a loader that is built again": epochs("loader = DataLoader(data, 32)"),
    "a length by epoch": epochs(over="range(20 + epoch)"),
    "several loaders": "for each in loader, data:\n    for batch in each:\n        update()",
    "a growing list": epochs("data.append(0)"),
    "a growing data set": epochs("loader.dataset.extend(data)"),
    "a subset's indices": epochs(
        "part.indices = range(99)",
        before="part = Subset(data, range(9))\nloader = DataLoader(part)",
    ),
    "an option that is changed": epochs("args.steps *= 2", "range(args.steps)"),
    "a function's result": epochs(over="make()", before="def make(): return loader"),
    "a helper that binds it": epochs("new()", before="def new():\n global loader\n loader = data"),
    "a helper that grows it": epochs("grow()", before="def grow(): data.append(0)"),
    "a helper that is given it": epochs("grow(data)", before="def grow(d): d.append(0)"),
    "an argument by epoch": by_function("train([loader, data][epoch > 4], epoch)"),
    "a global of the function": by_function("train(0, epoch); loader = data", over="loader"),
    "a method that binds it": TRAINER.format("self.shrink()"),
    "growing accumulation": ACCUMULATION.format("args.every += 1"),
    "a while loop": "while True:\n    for batch in loader:\n        update()",
    "a break": epochs("if epoch > 3: break"),
    "an error that is caught": f"try:{textwrap.indent(epochs(), '  ')}\nexcept OSError: pass",
    "a second update in the epoch": epochs("opt.step()"),
    "a generator": epochs(over="iter(loader)"),
    "one of several optimizers": "for _ in range(9):\n    for o in opt, 0:\n        update()",
}
STAGE = "def fit(n):\n    s = Cosine(opt, n)\n    for _ in range(n):\n        update(s); s.step()\n"
DOUBTS = {
    "a new optimizer": ("optimizer", epochs("opt = None")),
    "a new scheduler": ("scheduler", epochs("sched = Cosine(opt, 5)")),
    "a function in a loop": ("scheduler", STAGE + "for n in 20, 50:\n    fit(n)"),
    "a new argument": (
        "scheduler",
        "def fit(s):\n    for _ in range(9):\n        update(s); s.step()\n"
        "for n in 9, 9:\n    fit(Cosine(opt, n))",
    ),
    "a function called twice": ("also train", STAGE + "fit(20)\nfit(50)"),
    "another function": ("also train", epochs(before="def tune(o): o.step()", after="tune(opt)")),
    "a rate by hand": ("set the rate", epochs("opt.param_groups[0]['lr'] /= 2")),
    "a helper's rate": (
        "set the rate",
        epochs("cut(opt)", before="def cut(o):\n for g in o.param_groups: g['lr'] = 0"),
    ),
}


@pytest.mark.parametrize("name", PLAIN)
def test_plain_loops_give_the_length(name, tmp_path):
    found = read(PLAIN[name], tmp_path)
    assert (found.length, found.doubt) == (200, None)


@pytest.mark.parametrize("name", CHANGING)
def test_loops_that_may_change_give_none(name, tmp_path):
    assert read(CHANGING[name], tmp_path).length is None


@pytest.mark.parametrize("name", DOUBTS)
def test_a_scheduler_may_not_last(name, tmp_path):
    topic, source = DOUBTS[name]
    assert topic in read(source, tmp_path).doubt


@pytest.mark.parametrize(
    ("source", "pace"),
    [
        (epochs(), 1),
        (epochs("loader = data"), 1),
        (epochs("sched.step()", step="pass"), 1 / 20),
        (epochs("sched.step(); loader = data", step="pass"), None),
        (epochs("sched.step(batch)", step="pass"), None),
        (epochs(step="if epoch: sched.step()"), None),
    ],
)
def test_the_pace_of_a_scheduler(source, pace, tmp_path):
    assert read(source, tmp_path).stepped[0].pace == pace
