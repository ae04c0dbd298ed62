"""`check` with no schedule finds what was meant. test_meant_trainers.py has real trainers."""

import argparse
import json
import math
import os
import pickle
from dataclasses import replace

import pytest
from support.tracker_files import wandb_row, wandb_start, write_wandb
from typer.testing import CliRunner

import lrkit
from lrkit.cli import app
from lrkit.logs import check, read
from lrkit.logs.meant import settings_of
from lrkit.stored import record

ARGUMENTS = {
    "learning_rate": 2e-4,
    "lr_scheduler_type": "cosine",
    "warmup_steps": 20,
    "warmup_ratio": 0.0,
    "max_steps": 200,
    "per_device_train_batch_size": 8,
}
COSINE = lrkit.cosine(peak=2e-4, warmup=20)


def cosine(t, peak=2e-4, steps=200):
    if t < 20:
        return peak * t / 20
    return peak * (1 + math.cos(math.pi * min((t - 20) / (steps - 20), 1))) / 2


def too_fast(t):
    return cosine(2 * t)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def rows(rate, last=200):
    return [
        {"step": step, "loss": 1 + 1 / step, "learning_rate": rate(step - 1)}
        for step in range(5, last + 1, 5)
    ]


def state(folder, rate=cosine, last=200, steps=200):
    content = {"max_steps": steps, "global_step": last, "log_history": rows(rate, last)}
    return write(folder / "trainer_state.json", json.dumps(content))


def table(path, rate=cosine, last=200):
    lines = [",".join(map(str, row.values())) for row in rows(rate, last)]
    return write(path, "\n".join(["step,loss,lr", *lines, ""]))


def console(path, head, rate=cosine):
    lines = [
        "step {step} | loss {loss:.4f} | lr {learning_rate:.4e}".format(**r) for r in rows(rate)
    ]
    return write(path, "\n".join([head, *lines, ""]))


def training_args(folder, **changes):
    arguments = argparse.Namespace(**ARGUMENTS | changes)
    return write(folder / "training_args.bin", pickle.dumps(arguments))


def yaml(path, **changes):
    return write(path, "".join(f"{key}: {value}\n" for key, value in (ARGUMENTS | changes).items()))


def stage(schedule=COSINE, **fields):
    return record.Stage(**{"schedule": schedule, "peak": None, "run": {"steps": 200}} | fields)


def run_record(*stages, **fields):
    defaults = {"trainer": "transformers", "optimizers": [stages or [stage()]]}
    return record.Record(**defaults | fields)


def recorded(folder, *stages, **fields):
    record.save(folder / "lrkit.json", run_record(*stages, **fields))


def outcome(path, **options):
    """The config that the log was judged by, and the findings; or that it was not checked."""
    report = check(path, **options)
    if report.verdict == "not checked":
        return report.verdict
    return report.meant and report.meant.source, [finding.code for finding in report.findings]


def notes(path):
    return " ".join(check(path).notes)


def why_not_checked(path):
    report = check(path)
    assert (report.verdict, report.meant, report.ok) == ("not checked", None, False)
    return report.reason


def test_the_command_says_what_was_meant(tmp_path):
    state(tmp_path / "checkpoint-200")
    training_args(tmp_path / "checkpoint-200")
    result = CliRunner().invoke(app, ["check", str(tmp_path)])
    assert result.exit_code == 0
    assert "Verdict: as meant." in result.output
    assert "checkpoint-200/training_args.bin (transformers)" in " ".join(result.output.split())
    meant = json.loads(CliRunner().invoke(app, ["check", str(tmp_path), "--json"]).output)["meant"]
    assert (lrkit.load(meant["schedule"]), meant["steps"]) == (COSINE, 200)
    assert (meant["source"], meant["tool"]) == ("checkpoint-200/training_args.bin", "transformers")


def test_the_search_can_be_turned_off_and_a_given_schedule_wins(tmp_path):
    state(tmp_path)
    training_args(tmp_path, learning_rate=1e-4)
    assert outcome(tmp_path) == ("training_args.bin", ["wrong-peak"])
    assert outcome(tmp_path, find_config=False) == (None, [])
    assert outcome(tmp_path, schedule=COSINE) == (None, [])
    result = CliRunner().invoke(app, ["check", str(tmp_path), "--no-config", "--json"])
    assert (result.exit_code, json.loads(result.output)["meant"]) == (0, None)


