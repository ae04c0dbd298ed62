"""Console text: the ways in which programs print a step, a rate and a loss."""

import math
import random

import numpy as np
import pytest

from lrkit import ScheduleError
from lrkit.logs import check, read

EPOCHS, BATCHES, EVERY = 4, 50, 10
STEPS = list(range(EVERY, EPOCHS * BATCHES + 1, EVERY))
SETTINGS = (
    "Namespace(batch_size=64, epochs=100, lr=0.5, min_lr=1e-06, seed=0, start_epoch=0, "
    "warmup_steps=20)\nlr: 0.5\nepoch: 100\nloss: 1.0\n"
)


def rate(step):
    return round(3e-4 * (1 + math.cos(step / 70)) / 2, 9)


def loss(step):
    return round(2 + 100 / (step + 10), 4)


def printed(layout, steps=STEPS, each_epoch="", after_epoch=""):
    """A run of four epochs that count from 1, with a row after every tenth batch."""
    text = ""
    for step in steps:
        epoch, batch = (step - 1) // BATCHES + 1, (step - 1) % BATCHES + 1
        facts = {"step": step, "epoch": epoch, "batch": batch, "lr": rate(step), "loss": loss(step)}
        facts |= {"noise": random.Random(step).randrange(1000), "tenth": rate(step) / 10}
        if batch == EVERY:
            text += each_epoch.format(**facts)
        text += layout.format(**facts) + "\n"
        if batch == BATCHES:
            text += after_epoch.format(**facts)
    return text


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        path = tmp_path / "train.log"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(path, **options)

    return load


def said(log, words):
    return any(words in note for note in log.notes)


def assert_is_the_run(log):
    assert (log.unit, log.steps.tolist(), log.loss_steps.tolist()) == ("step", STEPS, STEPS)
    assert log.rates == pytest.approx([rate(step) for step in STEPS], rel=1e-12)
    assert log.losses.tolist() == [loss(step) for step in STEPS]


