import pytest

import lrkit
from lrkit.cli.options import RunOptions
from lrkit.cli.words import grouped, one_schedule

MILESTONES = lrkit.multistep(milestones=[3000, "80%"])
KNOTS = lrkit.knots({0: 0, 1000: 3e-4, "100%": 0})


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["cosine", "peak=3e-4", "end=10%"], lrkit.cosine(peak=3e-4, end="10%")),
        (["One-Cycle", "Warmup=0.25"], lrkit.one_cycle(warmup=0.25)),
        (["wsd", "decay-shape=1-sqrt", "peak=None"], lrkit.wsd(decay_shape="1-sqrt")),
        (["linear", "warmup=3 epochs"], lrkit.linear(warmup="3 epochs")),
        (["linear", 'warmup="3 epochs"'], lrkit.linear(warmup="3 epochs")),
        (["multistep", "milestones=[3000,80%]"], MILESTONES),
        (["multistep", "milestones=3000,80%"], MILESTONES),
        (["multistep", 'milestones=[3000, "80%"]'], MILESTONES),
        (["multistep", "milestones=30"], lrkit.multistep(milestones=[30])),
        (["knots", "points=0:0,1000:3e-4,100%:0"], KNOTS),
        (["knots", 'points={0: 0, 1000: 3e-4, "100%": 0}'], KNOTS),
    ],
)
def test_words_spell_a_schedule(words, expected):
    assert one_schedule(words) == expected


def test_files_and_presets_mix_even_if_a_name_has_an_equals_sign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=3.yaml").write_text("type: wsd\npeak: 3e-4\n")
    groups = grouped(["cosine", "warmup=5", "lr=3.yaml", "linear"])
    expected = [lrkit.cosine(warmup=5), lrkit.wsd(peak=3e-4), lrkit.linear()]
    assert list(map(one_schedule, groups)) == expected
    with pytest.raises(lrkit.ScheduleError, match="follows a file"):
        one_schedule(["lr=3.yaml", "warmup=5"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("cosin", 'Did you mean "cosine"'),
        ("cosine warmpu=5", 'Did you mean "warmup"'),
        ("cosine warmup=5 warmup=6", "twice"),
        ("cosine warmup=3 epochs", "quote a value"),
        ("cosine warmup = 3", "stands alone"),
        ("cosine warmup=2,000", "not a length"),
        ("cosine warmup=", "not a length"),
        ("cosine steps=100", "--steps"),
        ("warmup=5 cosine", "no preset before it"),
        ("lrkit.cosine(warmup=5)", "separate words"),
        ("multistep milestones=[30, 60]", "quote a value"),
        ("multistep milestones=30,000,60,000", "comma inside a number"),
        ("knots points=0,1", "position:level"),
        ("chain", "config file"),
        ("missing.yaml", "missing.yaml"),
        ("cosine linear", "one schedule, not 2"),
        pytest.param("x" * 5000, "no preset and no file", id="long"),
    ],
)
def test_a_slip_is_named(words, message):
    with pytest.raises(lrkit.ScheduleError, match=message):
        one_schedule(words.split())


@pytest.mark.parametrize(
    ("options", "updates"),
    [
        ({}, None),
        ({"steps": "100k", "peak": "1"}, 100_000),
        ({"epochs": "2.5", "steps_per_epoch": "10"}, 25),
        ({"tokens": "1B", "tokens_per_step": "3M"}, 334),
        ({"tokens": "1B"}, None),
        ({"steps_per_epoch": "10"}, None),
    ],
)
def test_the_length_in_updates(options, updates):
    assert RunOptions(**options).updates == updates


def test_an_error_shows_a_path_as_it_was_typed(cli):
    path = "multirun/steps=1000/log.csv"
    assert path in cli("check", path, "cosine", "--steps", 1000, "--json").json["error"]
