"""`lrkit compare`, on logs whose schedule and loss follow from a formula."""

import json
import math
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt
from pytest import approx

import lrkit
from lrkit import comparing
from lrkit.cli import main
from lrkit.comparing.losses import summed_up
from lrkit.comparing.settings import differences, flattened
from lrkit.errors import command_line
from lrkit.plot.content import Line
from lrkit.report.compare_picture import _rates_panel
from lrkit.stored import record


def final_loss(peak, steps):
    return 3 + 8 * steps**-0.4 + 0.05 * math.log(peak / 2e-3) ** 2


def write(path, peak=2e-3, steps=1000, preset=lrkit.cosine, stop=None, change=None, **options):
    """A log of every tenth step. `change` edits the training loss; `validation` is an offset."""
    at = np.arange(9, stop or steps, 10)
    loss = final_loss(peak, steps) + 8 * ((at + 1) ** -0.4 - steps**-0.4)
    columns = {"step": at, "lr": preset(peak=peak, warmup=100).over(steps)(at)}
    noise = np.random.default_rng(options.get("seed", 0)).normal(size=len(at))
    columns["loss"] = (change(at, loss) if change else loss) + options.get("noise", 0) * noise
    if "validation" in options:
        columns["val_loss"] = loss + options["validation"]
    path.parent.mkdir(parents=True, exist_ok=True)
    table = np.column_stack(list(columns.values()))
    np.savetxt(path, table, "%.10g", ",", header=",".join(columns), comments="")
    return path


@pytest.fixture
def compare(capsys):
    def run(*words, status=0):
        with pytest.raises(SystemExit) as stop:
            main(["compare", *map(str, words)])
        out, run.errors = capsys.readouterr()
        assert stop.value.code == status, run.errors
        return json.loads(out, parse_constant=pytest.fail) if "--json" in words else out

    return run


def by_name(found, key):
    return {run["name"]: run[key] for run in found["runs"]}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for steps in 1000, 2000:
        for peak in 5e-4, 1.5e-3, 4e-3:
            write(folder / f"lr{peak}-{steps}" / "log.csv", peak, steps)
        wild = folder / f"lr0.03-{steps}" / "log.csv"
        write(wild, 0.03, steps, stop=600, change=lambda at, loss: np.where(at > 500, np.nan, loss))
    write(folder / "running" / "log.csv", 2e-3, 2000, stop=1500)
    settings = {"learning_rate": 2e-3, "lr_scheduler_type": "cosine", "warmup_steps": 100}
    (folder / "running" / "args.json").write_text(json.dumps(settings | {"max_steps": 2000}))
    (folder / "broken").mkdir()
    (folder / "broken" / "log.csv").write_text("step,accuracy\n1,0.5\n")
    return folder


def test_ranks_a_folder_of_runs_and_chooses_the_peak(compare, sweep):
    found = compare(sweep, "--steps", "8k", "--json")
    order = [(1.5e-3, 2000), (4e-3, 2000), (5e-4, 2000), (1.5e-3, 1000), (4e-3, 1000), (5e-4, 1000)]
    for place, (run, (peak, steps)) in enumerate(zip(found["runs"], order, strict=False), 1):
        assert (run["name"], run["rank"], run["steps"]) == (f"lr{peak}-{steps}", place, steps)
        assert (run["peak"], run["schedule"]["type"]) == (approx(peak), "cosine")
        assert run["loss"] == approx(final_loss(peak, steps), abs=1e-3)
        assert (run["verdict"], run["findings"]) == ("no fault seen", [])
    rest = found["runs"][len(order) :]
    assert [run["status"] for run in rest] == ["unfinished", "diverged", "diverged", "unreadable"]
    assert "1,499 of 2,000" in rest[0]["reason"]
    assert "after step 499" in rest[1]["reason"]
    assert "accuracy" in rest[3]["reason"]
    assert found["choice"]["peak"] == approx(1.5e-3)
    assert found["choice"]["loss"] == approx(final_loss(2e-3, 8000), abs=2e-3)


def test_prints_and_draws_the_sweep(compare, sweep, tmp_path):
    text = compare(sweep, "--plot", tmp_path / "new" / "sweep.svg")
    row = next(line.split() for line in text.splitlines() if line.startswith("1 "))
    assert " ".join(row[:-2]) == "1 lr0.0015-2000 cosine warmup=100 no fault seen 0.0015 2,000"
    assert float(row[-2]) == approx(final_loss(1.5e-3, 2000), abs=1e-3)
    assert "For 2,000 steps, use a peak of 0.0015." in text
    for picture in text, (tmp_path / "new" / "sweep.svg").read_text():
        assert all(word in picture for word in ("training loss", "final loss", "1,000 steps"))