def test_a_given_length_wins_over_the_configs(tmp_path):
    table(tmp_path / "metrics.csv", lambda t: cosine(t, steps=400))
    yaml(tmp_path / "sft.yaml")
    report = check(tmp_path, steps=400)
    assert report.ok and report.meant.steps == 400


def test_a_length_in_epochs_is_settled_by_the_log(tmp_path):
    state(tmp_path)
    training_args(tmp_path, max_steps=-1, num_train_epochs=2, warmup_steps=0, warmup_ratio=0.1)
    report = check(tmp_path)
    assert report.ok and report.meant.steps == 200
    assert report.meant.schedule.over(200).values() == pytest.approx(list(map(cosine, range(200))))


@pytest.mark.parametrize(("last", "verdict"), [(100, "not checked"), (6000, "as meant")])
def test_an_epoch_with_too_few_digits_settles_no_length(last, verdict):
    """3 epochs of 3,456 updates. At step 100 the epoch reads 0.03, which would give 3,333."""
    history = [
        {"step": step, "epoch": round(step / 3456, 2), "lr": 2e-4 * (1 - (step - 1) / 10368)}
        for step in range(25, last + 1, 25)
    ]
    changes = {"max_steps": -1, "num_train_epochs": 3, "warmup_steps": 0}
    settings = ARGUMENTS | changes | {"lr_scheduler_type": "linear"}
    assert check(replace(read(history), settings=settings)).verdict == verdict