LAYOUTS = [
    "step {step} | loss {loss} | lr {lr}",
    "step={step},loss={loss},lr={lr}",
    "Iter: {step}\tTime: 1.{noise}s\tLoss: {loss}\tLR: {lr}",
    "s:{step} trl:{loss} lr:{lr} norm:0.{noise}",
    "step{step} loss{loss} lr{lr}",
    "step {step:05}/00200 (5.00%) | loss: {loss} | lr: {lr:.9f} | tok/sec: 4,{noise:03}",
    " iteration {step:8}/     200 | consumed samples: {noise} | elapsed time per iteration (ms): "
    "{noise}.1 | learning rate: {lr:.8E} | global batch size: 64 | lm loss: {loss} | "
    "loss scale: 8.0 | number of skipped iterations: 0 |",
    "| epoch {epoch} step {step} | {batch} batches | lr {lr} | ms/batch {noise}.5 | loss {loss}",
    "{step} steps, {loss} loss, {lr} lr",
    "{step}: {loss}, {loss} avg loss, {lr} rate, 4.{noise} seconds, {noise} images",
    "[2024-01-02 03:04:05] (main.py 222): INFO Train: [{epoch}/4][{batch}/50]\teta 0:01:02 "
    "lr {lr}\tloss {loss} (9.9)\tloss_scale 8192.0",
    "Epoch: [{epoch}]  [{batch:3}/50]  eta: 0:00:07  lr: {lr}  loss: {loss} (3.3)  time: 0.{noise}",
    "Train: {epoch} [{batch:4}/50 ( 30%)]  Loss: {loss} (2.1)  Time: 0.3s, {noise}.2/s  LR: {lr}",
    "01/02 03:04:05 - mmengine - INFO - Epoch(train)  [{epoch}][{batch:2}/50]  lr: {lr}  "
    "eta: 1 day, 0:01:02  memory: {noise}  loss: {loss}  loss_cls: 0.1",
    "01/02 03:04:05 - INFO - Iter(train) [{step:4}/200]  lr: {lr}  loss: {loss}",
    "[01/02 03:04:05 d2.utils.events]:  eta: 0:12:34  iter: {step}  total_loss: {loss}  "
    "loss_cls: 0.2  time: 0.{noise}  lr: {lr}  max_mem: 900M",
    "Epoch {epoch}, batch {batch}, loss[loss={loss}, over {noise}.00 frames. ], "
    "tot_loss[loss=9.0], batch size: {noise}, lr: {lr}",
    "Epoch:[{epoch}/4]({batch}/50) loss:{loss} lr:{lr} epoch_Time:2.0min:",
    "Epoch {epoch} of 4, step {batch} of 50, loss is {loss}, learning rate is {lr}",
    "Epoch/Iter [4: {epoch}/{batch:3}]\tLoss {loss} (5.5)\tLR {lr}",
    "[{epoch}, {batch:5}] loss: {loss} lr: {lr}",
    "{epoch}epoch:train:1-{batch}batch: iter_time=0.{noise}, loss={loss}, optim0_lr0={lr}",
    "[run][epoch:{epoch:3}, iter:{step:8,d}, lr:({lr},)] [eta: 1 day, 2:03:04] loss: {loss}",
    "INFO {{'update': {epoch}.{batch}, 'num_updates': '{step}', 'lr': '{lr}', 'loss': '{loss}'}}",
    "{{'loss': {loss}, 'learning_rate': {lr}, 'epoch': 0, 'global_step/max_steps': '{step}/200'}}",
    "step={step}, skipped=0, lr=[{tenth}, {lr}], mom=[(0.9, 0.95), (0.9, 0.95)], loss={loss}",
    "step: {step} lr: tensor({lr}, device='cuda:0') loss: np.float64({loss})",
    "\x1b[31mstep: {step:3}  \x1b[32mloss: {loss}\x1b[39m  lr: \x1b[1m{lr}\x1b[0m",
    "[rank0]:step {step} stage=warmup lr={lr} loss={loss}",
    "step {step} | {noise} ms lr {lr} {noise} samples/sec loss {loss}",
    "I0615 00:14:50.648 1860 solver.cpp:228] Iteration {step} (1.{noise} iter/s), loss = {loss}\n"
    "I0615 00:14:50.649 1860 solver.cpp:244]     Train net output #0: loss = 7 (* 1 = 7 loss)\n"
    "I0615 00:14:50.650 1860 sgd_solver.cpp:106] Iteration {step}, lr = {lr}",
    "   --> STEP: {batch}/50 -- GLOBAL_STEP: {step}\n     | > loss: {loss}  (3.0)\n"
    "     | > current_lr: {lr}\n     | > step_time: 0.{noise}  (0.5)\n",
    "[step={step}/200]\n    train/CrossEntropyLoss={loss}\n    optim/learning_rate_group0={lr}",
    "current lr {lr}\nstep {step}: loss {loss}",
    "-----------\n|    n_updates     | {step}  |\n|    learning_rate | {lr} |\n"
    "|    loss          | {loss} |\n-----------",
    "轮次: {epoch}，步数: {step}，损失: {loss}，学习率: {lr}",
    "\rSteps:  10%|██▏   | {step}/200 [00:12<03:31,  1.54it/s, loss={loss}, lr={lr}]",
    "\rEpoch {epoch}:  10%|#5   | {batch}/50 [00:12<03:31,  1.54s/it, v=0, lr={lr}, loss={loss}]",
    "\r 10%|██▏   | {batch}/50 [00:12<03:31,  1.54it/s, loss={loss}, lr={lr}]",
    "\r{step}it [00:12,  1.54it/s, loss={loss}, lr={lr}]",
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=range(len(LAYOUTS)))
def test_every_layout_gives_the_same_numbers(load, layout):
    assert_is_the_run(load(printed(layout)))


@pytest.mark.parametrize("layout", LAYOUTS, ids=range(len(LAYOUTS)))
def test_settings_validation_and_a_traceback_change_nothing(load, layout):
    after_epoch = "Test: [10/79]\tTime 0.1 (0.2)\tLoss 7.5 (7.5)\nSaved runs/lr0.3/step_9.pt\n"
    ending = 'Traceback (most recent call last):\n  File "train.py", line 12, in step\n'
    log = load(SETTINGS + printed(layout, after_epoch=after_epoch) + ending)
    assert_is_the_run(log)
    assert log.validation.values.tolist() == [7.5] * EPOCHS
    assert log.head.startswith(SETTINGS)


@pytest.mark.parametrize("where", ["each_epoch", "after_epoch"])
def test_the_epoch_on_a_line_of_its_own(load, where):
    text = printed("[{batch}/50] loss {loss} lr {lr}", **{where: "== Epoch {epoch} ==\n"})
    assert_is_the_run(load(text))


