"""The configs of the projects that `lrkit.compat` serves, against formulas worked out apart."""

import pytest
import yaml
from compat import formulas

import lrkit
from lrkit import config

RATE, WARMUP, STEPS = 4e-4, 10, 50
LENGTHS = {"num_warmup_steps": WARMUP, "num_training_steps": STEPS}
LAYOUT = """
optimizer:
    name: adamw
    params:
        learning_rate: 4e-4
lr_scheduler:
    scheduler: "{kind}"
    params:
        learning_rate: ${{optimizer.params.learning_rate}}
        warmup_steps: 1_0
        {params}
training:
    max_train_steps: 5_0
    {batch}: 32
"""
TITOK = {"params": "end_lr: 1e-5", "batch": "per_gpu_batch_size"}
MUSE = {"params": "", "batch": "batch_size"}
MASKBIT = {"params": "", "batch": "per_gpu_batch_size"}
S1 = {"lr": 0.01, "lr_init": 1e-5, "lr_end": 1e-4, "warmup_steps": WARMUP, "decay_steps": STEPS}


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        path = tmp_path / "config.yaml"
        path.write_text(text)
        return config.read(path)

    return read_text


def constant(n):
    return formulas.constant(n, RATE, WARMUP)


def cosine(n, end=0):
    return formulas.muse_cosine(n, RATE, **LENGTHS, minimum_rate=end / RATE)


def linear(n, end=0):
    return formulas.muse_polynomial(n, RATE, **LENGTHS, lr_end=end / RATE)


@pytest.mark.parametrize(
    ("tool", "keys", "kind", "formula"),
    [
        ("TiTok", TITOK, "cosine", lambda n: cosine(n, 1e-5)),
        ("TiTok", TITOK, "constant", constant),
        ("open-muse", MUSE, "constant", lambda n: RATE),
        ("open-muse", MUSE, "constant_with_warmup", constant),
        ("open-muse", MUSE, "linear", linear),
        ("open-muse", MUSE, "cosine", cosine),
        ("open-muse", MUSE, "cosine_with_restarts", cosine),
        ("open-muse", MUSE, "polynomial", lambda n: linear(n, 1e-7)),
        ("maskbit", MASKBIT, "cosine_with_minimum", lambda n: cosine(n, RATE / 10)),
        ("maskbit", MASKBIT, "constant", lambda n: RATE),
    ],
)
def test_the_layout_of_open_muse(read, tool, keys, kind, formula):
    found = read(LAYOUT.format(kind=kind, **keys))
    assert (found.tool, found.steps) == (tool, STEPS)
    assert found.schedule.over().values() == pytest.approx([formula(n) for n in range(STEPS)])


def test_titoks_own_rate_only_scales_the_end(read):
    text = LAYOUT.format(kind="cosine", **TITOK).replace(
        "${optimizer.params.learning_rate}", "1e-4"
    )
    found = read(text)
    assert found.schedule.over()([WARMUP, STEPS]) == pytest.approx([RATE, 4e-5])
    assert [remark.key for remark in found.caveats] == ["lr_scheduler.params.learning_rate"]


def test_settings_that_the_scripts_never_pass_on_are_named(read):
    found = read(LAYOUT.format(kind="constant", params="end_lr: 1e-5", batch="batch_size"))
    ignored = {remark.key.rpartition(".")[2] for remark in found.ignored}
    assert (found.tool, ignored) == ("open-muse", {"end_lr", "warmup_steps"})


@pytest.mark.parametrize("rate", ["???", "4e-4\n        scale_lr: True"])
def test_a_peak_and_a_length_that_the_config_leaves_open(read, rate):
    found = read(LAYOUT.format(kind="cosine", **MUSE).replace("4e-4", rate).replace("5_0", "???"))
    assert found.schedule == lrkit.cosine(warmup=WARMUP)


def test_a_type_that_titok_lacks_is_refused(read):
    with pytest.raises(lrkit.ScheduleError, match=r"linear.*cosine, constant"):
        read(LAYOUT.format(kind="linear", **TITOK))


@pytest.mark.parametrize(
    ("tool", "data"),
    [
        ("SoundStorm", {"optimizer": S1, "train": {"epochs": 20}}),
        ("GPT-SoVITS", {"optimizer": S1, "model": {"random_bert": 0}}),
        ("GPT-SoVITS", {"config": {"optimizer": S1, "pretrained_s1": "s1.ckpt"}, "is_train": True}),
    ],
)
def test_soundstorm_and_gpt_sovits_give_the_curve_and_mention_the_lock(read, tool, data):
    found = read(yaml.safe_dump(data))
    expected = [formulas.soundstorm(n, None, 1e-5, 0.01, 1e-4, WARMUP, STEPS) for n in range(70)]
    assert found.tool == tool and "0.002" in " ".join(found.notes())
    assert found.schedule.over(70).values() == pytest.approx(expected)