def test_epochs_that_do_not_keep_pace_with_the_steps_settle_no_length():
    history = [row | {"epoch": row["step"] // 50 + 1.98} for row in rows(cosine)]
    settings = ARGUMENTS | {"max_steps": -1, "num_train_epochs": 4}
    report = check(replace(read(history), settings=settings))
    assert (report.verdict, report.meant.steps) == ("as meant", 200)


@pytest.mark.parametrize(("peak", "verdict"), [(2e-4, "as meant"), (8e-4, "fault")])
def test_the_first_epoch_is_compared_whatever_its_size(peak, verdict):
    history = [row | {"epoch": 1} for row in rows(lambda t: peak * min(t / 20, 1))]
    schedule = {"type": "staircase", "peak": 2e-4, "warmup": 20, "every": "1 epoch", "factor": 0.5}
    report = check(replace(read(history), settings={"schedule": schedule}))
    assert (report.verdict, report.meant.steps) == (verdict, None)


@pytest.mark.parametrize("steps_per_update", [4, 1])
def test_a_tool_that_counts_batches_in_some_of_its_logs(steps_per_update):
    history = [
        {"step": t * steps_per_update, "lr": 2e-3 * min(t / 50, math.sqrt(50 / t))}
        for t in range(5, 400, 5)
    ]
    settings = {"max_epoch": 12, "accum_grad": 4, "optim": "adam", "optim_conf": {"lr": 2e-3}}
    settings |= {"scheduler": "warmuplr", "scheduler_conf": {"warmup_steps": 50}}
    assert check(history, settings).verdict == "as meant"


def test_the_config_tells_how_an_unknown_trainer_logs_its_rate():
    """timm logs the mean of its groups."""
    settings = {"sched": "cosine", "lr": 1e-3, "epochs": 50, "warmup_epochs": 0, "min_lr": 0}
    history = [{"epoch": e, "lr": 3e-4 * (1 + math.cos(math.pi * e / 50)) / 2} for e in range(50)]
    assert check(history, settings | {"layer_decay": 0.75}).verdict == "as meant"
    assert check(history, lrkit.cosine(peak=1e-3), 50).verdict == "fault"


@pytest.mark.parametrize(
    ("every", "peak", "verdict"),
    [
        (1, 2e-4, "as meant"),
        (1, 8e-4, "fault"),
        (5, 2e-4, "not checked"),
        (200, 2e-4, "not checked"),
    ],
)
def test_a_trackers_step_that_may_count_the_calls_that_log(every, peak, verdict):
    history = [{"_step": i, "lr": cosine(t, peak)} for i, t in enumerate(range(0, 200, every))]
    assert check(replace(read(history), settings=ARGUMENTS)).verdict == verdict
    assert check(history, COSINE, 200).verdict == verdict


def test_a_runs_settings_as_plain_data(tmp_path):
    log = state(tmp_path)
    write(log, json.dumps(json.loads(log.read_text()) | {"train_batch_size": 4}))
    assert settings_of(read(tmp_path)) == {"train_batch_size": 4}
    write(tmp_path / "args.json", '{"lr": 0.1, "batch": 16}')
    assert settings_of(read(tmp_path)) == {"lr": 0.1, "batch": 16}
    training_args(tmp_path, lrkit_attached=True)
    recorded(tmp_path)
    assert settings_of(read(tmp_path))["per_device_train_batch_size"] == 8


HEADS = {
    "namespace": f"INFO {argparse.Namespace(**ARGUMENTS)}",
    "dict": str(ARGUMENTS),
    "listing": "\n".join(f"  {key} ........ {value}" for key, value in ARGUMENTS.items()),
    "command line": "python a.py " + " ".join(f"--{k} {v}" for k, v in ARGUMENTS.items()),
}


@pytest.mark.parametrize("form", HEADS)
@pytest.mark.parametrize(("rate", "codes"), [(cosine, []), (too_fast, ["too-fast"])])
def test_in_the_logs_head(tmp_path, form, rate, codes):
    source, found = outcome(console(tmp_path / "train.log", HEADS[form], rate))
    assert source.endswith("in the log") and found == codes


def test_the_head_of_the_last_launch_counts(tmp_path):
    first = console(tmp_path / "train.log", str(ARGUMENTS)).read_text()
    console(tmp_path / "train.log", first + str(ARGUMENTS | {"learning_rate": 1e-4}))
    assert outcome(tmp_path / "train.log")[1] == ["wrong-peak"]


def test_weights_and_biases(tmp_path):
    files = tmp_path / "wandb" / "run-20240102_030405-abc" / "files"
    console(files / "output.log", "Training", too_fast)
    values = "".join(f"{key}:\n  value: {value}\n" for key, value in ARGUMENTS.items())
    write(files / "config.yaml", f"_wandb:\n  value: {{}}\n{values}")
    assert outcome(files.parent) == ("files/config.yaml", ["too-fast"])


def test_a_sweep_of_weights_and_biases_whose_rate_never_reached_the_trainer(tmp_path):
    for hour, name, peak in (3, "first", 2e-4), (4, "second", 4e-4):
        settings = ARGUMENTS | {"learning_rate": peak}
        run = tmp_path / "wandb" / f"offline-run-20240102_0{hour}0405-id{hour}"
        records = [wandb_start(name, settings), *map(wandb_row, rows(cosine))]
        write_wandb(run / f"run-id{hour}.wandb", records)
        write(run / "logs/debug.log", f"INFO [wandb_init.py:init():800] config: {settings}\n" * 3)
        write(run / "files/wandb-summary.json", json.dumps(rows(cosine)[-1]))
    (tmp_path / "wandb/latest-run").symlink_to(run)
    with pytest.raises(lrkit.ScheduleError, match=r"several logs.*'first'.*'second'"):
        check(tmp_path)
    assert outcome(tmp_path, run="first") == ("the tracker's config", [])
    for path, name in (
        (tmp_path, "second"),
        (tmp_path, run.name),
        (run.with_name("latest-run"), None),
    ):
        assert outcome(path, run=name) == ("the tracker's config", ["wrong-peak"])


def test_mlflow(tmp_path):
    lines = [f"1700000000000 {row['learning_rate']} {row['step']}\n" for row in rows(too_fast)]
    write(tmp_path / "metrics" / "learning_rate", "".join(lines))
    write(tmp_path / "meta.yaml", "run_id: abc\n")
    for key, value in ARGUMENTS.items():
        write(tmp_path / "params" / key, str(value))
    assert outcome(tmp_path) == ("params", ["too-fast"])
    faster = run_record(stage(lrkit.cosine(peak=2e-4, warmup=10, length=100, end=0)))
    for key, part in record.for_tracker(faster, longest=100).items():
        write(tmp_path / "tags" / key, part)
    assert check(tmp_path).meant.tool == "lrkit"


def test_a_trackers_config_and_the_record_in_it(tmp_path):
    log = read(rows(cosine))
    assert check(log).verdict == "no fault seen"
    tracked = replace(log, settings=ARGUMENTS | {"learning_rate": 1e-4})
    assert outcome(tracked) == ("the tracker's config", ["wrong-peak"])
    assert settings_of(tracked)["per_device_train_batch_size"] == 8
    attached = replace(log, settings=tracked.settings | record.for_tracker(run_record()))
    assert (check(attached).verdict, check(attached).meant.tool) == ("as meant", "lrkit")


def test_one_run_of_a_table_in_memory():
    both = [row | {"run": run.__name__} for run in (cosine, too_fast) for row in rows(run)]
    verdicts = [check(both, COSINE, 200, run=name).verdict for name in ("cosine", "too_fast")]
    assert verdicts == ["as meant", "fault"]


def test_our_own_schedule_in_hydras_folder(tmp_path):
    table(tmp_path / "metrics.csv", lambda t: cosine(t, peak=8e-4))
    config = "seed: 1\nschedule:\n  _target_: lrkit.cosine\n  peak: 2e-4\n  warmup: 20\n"
    write(tmp_path / ".hydra" / "config.yaml", config)
    assert outcome(tmp_path, steps=200) == (".hydra/config.yaml", ["wrong-peak"])
    assert outcome(tmp_path) == (".hydra/config.yaml", ["wrong-peak"])  # the warmup shows it


# Which of several ---------------------------------------------------------------------------------


def test_an_older_runs_checkpoint_is_passed_over(tmp_path):
    older = tmp_path / "checkpoint-400"
    state(older, lambda t: cosine(t, 1e-3, 400), last=400, steps=400)
    training_args(older, learning_rate=1e-3, max_steps=400)
    state(tmp_path / "checkpoint-100", too_fast, last=100)
    training_args(tmp_path / "checkpoint-100")
    log = table(tmp_path / "log.csv", too_fast)
    os.utime(tmp_path / "checkpoint-100", (0, 0))  # as after a copy, which keeps no times
    assert outcome(log) == ("checkpoint-100/training_args.bin", ["too-fast"])


def test_what_the_run_saved_wins_over_a_config_that_fits(tmp_path):
    state(tmp_path)
    training_args(tmp_path, learning_rate=1e-4)
    yaml(tmp_path / "sft.yaml")
    assert outcome(tmp_path) == ("training_args.bin", ["wrong-peak"])


def test_of_several_configs_the_one_that_the_log_follows(tmp_path):
    log = table(tmp_path / "log.csv")
    for name, peak in ("a", 1e-4), ("b", 2e-4), ("c", 4e-4):
        yaml(tmp_path / f"{name}.yaml", learning_rate=peak)
    assert outcome(log) == ("b.yaml", [])
    assert "a.yaml" in notes(log) and "c.yaml" in notes(log)


def test_a_lone_config_beside_the_log_can_fault_it(tmp_path):
    log = table(tmp_path / "log.csv", too_fast)
    yaml(tmp_path / "sft.yaml")
    assert outcome(log) == ("sft.yaml", ["too-fast"])
    assert "lies with the log" in notes(log)


@pytest.mark.parametrize("sign", ["two configs", "two logs", "other length", "nothing in common"])
def test_a_config_that_may_be_another_runs_raises_no_finding(tmp_path, sign):
    log = state(tmp_path) if sign == "other length" else table(tmp_path / "log1.csv")
    changes = {"learning_rate": 1e-3}
    if sign == "two configs":
        yaml(tmp_path / "other.yaml", learning_rate=5e-3)
    elif sign == "two logs":
        table(tmp_path / "log2.csv")
    elif sign == "other length":
        changes = {"max_steps": 800}
    else:
        changes |= {"lr_scheduler_type": "linear", "warmup_steps": 70}
    yaml(tmp_path / "sft.yaml", **changes)
    assert "may be another run's config" in why_not_checked(log)


def test_the_trainers_defaults_raise_no_finding(tmp_path):
    state(tmp_path)
    training_args(tmp_path, learning_rate=5e-5, lr_scheduler_type="linear", warmup_steps=0)
    assert "may have passed an optimizer" in why_not_checked(tmp_path)


def test_a_log_that_contradicts_the_only_config_does_not_pass(tmp_path):
    table(tmp_path / "log.csv", lambda t: 5e-5)
    yaml(tmp_path / "sft.yaml")
    result = CliRunner().invoke(app, ["check", str(tmp_path)])
    assert result.exit_code == 3 and "does not follow" in result.output


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("sft.yaml", "utf-16"), ("metrics.yml", "utf-8-sig"), ("configs/dialog_config.json", "utf-8")],
)
def test_every_config_that_load_reads_is_found(tmp_path, name, encoding):
    log = table(tmp_path / "checkpoints" / "log.csv", too_fast)
    config = json.dumps({"notes": "x" * 400_000} | ARGUMENTS)
    write(tmp_path / name, config.encode(encoding))
    assert outcome(log) == (f"../{name}", ["too-fast"])


