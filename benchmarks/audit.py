"""What watching costs: `python benchmarks/audit.py`.

An SGD step with no gradients is as short as a step gets, so it shows the cost at its largest.
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import nullcontext
from pathlib import Path

import torch

import lrkit
from lrkit.audit import watch

ROUNDS, STEPS = 15, 2000
WARM_UP = 1024  # so many first updates are written one by one
MEANT = lrkit.linear(peak=0.1)
TOTAL = 10**6


def seconds_per_step(optimizer, first=0, steps=STEPS):
    """The rate changes at every step, which is the most work for the record."""
    groups, start = optimizer.param_groups, time.process_time()
    for t in range(first, first + steps):
        for group in groups:
            group["lr"] = 0.1 * (1 - t / TOTAL)
        optimizer.step()
    return (time.process_time() - start) / steps


def sgd(groups):
    return torch.optim.SGD([{"params": [torch.zeros(1)]} for _ in range(groups)], lr=0.1)


def watched_beside_bare(groups, **options):
    best = {}
    for _ in range(ROUNDS):
        for is_watched in False, True:
            optimizer = sgd(groups)
            with watch(optimizer, **options) if is_watched else nullcontext():
                seconds_per_step(optimizer, steps=WARM_UP)
                seconds = seconds_per_step(optimizer, WARM_UP)
            best[is_watched] = min(seconds, best.get(is_watched, seconds))
    return best[True], best[False]


def under_lrkit_run(groups, record):
    script = [sys.executable, __file__, str(groups)]
    lines = [sys.executable, "-m", "lrkit", "run", "--record", record, "--", *script], script
    runs = [
        [subprocess.run(line, capture_output=True, check=True) for line in lines] for _ in "abc"
    ]
    return tuple(min(float(run.stdout) for run in each) for each in zip(*runs, strict=True))


def memory_after(updates):
    optimizer = sgd(1)
    with watch(optimizer):
        tracemalloc.start()
        seconds_per_step(optimizer, steps=updates)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


def main():
    with tempfile.TemporaryDirectory() as folder:
        record = str(Path(folder, "rates.jsonl"))
        for groups in 1, 8:
            for name, (ours, bare) in {
                "watch": watched_beside_bare(groups),
                "watch, record and expect": watched_beside_bare(
                    groups, record=record, expect=MEANT, steps=TOTAL
                ),
                "lrkit run --record": under_lrkit_run(groups, record),
            }.items():
                print(f"{name}, {groups} groups: {ours * 1e6:.1f} µs, {ours / bare:.2f} times bare")
    for updates in 20_000, 200_000:
        print(f"Peak memory over {updates:,} updates: {memory_after(updates) / 1e6:.2f} MB")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        optimizer = sgd(int(sys.argv[1]))
        print(min(seconds_per_step(optimizer, i * STEPS) for i in range(ROUNDS)))
