"""What speech toolkits and Keras print, and text that must be refused and not misread."""

import json

import pandas as pd
import pytest

from lrkit import ScheduleError
from lrkit.logs import read


@pytest.fixture
def load(tmp_path):
    def load(lines, **options):
        (tmp_path / "log").write_text("".join(f"{line}\n" for line in lines))
        return read(tmp_path / "log", **options)

    return load


def rate(step):
    return float(f"{1 / (100 + step):.3e}")


# Each gives the lines for a batch of an epoch, both counted from 0. An epoch has 100 batches.
TOOLKITS = {
    "ESPnet": lambda e, b, lr: [
        f"[node] 2024-05-01 09:00:00,000 (trainer:753) INFO: {e + 1}epoch:train:{b + 1}-{b + 25}"
        f"batch: iter_time=1.0e-04, loss=3.000, optim0_lr0={lr:.3e}, train_time=0.300"
    ],
    "WeNet": lambda e, b, lr: [
        f"2024-05-01 09:00:00,000 DEBUG TRAIN Batch {e}/{b} loss 3.000 lr {lr:.8f} rank {rank}"
        for rank in range(2)
    ],
    "Coqui TTS": lambda e, b, lr: [
        *([f" > EPOCH: {e}/50"] if b == 0 else []),
        f"   --> STEP: {b}/100 -- GLOBAL_STEP: {100 * e + b}",
        *(f"     | > loss_{name}: 3.00  (3.00)" for name in "abcdefgh"),
        f"     | > current_lr: {lr}",
    ],
    "VITS": lambda e, b, lr: [
        f"2024-05-01 09:00:00,000\tvoice\tINFO\tTrain Epoch: {e + 1} [{b}%]",
        f"2024-05-01 09:00:00,000\tvoice\tINFO\t{[2.5, 2.25, 9.5, 3.0, 1.5, 100 * e + b, lr]}",
    ],
    "RVC": lambda e, b, lr: [
        f"INFO:voice:Train Epoch: {e + 1} [{b}%]",
        f"INFO:voice:{[100 * e + b, lr]}",
        "INFO:voice:loss_disc=2.500, loss_gen=2.250, loss_fm=9.500,loss_mel=3.000, loss_kl=1.500",
    ],
}


@pytest.mark.parametrize("schedule", [rate, lambda step: 0.001], ids=["falling", "constant"])
@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_each_rate_is_at_its_step(load, toolkit, schedule):
    steps = range(0, 600, 25)
    log = load(line for t in steps for line in TOOLKITS[toolkit](*divmod(t, 100), schedule(t)))
    labels = [step + 25 * (toolkit == "ESPnet") for step in steps]
    assert (log.unit, log.steps.tolist(), log.launches) == ("step", labels, 1)
    assert log.rates.tolist() == list(map(schedule, steps))
    assert (set(log.losses), log.total_steps) == ({3}, None)
    if toolkit == "ESPnet":  # a row is the mean of its batches
        assert log.offsets[0] == -12


def test_a_step_wins_over_an_epoch_that_only_mostly_moves_on(load):
    lines = []
    for step in range(25, 1000, 25):
        lines += [f" > EPOCH: {step // 30}/50"] * (step % 30 < 25)
        lines += [f"   --> GLOBAL_STEP: {step}", f"     | > current_lr: {rate(step)}"]
    assert load(lines).steps.tolist() == list(range(25, 1000, 25))


def keras(epochs, batches):
    for epoch in range(1, epochs + 1):
        yield f"Epoch {epoch}/{epochs}"
        yield from ["A callback says this"] * 3
        yield f"{batches}/{batches} [====] - 9s 30ms/step - loss: 2.5 - lr: {rate(epoch)}"


def test_a_result_of_keras_belongs_to_the_epoch_above_it(load):
    log = load([*keras(5, 300), *keras(8, 400)])
    assert (log.unit, log.launches) == ("epoch", 2)
    assert dict(zip(log.steps, log.rates, strict=True)) == {e: rate(e) for e in range(1, 9)}


def test_the_rates_of_other_ranks_are_kept_apart(load):
    log = load(f"[rank{r}] step {t} loss 2.5 lr {rate(t + r)}" for t in range(9) for r in (1, 0))
    (other,) = log.other_ranks
    assert log.rates.tolist() == [rate(t) for t in range(9)]
    assert (other.name, other.values.tolist()) == ("rank 1", [rate(t + 1) for t in range(9)])


