"""A command replaces its own earlier output, and no other file."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from lrkit.logs import read
from lrkit.plot import FORMATS

SHOW = "show", "cosine", "--peak", "3e-4", "--steps"
RELEASED_MODEL = Path(__file__).parents[1] / "forecasting" / "model-v1.json"


@pytest.mark.parametrize("ending", FORMATS)
def test_a_picture_replaces_only_a_picture_of_lrkit(cli, ending):
    ours, theirs = Path(f"ours.{ending}"), Path(f"theirs.{ending}")
    assert cli(*SHOW, 10, "--plot", ours).status == 0
    first = ours.read_bytes()
    assert cli(*SHOW, 20, "--plot", ours).status == 0
    assert ours.read_bytes() != first

    figure = Figure(figsize=(1, 1))
    figure.suptitle("lrkit")
    figure.savefig(theirs)
    before = theirs.read_bytes()
    assert cli(*SHOW, 10, "--plot", theirs).status == 2
    assert theirs.read_bytes() == before


def test_a_table_replaces_a_table_but_no_log_with_the_same_header(cli):
    for steps in 10, 20:
        assert cli(*SHOW, steps, "--csv", "curve.csv").status == 0
    expected = 3e-4 * (1 + np.cos(np.pi * np.arange(20) / 20)) / 2
    assert read("curve.csv").rates == pytest.approx(expected)

    for first in "0.0003", "3e-04", "3.000000e-004":
        text = f"step,lr\n0,{first}\n1,0.0002\n"
        Path("log.csv").write_text(text)
        assert cli(*SHOW, 10, "--csv", "log.csv").status == 2
        assert Path("log.csv").read_text() == text


def test_a_refused_file_stops_the_command_before_anything_is_written(cli):
    Path("a.yaml").write_text("type: cosine\n")
    result = cli("show", "a.yaml", "--steps", 10, "--plot", "a.svg", "--csv", "a.yaml")
    assert "input" in result.err
    assert "same file" in cli(*SHOW, 10, "--plot", "a.svg", "--csv", "a.svg").err
    assert [path.name for path in Path().iterdir()] == ["a.yaml"]


def test_a_model_replaces_a_released_model_but_no_input_and_no_other_json(cli):
    for name in "model.json", "old.json":
        Path(name).write_bytes(RELEASED_MODEL.read_bytes())
    Path("state.json").write_text('{"format": 1}')
    words = "forecast", "--model", "model.json", "--steps", 5000, "--try", "cosine", "--json"
    statuses = [cli(*words, "--save", f"{name}.json").status for name in ("old", "model", "state")]
    assert statuses == [0, 2, 2]
    assert Path("state.json").read_text() == '{"format": 1}'
