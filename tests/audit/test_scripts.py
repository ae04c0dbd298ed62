"""The verdict of `lrkit run` on each script in `scripts.py`."""

import math
import sys

import pytest
from audit import scripts
from pytest import approx

from lrkit.audit import command, verdict


def evidence_of(names, dry):
    outcome = command.run([sys.executable, scripts.__file__, *names], None, None, dry)
    assert outcome.status == 0
    by_updates = sorted(outcome.optimizers, key=lambda each: each.updates)
    return {each.name: each for each in by_updates}  # of a script's optimizers, the main one


@pytest.fixture(scope="module")
def real_runs():
    return evidence_of(scripts.SCRIPTS, dry=False)


def codes(judged):
    return [finding.code for finding in judged.report.findings if finding.code != "lagging"]


@pytest.mark.parametrize("name", scripts.SCRIPTS)
def test_the_verdict_on_a_run(real_runs, name):
    _, finding, steps = scripts.SCRIPTS[name]
    judged = verdict.of_run(real_runs[name], None, steps, is_complete=finding != "crashes")
    assert codes(judged)[:1] == ([finding] if finding else []), judged.report


def test_with_no_length_a_long_decay_is_only_a_note(real_runs):
    judged = verdict.of_run(real_runs["length_not_divided_by_the_accumulation"], None, None, True)
    assert not codes(judged) and "ends after 400 steps" in judged.report.notes[0]


def test_the_numbers_of_the_findings(real_runs):
    def detail(name):
        steps = scripts.SCRIPTS[name][2]
        return verdict.of_run(real_runs[name], None, steps, True).report.findings[0].detail

    assert detail("stepped_per_micro_batch") == {"factor": 4}
    assert detail("stepped_per_epoch") == {"steps_per_epoch": 20}
    assert detail("lightning_sized_in_batches") == {"factor": 4}
    assert detail("overwritten") == {"value": 0.002}


def test_a_resumed_run_is_logged_where_it_goes_on(real_runs):
    position, (rate,) = real_runs["resumed"].rows[0]
    assert (position, rate) == (120, approx(0.01 * (1 + math.cos(math.pi * 100 / 180)) / 2))


# A dry run cannot see what the loop will do, apart from where its source steps the scheduler.
DRY = {
    "warmup_and_cosine": (200, None),
    "stairs_per_epoch": (200, None),
    "cosine_per_epoch": (200, None),
    "stepped_under_a_condition": (200, None),
    "nested": (None, None),
    "hand_written": (200, None),
    "lrkits_own": (200, None),
    "lightning_per_epoch": (None, None),
    "transformers_own": (None, None),
    "optimizer_built_again": (None, "stuck"),
    "stepped_per_epoch": (200, "per-epoch"),
    "lightnings_default_interval": (None, "per-epoch"),
    "length_not_divided_by_the_accumulation": (100, "too-slow"),
    "transformers_given_a_longer_schedule": (None, "too-slow"),
    "cosine_past_its_end": (200, "rebound"),
    "linear_past_its_end": (200, "negative"),
    "one_cycle_past_its_end": (120, "crashes"),
}


@pytest.fixture(scope="module")
def dry_runs():
    return evidence_of(DRY, dry=True)


@pytest.mark.parametrize("name", DRY)
def test_the_verdict_on_a_dry_run(dry_runs, name):
    steps, finding = DRY[name]
    judged = verdict.of_dry_run(dry_runs[name], None, steps)
    assert codes(judged)[:1] == ([finding] if finding else []), judged.report


@pytest.mark.parametrize("name", ["nested", "lightning_per_epoch", "transformers_own"])
def test_a_dry_run_foresees_the_rates_of_the_real_one(real_runs, dry_runs, name):
    foreseen = verdict.of_dry_run(dry_runs[name], None, None).log
    assert foreseen.rates == approx([rate for _, (rate,) in real_runs[name].rows])
