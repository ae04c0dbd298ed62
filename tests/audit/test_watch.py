"""`watch` on real optimizers."""

import json
import math
import warnings
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import lrkit
from lrkit.audit import watch
from lrkit.audit.probe.sample import FIRST_ROWS, LATER_ROWS, Sample
from lrkit.logs import check

MEANT = lrkit.cosine(peak=0.1, warmup=100)


def sgd(*rates):
    return torch.optim.SGD([{"params": [torch.zeros(1)], "lr": rate} for rate in rates])


def cosine(t):
    return 0.1 * (t / 100 if t < 100 else (1 + math.cos(math.pi * (t - 100) / 900)) / 2)


def by_hand(optimizer, rate, updates):
    for t in updates:
        optimizer.param_groups[0]["lr"] = rate(t)
        optimizer.step()


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("expect", [None, MEANT, lrkit.cosine(warmup=100), "cosine warmup=10%"])
def test_a_healthy_run_is_silent_and_its_record_has_every_group(tmp_path, expect):
    optimizer, record = sgd(0.1, 0.001), tmp_path / "rates.jsonl"
    with watch(optimizer, record=record, expect=expect, steps=1000) as watching:
        by_hand(optimizer, cosine, range(1000))
    optimizer.step()  # no longer watched
    assert watching.report.ok and check(record, MEANT, 1000).ok
    assert rows(record) == [{"step": t, "lr": cosine(t), "lr/1": 0.001} for t in range(1000)]


def test_the_record_of_a_long_fast_run_has_every_update(tmp_path):
    optimizer, record = sgd(0.1), tmp_path / "rates.jsonl"
    with watch(optimizer, record=record):
        by_hand(optimizer, lambda t: 1 / (1 + t), range(3000))
    assert rows(record) == [{"step": t, "lr": 1 / (1 + t)} for t in range(3000)]


@pytest.mark.parametrize(
    ("rate", "expect", "code", "latest"),
    [
        (lambda t: cosine(min(4 * t, 1000)), MEANT, "too-fast", 32),
        (lambda t: 0.1, MEANT, "stuck", 32),
        (lambda t: cosine(t if t < 500 else t - 500), MEANT, "restarted", 532),
        (lambda t: 0.0, None, "stuck", 64),
        (lambda t: 0.1 - t / 5000, None, "negative", 532),
        (lambda t: 0.1 if t < 500 else math.nan, None, "not-finite", 532),
    ],
)
def test_a_fault_is_one_early_warning(rate, expect, code, latest):
    optimizer = sgd(0.1)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with watch(optimizer, expect=expect, steps=1000) as watching:
            by_hand(optimizer, rate, range(latest))
            assert len(said) == 1
            by_hand(optimizer, rate, range(latest, 1000))
    assert len(said) == 1 and watching.report.findings[0].code == code


