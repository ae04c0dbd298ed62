"""Train a small transformer for 30 seconds, and end on the schedule's floor at any speed.

python examples/deadline.py
python examples/deadline.py "2 min"
"""

import sys
import time

import torch
from tiny_lm import Corpus, TinyLM, validation_loss

import lrkit

PEAK, BATCH, CONTEXT, WIDTH = 0.005, 16, 32, 64
REPORT_EVERY = 100  # updates


def train(duration: str) -> None:
    corpus, model = Corpus(CONTEXT), TinyLM(CONTEXT, WIDTH)
    optimizer = torch.optim.AdamW(model.parameters(), lr=PEAK)
    # The warmup is 20 updates. The decay takes the last 30% of the time.
    schedule = lrkit.wsd(warmup=20, decay="30%", end="10%")
    scheduler = lrkit.Scheduler(optimizer, schedule, duration=duration)

    start, update = time.monotonic(), 0
    while not scheduler.finished:
        loss = model.loss(corpus.batch(update, BATCH))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        update += 1
        if update % REPORT_EVERY == 0:
            (rate,) = scheduler.get_last_lr()
            print(f"{scheduler.position:5.1f} s  update {update}  lr {rate:.2e}  loss {loss:.3f}")

    seconds, (rate,) = time.monotonic() - start, scheduler.get_last_lr()
    print(f"Made {update} updates in {seconds:.1f} s, and ended at lr {rate:g}.")
    print(f"Held-out loss: {validation_loss(model, corpus):.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)  # more gain little on a model this small, and stall on a busy machine
    try:
        train(" ".join(sys.argv[1:]) or "30 s")
    except lrkit.ScheduleError as error:
        sys.exit(f"error: {error}")