def test_processes_give_the_same_result(compare, sweep, monkeypatch):
    alone = compare(sweep, "--json")
    monkeypatch.setattr(sys.modules["lrkit.cli.compare"], "SECONDS_ALONE", 0)
    monkeypatch.setattr(sys.modules["lrkit.cli.compare"], "MOST_PROCESSES", 2)
    monkeypatch.setattr(sys.modules["lrkit.cli.compare"], "PROGRESS_EVERY", 0)
    assert compare(sweep, "--json") == alone
    assert "Read 10 of 10" in compare.errors


def test_names_the_run_to_add_at_an_edge(compare, tmp_path):
    logs = [write(tmp_path / f"{peak}.csv", peak) for peak in (1e-4, 3e-4, 1e-3)]
    assert "Add a run of 1,000 steps at a peak of 0.002" in compare(*logs, "--markdown")


def test_runs_at_one_peak_tie_within_their_noise_and_get_no_choice(compare, tmp_path):
    for seed, offset in enumerate([0, 0.01, 0.3]):
        write(tmp_path / f"{seed}.csv", noise=0.05, seed=seed, change=lambda _, x, o=offset: x + o)
    found = compare(tmp_path, "--json", "--steps", 5000)
    assert by_name(found, "rank") == {"0.csv": 1, "1.csv": 1, "2.csv": 3}
    assert by_name(found, "tie") == {"0.csv": True, "1.csv": True, "2.csv": False}
    assert found["choice"] is None
    assert "lrkit forecast" in found["notes"][0]


def test_the_validation_loss_decides_only_if_all_runs_have_one(compare, tmp_path):
    overfit = write(tmp_path / "overfit.csv", validation=0.5, change=lambda _, loss: loss - 1)
    sound, plain = write(tmp_path / "sound.csv", validation=0.1), write(tmp_path / "plain.csv")
    found = compare(overfit, sound, "--json")
    assert (found["loss_kind"], found["runs"][0]["name"]) == ("validation", "sound.csv")
    assert found["runs"][0]["loss"] == approx(final_loss(2e-3, 1000) + 0.1)
    for words in [plain], ["--loss-column", "loss"]:
        found = compare(overfit, sound, *words, "--json")
        assert (found["loss_kind"], found["runs"][0]["name"]) == ("training", "overfit.csv")


@pytest.mark.parametrize(
    ("peak", "change", "status"),
    [
        (8e-3, lambda at, loss: np.where(at > 600, 7.8, loss), "diverged"),
        (8e-3, lambda at, loss: np.where(at > 600, 1e30, loss), "diverged"),
        (8e-3, lambda at, loss: np.where(at > 600, 0, loss), "diverged"),
        (8e-3, lambda at, loss: loss * np.nan, "diverged"),
        (8e-3, lambda at, loss: np.full_like(loss, 6), "diverged"),
        (1e-6, lambda at, loss: np.full_like(loss, 6), "finished"),
        (8e-3, lambda at, loss: np.where(np.abs(at - 600) < 50, 7.8, loss), "finished"),
        (8e-3, lambda at, loss: np.where(at % 100 == 99, np.nan, loss), "finished"),
        (2e-3, lambda at, loss: (at - 9) / 1e4, "finished"),
        (8e-3, lambda at, loss: np.round(3 * np.exp(-at / 50), 4), "finished"),
    ],
)
def test_tells_divergence_from_spikes_and_slow_training(compare, tmp_path, peak, change, status):
    good, other = (
        write(tmp_path / "good" / "log.csv"),
        write(tmp_path / "other" / "log.csv", peak, change=change),
    )
    assert by_name(compare(good, other, "--json"), "status") == {
        "good": "finished",
        "other": status,
    }


def test_a_run_stopped_before_its_decay_is_unfinished_beside_longer_ones(compare, tmp_path):
    for peak, stop in (1e-3, None), (2e-3, 500), (4e-3, None):
        write(tmp_path / f"{peak}.csv", peak, preset=lrkit.wsd, stop=stop)
    last = compare(tmp_path, "--json")["runs"][-1]
    assert (last["name"], last["status"], last["rank"]) == ("0.002.csv", "unfinished", None)


def test_a_diverged_run_of_another_length_makes_no_sweep(compare, tmp_path):
    write(tmp_path / "good.csv")
    write(tmp_path / "wild.csv", 1e-2, 400, change=lambda at, x: np.where(at > 200, np.nan, x))
    assert compare(tmp_path, "--json")["choice"] is None


