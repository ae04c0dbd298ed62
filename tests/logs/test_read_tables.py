"""Tables in text, as programs write them and as people save them."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrkit import ScheduleError
from lrkit.logs.reading import read

CLEAN = "step,loss,lr\n500,2.5,0.001\n1000,2.25,0.00075\n1500,2.125,0.00025\n"
STEPS, RATES, LOSSES = [500, 1000, 1500], [0.001, 0.00075, 0.00025], [2.5, 2.25, 2.125]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def load(tmp_path):
    def load(text, name="log.csv", **columns):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(path, **columns)

    return load


def said(log, words):
    return any(words in note for note in log.notes)


SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "latin-1 title": ("Entraînement\n" + CLEAN).encode("latin-1"),
    "tabs": CLEAN.replace(",", "\t"),
    "a doubled tab": CLEAN.replace(",0.", ",,0.").replace(",", "\t"),
    "aligned": CLEAN.replace(",", "    "),
    "padded": CLEAN.replace(",", " ,   "),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "markdown": "| step | loss | lr |\n|---|---|---|\n"
    + "".join(f"| {line.replace(',', ' | ')} |\n" for line in CLEAN.split()[1:]),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1000;", "1.000;").replace("1500;", "1.500;"),
    "thousands commas": CLEAN.replace("1000,", '"1,000",').replace("1500,", '"1,500",'),
    "steps with decimals": CLEAN.replace("00,2", "00.000,2"),
    "title": "Learning rate, step by step\n\n" + CLEAN,
    "title that looks like a header": "lr,epoch\nexported today\n" + CLEAN,
    "comments": '# {"lr": 0.1}\n' + CLEAN + "# done, at last, for now, really\n",
    "units": CLEAN.replace("lr\n", "lr\n(updates),(nats),(rate)\n"),
    "total": CLEAN + "Total,6.875,0.002\n",
    "empty rows": CLEAN.replace("\n1000", "\n\n,,\n  \n1000"),
    "names": CLEAN.replace("step,loss,lr", "Global Step,Train Loss,Learning Rate"),
    "camel case": CLEAN.replace("step,loss,lr", "numUpdates,trainLoss,learningRate"),
    "header again": CLEAN.replace("1500", "step,loss,lr\n1500"),
    "another header": CLEAN.replace("1500,2.125,0.00025", "lr,step,loss\n0.00025,1500,2.125"),
    "descending": "\n".join([CLEAN.split()[0], *CLEAN.split()[:0:-1], ""]),
    "tensors": CLEAN.replace("0.001", "\"tensor(0.001, device='cuda:0')\""),
    "lists": CLEAN.replace("0.001", '"[0.0001, 0.001]"').replace("0.00075", "[0.00075]"),
    "full-width digits": CLEAN.replace("0.001", "０．００１"),
    "NaN for no rate": CLEAN + "1600,,NaN\n",
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_every_spelling_gives_the_same_numbers(load, text):
    log = load(text)
    assert log.steps.tolist() == log.loss_steps.tolist() == STEPS
    assert log.rates.tolist() == RATES
    assert log.losses.tolist() == LOSSES


def test_round_thousands_follow_the_decimal_mark(load):
    assert load("step;lr\n1.000;0,2\n2.000;0,1\n").steps.tolist() == [1000, 2000]
    log = load("step;lr\n1.000;0.2\n2.000;0.1\n")
    assert log.steps.tolist() == [1, 2]
    assert said(log, "not two thousand")


def test_lightning_keeps_rates_and_losses_on_rows_of_their_own(load):
    log = load(
        "epoch,lr-Adam/body,lr-Adam/no_decay,lr-Adam/body-momentum,step,train_loss_epoch,"
        "train_loss_step,val_loss\n"
        ",0.1,0.2,0.9,9,,,\n,0.1,0.2,0.9,9,,,\n0,,,,9,,3,\n0,,,,14,4,,5\n"
        ",0.05,0.1,0.9,19,,,\n1,,,,19,,nan,\n1,,,,29,4,,5\n"
    )
    assert log.columns == {"step": "step", "lr": "lr-Adam/no_decay", "loss": "train_loss_step"}
    assert (log.steps.tolist(), log.rates.tolist()) == ([9, 19], [0.2, 0.1])
    np.testing.assert_array_equal(log.losses, [3, np.nan])
    assert (log.offsets, log.epochs.tolist()) == ((0,), [0, 1])
    assert said(log, "the largest")
    assert said(log, "'val_loss'")


def test_settings_beside_the_rate_are_not_taken_for_it(load):
    log = load("_step,lr,max_lr,lr_scale,optim/lr\n10,0.5,1,1,0.2\n20,0.5,1,2,0.1\n")
    assert log.columns["lr"] == "optim/lr"


CHART = (
    '"train/global_step","big-lr - _step","big-lr - train/learning_rate",'
    '"big-lr - train/learning_rate__MAX","big-lr - train/loss"{}\n'
    '"10","0","0.2","9","3"{}\n"20","1","0.1","9","2"{}\n'
)


def test_a_wandb_chart(load):
    log = load(CHART.format("", "", ""))
    assert (log.steps.tolist(), log.rates.tolist()) == ([10, 20], [0.2, 0.1])
    assert log.source == "Weights & Biases"


def test_several_runs_in_a_chart_need_a_choice(load):
    text = CHART.format(',"b - train/learning_rate","b - train/loss"', ',"0.4","7"', ',"0.3","6"')
    with pytest.raises(ScheduleError, match=r"2 runs.*run=.*'b'"):
        load(text)
    log = load(text, lr="b - train/learning_rate")
    assert (log.rates.tolist(), log.losses.tolist()) == ([0.4, 0.3], [7, 6])


def test_wandb_counts_calls(load):
    assert said(load("_step,lr\n0,0.3\n1,0.2\n2,0.1\n"), "counts the calls")


MLFLOW = "run_id,key,value,step,timestamp\na,loss,3,1,0\na,Loss,2,2,0\na,lr,0.2,1,0\na,lr,0.1,2,0\n"


def test_mlflow_has_one_value_a_row(load):
    log = load(MLFLOW)
    assert (log.source, log.rates.tolist(), log.losses.tolist()) == ("MLflow", [0.2, 0.1], [3, 2])
    two = MLFLOW + "b,lr,0.4,1,0\nb,lr,0.3,2,0\n"
    with pytest.raises(ScheduleError, match="'a', 'b'"):
        load(two)
    other = load(two, lr="b - lr")
    assert (other.rates.tolist(), len(other.losses)) == ([0.4, 0.3], 0)


def test_runs_one_below_the_other(load):
    text = "run,step,lr\na,1,0.2\n,2,0.1\nb,1,0.4\n,2,0.3\n"
    assert load(text, lr="a - lr").rates.tolist() == [0.2, 0.1]
    assert load(text, lr="b - lr").rates.tolist() == [0.4, 0.3]


def test_a_row_for_each_group(load):
    log = load("step,group,lr\n1,head,0.2\n1,body,0.02\n2,head,0.1\n2,body,0.01\n")
    assert (log.columns["lr"], log.rates.tolist()) == ("group head/lr", [0.2, 0.1])


def test_validation_rows_stay_out_of_the_training_curve(load):
    log = load("phase,step,lr,loss\ntrain,9,0.2,3\nval,1,0.2,8\ntrain,18,0.1,2\nval,2,0.1,7\n")
    assert (log.steps.tolist(), log.losses.tolist()) == ([9, 18], [3, 2])


def test_the_download_of_tensorboard_names_no_metric(load):
    text = "Wall time,Step,Value\n1.7e9,1,0.2\n1.7e9,2,0.1\n"
    assert said(load(text), "taken as the rate")
    with pytest.raises(ScheduleError, match="holds a loss"):
        load(text, name="run-a-tag-train_loss.csv")


def test_columns_can_be_named(load):
    log = load("T,eta,J,lr\n1,0.2,3,9\n2,0.1,2,8\n", step="t", lr="eta", loss="J")
    assert log.columns == {"step": "T", "lr": "eta", "loss": "J"}
    assert (log.rates.tolist(), log.losses.tolist()) == ([0.2, 0.1], [3, 2])


def test_rows_by_epoch_and_a_validation_loss(load):
    log = load("epoch,val_loss,lr\n0,3,0.2\n1,2,0.1\n")
    assert (log.unit, log.epochs.tolist()) == ("epoch", [0, 1])
    assert said(log, "validation loss")


@pytest.mark.parametrize("order", ["step,loss,lr", "lr,loss,step"])
@pytest.mark.parametrize("peak", [3e-3, 3e-5])
def test_a_line_cut_anywhere_gives_no_wrong_row(load, order, peak):
    rows = [{"step": 990 + 10 * i, "loss": 2.5, "lr": peak / (7 + i)} for i in range(7)]
    *lines, last = (",".join(repr(row[name]) for name in order.split(",")) for row in rows)
    for size in range(1, len(last) + 1):
        log = load("\n".join([order, *lines, last[:size]]))
        kept = rows[: len(log.steps)]
        assert len(kept) == 7 or (len(kept) == 6 and said(log, "half written"))
        assert log.steps.tolist() == [row["step"] for row in kept]
        assert log.rates == pytest.approx([row["lr"] for row in kept], rel=1e-6)
    assert len(kept) == 7


def test_a_short_last_rate_that_fits_is_kept(load):
    assert load("step,lr\n1,0.00075\n2,0.0005\n3,0.00025\n4,0.0").rates[-1] == 0


def test_a_line_that_a_crash_ran_into_the_next(load):
    lines = [f"{step},2.5,0.5" for step in range(30)]
    lines[20] = "20,2.5,0." + lines[20]
    log = load("\n".join(["step,loss,lr", *lines, ""]))
    assert log.steps.tolist() == [step for step in range(30) if step != 20]
    assert said(log, "Line 22 has 5 cells")


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("", {}, "empty"),
        ("step,lr\n", {}, "no rate in 'lr' yet"),
        ("1,0.2\n2,0.1\n", {}, "no header"),
        ("step,eta\n1,0.2\n", {}, "'step', 'eta'.*lr="),
        ("time,lr\n1,0.2\n", {}, "step=.*'time', 'lr'"),
        (CLEAN, {"loss": "los"}, "loss='los'. is none of its columns: 'loss'"),
        (CLEAN.replace("0.00075", "#DIV/0!"), {}, "line 3 has text in 'lr'"),
        (CLEAN.replace(".", ","), {}, "line 2 has 5 cells.*decimal commas"),
        (CLEAN.replace("2.5,", '"2.5,'), {}, "line 2 opens a quote"),
        ("step,lr\n500,0.3\n1k,0.2\n2k,0.1\n", {}, "line 3 has text in 'step'"),
        ("step,lr\n1,-3\n2,-4\n", {}, "negative"),
        ("step,\x1b[31meta\n1,2\n", {}, r"\\x1b\[31meta"),
        (b"PK\x03\x04\x00\xff\xfe", {}, "neither text nor"),
    ],
)
def test_a_refusal_names_the_cause(load, text, columns, message):
    with pytest.raises(ScheduleError, match=message):
        load(text, **columns)


@settings(max_examples=30)
@given(
    size=st.sampled_from([2, 50, 2101, 2108, 5000]),
    every=st.integers(1, 500),
    peak=st.floats(1e-7, 1),
    marks=st.sampled_from([",.", ";,", "\t.", "\t,", "|."]),
    grouped=st.booleans(),
    header=st.permutations(["step", "lr", "loss", "note"]),
)
def test_what_is_written_is_read(tmp_path_factory, size, every, peak, marks, grouped, header):
    separator, point = marks
    steps = [every * (row + 1) for row in range(size)]
    rates = [peak * math.cos(row / size + 0.1) for row in range(size)]
    thousands = {".": ",", ",": "."}[point] * grouped
    cells = {
        "step": [f'"{step:,}"'.replace(",", thousands) for step in steps],
        "lr": [repr(rate).replace(".", point) for rate in rates],
        "loss": ["" if row % 3 else "2" for row in range(size)],
        "note": ['"a, b; c"'] * size,
    }
    rows = [header, *zip(*(cells[name] for name in header), strict=True)]
    path = tmp_path_factory.mktemp("table") / "log.csv"
    path.write_text("".join(separator.join(row) + "\n" for row in rows))
    log = read(path)
    assert (log.steps.tolist(), log.rates.tolist()) == (steps, rates)
    assert log.loss_steps.tolist() == steps[::3]
