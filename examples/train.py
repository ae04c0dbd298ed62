"""Train a small transformer under any schedule, stop midway, and resume in a new process.

    python examples/train.py
    python examples/train.py wsd warmup=5% decay=20% --steps 1000 --peak 0.003

It ends by stopping `faulty.py` with `lrkit run`. The part that a training script of your own needs
is `train`.
"""

import csv
import json
import math
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from rich.progress import MofNCompleteColumn, Progress
from tiny_lm import Corpus, TinyLM, validation_loss

import lrkit
import lrkit.cli
from lrkit.cli.options import RunOptions, Words, flag, takes_run
from lrkit.cli.output import console, execute, say
from lrkit.cli.words import one_schedule
from lrkit.plot import Line, Panel, Picture

SCHEDULE = ("cosine", "warmup=5%", "end=10%")
STEPS, PEAK = 600, 0.005
BATCH, CONTEXT = 16, 32


@dataclass
class Job:
    schedule: lrkit.Schedule
    run: dict[str, Any]  # its length and units, for `Scheduler` and `Schedule.over` alike
    peak: float
    stride: int  # how far an update moves the position: 1, or its tokens or samples
    updates: int
    corpus: Corpus
    width: int
    folder: Path


def train(job: Job, stop: int, resume: bool) -> int:
    """Train up to update `stop`, log every update, save a checkpoint, and return the start."""
    model = TinyLM(CONTEXT, job.width)
    optimizer = torch.optim.AdamW(model.parameters(), lr=job.peak, betas=(0.9, 0.95))
    scheduler = lrkit.Scheduler(optimizer, job.schedule, **job.run)
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    if resume:
        checkpoint = torch.load(job.folder / "checkpoint.pt", weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
    start = scheduler.position // job.stride
    say(f"Process {os.getpid()} {'resumes' if resume else 'starts'} at update {start}.")

    bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn())
    with bar, (job.folder / "log.csv").open("a" if resume else "w", newline="") as file:
        log = csv.writer(file)
        if not resume:
            log.writerow(["step", "lr", "loss", "val_loss"])
        task = bar.add_task("", total=job.updates, completed=start)
        for step in range(start, stop):
            validate = step % math.ceil(job.updates / 16) == 0 or step == job.updates - 1
            held_out = validation_loss(model, job.corpus) if validate else ""
            loss = model.loss(job.corpus.batch(step, BATCH))
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            rate = optimizer.param_groups[0]["lr"]  # what this update really uses
            optimizer.step()
            scheduler.step()
            log.writerow([step, rate, loss.item(), held_out])
            bar.update(task, advance=1, description=f"loss {loss.item():.3f}  lr {rate:.2e}")
    torch.save({name: p.state_dict() for name, p in parts.items()}, job.folder / "checkpoint.pt")
    return start


def report(job: Job, resumed_at: int) -> bool:
    """Draw the log, and say whether every update used the curve's rate."""
    log = np.genfromtxt(job.folder / "log.csv", delimiter=",", names=True, ndmin=1)
    steps = log["step"]
    curve = job.schedule.over(peak=job.peak, **job.run)  # made afresh, with no optimizer
    planned = [curve(step * job.stride) for step in range(job.updates)]
    rates = [Line(range(job.updates), planned, "planned", "dashed")]
    for rows in steps < resumed_at, steps >= resumed_at:
        if rows.any():
            label = f"used from update {steps[rows][0]:.0f}"
            rates.append(Line(steps[rows], log["lr"][rows], label))
    losses = [
        Line(steps, log["loss"], "training"),
        Line(steps, log["val_loss"], "held out", "dots"),
    ]
    picture = Picture([Panel(rates, "lr"), Panel(losses, "loss")], title=repr(job.schedule))
    picture.save(job.folder / "train.png")
    console().print(picture)
    say(f"Held-out loss: from {log['val_loss'][0]:.3f} to {log['val_loss'][-1]:.3f}")
    say(f"Wrote log.csv, train.png, schedule.json and checkpoint.pt in {job.folder}")

    used = dict(zip(steps, log["lr"], strict=True))
    wrong = [step for step, rate in enumerate(planned) if used.get(step) != rate]
    if wrong:
        say(f"Update {wrong[0]} missed the curve's rate ({len(wrong)} in all).", "red")
    else:
        say(f"All {job.updates} updates used exactly the curve's rate.", "green")
    return not wrong