def test_a_peak_that_another_run_survived_is_not_blamed(compare, tmp_path):
    write(tmp_path / "low.csv", 1e-3)
    write(tmp_path / "high.csv", 2e-3, steps=2000)
    write(tmp_path / "nan.csv", 2e-3, change=lambda at, x: np.where(at > 200, np.nan, x))
    found = compare(tmp_path, "--json")
    assert found["choice"] is None and "divergence of nan.csv" in " ".join(found["notes"])


def test_a_log_of_the_cool_down_alone_gives_no_extrapolated_peak(compare, tmp_path):
    for peak in 1e-3, 2e-3, 4e-3:
        rows = [f"{t},{peak * (1000 - t) / 200},{4 - t / 1000}" for t in range(800, 1000, 5)]
        (tmp_path / f"{peak}.csv").write_text("\n".join(["step,lr,loss", *rows]))
    found = compare(tmp_path, "--json")
    assert by_name(found, "peak") == {"0.001.csv": 1e-3, "0.002.csv": 2e-3, "0.004.csv": 4e-3}
    assert found["choice"] is None and "after the peak" in found["runs"][0]["notes"][0]


def test_a_few_noisy_rows_show_no_divergence_and_only_the_least_noise(compare, tmp_path):
    for peak, losses in (3e-5, [1.4, 1.56, 2.46, 1.34]), (1e-4, [1.36, 1.56, 3.0, 2.5]):
        rows = [f"{5 * i + 5},{peak},{loss}" for i, loss in enumerate(losses)]
        (tmp_path / f"{peak}.csv").write_text("\n".join(["step,lr,loss", *rows]))
    found = compare(tmp_path, "--json")
    assert set(by_name(found, "status").values()) == {"finished"}
    assert found["runs"][0]["noise"] == approx(0.9 / math.sqrt(2), rel=0.01)
    assert "±0.64 or more" in compare(tmp_path, "--markdown")


def test_a_validation_column_that_is_asked_for_is_judged_by_its_last_value(compare, tmp_path):
    found = compare(write(tmp_path / "a.csv", validation=1), "--loss-column", "val_loss", "--json")
    assert found["loss_kind"] == "validation"
    assert found["runs"][0]["loss"] == approx(final_loss(2e-3, 1000) + 1)


def test_json_logs_of_any_name_are_runs_and_epochs_stay_epochs(compare, tmp_path):
    for peak, loss in (1e-3, 2.0), (2e-3, 2.1):
        rows = [{"epoch": epoch, "lr": peak, "loss": loss + 1 / epoch} for epoch in range(1, 31)]
        (tmp_path / f"resnet{peak}.json").write_text(json.dumps(rows))
    assert "Add a run of 30 epochs at a peak of 0.0005" in compare(tmp_path, "--markdown")


def test_shapes_are_not_pooled_to_choose_a_peak(compare, tmp_path):
    for peak in 1e-3, 2e-3, 4e-3:
        write(tmp_path / f"cosine{peak}.csv", peak)
    write(tmp_path / "wsd.csv", 8e-3, preset=lrkit.wsd, change=lambda _, loss: loss - 0.5)
    found = compare(tmp_path, "--json")
    assert found["runs"][0]["name"] == "wsd.csv"
    assert found["choice"]["peak"] == approx(2e-3, rel=0.01)
    assert "3 of 4" in found["notes"][0]


def test_each_run_is_checked_against_its_own_config(compare, tmp_path):
    for name, peak in ("right", 2e-3), ("wrong", 8e-3):
        write(tmp_path / name / "log.csv", peak)
        settings = {"learning_rate": 2e-3, "lr_scheduler_type": "cosine", "warmup_steps": 100}
        (tmp_path / name / "args.json").write_text(json.dumps(settings | {"max_steps": 1000}))
    verdicts = by_name(compare(tmp_path, "--json"), "verdict")
    assert verdicts == {"right": "as meant", "wrong": "wrong-peak"}


def test_several_folders_of_runs_and_a_table_of_runs_are_expanded(compare, tmp_path):
    for name, peak in {"a/1": 1e-3, "a/2": 2e-3, "b/1": 5e-3, "b/2": 8e-3}.items():
        write(tmp_path / name / "log.csv", peak, steps=300)
    rows = [
        f"{run},{line}"
        for run, peak in [("x", 1e-4), ("y", 3e-4)]
        for line in write(tmp_path / "one.csv", peak, steps=300).read_text().splitlines()[1:]
    ]
    (tmp_path / "all.csv").write_text("\n".join(["run,step,lr,loss", *rows]))
    found = compare(tmp_path / "a", tmp_path / "b", tmp_path / "all.csv", "--json")
    assert list(by_name(found, "rank")) == ["a/2", "a/1", "b/1", "b/2", "all.csv/y", "all.csv/x"]