def test_one_row_an_epoch_is_placed_by_the_count_that_stands_still(load):
    log = load("".join(f"Epoch [{e}][50/66] lr: 0.{e}, loss: 2.5\n" for e in (1, 2, 3)))
    assert log.steps.tolist() == [50, 116, 182]


def test_the_rates_show_the_length_of_an_epoch(load):
    rows = [(epoch, batch) for epoch in range(6) for batch in range(0, 437, 100)]
    text = "".join(f"Epoch {e} batch {b} lr {1 - (437 * e + b) / 3000}\n" for e, b in rows)
    assert load(text).steps.tolist() == [437 * epoch + batch for epoch, batch in rows]


def test_a_resumed_log_that_counts_its_epochs_from_0(load):
    rows = [f"Epoch: [{e}/9] Iter:[{i}/30] lr 0.1 loss 2\n" for e in (7, 8) for i in (0, 10, 20)]
    assert load("".join(rows)).steps.tolist() == list(range(210, 270, 10))


@pytest.mark.parametrize(
    "layout",
    [
        "Epoch {e}/{total} lr {lr} loss 2\n",
        "Epoch {e}/{total}\nglobal_step {step} lr {lr} loss 2\n",
    ],
)
@pytest.mark.parametrize(
    ("epochs", "total"), [(range(6), 5), (range(6), 6), (range(1, 7), 6), (range(3), 6)]
)
def test_the_total_may_be_the_number_of_the_last_epoch(load, layout, epochs, total):
    rows = [layout.format(e=e, total=total, step=10 * e + 5, lr=rate(e)) for e in epochs]
    assert load("".join(rows)).total_epochs == 6


def test_the_length_of_another_loop_is_not_the_runs(load):
    rows = [f"Search: Epoch {e}/25 acc 0.5\nRetrain Epoch {e} LR 0.05\n" for e in range(4)]
    assert load("".join(rows)).total_epochs is None


def test_a_command_line_is_no_row(load):
    text = "".join(f"epoch {e}\npython train.py --lr=0.{e} --x=1 --y=2\n" for e in range(1, 9))
    with pytest.raises(ScheduleError, match="only among settings"):
        load(text)


BY_EPOCH = [
    "{e} epoch, LR {lr}, LOSS 2.5, ACC 64.85%",
    "Epoch {e}/9 - Train Loss: 2.5 | Val Loss: 3.5 | LR: {lr}",
    "Epoch {e}/9\n390/390 [======] - 5s 12ms/step - loss: 2.5 - val_loss: 3.5 - lr: {lr}",
    "Epoch {e}/9\n390/390 ━━━━━━ 5s 12ms/step - loss: 2.5 - learning_rate: {lr}",
    "Epoch {e:05}: LearningRateScheduler setting learning rate to {lr}.\nloss: 2.5",
    "Learning rate for epoch {e} is {lr}\nloss 2.5",
    "Now training epoch {e}. LR={lr}\nEpoch[{e}] step 100 loss 9\nEpoch[{e}] step 200 loss 2.5",
    "\titers: 100, epoch: {e} | loss: 2.5\nEpoch: {e}, Steps: 266 | Train Loss: 2.5\n"
    "Updating learning rate to {lr}",
    "Adjusting learning rate of group 0 to {lr}.\nAdjusting learning rate of group 1 to 1e-9.\n"
    "Epoch {e} loss 2.5",
    "Epoch-{e} lr: {lr}\ntrain_loss: 2.5",
    "Epoch {e}: loss 2.5, lr 0.5 -> {lr}",
    "Epoch {e}: reducing lr from 0.5 to {lr}, loss 2.5",
    "[Epoch {e}/9]\nCurrent learning rate: [{lr}]\nTrain Loss: 2.5, Train Acc: 0.44",
]


@pytest.mark.parametrize("layout", BY_EPOCH, ids=range(len(BY_EPOCH)))
def test_one_rate_for_each_epoch(load, layout):
    rates = [0.1 / 2**epoch for epoch in range(1, 10)]
    rows = [layout.format(e=epoch, lr=lr) for epoch, lr in enumerate(rates, 1)]
    log = load(SETTINGS + "\n".join(rows) + "\n")
    assert (log.unit, log.steps.tolist()) == ("epoch", list(range(1, 10)))
    assert (log.rates.tolist(), log.losses.tolist()) == (rates, [2.5] * 9)


