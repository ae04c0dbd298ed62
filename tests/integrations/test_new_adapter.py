"""What it takes to add a trainer: one method, and a call before each update."""

from fractions import Fraction

import torch
from integrations.toy import PEAK, spread
from pytest import approx

import lrkit
from lrkit.integrations.adapter import Adapter, TrainerScheduler
from lrkit.integrations.length import Progress


class Loop(Adapter):
    """A trainer of 4 epochs, which is its own adapter."""

    name = "Loop"

    def __init__(self, batches):
        self.batches, self.epoch, self.batch = batches, 0, 0

    def progress(self):
        return Progress(
            max_epochs=Fraction(4),
            epoch=self.epoch,
            in_epoch=Fraction(self.batch, self.batches),
            epoch_size=Fraction(self.batches),
        )

    def fit(self, epochs, state=None):
        optimizer, used = torch.optim.SGD([torch.zeros(1)], lr=PEAK), []
        scheduler = TrainerScheduler(optimizer, lrkit.linear(), {}, self)
        if state:
            scheduler.load_state_dict(state)
        for self.epoch in epochs:
            for self.batch in range(self.batches):  # noqa: B020
                scheduler.sync()
                used += scheduler.get_last_lr()
                optimizer.step()
                scheduler.step()
        return used, scheduler.state_dict()


def test_it_gets_the_length_and_resumes_with_another_batch():
    first, state = Loop(10).fit(range(2))
    second, _ = Loop(5).fit(range(2, 4), state)
    assert first + second == approx(spread(40, (20, 30)))