def test_runs_that_are_named_by_their_absolute_paths_get_short_names():
    rows = [
        {"run": f"/home/me/out/{name}", "step": t, "lr": 0.1, "loss": floor + 1 / (t + 1)}
        for name, floor in [("low", 2), ("high", 3)]
        for t in range(30)
    ]
    assert [run.name for run in comparing.compare({"a": rows}).runs] == ["a/low", "a/high"]


def test_a_run_with_a_loss_and_no_rate_is_ranked(compare, tmp_path):
    write(tmp_path / "rates.csv")
    rows = [f"{t},{6 - t / 1000}\n" for t in range(9, 1000, 10)]
    (tmp_path / "plain.csv").write_text("step,loss\n" + "".join(rows))
    found = compare(tmp_path, "--json")
    assert by_name(found, "rank") == {"rates.csv": 1, "plain.csv": 2}
    assert (found["runs"][1]["peak"], found["runs"][1]["loss"]) == (None, approx(5.001))
    assert "no rate" in compare(tmp_path / "plain.csv")


def test_runs_with_another_batch_size_are_marked_and_are_no_seeds(compare, tmp_path):
    def run(name, peak, batch, gain=0):
        write(tmp_path / name / "log.csv", peak, steps=300, change=lambda _, loss: loss - gain)
        settings = {"learning_rate": peak, "lr_scheduler_type": "cosine", "warmup_steps": 100}
        settings |= {"max_steps": 300, "per_device_train_batch_size": batch, "run_name": name}
        settings |= {"hub_token": f"hf_secret{batch}", "endpoint": f"me:secret{batch}@host"}
        (tmp_path / name / "args.json").write_text(json.dumps(settings))

    for peak in 1e-3, 2e-3, 4e-3:
        run(str(peak), peak, 16)
    run("large", 4e-3, 64, gain=0.5)  # as a seed, it would make 4e-3 the best peak
    found = compare(tmp_path, "--json", "--html", tmp_path / "page.html")
    assert (found["runs"][0]["name"], found["choice"]["peak"]) == ("large", approx(2e-3))
    assert found["runs"][0]["settings"].keys() == {"per_device_train_batch_size", "endpoint"}
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "large has per_device_train_batch_size=64" in page
    assert page.index("settings of 0.002: 3 of 4") < page.index("<svg")
    assert "secret" not in page + json.dumps(found)
    assert str(tmp_path.parent) not in page


@pytest.mark.parametrize(
    ("key", "values", "shown"),
    [
        ("lora_rank", [8, 16], [8, 16]),
        ("training.local_batch_size", [8, 16], [8, 16]),
        ("batch_size_per_gpu", [8, 16], [8, 16]),
        ("weight_decay", [0, 0.1], [0, 0.1]),
        ("optim", ["adamw", "sgd"], ["adamw", "sgd"]),
        ("model_name_or_path", ["org/small", "/home/me/big"], ["org/small", "(value 2)"]),
        ("db_password", [1234, 5678], ["(value 1)", "(value 2)"]),
        ("model_api_key", ["abc", "def"], None),
        ("model_name", ["low", "high"], None),
        *((key, [1, 2], None) for key in ["seed", "min_lr", "max_steps", "local_rank", "job_id"]),
        *((key, [1, 2], None) for key in ["num_train_epochs", "eval_batch_size", "lr_decay_iters"]),
    ],
)
def test_which_settings_count_and_which_values_are_shown(key, values, shown):
    found = differences([flattened({key: value, "same": 1}) for value in values])
    assert found == ([{key: value} for value in shown] if shown else [{}, {}])


def test_a_run_with_another_warmup_is_no_seed(compare, tmp_path):
    for peak in 1e-3, 2e-3, 4e-3:
        write(tmp_path / f"{peak}.csv", peak)

    def slow(peak, warmup):
        return lrkit.cosine(peak=peak, warmup=4 * warmup)

    write(tmp_path / "slow.csv", 4e-3, preset=slow, change=lambda _, loss: loss - 0.5)
    assert compare(tmp_path, "--json")["choice"]["peak"] == approx(2e-3)