@pytest.mark.skipif(torch.__version__ < "2.4", reason="fused optimizers need torch 2.4 on a CPU")
def test_updates_that_a_scaler_skips_are_not_recorded(tmp_path):
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.AdamW([weight], lr=torch.tensor(0.5), fused=True)
    scaler = torch.amp.GradScaler("cpu")
    with watch(optimizer, record=tmp_path / "rates.jsonl"):
        for t in range(4):
            optimizer.zero_grad()
            optimizer.param_groups[0]["lr"].fill_(2.0**-t)
            scaler.scale(weight * (math.inf if t == 1 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
    assert [row["lr"] for row in rows(tmp_path / "rates.jsonl")] == [1, 0.25, 0.125]


def test_a_resumed_run_goes_on_in_the_same_record(tmp_path):
    weight, record, state = torch.ones(1), tmp_path / "rates.jsonl", None
    weight.grad = torch.ones(1)
    for updates in range(300), range(300, 1000):
        optimizer = torch.optim.Adam([weight])
        with watch(optimizer, record=record, expect=MEANT, steps=1000):
            if state:
                optimizer.load_state_dict(state)
            by_hand(optimizer, cosine, updates)
        state = optimizer.state_dict()
    assert [row["step"] for row in rows(record)] == list(range(1000))


def test_a_new_run_moves_the_old_rates_aside(tmp_path):
    record = tmp_path / "rates.jsonl"
    for rate in 0.1, 0.2, 0.3:
        with watch(optimizer := sgd(rate), record=record):
            optimizer.step()
    kept = {path.name: rows(path)[0]["lr"] for path in tmp_path.iterdir()}
    assert kept == {"rates.jsonl.1.old": 0.1, "rates.jsonl.2.old": 0.2, "rates.jsonl": 0.3}


def test_a_resumed_run_starts_a_new_line_after_one_that_was_cut_short(tmp_path):
    record = tmp_path / "rates.jsonl"
    record.write_text('{"step": 0, "lr": 0.1}\n{"step": 1, "l')
    with watch(optimizer := sgd(0.1), record=record, start=1):
        optimizer.step()
    assert record.read_text().splitlines()[2] == '{"step": 1, "lr": 0.1}'


def test_a_second_writer_is_refused_until_the_first_has_ended(tmp_path):
    record = tmp_path / "rates.jsonl"
    with watch(sgd(0.1), record=record), pytest.raises(lrkit.ScheduleError, match="another run"):
        watch(sgd(0.2), record=record)
    with watch(sgd(0.2), record=record) as watching:
        assert watching.report.verdict == "not checked"


def test_a_step_for_each_group_is_one_update(tmp_path):  # DeepSpeed's ZeRO
    optimizer, record = sgd(0.1, 0.2), tmp_path / "rates.jsonl"
    groups = optimizer.param_groups
    with watch(optimizer, record=record):
        for _ in range(3):
            for group in groups:
                optimizer.param_groups = [group]
                optimizer.step()
                optimizer.param_groups = groups
    assert rows(record) == [{"step": t, "lr": 0.1, "lr/1": 0.2} for t in range(3)]


def test_the_peak_is_the_rate_that_the_scheduler_found():
    optimizer = sgd(0.1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, cosine)  # a rate, and not a factor
    with (
        pytest.warns(lrkit.ScheduleWarning),
        watch(optimizer, expect=lrkit.cosine(warmup=100), steps=1000) as watching,
    ):
        for _ in range(1000):
            optimizer.step()
            scheduler.step()
    assert watching.report.findings[0].detail["factor"] == approx(0.1)


@settings(max_examples=20)
@given(st.integers(0, 50_000), st.integers(1, 700))
def test_the_sample_stays_small_and_keeps_both_ends(updates, at_once):
    sample = Sample()
    for first in range(0, updates, at_once):
        sample.extend([(t, []) for t in range(first, min(first + at_once, updates))])
    kept = [t for t, _ in sample.rows()]
    assert kept == sorted(set(kept)) and len(kept) <= FIRST_ROWS + LATER_ROWS
    assert kept[:FIRST_ROWS] == list(range(min(updates, FIRST_ROWS)))
    assert sum(t % 4 == 0 for t in kept) >= len(kept) // 4 - 1
    assert len({b - a for a, b in pairwise(kept[FIRST_ROWS:-1])}) <= 1
    assert kept[-1:] == list(range(updates))[-1:]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"expect": MEANT}, "steps="),
        ({"steps": -1}, "steps"),
        ({"expect": 3}, "not a schedule"),
        ({"record": "."}, "folder"),
        ({"record": __file__}, "not a rate log"),
        ({"record": 3}, "no path"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(lrkit.ScheduleError, match=message):
        watch(sgd(0.1), **arguments)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_no_update_waits_for_the_gpu(tmp_path):
    weight = torch.ones(8, device="cuda")
    weight.grad = torch.ones_like(weight)
    rate = torch.tensor(1.0, device="cuda")
    optimizer = torch.optim.AdamW([weight], lr=rate, fused=True, capturable=True)
    optimizer.step()
    with watch(optimizer, record=tmp_path / "rates.jsonl", start=0):
        torch.cuda._sleep(4 * 10**9)  # clock cycles: two seconds or more
        asleep = torch.cuda.Event()
        asleep.record()
        for t in range(40):
            rate.fill_(40 - t)
            optimizer.step()
        assert not asleep.query()
    assert [row["lr"] for row in rows(tmp_path / "rates.jsonl")] == list(range(40, 0, -1))
