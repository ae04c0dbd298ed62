import csv
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import lrkit
from lrkit.schedule.base import KINDS

PRESETS = sorted(name for name, kind in KINDS.items() if kind.role == "preset")


@pytest.fixture
def show(cli):
    return lambda line: cli("show", *shlex.split(line))


def rows(path):
    return list(csv.reader(Path(path).read_text("utf-8").splitlines()))


def test_the_picture_phases_figures_and_expression(show):
    result = show("wsd peak=0.5 warmup=10 decay=20 --steps 100")
    assert (result.status, result.err) == (0, "")
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert "┌" in result.out
    assert "lrkit.wsd(peak=0.5, warmup=10, decay=20)" in lines
    assert "linear rise 0 10 0 0.45" in lines
    assert "hold 10 70 0.5 0.5" in lines
    assert "linear decay 80 20 0.5 0.025" in lines
    assert "0 0.5 at 10 0.025 42.5" in lines


def test_json_is_one_object_even_beside_a_warning_and_files(show):
    result = show("linear warmup=8 --steps 4 --peak 2 --json --plot out/a.svg --csv out/a.csv")
    (found,) = result.json["schedules"]
    assert lrkit.load(found["schedule"]) == lrkit.linear(warmup=8)
    assert [found[key] for key in ("first", "peak", "peak_at", "sum")] == [0, 0.75, 3, 1.5]
    assert result.err.startswith("warning: The schedule's phases take 8 updates")
    assert result.err.count("\n") == 1
    assert "<svg" in Path("out/a.svg").read_text("utf-8")
    assert rows("out/a.csv")[0] == ["step", "lr"]
    assert np.loadtxt("out/a.csv", delimiter=",", skiprows=1).tolist() == [
        [t, t / 4] for t in range(4)
    ]


def test_an_overlay_has_a_legend_and_a_column_for_each(show):
    Path("=a.json").write_text('{"type": "linear", "length": 2}')
    result = show("constant linear length=4 =a.json --peak 1 --csv a.csv --log")
    assert "▀▀ constant" in result.out
    assert "** linear length=4" in result.out
    assert "log scale" in result.out
    header, _, second, third, *_ = rows("a.csv")
    assert header == ["step", "constant", "linear length=4", "'=a.json"]
    assert (second, third) == (["1", "1.0", "0.75", "0.5"], ["2", "1.0", "0.5", ""])


def test_with_no_peak_values_are_relative_and_say_so(show):
    result = show("cosine end=10% --steps 10 --csv a.csv")
    assert "multiples of the peak" in result.out
    assert rows("a.csv")[:2] == [["step", "lr / peak"], ["0", "1.0e+0000"]]


def test_a_token_axis_is_sampled_and_says_so(show):
    result = show("cosine 'warmup=1B tokens' --tokens 15T --peak 1 --csv a.csv")
    assert "≈7.5e+12" in result.out
    assert "estimates" in result.out
    assert rows("a.csv")[0] == ["tokens", "lr"]
    assert rows("a.csv")[-1][0] == str(15 * 10**12 - 1)
    assert len(rows("a.csv")) < 10_000


def test_a_value_that_is_no_rate_may_rise(show):
    line = "linear peak=0.04 end=0.4 --steps 10 --json"
    assert "--name weight_decay" in show(line).err
    assert show(f"{line} --name wd").json["schedules"][0]["last"] == pytest.approx(0.364)


@pytest.mark.parametrize(
    ("line", "note"),
    [("noam d_model=512", "no end given"), ("constant peak=1 --steps 5 --peak 2", "of its own")],
)
def test_notes(show, line, note):
    assert note in show(f"{line} --json").json["notes"][0]


@pytest.mark.filterwarnings("ignore::lrkit.ScheduleWarning")
@pytest.mark.parametrize("per_epoch", [None, 100])
def test_the_expression_for_another_tools_config_gives_its_curve(show, shared, per_epoch):
    path = shared / "data" / "public-configs" / "timm-resnet50.args.yaml"
    option = f"--steps-per-epoch {per_epoch}" if per_epoch else ""
    (found,) = show(f"'{path}' --steps 3300 {option} --json").json["schedules"]
    assert found["expression"].startswith("lrkit.load(" if per_epoch else "lrkit.chain(")
    for source in path, found["schedule"]:
        values = lrkit.load(source).over(3300, steps_per_epoch=per_epoch).values()
        assert values.sum() == pytest.approx(found["sum"])


