"""Logs whose steps count batches, from loops that start to accumulate anew in each epoch."""

import math

import pytest

import lrkit
from lrkit.logs import check

STEPS, EVERY = 2000, 4
# Whether an update follows batch `index` of an epoch of `size` batches.
LOOPS = {
    "the rest is dropped": lambda index, size: (index + 1) % EVERY == 0,
    "the rest makes an update": lambda index, size: (index + 1) % EVERY == 0 or index + 1 == size,
    "the first batch is extra": lambda index, size: index > 0 and index % EVERY == 0,
}


def write_log(path, loop, size, peak):
    rows, updates = ["step,epoch,lr"], 0
    for step in range(3 * STEPS):
        epoch, index = divmod(step, size)
        if step % 50 == 49:
            rows.append(f"{step},{epoch},{peak * (1 + math.cos(math.pi * updates / STEPS)) / 2}")
        if LOOPS[loop](index, size):
            updates += 1
    path.write_text("\n".join(rows))
    return path


@pytest.mark.parametrize("size", [22, 64])
@pytest.mark.parametrize("loop", LOOPS)
def test_an_epoch_that_is_no_whole_number_of_updates(tmp_path, loop, size):
    meant = lrkit.cosine(peak=0.01)
    log = write_log(tmp_path / "log.csv", loop, size, peak=0.01)
    assert not check(log, meant, STEPS, batches_per_update=EVERY).findings
    log = write_log(tmp_path / "log.csv", loop, size, peak=0.02)
    report = check(log, meant, STEPS, batches_per_update=EVERY)
    assert [(each.code, each.detail["factor"]) for each in report.findings] == [("wrong-peak", 2)]


def test_a_finding_is_placed_on_the_axis_of_the_log():
    def rate(update):
        return 0.01 * (1 - update % 1200 / STEPS)

    rows = [{"step": step, "lr": rate(step // EVERY)} for step in range(0, EVERY * STEPS, 40)]
    report = check(rows, lrkit.linear(peak=0.01), STEPS, batches_per_update=EVERY)
    (finding,) = report.findings
    assert finding.detail["at_step"] == pytest.approx(1200, abs=1)
    assert report.position_of(finding.detail["at_step"]) == pytest.approx(EVERY * 1200, abs=EVERY)