def lrkit_command(*words: str) -> int:
    """Show a command, run it, and return its exit status."""
    say()
    say(f"$ lrkit {shlex.join(words)}", "bold")
    try:
        lrkit.cli.main(words)
    except SystemExit as ended:
        return int(ended.code or 0)


def check_log(job: Job) -> bool:
    """Run `lrkit check` as on any trainer's log, and say whether it passed."""
    words = ["check", str(job.folder / "log.csv"), str(job.folder / "schedule.json")]
    words += [f"{flag(name)}={value}" for name, value in {"peak": job.peak, **job.run}.items()]
    return lrkit_command(*words) == 0


def stop_a_faulty_script() -> bool:
    """Run a script with a bug under `lrkit run`, and say whether that found the fault."""
    script = os.path.relpath(Path(__file__).with_name("faulty.py"))
    say()
    say("Last, a script that has a bug and does not use lrkit. It is meant to be stopped.")
    return lrkit_command("run", "--fail-fast", "--", sys.executable, script) == 1


def plan(words: list[str], options: RunOptions, width: int, folder: Path) -> Job:
    """The job that a command line asks for. The data says how long an epoch is."""
    corpus = Corpus(CONTEXT)
    run = {"tokens_per_step": BATCH * CONTEXT, "samples_per_step": BATCH}
    if not (options.steps and options.epochs):
        run["steps_per_epoch"] = len(corpus.train) // (BATCH * CONTEXT)
    if options.tokens_per_step or options.samples_per_step:
        raise lrkit.ScheduleError(
            f"An update here is always {BATCH} samples of {CONTEXT} tokens. "
            "Leave out --tokens-per-step and --samples-per-step."
        )
    run |= options.keywords()
    peak = run.pop("peak", PEAK)
    schedule = one_schedule(words)
    if not run.keys() & {"steps", "epochs", "tokens", "samples"}:
        run["steps"] = STEPS
        with suppress(lrkit.ScheduleError):  # unless the schedule has a length of its own
            run["steps"] = schedule.over(peak=peak, **run | {"steps": None}).steps or STEPS
    curve = schedule.over(peak=peak, **run)
    updates = RunOptions(**run).updates
    stride = 1 if curve.axis == "updates" else run[f"{curve.axis}_per_step"]
    return Job(schedule, run, float(peak), stride, updates, corpus, width, folder)


app = typer.Typer(add_completion=False, rich_markup_mode=None)


@app.command(help=__doc__.splitlines()[0])
@takes_run
def main(
    run: RunOptions,
    words: Words = SCHEDULE,
    out: Annotated[Path, typer.Option(help="The folder for what it writes.")] = Path("runs/train"),
    width: Annotated[int, typer.Option(min=1, help="The width of each of 4 heads.")] = 16,
    stop_at: Annotated[int, typer.Option(min=0, max=100, help="Where to stop, in %.")] = 50,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint.")] = False,
) -> None:
    torch.set_num_threads(1)  # more gain little on a model this small, and stall on a busy machine
    job = plan(words, run, 4 * width, out)
    out.mkdir(parents=True, exist_ok=True)
    (out / "schedule.json").write_text(json.dumps(job.schedule.to_dict()))
    stop = job.updates if resume else job.updates * stop_at // 100
    start = train(job, stop, resume)
    if stop < job.updates:
        say(f"Stopped at update {stop} of {job.updates}.")
        raise typer.Exit(subprocess.call([sys.executable, *sys.argv, "--resume"]))
    if not (report(job, start) and check_log(job) and stop_a_faulty_script()):
        raise typer.Exit(1)


if __name__ == "__main__":
    execute(app)