def test_a_long_table_of_phases_is_cut(show):
    out = show("repeated_wsd cycles=50 --steps 1000 --peak 1").out
    assert "… 89 more" in out
    assert out.count("hold") + out.count("linear decay") == 11


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cosine", "Pass --steps,"),
        ("cosine end=1e-5 --steps 9", "`cosine peak=3e-4`, or pass --peak."),
        ("cosine cosine peak=1e-3 --steps 9", "no peak"),
        ("cosine --epochs 3", "Pass --steps-per-epoch."),
        ("cosine warmup=5 --tokens 1B", "Pass --tokens-per-step,"),
        ("cosine --steps=-5", "--steps -5 is not above 0"),
        ("cosine --steps 9 --peak nan", '--peak "nan"'),
        ("cosine peak=nan --steps 9", 'peak="nan"'),
        ("cosine --tokens 1B --samples 1M", "--tokens and --samples"),
        ("cosine --steps 9 --plot a.jpg", ".png"),
        ("cosine --steps 9 --csv .", "is a folder"),
        ("hold length=0 level=1", "0 updates long"),
        ("cosine --stepz 9", "--stepz"),
        ("", "SCHEDULE"),
    ],
)
def test_bad_input_is_one_line_in_the_terms_of_the_command_line(show, line, message):
    result = show(line)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err
    assert "over(" not in result.err
    assert show(f"{line} --json").json == {"error": result.err.removeprefix("error: ").strip()}


@pytest.mark.skipif(sys.platform == "win32", reason="it allows no such file name")
def test_a_file_name_stays_text(cli):
    name = "[red]\x1b[2J.json"
    Path(name).write_text('{"type": "cosine"}')
    for result in cli("show", name, "linear", "--steps", 5), cli("show", f"no{name}"):
        assert "\x1b" not in result.out + result.err
        assert "[red]\\x1b[2J.json" in result.out + result.err


def test_list_has_every_preset(cli):
    assert [preset["name"] for preset in cli("list", "--json").json["presets"]] == PRESETS
    assert set(PRESETS) <= set(cli("list").out.split())


def test_list_describes_one_preset(cli):
    (preset,) = cli("list", "multistep", "--json").json["presets"]
    assert preset["source"] == "torch's MultiStepLR"
    required, optional, *_ = preset["arguments"]
    assert (required["name"], required["required"]) == ("milestones", True)
    assert (optional["name"], optional["default"]) == ("factor", 0.1)
    assert "(1 + cos(π p)) / 2" in cli("list", "Cosine").out
    assert cli("list", "cosin")[::2] == (
        2,
        'error: "cosin" is not a preset. Did you mean "cosine"?\n',
    )


def test_help_and_version(cli):
    assert cli("--version") == (0, f"lrkit {version('lrkit')}\n", "")
    assert cli().out == cli("--help").out
    assert "--steps-per-epoch" in cli("show", "-h").out


def test_the_module_runs_on_a_terminal_without_unicode(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "lrkit", "show", "cosine", "--steps", "10"]
    assert b"lrkit.cosine()" in subprocess.run(command, capture_output=True, check=True).stdout


def test_the_examples_in_the_help_run(cli):
    lines = re.findall(r"^ +lrkit (show \w+ .*--steps .*)", cli("show", "-h").out, re.MULTILINE)
    Path("config.yaml").write_text("type: linear")
    assert [cli(*shlex.split(line))[::2] for line in lines] == [(0, "")] * 2


def test_the_tool_its_defaults_and_what_it_ignores_are_named(cli, tmp_path):
    text = "lr_scheduler_type: constant\nwarmup_steps: 100\nmax_steps: 1000\n"
    (tmp_path / "sft.yaml").write_text(text)
    found = cli("show", "sft.yaml", "--json").json
    assert found["schedules"][0]["tool"] == "transformers"
    tool, ignored = found["notes"]
    assert "transformers" in tool
    assert "learning_rate=5e-05" in tool
    assert "warmup_steps=100" in ignored


def test_a_configs_epochs_need_only_the_length_of_one(cli, tmp_path):
    (tmp_path / "sft.yaml").write_text("lr_scheduler_type: cosine\nnum_train_epochs: 3\n")
    found = cli("show", "sft.yaml", "--steps-per-epoch", 70, "--json").json
    assert found["schedules"][0]["steps"] == 210


def test_a_training_script_is_sent_to_a_dry_run(cli):
    Path("train.py").write_text("import torch\n\nLR = 0.1\nfor step in range(9):\n    pass\n")
    result = cli("show", "train.py")
    assert result.status == 2
    assert "lrkit run --dry -- python train.py" in result.err


@pytest.mark.parametrize(("has_config", "steps"), [(True, 400), (False, 200)])
def test_a_run_is_shown_with_the_schedule_that_it_states_or_else_follows(cli, has_config, steps):
    Path("run").mkdir()
    lines = [f"{t},{0.1 * (1 - t / 200)}\n" for t in range(200)]
    Path("run/log.csv").write_text("step,lr\n" + "".join(lines))
    if has_config:
        Path("run/args.yaml").write_text(
            "lr_scheduler_type: linear\nlearning_rate: 0.1\nmax_steps: 400"
        )
    found = cli("show", "run", "--json").json
    (schedule,) = found["schedules"]
    assert (schedule["steps"], schedule["sum"]) == (steps, pytest.approx(0.1 * (steps + 1) / 2))
    assert ('"fault"' in found["notes"][0]) == has_config
    assert "input" in cli("show", "run", "--csv", "run/log.csv").err
