"""What the conformance runs must give."""

import math

import pytest
from integrations.conformance import SCHEDULE, SKIPPED, STARTS
from support.toy import PEAK
from support.with_transformers import IS_OLDEST

CURVE = SCHEDULE.over(epochs=3, steps_per_epoch=4, peak=PEAK).values().tolist()
BY_HAND = [0.01 + 0.09 * t / 4 for t in range(4)] + [
    0.01 + 0.09 * (1 + math.cos(math.pi * t / 8)) / 2 for t in range(8)
]


def check(conditions, outcomes):
    """Compare the rates under each of the `conditions` with the curve."""
    for (accumulation, scaler), used in zip(conditions, outcomes, strict=True):
        if IS_OLDEST and used is None:
            continue
        skipped = SKIPPED if scaler != "none" else ()
        for start, done in STARTS.items():
            case = (start, accumulation, scaler)
            # A skipped update takes no value of the curve.
            part = slice(done - sum(update < done for update in skipped), 12 - len(skipped))
            assert used[start] == pytest.approx(CURVE[part], rel=1e-15, abs=0), case
            assert used[start] == pytest.approx(BY_HAND[part], rel=1e-12, abs=0), case
            assert used[start] == used["unbroken"][part], case
