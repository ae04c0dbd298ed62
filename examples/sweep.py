"""Sweep the peak with short runs, compare them, and train the long run that was advised.

    python examples/sweep.py
    python examples/sweep.py --short 200 --long 1600 --out my-sweep

Each run writes a CSV log. `compare` reads those, as it would any trainer's.
"""

import csv
from pathlib import Path
from typing import Annotated

import torch
import typer
from tiny_lm import Corpus, TinyLM, validation_loss

import lrkit
from lrkit.comparing import compare
from lrkit.report import save_html

PEAKS = (0.003, 0.01, 0.03, 0.1)
BATCH, CONTEXT, WIDTH = 16, 16, 32
VALIDATE_EVERY = 40  # updates, counted back from the last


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
            if (steps - 1 - step) % VALIDATE_EVERY == 0:
                row["val_loss"] = validation_loss(model, corpus, windows=1024)
            rows.writerow(row)
    print(f"{steps:6} steps at a peak of {peak:<8.2g} reach {row['val_loss']:.3f}", flush=True)
    return row["val_loss"]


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

    comparison = compare(sweep, steps=long)
    save_html(comparison, out / "sweep.html")
    print(f"\nThe ranking and the curves are in {out / 'sweep.html'}.")
    choice = comparison.choice
    if choice is None:
        raise SystemExit(" ".join(comparison.notes))

    print(f"For {long} steps, use a peak of {choice.peak:.3g}:")
    loss = train(choice.peak, long, corpus, out / "long" / "log.csv")
    if choice.loss is not None:
        place = "inside" if abs(loss - choice.loss) <= choice.error else "outside"
        print(f"That is {place} the forecast of {choice.loss:.3f} ±{choice.error:.3f}.")


if __name__ == "__main__":
    typer.run(main)
