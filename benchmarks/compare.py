"""How long `lrkit compare` takes on a large sweep, beside only parsing the same files.

python benchmarks/compare.py [RUNS [ROWS]]
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import lrkit

PRESETS = (lrkit.cosine, lrkit.linear, lrkit.wsd, lrkit.constant, lrkit.inverse_sqrt)


def write_sweep(folder, runs, rows):
    """Half of the logs are CSV with rounded rates, and half JSON Lines. One in ten stops early."""
    random = np.random.default_rng(0)
    for index in range(runs):
        peak = float(f"{10 ** random.uniform(-4, -2):.2g}")
        rates = PRESETS[index % len(PRESETS)](peak=peak, warmup=rows // 20).over(rows).values()
        steps = np.arange(rows * 7 // 10 if index % 10 == 1 else rows)
        losses = 3 + 8 * (steps + 1.0) ** -0.4 + np.log(peak / 1e-3) ** 2 / 50
        table = zip(
            steps.tolist(), rates.tolist(), random.normal(losses, 0.05).tolist(), strict=False
        )
        if index % 2:
            name = "log.jsonl"
            lines = [json.dumps({"step": s, "lr": rate, "loss": loss}) for s, rate, loss in table]
        else:
            name = "log.csv"
            lines = ["step,lr,loss", *(f"{s},{rate:.4e},{loss:.4f}" for s, rate, loss in table)]
        (folder / f"run{index}").mkdir()
        (folder / f"run{index}" / name).write_text("\n".join(lines) + "\n")


def parse(folder):
    """What the standard library needs to turn the files into numbers."""
    for path in folder.glob("*/log.jsonl"):
        [json.loads(line) for line in path.read_text().splitlines()]
    for path in folder.glob("*/log.csv"):
        [list(map(float, row)) for row in csv.reader(path.read_text().splitlines()[1:])]


def main(runs=100, rows=10_000):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_sweep(folder, runs, rows)
        start = time.process_time()
        parse(folder)
        parsing = time.process_time() - start
        before = os.times()
        command = [sys.executable, "-m", "lrkit", "compare", folder]
        subprocess.run(command, check=True, capture_output=True)
        after = os.times()
    used = sum(after[2:4]) - sum(before[2:4])  # by child processes
    print(f"{runs} logs of {rows:,} rows: {after.elapsed - before.elapsed:.1f} s, {used:.1f} CPU s")
    print(
        f"parsing them alone: {parsing:.1f} CPU s, so compare takes {used / parsing:.1f} times that"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
