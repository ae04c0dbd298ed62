"""Speed of `lrkit identify` on console text, beside a regular expression written for that log.

    python benchmarks/reading.py [ROWS]

Each runs in a new process. They take turns, and the best CPU time of each counts. The goal, for a
million rows of 200 bytes, is at most 3 times the expression's time, and at most 500 MB.
"""

import math
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

TURNS = 3
WARMUP = 2000

# For each layout: a row, and the expression that its author would write for it.
LAYOUTS = {
    "named numbers": (
        "2025-03-{day:02} 12:{minute:02}:{second:02},{milli:03} INFO [trainer.py:412] "
        "step {step}/{steps} | loss {loss:.4f} | grad_norm {norm:.3f} | lr {lr:.6e} | "
        "tokens/s {speed:,} | mfu {mfu:.2f}% | memory {memory:.2f}GiB | time {time:.1f}ms | "
        "data time {wait:.4f}s\n",
        r"step (\d+)/\d+ \| loss (\S+) \| grad_norm \S+ \| lr (\S+)",
    ),
    "counts in brackets": (
        "[2025-03-{day:02} 12:{minute:02}:{second:02} model] (main.py 222): INFO Train: "
        "[{epoch}/100][{batch}/{batches}]\teta 0:{minute:02}:{second:02} lr {lr:.9f}\t wd 0.0500\t"
        "time {wait:.4f} ({wait:.4f})\tloss {loss:.4f} ({loss:.4f})\t"
        "grad_norm {norm:.4f} ({norm:.4f})\tmem {speed}MB\n",
        r"\[\d+/100\]\[(\d+)/\d+\].*? lr (\S+).*?loss (\S+)",
    ),
}
ONE_OFF = """
import re, sys
pattern, rows = re.compile(sys.argv[2]), []
for line in open(sys.argv[1]):
    if match := pattern.search(line):
        rows.append((int(match[1]), float(match[2]), float(match[3])))
"""


def write(path, layout, steps):
    draw = random.Random(0).random
    batches = steps // 100
    with path.open("w") as file:
        for step in range(steps):
            progress = max(step - WARMUP, 0) / (steps - WARMUP)
            lr = 3e-4 * min(step / WARMUP, 1) * (1 + math.cos(math.pi * progress)) / 2
            file.write(
                layout.format(
                    day=1 + step * 28 // steps,
                    minute=step // 60 % 60,
                    second=step % 60,
                    milli=int(1000 * draw()),
                    step=step,
                    steps=steps,
                    epoch=step // batches,
                    batch=step % batches,
                    batches=batches,
                    lr=lr,
                    loss=2 + 9 * math.exp(-step / 5000) + draw() / 10,
                    norm=12 * draw(),
                    speed=int(95_000 + 10_000 * draw()),
                    mfu=40 + draw(),
                    memory=61 + draw(),
                    time=950 + 100 * draw(),
                    wait=draw() / 10,
                )
            )


def measured(*words):
    """The CPU seconds, peak megabytes and output of one Python process."""
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.PIPE)
    output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, words
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output


def main(rows=1_000_000):
    print(f"{'':20}{'rows':>9}{'file MB':>9}{'one-off s':>11}{'lrkit s':>9}{'ratio':>7}{'MB':>5}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.log")
        for name, (layout, expression) in LAYOUTS.items():
            for count in int(rows) // 4, int(rows):
                write(path, layout, count)
                peer, own = [], []
                for _ in range(TURNS):
                    peer.append(measured("-c", ONE_OFF, path, expression))
                    own.append(measured("-m", "lrkit", "identify", path))
                (peer_time, *_), (time, memory, output) = min(peer), min(own)
                assert "cosine(" in output, output
                print(
                    f"{name:20}{count:9}{path.stat().st_size / 1e6:9.0f}{peer_time:11.2f}"
                    f"{time:9.2f}{time / peer_time:7.2f}{memory:5.0f}",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