def test_the_notes_say_what_was_taken_and_flags_choose_otherwise(load):
    text = printed("[{epoch}/4][{batch}/50] seen {step}00 lr {lr} eta {tenth} loss {loss} kl 0.5")
    log = load(text)
    assert "epoch from 'counter1', step from 'counter2', lr from 'lr'" in log.notes[0]
    assert said(log, "like line 1.")
    assert (log.total_steps, log.total_epochs, log.steps_per_epoch) == (200, 4, 50)
    other = load(text, step="seen", lr="eta", loss="kl")
    assert (other.steps[-1], other.rates[-1], other.losses[-1]) == (20000, rate(200) / 10, 0.5)


def test_totals_skipped_updates_groups_and_multipliers(load):
    log = load(printed("step={step}/900, skipped={epoch}, lr=[{tenth}, {lr}, {lr}]"))
    assert (log.total_steps, log.skipped[[0, -1]].tolist()) == (900, [1, 4])
    assert [series.values[0] for series in log.other_rates] == [rate(10) / 10]
    assert not log.is_multiplier
    assert load("lr: 0.02\n" + printed("step {step} | loss {loss} | lrm: {lr}")).is_multiplier


@pytest.mark.parametrize("seed", range(5))
def test_ranks_that_print_each_row_at_their_own_pace(load, seed):
    draw = random.Random(seed)
    lines = printed("step {step} loss {loss} lr {lr}").splitlines(keepends=True)
    timed = [
        (place + 1.5 * draw.random(), f"{rank}: {line}")
        for rank in range(4)
        for place, line in enumerate(lines)
    ]
    log = load("".join(line for _, line in sorted(timed)))
    assert_is_the_run(log)
    assert (log.resumes, log.launches) == ((), 1)


@pytest.mark.parametrize("layout", [LAYOUTS[0], LAYOUTS[10]])
def test_of_several_launches_the_last_with_rows_counts(load, layout):
    earlier = printed(layout.replace("{lr}", "0.7").replace("/50", "/90"), STEPS[:8])
    log = load(f"seed: 1\n{earlier}seed: 2\n{printed(layout)}seed: 3\n{SETTINGS}")
    assert_is_the_run(log)
    assert (log.launches, log.head) == (2, "seed: 2\n")


def test_a_resume_in_the_same_file(load):
    log = load(printed(LAYOUTS[0], STEPS[:12]) + SETTINGS + printed(LAYOUTS[0], STEPS[9:]))
    assert_is_the_run(log)
    assert (log.resumes, log.launches) == ((100,), 1)


def test_nan_and_negative_numbers(load):
    log = load("step 1 loss -2.5 lr 1e-3\nstep 2 loss nan lr 0\nstep 3 loss -inf lr -1e-3\n")
    assert log.rates.tolist() == [1e-3, 0, -1e-3]
    np.testing.assert_array_equal(log.losses[:2], [-2.5, np.nan])


def test_a_last_line_cut_anywhere_gives_no_wrong_row(load):
    text = printed("loss {loss} | step {step} | lr {lr:.4e}").rstrip()
    for size in range(text.rindex("\n"), len(text) + 1):
        log = load(text[:size])
        assert log.steps.tolist() == STEPS[: len(log.steps)]
        assert log.rates == pytest.approx([rate(step) for step in log.steps], rel=1e-4)
    assert len(log.steps) == len(STEPS)


