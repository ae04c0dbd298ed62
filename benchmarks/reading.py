"""Speed and memory of reading logs.

    python benchmarks/reading.py [console | trackers | odd | configs] [ROWS]

console: `lrkit identify` beside a regular expression written for that log. Each runs in a new
process. They take turns, and the best CPU time of each counts. The goal, for a million rows of
200 bytes, is at most 3 times the expression's time, and at most 500 MB.

trackers: `read` of a million rows in a new process. The goal is at most 10 s and 400 MB.

odd: `read` of text that defeats the reader's shortcuts, beside the same rows without it.

configs: `check` of a log of 1,000 rows with nine unrelated configs in its folder, and with none.
"""

import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lrkit.logs import check, read

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import tracker_files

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


def console(folder, rows):
    print(f"{'':20}{'rows':>9}{'file MB':>9}{'one-off s':>11}{'lrkit s':>9}{'ratio':>7}{'MB':>5}")
    path = Path(folder, "train.log")
    for name, (layout, expression) in LAYOUTS.items():
        for count in rows // 4, rows:
            write(path, layout, count)
            peer, own = [], []
            for _ in range(TURNS):
                peer.append(measured("-c", ONE_OFF, path, expression))
                own.append(measured("-m", "lrkit", "identify", path))
            (peer_time, *_), (seconds, memory, output) = min(peer), min(own)
            assert "cosine(" in output, output
            print(
                f"{name:20}{count:9}{path.stat().st_size / 1e6:9.0f}{peer_time:11.2f}"
                f"{seconds:9.2f}{seconds / peer_time:7.2f}{memory:5.0f}",
                flush=True,
            )


def wandb_records(rows):
    """As the client writes them: each row with its times, and two updates of the summary."""
    summary = tracker_files.wandb_summary({"_runtime": 60})
    # One record with blanks of a fixed width is filled in, which is ten times as quick.
    blanks = {"lr": "r" * 18, "loss": "l" * 18, "_step": "s" * 8}
    record = tracker_files.wandb_row(blanks | {"_runtime": 1234.56789, "_timestamp": 1.7e9 + 0.1})
    for blank in blanks.values():
        record = record.replace(f'"{blank}"'.encode(), b"%%%d.12g" % (len(blank) + 2))
    for step, metrics in rows:
        yield from (record % (metrics["lr"], metrics["loss"], step), summary, summary)


def trackers(folder, rows):
    def history(count):
        return ((t, {"lr": 1 / t, "loss": 2 + 9 / t}) for t in range(1, count + 1))

    halved = rows // 2  # MLflow has a row for each value
    files = {
        ".wandb": (
            rows,
            lambda path: tracker_files.write_wandb(path, wandb_records(history(rows))),
        ),
        "MLflow": (halved, lambda path: tracker_files.write_mlflow(path, [("a", history(halved))])),
        "trackio": (rows, lambda path: tracker_files.write_trackio(path, [("a", history(rows))])),
    }
    code = "import sys, lrkit.logs; print(len(lrkit.logs.read(sys.argv[1]).rates))"
    print(f"{'':20}{'rows':>9}{'file MB':>9}{'lrkit s':>9}{'MB':>5}")
    for name, (rates, write_file) in files.items():
        path = write_file(Path(folder, name))
        seconds, memory, output = measured("-c", code, path)
        assert int(output) == rates, output
        size = path.stat().st_size / 1e6
        print(f"{name:20}{rows:9}{size:9.0f}{seconds:9.2f}{memory:5.0f}", flush=True)
        path.unlink()


def odd(folder, rows):
    draw, path = random.Random(0), Path(folder, "train.log")
    lines = [f"step {t} | loss 2.5 | lr {1 / t:.4e}" for t in range(1, rows // 10)]
    texts = {
        "plain rows": lines,
        "2,048 token ids": [str(draw.choices(range(32_000), k=2048)), *lines],
        "an id on each row": [f"{line} | id {draw.getrandbits(64):016x}" for line in lines],
    }
    print(f"{'':20}{'rows':>9}{'lrkit s':>9}{'ratio':>7}")
    times = {}
    for name, text in texts.items():
        path.write_text("\n".join(text) + "\n")
        turns = []
        for _ in range(TURNS):
            start = time.process_time()
            assert len(read(path).rates) == len(lines)
            turns.append(time.process_time() - start)
        times[name] = min(turns)
        print(f"{name:20}{len(lines):9}{times[name]:9.2f}{times[name] / times['plain rows']:7.2f}")


def configs(folder, rows):
    lines = (f"step {t} | loss 2.5 | lr {1e-3 * math.cos(t / 700) ** 2:.4e}\n" for t in range(1000))
    Path(folder, "train.log").write_text("".join(lines))
    for count in 0, 9:
        for n in range(count):
            settings = f"learning_rate: {n + 1}e-5\nlr_scheduler_type: linear\nmax_steps: 5000\n"
            Path(folder, f"other{n}.yaml").write_text(settings)
        turns = []
        for _ in range(TURNS):
            start = time.process_time()
            check(folder)
            turns.append(time.process_time() - start)
        print(f"check with {count} unrelated configs: {min(turns):.2f} s")


def main(*words):
    parts = [part for part in (console, trackers, odd, configs) if part.__name__ in words]
    rows = next((int(word) for word in words if word.isdecimal()), 1_000_000)
    for part in parts or (console, trackers, odd, configs):
        with tempfile.TemporaryDirectory() as folder:
            part(folder, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
