"""Rates and losses that are NaN or infinite, and NaN or 0 that only stands for something."""

import math

import numpy as np
import pytest

from lrkit.logs import check, read

NAN = math.nan


def records(rates, losses=None):
    rows = zip(rates, losses or [2.0] * len(rates), strict=True)
    return [{"step": 10 * n, "lr": lr, "loss": loss} for n, (lr, loss) in enumerate(rows, 1)]


@pytest.mark.parametrize(
    ("rates", "first"),
    [
        ([0.3, 0.2, math.inf, 0.1], 30),
        ([0.3, 0.2, 0.1, NAN, NAN], 40),
        ([0.3, 0.2, 0.1, NAN], None),  # a closing summary
        ([0.3, NAN, NAN, 0.2, NAN, NAN], None),  # logged every third row
    ],
)
def test_a_ruined_rate_is_a_fault_and_an_empty_cell_is_not(rates, first):
    assert read(records(rates)).first_not_finite == first
    assert ("not-finite" in [each.code for each in check(records(rates)).findings]) == bool(first)


def test_printed_nans_count_with_their_losses_unless_a_resume_replaces_them(tmp_path):
    def printed(*rows):
        (tmp_path / "log").write_text("".join(f"step {s} loss {x} lr {x}\n" for s, x in rows))
        return read(tmp_path / "log")

    ruined = (1, 0.4), (2, 0.3), (3, 0.2), (4, NAN)
    log = printed(*ruined)
    assert (log.first_not_finite, log.loss_steps[np.isnan(log.losses)].tolist()) == (4, [4])
    assert printed(*ruined, (3, 0.2), (4, 0.1)).first_not_finite is None


@pytest.mark.parametrize(
    ("losses", "nans"),
    [
        ([3.0, 2.8, 2.7, 2.65, *[0] * 8], 8),
        ([3.0, 0.5, 0.01, 0.001, 0.0001, 0], 0),
        ([0.5, 0.3, 0.2, 0.1, 0.1, 0], 0),  # printed with one decimal
        ([0.5, -0.1, 0.5, 0.5, 0.5, 0], 0),
    ],
)
def test_a_loss_that_jumps_to_zero_is_the_nan_of_transformers(losses, nans):
    rows = records([0.1] * len(losses), losses)
    assert np.isnan(read(rows).losses).sum() == nans
    assert ("nan-loss" in [each.code for each in check(rows).findings]) == bool(nans)
