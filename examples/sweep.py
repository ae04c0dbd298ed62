"""Sweep the peak with short runs, compare them, and train the long run that was advised.

    python examples/sweep.py
    python examples/sweep.py --short 200 --long 1600 --out my-sweep

Each run writes a CSV log. `lrkit compare` reads those, as it would any trainer's.
"""

import csv
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import torch
import typer
from tiny_lm import Corpus, TinyLM, validation_loss

import lrkit

PEAKS = (0.003, 0.01, 0.03, 0.1)
BATCH, CONTEXT, WIDTH = 16, 16, 32
EVALUATIONS = 10  # in each run


def train(peak: float, steps: int, corpus: Corpus, log: Path) -> float:
    """Train one run, write its log, and return its final validation loss."""
    model = TinyLM(CONTEXT, WIDTH, layers=1, heads=2)
    optimizer = torch.optim.AdamW(model.parameters(), lr=peak, betas=(0.9, 0.95), fused=True)
    scheduler = lrkit.Scheduler(optimizer, lrkit.linear(warmup="10%"), steps=steps)
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w", newline="") as file:
        rows = csv.DictWriter(file, ["step", "lr", "loss", "val_loss"])
        rows.writeheader()
        for step in range(steps):
            loss = model.loss(corpus.batch(step, BATCH))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            row = {"step": step, "lr": optimizer.param_groups[0]["lr"], "loss": loss.item()}
            scheduler.step()
            if (steps - 1 - step) % max(steps // EVALUATIONS, 1) == 0:
                row["val_loss"] = validation_loss(model, corpus, windows=1024)
            rows.writerow(row)
    print(f"{steps:6} steps at a peak of {peak:<8.2g} reach {row['val_loss']:.3f}", flush=True)
    return row["val_loss"]


def compare(*words: object, capture: bool = False) -> str:
    """Run `lrkit compare`."""
    command = ["lrkit", "compare", *map(str, words)]
    if not capture:
        print(f"\n$ {shlex.join(command)}", flush=True)
    output = subprocess.PIPE if capture else None
    return subprocess.run(
        [sys.executable, "-m", *command], stdout=output, text=True, check=True
    ).stdout


def main(
    short: Annotated[
        int, typer.Option(help="The sweep trains this long, and twice as long.")
    ] = 400,
    long: Annotated[int, typer.Option(help="The length of the run to choose a peak for.")] = 2400,
    out: Annotated[Path, typer.Option(help="The folder for the logs.")] = Path("runs/sweep"),
) -> None:
    torch.set_num_threads(1)
    sweep = out / f"short-{short}"  # so that runs of other lengths, from earlier, stay apart
    corpus = Corpus(CONTEXT)
    for steps in short, 2 * short:
        for peak in PEAKS:
            train(peak, steps, corpus, sweep / f"peak{peak}-steps{steps}" / "log.csv")

    compare(sweep, "--steps", long, "--plot", out / "sweep.png")
    choice = json.loads(compare(sweep, "--steps", long, "--json", capture=True))["choice"]

    print("\nThe run that was advised:")
    loss = train(choice["peak"], long, corpus, out / "long" / "log.csv")
    if choice["loss"] is not None:
        place = "inside" if abs(loss - choice["loss"]) <= choice["error"] else "outside"
        print(f"That is {place} the forecast of {choice['loss']:.3f} ±{choice['error']:.3f}.")


if __name__ == "__main__":
    typer.run(main)
