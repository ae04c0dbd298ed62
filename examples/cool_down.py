"""Train a small transformer at a constant rate, until it is cooled down from another terminal.

    python examples/cool_down.py
    lrkit steer runs/cool_down/control --cool-down 300

Ctrl-C saves a checkpoint. Started again, the script goes on from it, in a cool-down too.
"""

import signal
import sys
import threading
from pathlib import Path

import torch
from tiny_lm import Corpus, TinyLM, validation_loss

import lrkit

PEAK, BATCH, CONTEXT, WIDTH = 0.005, 16, 32, 64
REPORT_EVERY = 100  # updates


def train(folder: Path, interrupted: threading.Event) -> None:
    corpus, model = Corpus(CONTEXT), TinyLM(CONTEXT, WIDTH)
    optimizer = torch.optim.AdamW(model.parameters(), lr=PEAK)
    scheduler = lrkit.Scheduler(optimizer, lrkit.constant(warmup=20), control=folder / "control")

    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    checkpoint = folder / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)
    print(f"Training from update {scheduler.position}. To finish, run in another terminal:")
    print(f"    lrkit steer {folder / 'control'} --cool-down 300", flush=True)

    while not scheduler.finished and not interrupted.is_set():
        loss = model.loss(corpus.batch(scheduler.position, BATCH))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        if scheduler.position % REPORT_EVERY == 0:
            (rate,) = scheduler.get_last_lr()
            print(f"update {scheduler.position}  lr {rate:.2e}  loss {loss:.3f}", flush=True)

    torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
    for phase in scheduler.curve.phases:
        print(f"From update {phase.start}: {phase.name}")
    ending, (rate,) = "Finished" if scheduler.finished else "Stopped", scheduler.get_last_lr()
    print(f"{ending} after {scheduler.position} updates at lr {rate:g}, and saved {checkpoint}.")
    print(f"Held-out loss: {validation_loss(model, corpus):.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)  # more gain little on a model this small, and stall on a busy machine
    stop = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: stop.set())  # finish the update, and then save
    train(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/cool_down"), stop)
