"""What it takes to add a trainer: one method, and a call on either side of each update."""

import json
from fractions import Fraction
from pathlib import Path

import pytest
import torch
from pytest import approx
from support.toy import PEAK, line, spread

import lrkit
from lrkit.integrations.adapter import Adapter, TrainerScheduler
from lrkit.integrations.length import Progress

# `Loop().fit(range(2))`, and then `Loop(batches=5).fit([2])` from its state.
SAMPLE = Path(__file__).parent / "samples" / "adapter-state-version-2.json"
LINEAR = lrkit.linear()


class Loop(Adapter):
    """A trainer of 4 epochs, which is its own adapter. It knows where it is only in `fit`."""

    name = "Loop"

    def __init__(self, batches=10, accumulation=1, max_epochs=4):
        self.batches, self.accumulation, self.max_epochs = batches, accumulation, max_epochs

    def progress(self):
        return Progress(
            max_epochs=self.max_epochs and Fraction(self.max_epochs),
            epoch=self.epoch,
            in_epoch=Fraction(self.batch, self.batches),
            epoch_size=Fraction(self.batches, self.accumulation),
        )

    def fit(self, epochs, state=None, skipped=(), saves_early=False, schedule=LINEAR):
        optimizer, used = torch.optim.SGD([torch.zeros(1)], lr=PEAK), []
        scheduler = TrainerScheduler(optimizer, schedule, {}, self)
        if state:
            scheduler.load_state_dict(state)
        for self.epoch in epochs:
            for batch in range(self.batches):
                self.batch = batch
                if (self.batch + 1) % self.accumulation == 0:
                    scheduler.sync()
                    if (self.epoch, self.batch) not in skipped:
                        used += scheduler.get_last_lr()
                        optimizer.step()
                early = scheduler.state_dict() if saves_early else None
                scheduler.step()
        return used, early or scheduler.state_dict()


@pytest.mark.parametrize("saves_early", [False, True])
def test_it_gets_the_length_and_resumes_with_another_batch(saves_early):
    first, state = Loop().fit(range(2), saves_early=saves_early)
    second, _ = Loop(batches=5).fit(range(2, 4), state)
    assert first + second == approx(spread(40, (20, 30)))


def test_only_real_updates_move_it():
    used, _ = Loop(accumulation=2).fit(range(4), skipped=[(0, 1), (0, 3), (2, 5)])
    assert used == approx(line(20)[:17])


def test_a_loop_with_no_limit_lends_the_curve_no_length():
    with pytest.raises(lrkit.ScheduleError, match="steps="):
        Loop(max_epochs=None).fit(range(1))


def test_a_run_with_no_length_resumes_with_a_limit_and_a_decay():
    _, state = Loop(max_epochs=None).fit(range(2), schedule=lrkit.constant())
    assert Loop().fit(range(2, 4), state, schedule=lrkit.wsd(decay=20))[0] == approx(line(20))


def test_a_state_of_version_2_resumes():
    used, _ = Loop(batches=5).fit([3], json.loads(SAMPLE.read_text()))
    assert used == approx(spread(40, (20, 30))[25:])