def test_large_unrelated_configs_are_not_all_parsed(tmp_path):
    log = table(tmp_path / "log.csv")
    for number in range(9):
        write(tmp_path / f"model{number}.yaml", f"lr: 0.1\nnotes: {'x' * 60_000}\n")
    assert "7 large YAML files were not read" in notes(log)
    yaml(tmp_path / "sft.yaml")
    assert outcome(log) == ("sft.yaml", [])


def test_another_logs_head_counts_only_if_it_may_be_this_runs(tmp_path):
    log = table(tmp_path / "mine.csv")
    console(tmp_path / "console.log", str(ARGUMENTS))
    assert outcome(log) == ("the arguments in console.log", [])
    for job in range(4):
        console(tmp_path / f"job{job}.log", str(ARGUMENTS))
    assert outcome(log) == (None, [])
    console(tmp_path / "mine.log", str(ARGUMENTS))
    assert outcome(log) == ("the arguments in mine.log", [])


def test_folders_above_the_run_are_not_searched(tmp_path):
    log = table(tmp_path / "experiment" / "log.csv")
    yaml(tmp_path / "sft.yaml")
    assert outcome(log) == (None, [])
    assert outcome(table(tmp_path / "logs" / "log.csv")) == ("../sft.yaml", [])


# The record ---------------------------------------------------------------------------------------