def test_a_run_that_was_cooled_down_is_finished(compare, tmp_path):
    history = [{"step": t + 1, "learning_rate": rate, "loss": 2 + 1 / (t + 1)} for t, rate in
               enumerate([0.01] * 40 + [0.01 * (1 - t / 20) for t in range(20)])]  # fmt: skip
    state = {"log_history": history, "max_steps": 1000, "global_step": 60}
    (tmp_path / "trainer_state.json").write_text(json.dumps(state))
    assert compare(tmp_path, "--json")["runs"][0]["status"] == "unfinished"
    cooled = lrkit.chain(lrkit.constant().until(40), lrkit.ramp(20, end=0))
    stages = [
        record.Stage(schedule=lrkit.constant(), peak=0.01, run={"steps": 1000}),
        record.Stage(schedule=cooled, peak=0.01, run={"steps": 60}, since=40),
    ]
    record.save(tmp_path / "lrkit.json", record.Record(trainer="transformers", optimizers=[stages]))
    (run,) = compare(tmp_path, "--json")["runs"]
    assert (run["rank"], run["steps"], run["verdict"]) == (1, 60, "as meant")


def test_the_python_call_takes_a_folder_or_named_logs(compare, sweep):
    with command_line(given=()):  # so that its notes name flags too
        result = comparing.compare(sweep, "8k")
    assert json.loads(json.dumps(result.to_dict())) == compare(sweep, "--steps", "8k", "--json")
    assert ([run.name for run in result.best], result.choice.steps) == (["lr0.0015-2000"], 8000)
    named = comparing.compare({"low": sweep / "lr0.0005-1000", "mid": sweep / "lr0.0015-1000"})
    assert [(run.name, run.peak) for run in named.runs] == [("mid", 1.5e-3), ("low", 5e-4)]


def test_names_stay_text_in_every_output(compare, tmp_path):
    names = ["[b]a|b*c*`d`", "<img src=x>&amp;", "$x^$ _y_ \\", "\x1b[31m\n# z", "lr_0.1-é"]
    for name in names:
        write(tmp_path / name / "log.csv", stop=800)
    shown = {name.replace("\x1b", "\\x1b").replace("\n", "\\n") for name in names}
    assert set(by_name(compare(tmp_path, "--json"), "name")) == set(names)
    text = compare(tmp_path, "--plot", tmp_path / "runs.svg")
    assert all(name in text for name in shown)
    assert "\x1b" not in text
    tokens = MarkdownIt().enable("table").parse(compare(tmp_path, "--markdown"))
    spans = [span for token in tokens if token.type == "inline" for span in token.children]
    assert {span.type for span in spans} == {"text"}
    assert shown <= {span.content for span in spans}


def test_a_log_without_a_loss_is_listed_but_not_ranked(compare, tmp_path):
    (tmp_path / "rates.csv").write_text("step,lr\n" + "".join(f"{i},0.002\n" for i in range(1000)))
    text = compare(write(tmp_path / "whole.csv"), tmp_path / "rates.csv", tmp_path / "absent.csv")
    assert "rates.csv: Its log has no loss" in text
    assert "unreadable   absent.csv" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.csv"], "No run can be read"),
        (["absent.csv", "--steps", "soon"], '--steps "soon"'),
        (["absent.csv", "--json", "--markdown"], "one of them"),
        ([f"{i}.csv" for i in range(2001)], "up to 2,000"),
    ],
)
def test_bad_input(compare, words, message):
    compare(*words, status=2)
    assert message in compare.errors


@pytest.mark.parametrize("rows", [100, 5000])
def test_the_stated_noise_is_that_of_the_final_loss(rows):
    steps, random = np.arange(rows, dtype=float), np.random.default_rng(0)
    trend = 1 + np.minimum(0.2, 1 - steps / steps[-1])  # it falls until its last step, as in wsd
    ends = [summed_up(steps, random.normal(trend, 0.1), smooth_the_end=True) for _ in range(200)]
    finals, noises = np.array([(end.final, end.noise) for end in ends]).T
    assert finals.mean() == approx(1, abs=finals.std() / 4)
    assert noises.mean() == approx(finals.std(), rel=0.2)


def test_rates_far_below_the_peaks_leave_the_axis_unchanged():
    panel = _rates_panel([Line([0, 1], np.array([peak, 1e-9])) for peak in (1e-4, 1e-2)])
    assert (panel.log_y, [line.y[-1] for line in panel.lines]) == (True, [1e-9, 1e-9])
    assert 1e-9 < panel.lowest < 1e-4
