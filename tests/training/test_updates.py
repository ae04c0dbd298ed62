"""Which calls of optimizer.step() are real updates."""

import pytest
import torch
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

from lrkit.training.updates import Seen, UpdateDetector, updates_in_state


def adam(**options):
    model = torch.nn.Linear(2, 1)
    return model, torch.optim.Adam(model.parameters(), lr=torch.tensor(0.1), **options)


def test_a_compiled_step_is_an_update_though_it_runs_no_hooks():
    model, optimizer = adam()
    detector = UpdateDetector(optimizer)
    assert detector.take() is Seen.UNKNOWN
    model(torch.ones(2)).backward()
    for step in optimizer.step, torch.compile(lambda: optimizer.step(), backend="eager"):
        step()
        # As it compiles, torch 2.3 marks the groups as capturable.
        idle = Seen.UNKNOWN if optimizer.param_groups[0]["capturable"] else Seen.NOTHING
        assert [detector.take(), detector.take()] == [Seen.UPDATE, idle]
    assert updates_in_state(optimizer) == 2


def test_a_checkpointers_step_is_no_update():
    model, optimizer = adam()
    detector = UpdateDetector(optimizer)
    get_optimizer_state_dict(model, optimizer)
    assert optimizer.state
    assert detector.take() is Seen.UNKNOWN


@pytest.mark.skipif(torch.__version__ < "2.4", reason="fused optimizers need torch 2.4 on a CPU")
def test_a_fused_step_that_a_scaler_skips_is_no_update():
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    detector, scaler = UpdateDetector(optimizer), torch.amp.GradScaler("cpu")
    for factor, expected in (torch.nan, Seen.SKIP), (1, Seen.UPDATE):
        optimizer.zero_grad()
        scaler.scale(model(torch.ones(2)) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        assert detector.take() is expected