def test_a_line_that_another_process_wrote_into(load):
    lines = printed("step {step} loss {loss} lr {lr:.4e}").splitlines(keepends=True)
    lines[5] = "step 60 loss 3.4 lr 2.4 WARNING: slow disk\n"
    lines[12] = lines[12].replace("130", "13")
    assert load("".join(lines)).steps.tolist() == [s for s in STEPS if s not in (60, 130)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_redirects_it(load, encoding):
    assert_is_the_run(load(printed(LAYOUTS[0]).replace("\n", "\r\n").encode(encoding)))


def test_settings_in_json_above_the_rows(load):
    assert_is_the_run(load('{\n  "lr": 0.5,\n  "steps": [1, 2]\n}\n' + printed(LAYOUTS[0])))
    assert_is_the_run(load('{"lr": 0.5, "epoch": 3}\n' + printed(LAYOUTS[0])))


def test_settings_in_a_drawn_table_above_the_rows(load):
    settings = "| Parameter | Value |\n| learning rate | 3e-4 |\n" + "| size | 64 |\n" * 50
    assert_is_the_run(load(settings + printed(LAYOUTS[0])))


def test_steps_that_are_rounded_to_thousands(load):
    steps = range(200, 20_001, 200)
    shown = [f"{step / 1000:.0f}K" if step >= 1000 else step for step in steps]
    log = load("".join(f"step:{step} loss:0.5 lr:1.0e-05\n" for step in shown))
    assert log.steps.tolist() == list(steps)


def test_no_row_is_lost_in_a_long_log(load):
    steps = range(1, 12_000)
    rows = [f"step {s} {'pad ' * (s % 3)}loss {1 / s} lr {1e-3 / s} {'x' * 60}\n" for s in steps]
    log = load("".join(rows))
    assert log.steps.tolist() == list(steps)
    assert log.rates.tolist() == [1e-3 / step for step in steps]


# The dicts that the Trainer of transformers prints have an epoch, but no step.


def dict_row(step, steps_per_epoch):
    epoch = round(step / steps_per_epoch, 2)
    return f"{ {'loss': loss(step), 'learning_rate': rate(step), 'epoch': epoch} }\n"


def bar(step, total=200):
    return f"\r 10%|██▏   | {step}/{total} [00:12<03:31,  1.54it/s]"


@pytest.mark.parametrize("steps_per_epoch", [30, 77, 1234, 9000])
@pytest.mark.parametrize("copies", [1, 2])
def test_rounded_epochs_become_evenly_spaced_ones(load, steps_per_epoch, copies):
    steps = np.arange(10, 1001, 10)
    log = load("".join(copies * dict_row(step, steps_per_epoch) for step in steps.tolist()))
    assert (log.unit, log.fractional_epochs, len(log.steps)) == ("epoch", True, len(steps))
    assert np.abs(log.steps - steps / steps_per_epoch).max() <= log.position_error + 1e-9
    assert log.position_error < 0.002


def test_a_progress_bar_gives_the_steps(load):
    loading = "Map: 100%|██| 5000/5000 [00:01<00:00, 9.1it/s]\n"
    rows = [bar(step - 1) + bar(step) + dict_row(step, 77) for step in STEPS[:15]]
    log = load(loading + "".join(rows))
    assert (log.unit, log.steps.tolist(), log.total_steps) == ("step", STEPS[:15], 200)


def test_dicts_that_come_in_bursts_do_not_take_the_step_of_the_bar_beside_them(load):
    text = ""
    for done in range(50, 201, 50):
        text += "".join(map(bar, range(done - 49, done + 1)))
        text += "".join(dict_row(step, 100) for step in range(done - 40, done + 1, 10))
    assert_is_the_run(load(text))
    assert load(text[: text.index(bar(160))]).unit == "epoch"  # unfinished, it does not tell


# Refusals, and the way out.


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SETTINGS, "only as a setting"),
        (SETTINGS * 5, "only as a setting"),
        (SETTINGS.split("\n")[0] + "\n", "only among settings"),
        ("".join(f"epochs={n}, lr=0.{n}, seed=1, dropout=0\n" for n in range(1, 9)), "settings"),
        (SETTINGS + printed("step {step} loss {loss}"), "only as a setting.*'step', 'loss'"),
        (printed("step {step} loss {loss} eta {lr}"), "no line has.*'eta'.*lr="),
        (printed("seen {step} loss {loss} lr {lr}"), "no step or epoch.*'seen'.*step="),
        (
            printed("[{step}] [{step}00] lr {lr}"),
            r"unclear.*'counter1' \(10, 20.*'counter2' \(1000",
        ),
        (printed("[{noise}] loss {loss} lr {lr}"), "no step or epoch"),
        ("Once upon a time\nthere was no log.\n", "no line has a number"),
        (SETTINGS + "Train: [0/50][0/6] lr 0.1 loss 2.5\n", "too few rates"),
    ],
    ids=range(11),
)
def test_a_refusal_gives_the_true_reason(load, text, message):
    with pytest.raises(ScheduleError, match=message):
        load(text)


def test_rows_can_be_counted(load):
    log = load(printed("loss {loss} lr {lr}"), step="row")
    assert log.steps.tolist() == list(range(len(STEPS)))