def test_the_record_wins_over_the_trainers_arguments(tmp_path):
    state(tmp_path, too_fast)
    training_args(tmp_path, lr_scheduler_type="linear", lrkit_attached=True)
    recorded(tmp_path)
    assert outcome(tmp_path) == ("lrkit.json", ["too-fast"])
    assert check(tmp_path).meant.tool == "lrkit"


def test_replaced_arguments_are_not_believed_without_the_record(tmp_path):
    state(tmp_path)
    training_args(tmp_path, lr_scheduler_type="linear", lrkit_attached=True)
    assert "lrkit.json is missing" in why_not_checked(tmp_path)


def test_an_older_runs_record_is_passed_over(tmp_path):
    recorded(tmp_path, stage(lrkit.linear(peak=1e-3)))
    state(tmp_path / "checkpoint-200", too_fast)
    training_args(tmp_path / "checkpoint-200")
    assert outcome(tmp_path) == ("checkpoint-200/training_args.bin", ["too-fast"])


def test_a_change_of_course_is_no_fault(tmp_path):
    table(tmp_path / "metrics.csv", lambda t: cosine(t) if t < 102 else cosine(t, steps=300) / 2)
    recorded(tmp_path, stage(), stage(since=102, run={"steps": 300}, factor=0.5))
    assert outcome(tmp_path) == ("lrkit.json", [])
    meant = check(tmp_path).meant
    assert (meant.first, meant.changes) == ((COSINE, 200), ((102, "cut on a plateau"),))


@pytest.mark.parametrize("fields", [{}, {"until": 100}], ids=["followed", "rows unknown"])
def test_a_fault_that_the_record_notes_fails_the_run(tmp_path, fields):
    table(tmp_path / "metrics.csv")
    recorded(tmp_path, faults=[record.LateFault(150, "Something else wrote the rate.")], **fields)
    report = check(tmp_path)
    assert report.verdict == "fault" and "Something else wrote" in report.findings[0].message


@pytest.mark.parametrize(("peak", "verdict"), [(2e-4, "not checked"), (2e-3, "fault")])
def test_a_timed_run_is_held_to_its_peak_and_never_passes(tmp_path, peak, verdict):
    table(tmp_path / "metrics.csv", lambda t: cosine(t, peak))
    recorded(tmp_path, stage(run={"duration": "9 s"}, group_peaks=[2e-4]))
    assert check(tmp_path).verdict == verdict


