"""What the conformance runs must give, and their table in the docs."""

import itertools
import math
from pathlib import Path

import pytest
from integrations.conformance import ACCUMULATIONS, SCALERS, SCHEDULE, SKIPPED, STARTS
from integrations.toy import PEAK
from integrations.with_transformers import IS_OLDEST

CONDITIONS = list(itertools.product(ACCUMULATIONS, SCALERS))
CURVE = SCHEDULE.over(epochs=3, steps_per_epoch=4, peak=PEAK).values().tolist()
BY_HAND = [0.01 + 0.09 * t / 4 for t in range(4)] + [
    0.01 + 0.09 * (1 + math.cos(math.pi * t / 8)) / 2 for t in range(8)
]
PAGE = Path(__file__).parents[2] / "docs" / "trainers.md"


def check(trainer, processes, outcomes):
    """Compare the rates for each of `CONDITIONS` with the curve, and the tally with the docs."""
    passed = []
    for (accumulation, scaler), used in zip(CONDITIONS, outcomes, strict=True):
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
            passed.append(case)
    columns = [*STARTS, "even", "ragged", "scaler", "fused"]
    cells = " | ".join(f"{sum(column in case for case in passed)} ✓" for column in columns)
    row = f"| {trainer} | {processes} | {len(passed)} ✓ | {cells} |"
    assert IS_OLDEST or row in PAGE.read_text(encoding="utf-8").splitlines()