def test_a_pattern_reads_what_has_no_names(load):
    text = SETTINGS + printed("<{loss};{lr};{step}>")
    assert_is_the_run(load(text, pattern=r"<(?P<loss>.+);(?P<lr>.+);(?P<step>\d+)>"))


def test_a_pattern_may_match_separate_lines(load):
    text = printed("at {epoch}.{batch} cost {loss}\nspeed {lr}")
    pattern = r"at (?P<epoch>\d+)\.(?P<step>\d+) cost (?P<loss>\S+)|speed (?P<lr>\S+)"
    assert_is_the_run(load(text, pattern=pattern))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(?P<lr>", "no regular expression"),
        (r"lr (\S+)", "needs a group named lr"),
        (r"rate (?P<lr>\S+)", "matches none of its lines"),
        (r"step (?P<step>\d+) . (?P<lr>\w+)", "line 1 has text in 'lr'"),
    ],
)
def test_a_faulty_pattern(load, pattern, message):
    with pytest.raises(ScheduleError, match=message):
        load(printed(LAYOUTS[0]), pattern=pattern)


@pytest.mark.parametrize(
    "layout",
    [
        "step {step} loss {loss} lr {lr}",
        "step {step} loss {loss}\ntoken=hunter2 lr {lr}",
        "step {step} loss {loss} eta {lr}",
        "seen {step} loss {loss} lr {lr}",
        "lr=0.1 seed=1 epochs=2 warmup=3",
    ],
)
def test_no_note_or_error_quotes_a_line(load, layout):
    try:
        words = " ".join(load(printed(f"[ann@host] token=hunter2 {layout}")).notes)
    except ScheduleError as error:
        words = error.reason
    assert "line " in words
    assert "hunter" not in words
    assert "ann@" not in words


def test_the_row_of_an_epoch_wins_over_the_announcement_of_the_next_rate(load):
    log = load(
        "".join(
            f"Going into epoch {epoch}\nChanging lr from {rate(epoch)} to {rate(epoch + 1)}\n"
            f"Epoch: {epoch}, lr: {rate(epoch)} - train loss: {loss(epoch)}\n"
            for epoch in (6, 7, 8)
        )
    )
    assert (log.steps.tolist(), log.rates.tolist()) == ([6, 7, 8], [rate(6), rate(7), rate(8)])
    assert not log.other_rates


def test_a_broken_config_beside_the_log_is_not_quoted(tmp_path):
    (tmp_path / "train.log").write_text(printed("step {step} loss {loss} lr {lr}"))
    (tmp_path / "config.yaml").write_text("learning_rate: 3e-4\nhub_token: hunter2: x\n")
    notes = " ".join(check(tmp_path).notes)
    assert ("at line 2" in notes, "hunter2" in notes) == (True, False)


@pytest.mark.parametrize(("epoch_length", "first_step"), [(50, 50), (10, 10)])
def test_a_new_launch_shows_by_its_epoch_and_a_resume_does_not(load, epoch_length, first_step):
    """The second part starts at step 50 and epoch 1. With short epochs it must be a resume."""
    rows = [(step // 10, step) for step in STEPS]
    rows += [(n + 1, 50 + n * epoch_length) for n in range(20)]
    log = load("".join(f"epoch {e} | loss 2.5 | num_updates {s} | lr 0.1\n" for e, s in rows))
    assert log.steps[0] == first_step


def test_a_row_that_two_loggers_print_with_other_digits_counts_once(load):
    rows = [
        {"loss": loss(step), "learning_rate": rate(step), "epoch": round(step / 465, digits)}
        for step in STEPS
        for digits in (9, 2)
    ]
    log = load("".join(f"INFO {row}\n" for row in rows))
    assert (log.rates.tolist(), log.resumes) == (list(map(rate, STEPS)), ())


def test_batches_of_one_late_epoch_need_its_length(load):
    late = printed("Epoch 5, batch {batch} loss {loss} lr {lr}", STEPS[:4])
    with pytest.raises(ScheduleError, match=r"only batches of epoch 5.*step='batch'"):
        load(late)
    assert load(late, step="batch").steps[0] == 10
    with pytest.raises(ScheduleError, match="only batches of epoch 5"):  # as WeNet prints them
        load(late.replace("Epoch 5, batch ", "TRAIN Batch 5/"))
    assert load(late.replace(" loss", "/50 loss")).steps[0] == 210