def test_a_launch_that_begins_beyond_the_end_of_a_short_one(load):
    def launch(interval, rows):
        yield from ["Loading"] * 30
        for step in range(interval, interval * rows + 1, interval):
            yield f"step {step} loss 2.5 lr {rate(step // interval)}"

    log = load([*launch(10, 5), *launch(100, 8)])
    assert (log.steps.tolist(), log.launches) == (list(range(100, 801, 100)), 2)


ROWS = [{"step": step, "loss": 2.5, "lr": rate(step)} for step in range(10, 100, 10)]
LINES = ["step {step} loss {loss} lr {lr}".format(**row) for row in ROWS]
FRAME = pd.DataFrame(ROWS)
SAME = {
    "a sentence above": ["We log step loss and lr now", *LINES],
    "token ids above": [list(range(2048)), *LINES],
    "an id on each row": [f"id {i * 0x9E3779B97F4A:014x} {line}" for i, line in enumerate(LINES)],
    "a printed DataFrame": [FRAME.to_string()],
    "to_json": [FRAME.to_json()],
    "to_json by rows": [FRAME.to_json(orient="index")],
    "validation first": [json.dumps({"val": ROWS[:2], "groups": [{"lr": 9}], "train": ROWS})],
}


@pytest.mark.parametrize("lines", SAME.values(), ids=SAME)
def test_the_rows_are_found(load, lines):
    log = load(lines)
    assert (log.steps.tolist(), log.rates.tolist()) == (FRAME.step.tolist(), FRAME.lr.tolist())


def test_json_with_a_list_for_each_run(load):
    lines = [json.dumps({"short": ROWS[:2], "long": ROWS})]
    with pytest.raises(ScheduleError, match=r"2 runs.*'short', 'long'"):
        load(lines)
    assert load(lines, run="short").steps.tolist() == [10, 20]


CUTS = [f"Epoch {e}: ReduceLROnPlateau reducing learning rate to {rate(e)}." for e in (5, 7, 10)]
NO_RUN = {
    "one line": (["Done", "Best: epoch 7 loss 2.5 lr 0.001"], "only one line"),
    "a summary": ([json.dumps(ROWS[-1])], "only one record"),
    "broken JSON": ([json.dumps(FRAME.to_dict("list"))[:-1] + ",}"], "not valid JSON"),
    "only the cuts": (CUTS, "only announces"),
    "a few rows among many": ([*LINES[:3], *(f"lr={rate(t)}" for t in range(50))], "no step"),
    "passes at one rate": ([f"step {t % 5} loss 2 lr 0.1" for t in range(20)], "4 times"),
    "many rates at a step": (["epoch,lr", *(f"{t // 9},{rate(t)}" for t in range(45))], "still"),
    "most with no step": (["step,lr", "1,0.5", "2,0.4", ",0.3", ",0.2", ",0.1"], "no position"),
    "an absurd step": (["step,lr", "1,0.5", "1e308,0.4"], "line 3"),
}


@pytest.mark.parametrize(("lines", "topic"), NO_RUN.values(), ids=NO_RUN)
def test_what_is_not_the_run_is_refused(load, lines, topic):
    with pytest.raises(ScheduleError, match=topic):
        load(lines)


def test_the_epochs_own_rates_win_over_the_cuts_announced_between_them(load):
    rates, lines = [0.5**epoch for epoch in range(1, 7)], []
    for epoch, used in enumerate(rates, 1):
        lines += [f"Epoch {epoch}/6", f"9/9 - 1s - loss: 0.5 - learning_rate: {used:.4e}"]
        lines += [f"Epoch {epoch}: ReduceLROnPlateau reducing learning rate to {used / 2}."]
    assert load(lines).rates.tolist() == rates


def test_espnet_rounds_large_rates_coarsely_and_states_the_length_of_an_epoch(load):
    rates, lines = ["4.321e-04", "9.876e-04", "0.001", "0.002", "0.002", "0.001"], []
    for place, lr in enumerate(rates):
        epoch, last = place // 2 + 1, place % 2 * 10 + 10
        lines.append(f"{epoch}epoch:train:{last - 9}-{last}batch: optim0_lr0={lr}, train_time=0.3")
        if last == 20:
            lines.append(f"{epoch}epoch results: [train] loss=3.000, total_count={27 * epoch}")
    log = load(lines)
    assert log.steps.tolist() == [10, 20, 37, 47, 64, 74]
    assert log.resolution == pytest.approx([5e-8] * 2 + [5e-4] * 4)