@pytest.mark.parametrize(("second", "codes"), [(1e-3, []), (2e-3, ["wrong-peak"])])
def test_each_optimizers_rate_is_judged(tmp_path, second, codes):
    lines = [f"{t},{cosine(t)},{second * (1 - t / 200)}" for t in range(0, 200, 5)]
    write(tmp_path / "metrics.csv", "\n".join(["step,lr-Adam,lr-SGD", *lines, ""]))
    optimizers = [[stage()], [stage(lrkit.linear(peak=1e-3))]]
    recorded(tmp_path, optimizers=optimizers, trainer="Lightning")
    assert outcome(tmp_path) == ("lrkit.json", codes)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"schedule": None}, "Python function"), ({"run": {"duration": "9 s"}}, "clock")],
)
def test_a_record_that_settles_no_curve_says_why(tmp_path, fields, cause):
    table(tmp_path / "metrics.csv")
    yaml(tmp_path / "sft.yaml", learning_rate=1e-4)
    recorded(tmp_path, stage(**fields))
    assert cause in why_not_checked(tmp_path)


def test_a_size_that_nothing_states_is_assumed_only_if_the_log_then_follows(tmp_path):
    recorded(tmp_path, stage(lrkit.cosine(peak=2e-4, warmup="20k tokens"), run={"tokens": "200k"}))
    table(tmp_path / "metrics.csv")
    assert outcome(tmp_path) == ("lrkit.json", [])
    assert "tokens_per_step=1000" in notes(tmp_path)
    table(tmp_path / "metrics.csv", lambda t: cosine(t, peak=1e-4))
    assert "tokens_per_step" in why_not_checked(tmp_path)


@pytest.mark.parametrize(
    ("rate", "last", "verdict", "steps"),
    [
        (cosine, 200, "as meant", 200),
        (cosine, 15, "as meant", None),
        (cosine, 100, "not checked", None),
        (lambda t: 2e-4, 100, "fault", None),
    ],
    ids=["finished", "in the warmup", "halfway", "no warmup"],
)
def test_a_config_with_no_length(tmp_path, rate, last, verdict, steps):
    table(tmp_path / "metrics.csv", rate, last)
    write(tmp_path / ".hydra/config.yaml", "schedule: {type: cosine, peak: 2e-4, warmup: 20}\n")
    report = check(tmp_path)
    assert (report.verdict, report.meant and report.meant.steps) == (verdict, steps)
    assert report.intended is None or len(report.intended) == last // 5


@pytest.mark.parametrize("batches", [7, 500])
def test_a_warmup_by_the_batch_in_a_log_by_the_epoch(tmp_path, batches):
    def yolo(epoch, epochs):  # YOLOv5's rate at the end of an epoch, which lags one behind
        batch, warmup = (epoch + 1) * batches - 1, max(3 * batches, 100)
        if batch <= warmup:
            return 0.01 * (1 - 0.99 * epoch / epochs) * batch / warmup
        return 0.01 * (1 - 0.99 * (epoch - 1) / epochs)

    hyp = "{lr0: 0.01, lrf: 0.01, warmup_epochs: 3.0}"
    write(tmp_path / "opt.yaml", f"hyp: {hyp}\nepochs: 60\ncos_lr: false\nnoautoanchor: false\n")
    for first_epochs in (60, 40):  # the second run was resumed with a greater length
        lines = [f"{e},{yolo(e, first_epochs if e < 30 else 60):.5g}" for e in range(60)]
        write(tmp_path / "results.csv", "\n".join(["epoch,lr", *lines, ""]))
        report = check(tmp_path)
        assert report.ok == (first_epochs == 60)
        assert (report.meant.source, report.meant.steps, report.meant.unit) == (
            "opt.yaml",
            60,
            "epoch",
        )


# What is not judged -------------------------------------------------------------------------------


def test_an_unknown_scripts_settings_are_a_note(tmp_path):
    head = "Namespace(batch=8, lr=0.001, warmup_steps=500, max_steps=200, dropout=0.1)"
    log = console(tmp_path / "train.log", head)
    assert outcome(log) == (None, [])
    assert "lr=0.001, warmup_steps=500, max_steps=200." in notes(log)
    assert "cosine(peak=0.0002, warmup=20)" in notes(log)


def test_settings_in_sections_are_shown_by_their_last_names(tmp_path):
    head = {"optimizer": {"lr": 0.001}, "lr_scheduler": {"mode": "poly", "more": {"power": 0.9}}}
    log = console(tmp_path / "train.log", str(head))
    assert 'lr=0.001, lr_scheduler="poly", power=0.9.' in notes(log)


