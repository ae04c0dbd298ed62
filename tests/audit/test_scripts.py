"""The verdicts of `lrkit run` on each of `scripts.py`: early, at the end, and in a dry run."""

import sys
from collections import defaultdict

import pytest
from audit import scripts
from pytest import approx

import lrkit
from lrkit.audit import command
from lrkit.audit.observing import watched_runs
from lrkit.logs import read

# By name: the verdict of a dry run, or its first finding. It sees only the source and the trainer.
DRY = {
    "warmup_and_cosine": "no fault seen",
    "stairs_per_epoch": "no fault seen",
    "cosine_per_epoch": "no fault seen",
    "nested": "no fault seen",
    "lrkits_own": "no fault seen",
    "sized_in_micro_batches": "no fault seen",
    "accelerate_with_accumulation": "no fault seen",
    "lightning_per_epoch": "no fault seen",
    "transformers_own": "no fault seen",
    "stepped_under_a_condition": "not checked",
    "hand_written": "not checked",
    "plateau": "not checked",
    "never_stepped": "not checked",
    "overwritten": "not checked",
    "optimizer_built_again": "stuck",
    "stepped_per_micro_batch": "too-fast",
    "stepped_per_epoch": "per-epoch",
    "lightnings_default_interval": "per-epoch",
    "length_not_divided_by_the_accumulation": "too-slow",
    "cosine_past_its_end": "rebound",
}
# The faults that are certain by update 100.
EARLY = [
    "stepped_per_micro_batch",
    "stepped_per_epoch",
    "warmup_never_stepped",
    "optimizer_built_again",
    "plain_loops_that_use_a_quarter_of_the_decay",
    "a_lambda_that_returns_rates",
    "weights_that_become_nan",
    "built_in_every_epoch",
    "cosine_past_its_end",
    "one_cycle_past_its_end",
]
# The healthy runs whose first 100 updates could be mistaken for a fault.
MISLEADING = [
    "cosine_per_epoch_stopped_early",
    "sized_in_micro_batches",
    "warm_restarts_by_fractional_epochs",
    "warmup_then_a_second_scheduler",
    "a_scaler_skips_the_first_updates",
    "resumed_at_an_epoch",
    "held_after_its_decay",
    "held_by_a_callback",
    "in_two_stages",
    "a_scheduler_for_each_stage",
    "three_folds",
    "epochs_that_get_shorter",
    "cycles_over_a_loader_with_no_length",
    "ends_by_an_error_that_it_catches",
    "lightning_with_a_cap_and_early_stopping",
]


def main_run(name, optimizers, expect=None):
    own = [each for each in optimizers if each.name == name]
    return watched_runs(own, expect, scripts.SCRIPTS[name.partition(" ")[0]][2])[0]


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    """All optimizers at the end; and by name, each script's at every checkpoint before it."""
    midway = defaultdict(dict)

    def keep(optimizers):
        for each in optimizers:
            if each.rank == 0:
                midway[each.name].setdefault(each.updates, optimizers)
        return False

    words = [*scripts.SCRIPTS, *(f"{name} dry" for name in DRY)]
    line = [sys.executable, scripts.__file__, *words]
    outcome = command.run(
        line,
        record=tmp_path_factory.mktemp("rates") / "rates.jsonl",
        fail_fast=True,
        is_doomed=keep,
    )
    assert (outcome.status, outcome.has_given_up) == (0, False)
    return outcome.optimizers, midway


def final(evidence, name):
    return main_run(name, evidence[0]).final(has_ended=scripts.SCRIPTS[name][1] != "crashes")


def early_faults(evidence, name, *checkpoints):
    runs = [main_run(name, evidence[1][name][at]) for at in checkpoints if at in evidence[1][name]]
    assert runs
    return [each.code for run in runs if (found := run.early()) for each in found.certain]


def codes(found):
    return [finding.code for finding in found.report.findings if finding.code != "lagging"]


@pytest.mark.parametrize("name", scripts.SCRIPTS)
def test_the_verdict_on_a_run(evidence, name):
    finding, found = scripts.SCRIPTS[name][1], final(evidence, name)
    assert codes(found)[:1] == ([finding] if finding else []), found.report


@pytest.mark.parametrize("name", MISLEADING)
def test_a_healthy_run_is_never_stopped(evidence, name):
    faults = early_faults(evidence, name, 8, 96)
    assert faults == []


@pytest.mark.parametrize("name", EARLY)
def test_a_fault_is_certain_within_100_updates(evidence, name):
    faults = early_faults(evidence, name, 96)
    assert scripts.SCRIPTS[name][1] in faults


@pytest.mark.parametrize(
    ("name", "start", "planned"),
    [
        ("cosine_per_epoch", 0, 200),
        ("accumulation_with_a_short_last_update", 0, 110),
        ("accelerate_with_accumulation", 0, 50),
        ("plain_loops_that_use_a_quarter_of_the_decay", 0, 150),
        ("a_scaler_skips_the_first_updates", 0, 200),
        ("stepped_per_micro_batch", 0, 100),
        ("resumed", 120, 200),
        ("resumed_at_an_epoch", 240, 400),
        ("resumed_from_a_distributed_checkpoint", 100, 200),
        ("cosine_per_epoch_stopped_early", 0, None),
        ("in_two_stages", 0, None),
        ("lightning_per_epoch", 0, 96),
    ],
)
def test_where_a_run_starts_and_how_long_it_is(evidence, name, start, planned):
    optimizer = main_run(name, evidence[0]).optimizer
    assert (optimizer.start, optimizer.rows[0][0], optimizer.planned) == (start, start, planned)


def test_a_new_scheduler_is_not_other_code_that_overwrites_the_rate(evidence):
    assert main_run("a_scheduler_for_each_stage", evidence[0]).optimizer.overwrites is None


def test_only_rank_0_writes_a_rate_log(evidence):
    run = main_run("ranks_that_agree", evidence[0])
    assert len(read(run.optimizer.record).rates) == 50
    assert [(each.rank, each.updates, each.record) for each in run.others] == [(1, 50, None)]


def test_the_numbers_of_the_findings(evidence):
    def detail(name):
        return final(evidence, name).report.findings[0].detail

    assert detail("stepped_per_micro_batch")["factor"] == 4
    assert detail("stepped_per_epoch")["steps_per_epoch"] == 20
    assert detail("lightning_sized_in_batches")["factor"] == 4


@pytest.mark.parametrize("name", DRY)
def test_the_verdict_on_a_dry_run(evidence, name):
    found = main_run(f"{name} dry", evidence[0]).dry()
    assert DRY[name] == (codes(found)[0] if found.certain else found.report.verdict), found.report


@pytest.mark.parametrize("name", ["nested", "lightning_per_epoch"])
def test_a_dry_run_foresees_the_rates_of_the_real_one(evidence, name):
    foreseen = main_run(f"{name} dry", evidence[0]).dry().report.log
    assert foreseen.rates == approx(final(evidence, name).report.log.rates)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("warmup_and_cosine", "as meant"),
        ("stairs_per_epoch", "fault"),
        ("never_stepped", "not checked"),
    ],
)
def test_a_dry_run_vouches_for_a_schedule_only_if_it_saw_it(evidence, name, verdict):
    run = main_run(f"{name} dry", evidence[0], lrkit.cosine(peak=0.01, warmup=20))
    assert run.dry().report.verdict == verdict
