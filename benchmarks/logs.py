"""Accuracy and speed of `lrkit identify` and `lrkit check`.

    python benchmarks/logs.py [accuracy|speed] [RUNS]

Accuracy is measured on the simulated runs of tests/logs/runs.py, from seeds that no test uses.
"Odd" runs have lengths that are not round, factors that are no powers of two, and rates that are
rounded or cut.
"""

import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from lrkit.logs import check, identify

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "logs"))
import runs

FIRST_SEED = 6_000_000
COSINE = {"type": "cosine", "peak": 3e-4, "warmup": 100}


def drawn(folder, count, fault, share, odd):
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        run = runs.draw(seed, fault, share, odd)
        yield run, run.log(folder)


def accuracy(folder, count):
    print(f"{'':40}{'runs':>6}{'right':>7}{'open':>7}{'wrong':>7}")

    def row(label, marks):
        counts = (f"{marks.count(mark):7}" for mark in ("right", "open", "wrong"))
        print(f"{label:40}{len(marks):6}", *counts, sep="", flush=True)

    def marks(number, fault, share, odd, aided=True):
        for run, log in drawn(folder, number, fault, share, odd):
            found = (
                check(log, run.args, run.steps) if aided else check(log, steps=run.steps)
            ).findings
            if runs.is_right(run, found):
                yield "right"
            else:
                yield "open" if runs.is_owned_up(run, found) else "wrong"

    def marked(are_right):
        return ["right" if is_right else "wrong" for is_right in are_right]

    for odd, kind in (False, "round"), (True, "odd"):
        for share, part in (1, "whole run"), (0.05, "first 5%"):
            row(f"{kind}: check, faulty, {part}", [*marks(count, None, share, odd)])
            row(f"{kind}: check, healthy, {part}", [*marks(5 * count, "none", share, odd)])
            unaided = marks(count // 2, "none", share, odd, aided=False)
            row(f"{kind}: only a length, healthy, {part}", [*unaided])
        for fault, label in ("none", "healthy"), ("lagging", "lagging"):
            found = [(run, identify(log)) for run, log in drawn(folder, count // 2, fault, 1, odd)]
            presets = [run.args["type"] == each.schedule.to_dict()["type"] for run, each in found]
            row(f"{kind}: identify, {label}: preset", marked(presets))
            numbers = [runs.has_true_numbers(run, each) for run, each in found]
            row(f"{kind}: identify, {label}: numbers", marked(numbers))
            if fault == "none":
                honest = [not runs.invented(run, each) for run, each in found]
                row(f"{kind}: identify, nothing invented", marked(honest))


def measured(*words):
    """Wall seconds, CPU seconds and peak megabytes of one command in a new process."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "lrkit", *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, 1), command
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def as_csv(file, rows):
    file.write(b"step,loss,lr\n")
    file.writelines(b"%d,2.3456,%r\n" % row for row in rows)


def as_json_lines(file, rows):
    file.writelines(b'{"step": %d, "loss": 2.3456, "lr": %r}\n' % row for row in rows)


def as_trainer_state(file, rows):
    record = b'    {\n      "learning_rate": %r,\n      "loss": 2.3456,\n      "step": %d\n    },\n'
    file.write(b'{\n  "log_history": [\n')
    file.writelines(record % (rate, step + 1) for step, rate in rows)
    file.write(b'    {"train_runtime": 1.0}\n  ]\n}')


def as_events(file, rows):
    for step, rate in rows:
        event = Event(wall_time=1.7e9, step=step)
        event.summary.value.add(tag="lr", simple_value=rate)
        body = event.SerializeToString()
        file.write(struct.pack("<QI", len(body), 0) + body + bytes(4))  # checksums are not read


def speed(folder):
    print(f"{'':36}{'rows':>9}{'wall s':>8}{'CPU s':>7}{'MB':>5}")
    for count in 500, 100_000, 1_000_000:
        steps = max(count, 5000)
        t = np.arange(0, steps, steps // count)
        meant = "cosine", "peak=3e-4", "warmup=100", "--steps", steps
        formats = as_csv, as_json_lines, as_trainer_state, as_events
        cases = [("identify", each.__name__[3:], each, COSINE, t, ()) for each in formats]
        cases += [
            ("check", "csv, healthy", as_csv, COSINE, t, meant),
            ("check", "csv, too-fast", as_csv, COSINE, 2 * t, meant),
            ("check", "csv, mismatch", as_csv, COSINE | {"type": "linear"}, t, meant),
        ]
        for command, label, write, args, updates, words in cases:
            rates = runs.rates_of(args, steps, updates)
            path = folder / "log"
            with path.open("wb") as file:  # row by row, since a child inherits this process's peak
                write(file, zip(map(int, t), map(float, rates), strict=True))
            wall, cpu, memory = min(measured(command, path, *words) for _ in range(2))
            name = f"{command}, {label}"
            print(f"{name:36}{count:9}{wall:8.2f}{cpu:7.2f}{memory:5.0f}", flush=True)


def main(part=None, count=25):
    with tempfile.TemporaryDirectory() as folder:
        if part != "accuracy":
            speed(Path(folder))
        if part != "speed":
            accuracy(Path(folder), int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