def test_the_only_config_of_an_unknown_script_is_shown_from_nearby(tmp_path):
    table(tmp_path / "checkpoints" / "log.csv")
    write(tmp_path / "configs" / "default.yaml", "training:\n  learning_rate: 0.001\n")
    assert outcome(tmp_path) == (None, [])
    assert "From configs/default.yaml: learning_rate=0.001." in notes(tmp_path)


def test_an_unknown_programs_config_is_not_given_the_trainers_defaults(tmp_path):
    table(tmp_path / "metrics.csv")
    write(tmp_path / "hparams.yaml", "learning_rate: 0.0002\nmax_steps: 200\nhidden: 64\n")
    assert outcome(tmp_path) == (None, [])
    assert "From hparams.yaml: learning_rate=0.0002, max_steps=200." in notes(tmp_path)


def test_broken_files_do_not_stop_the_check(tmp_path):
    state(tmp_path)
    write(tmp_path / "training_args.bin", "version https://git-lfs.github.com/spec/v1\n")
    for name in ("config.yaml", "args.json", "config.py", "lr.toml", "notes.txt"):
        write(tmp_path / name, b"lr: [\xff\x00")
    (tmp_path / "lrkit.json").mkdir()
    (tmp_path / "loop.yaml").symlink_to("loop.yaml")
    assert "Git LFS pointer" in why_not_checked(tmp_path)


def test_names_stay_text(tmp_path):
    log = table(tmp_path / "log.csv")
    yaml(tmp_path / "a\x1b[2J.yaml")
    assert "\x1b" not in str(check(log).meant)


@pytest.mark.parametrize(("ran_at", "codes"), [(5e-4, []), (2e-3, ["wrong-peak"])])
def test_a_run_resumed_with_other_settings_is_judged_by_those(tmp_path, ran_at, codes):
    def launch(meant_peak, peak, steps):
        settings = argparse.Namespace(**ARGUMENTS | {"learning_rate": meant_peak})
        lines = [f"step {step} loss 2.5 lr {cosine(step, peak):.6e}" for step in steps]
        return "\n".join(["Loading", str(settings), "Training", *lines, ""])

    text = launch(2e-4, 2e-4, range(0, 100, 5)) + launch(5e-4, ran_at, range(100, 200, 5))
    report = check(write(tmp_path / "train.log", text))
    assert [finding.code for finding in report.findings] == codes
    assert report.meant.schedule == lrkit.cosine(peak=5e-4, warmup=20)
    assert "started again at step 100" in report.notes[-1] and len(report.intended) == 40


@pytest.mark.parametrize("batches", [2, 3, 4, 7, 30])
def test_yolos_epoch_of_a_few_batches_is_found(tmp_path, batches):
    saved = "save_period: -1\nplots: true\noverlap_mask: true\ndeterministic: true\nbgr: 0.0\n"
    write(tmp_path / "args.yaml", saved + "epochs: 80\noptimizer: auto\nlr0: 0.01\nlrf: 0.01\n")
    lines = ["epoch,train/box_loss,lr/pg0"]
    for epoch in range(80):
        warmup = min(((epoch + 1) * batches - 1) / 100, 1)
        lines.append(f"{epoch + 1},1.5,{0.002 * (1 - 0.99 * epoch / 80) * warmup:.5g}")
    write(tmp_path / "results.csv", "\n".join(lines))
    report = check(tmp_path)
    assert (report.meant.tool, report.findings) == ("Ultralytics", [])


@pytest.mark.parametrize(
    ("name", "tool", "codes"),
    [
        ("megatron-deepspeed/meg_ds_3d_gpt2_perf_n16-ds-on.out", "Megatron", []),
        ("hf-dpo-tqdm/dpo.log", "transformers", []),
        ("hf-trainer-state/trainer_state.json", "transformers", []),
        ("ultralytics/results.csv", "Ultralytics", []),
        ("yolov5/results.csv", "YOLOv5", ["length-changed"]),
        ("mmseg-json/repvit_m1_1_ade20k.json", "mmcv", []),
        ("mmdet-json/repvit_m1_1_coco.json", "mmcv", []),
    ],
)
def test_public_runs(shared, name, tool, codes):
    report = check(shared / "data" / "wild-logs" / name)
    assert (report.meant.tool, [finding.code for finding in report.findings]) == (tool, codes)
