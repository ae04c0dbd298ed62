"""The speech toolkits and LitGPT, against formulas worked out from their schedulers."""

import copy
import json
import math
import random
import textwrap
from contextlib import suppress

import pytest
import yaml
from config.checks import check

import lrkit
from lrkit import ScheduleError, config
from lrkit.config.printed_settings import found_in

PEAK, STEPS, EPOCH, WARMUP = 0.01, 200, 20, 30


def noam(n):
    return PEAK * min(n / WARMUP, math.sqrt(WARMUP / max(n, 1)))


def half_wave(p, end=0.0):
    return end + (PEAK - end) * (1 + math.cos(math.pi * min(p, 1))) / 2


def espnet(scheduler, **arguments):
    optimizer = {"optim": "adam", "optim_conf": {"lr": PEAK}, "max_epoch": STEPS // EPOCH}
    return optimizer | {"scheduler": scheduler, "scheduler_conf": arguments}


def wenet(scheduler, **arguments):
    return espnet(scheduler, **arguments) | {"dataset_conf": {"batch_conf": {}}}


def nemo(name, **arguments):
    return {"cfg": {"optim": {"lr": PEAK, "sched": {"name": name, **arguments}}}}


def nemo_rise(decay):
    """NeMo's warmup, and then a function of the update."""
    return lambda t: PEAK * (t + 1) / (WARMUP + 1) if t <= WARMUP else decay(t)


def fairseq(name, **arguments):
    run = {"lr": [PEAK], "max_update": STEPS}
    return {"optimization": run, "lr_scheduler": {"_name": name, **arguments}}


def speechbrain(name, **arguments):
    return {
        "number_of_epochs": STEPS // EPOCH,
        "opt_class": {"_target_": "torch.optim.Adam", "lr": PEAK},
        "lr_annealing": {"_target_": f"speechbrain.nnet.schedulers.{name}", **arguments},
    }


def coqui(name, by_epoch, **arguments):
    run = {"lr": PEAK, "epochs": STEPS // EPOCH, "scheduler_after_epoch": by_epoch}
    return run | {"lr_scheduler": name, "lr_scheduler_params": arguments}


def litgpt(**train):
    sizes = {"global_batch_size": 16, "micro_batch_size": 2, "lr_warmup_steps": WARMUP}
    optimizer = {"class_path": "torch.optim.AdamW", "init_args": {"lr": PEAK}}
    return {"devices": 2, "optimizer": optimizer, "train": sizes | train}


def warm_cosine(t, end=0.0):
    return PEAK * t / WARMUP if t < WARMUP else half_wave((t - WARMUP) / (STEPS - WARMUP), end)


def tri_stage(n):
    """With phases of 20, 80 and 100 updates, from and to a hundredth."""
    return PEAK * (0.01 + 0.99 * n / 20 if n < 20 else 0.01 ** (max(n - 100, 0) / 100))


CURVES = {
    "ESPnet's warmup": (espnet("warmuplr", warmup_steps=WARMUP), lambda t: noam(t + 1)),
    "ESPnet's Noam": (
        espnet("NoamLR", warmup_steps=WARMUP, model_size=64),
        lambda t: noam(t + 1) / math.sqrt(64 * WARMUP),
    ),
    "ESPnet's stairs": (
        espnet("warmupsteplr", warmup_steps=WARMUP, steps_per_epoch=EPOCH, gamma=0.5),
        lambda t: noam(t + 1) if t < WARMUP else PEAK / 2 ** ((t + 1) // EPOCH - 1),
    ),
    "ESPnet's pieces": (
        espnet("piecewiselinearwarmuplr", warmup_steps_list=[0, 30], warmup_lr_list=[0, PEAK / 2]),
        lambda t: noam(t + 1) / (2 if t < WARMUP else 1),
    ),
    "ESPnet's stages": (espnet("tristagelr", max_steps=STEPS), lambda t: tri_stage(t + 1)),
    "ESPnet's restarts": (
        espnet("CosineAnnealingWarmupRestarts", first_cycle_steps=50, max_lr=PEAK, min_lr=1e-4),
        lambda t: half_wave(t % 50 / 50, 1e-4) if t else 1e-4,
    ),
    "ESPnet by epoch": (espnet("exponentiallr", gamma=0.5), lambda t: PEAK / 2 ** (t // EPOCH)),
    "ESPnet's none": (espnet(None), lambda t: PEAK),
    "WeNet's warmup": (wenet("warmuplr", warmup_steps=WARMUP), lambda t: noam(max(t, 1))),
    "WeNet's hold": (
        wenet("NoamHoldAnnealing", warmup_steps=WARMUP, hold_steps=10, max_steps=150, min_lr=1e-4),
        lambda t: (
            nemo_rise(lambda n: noam(max(n - 10, WARMUP)))(max(t - 1, 0)) if t <= 151 else 1e-4
        ),
    ),
    "NeMo's cosine": (
        nemo("CosineAnnealing", warmup_ratio=0.151, min_lr=1e-4),
        nemo_rise(lambda t: warm_cosine(t, 1e-4)),
    ),
    "NeMo's cosine and rest": (
        nemo("CosineAnnealing", warmup_steps=WARMUP, constant_steps=50),
        lambda t: PEAK * t / WARMUP if t < WARMUP else half_wave((t - WARMUP) / 120),
    ),
    "NeMo's line": (
        nemo("WarmupAnnealing", warmup_steps=WARMUP, max_steps=100),
        nemo_rise(lambda t: PEAK * max(100 - t, 0) / 70),
    ),
    "NeMo's hold": (
        nemo("PolynomialHoldDecayAnnealing", warmup_steps=WARMUP, hold_ratio=0.35, power=2),
        nemo_rise(lambda t: PEAK * min((STEPS - t) / 100, 1) ** 2),
    ),
    "NeMo's root": (
        nemo("SquareRootAnnealing", warmup_steps=WARMUP),
        nemo_rise(lambda t: PEAK * math.sqrt(1 - t / STEPS)),
    ),
    "NeMo's inverse root": (
        nemo("InverseSquareRootAnnealing", warmup_steps=WARMUP),
        nemo_rise(lambda t: PEAK * math.sqrt((WARMUP + 1) / (t + 1))),
    ),
    "NeMo's Noam": (
        nemo("NoamAnnealing", warmup_steps=WARMUP, d_model=30, min_lr=2e-4),
        lambda t: max(noam(max(t, 1)) / 30, 2e-4 * (t > WARMUP)),
    ),
    "fairseq's root": (fairseq("inverse_sqrt", warmup_updates=WARMUP), noam),
    "fairseq's flags": (
        {
            "arch": "a",
            "lr": PEAK,
            "max_update": STEPS,
            "lr_scheduler": "fixed",
            "warmup_updates": 9,
        },
        lambda t: PEAK * min((t + 1) / 9, 1),
    ),
    "fairseq's polynomial": (
        fairseq("polynomial_decay", total_num_update=100, power=2),
        lambda t: PEAK * max(1 - t / 100, 0) ** 2,
    ),
    "fairseq's cosine": (fairseq("cosine", warmup_updates=WARMUP, warmup_init_lr=-1), warm_cosine),
    "fairseq's restarts": (
        fairseq("cosine", lr_period_updates=70, min_lr=1e-3),
        lambda t: half_wave(t % 70 / 70, 1e-3) / 10 ** (t // 70),
    ),
    "fairseq's stages": (fairseq("tri_stage", phase_ratio=[0.1, 0.4, 0.5]), tri_stage),
    "SpeechBrain's Noam": (
        speechbrain("NoamScheduler", lr_initial=PEAK, n_warmup_steps=WARMUP),
        lambda t: noam(t) if t else PEAK,
    ),
    "SpeechBrain's 1/t": (
        speechbrain("LinearNoamScheduler", lr_initial=PEAK, n_warmup_steps=9, n_keep_steps=5),
        lambda t: PEAK * min(t / 9, 9 / max(t - 5, 9)) if t else PEAK,
    ),
    "SpeechBrain's decay": (
        speechbrain("WarmAndExpDecayLRSchedule", lr=PEAK, n_warmup_steps=9, total_steps=109),
        lambda t: PEAK * min((t - 1) / 9, 0.1 ** ((t - 10) / 100)) if t else PEAK,
    ),
    "SpeechBrain's cycles": (
        speechbrain("CyclicLRScheduler", base_lr=0, max_lr=PEAK, step_size=25),
        lambda t: PEAK * (1 - abs(t % 50 / 25 - 1)) if t else PEAK,
    ),
    "SpeechBrain's line": (
        speechbrain("LinearScheduler", initial_value=PEAK, final_value=PEAK / 10, epoch_count=10),
        lambda t: PEAK * (1 - t // EPOCH / 10),
    ),
    "SpeechBrain's stairs": (
        speechbrain("StepScheduler", initial_value=PEAK, decay_drop=3),
        lambda t: PEAK / 2 ** ((t // EPOCH + 1) // 3),
    ),
    "Coqui by update": (coqui("NoamLR", False, warmup_steps=WARMUP), lambda t: noam(max(t, 1))),
    "Coqui by epoch": (
        coqui("NoamLR", True, warmup_steps=WARMUP),
        lambda t: noam(max(t // EPOCH, 1)),
    ),
    "Coqui's GAN": (
        coqui(None, True)
        | {"lr_gen": 1, "lr_scheduler_gen": "StepLR", "lr_scheduler_gen_params": {"step_size": 4}},
        lambda t: 0.1 ** (t // EPOCH // 4),
    ),
    "icefall's Noam": (
        {"exp_dir": "a", "lr_factor": PEAK, "warm_step": WARMUP, "attention_dim": 30},
        lambda t: noam(t + 1) / 30,
    ),
    "LitGPT's fine-tuning": (litgpt(epochs=2, min_lr=1e-3), warm_cosine),
    "LitGPT's pretraining": (
        litgpt(max_tokens=STEPS * 16 * 8, max_seq_length=8, min_lr=1e-3),
        lambda t: warm_cosine(t + 3 / 4, 1e-3),  # the last of an update's 4 batches
    ),
}
VITS = {"train": {"learning_rate": PEAK, "lr_decay": 0.9, "epochs": 10_000, "c_mel": 45}}
EDEN = {"exp_dir": "a", "lr_batches": 50, "lr_epochs": 3.5, "base_lr": PEAK}


@pytest.mark.parametrize("case", CURVES)
def test_each_update_has_the_tools_rate(case):
    data, rate = CURVES[case]
    assert config.read(data).tool.startswith(case.split()[0].removesuffix("'s"))
    check(data, [rate(t) for t in range(STEPS)], has_length=False, cut_short=True)


def test_vits_decays_after_each_epoch():
    curve = lrkit.load(VITS).over(STEPS, steps_per_epoch=EPOCH)
    assert curve.values() == pytest.approx([PEAK * 0.9 ** (t // EPOCH) for t in range(STEPS)])


@pytest.mark.parametrize(
    ("data", "start"),
    [
        (EDEN, 0.5),
        (EDEN | {"full_libri": True, "use_cr_ctc": False}, 0.1),
        ({key.replace("base", "initial"): value for key, value in EDEN.items()}, 1),
    ],
)
def test_eden_counts_updates_from_one_and_epochs_from_zero(data, start):
    def rate(t):
        decay = ((1 + ((t + 1) / 50) ** 2) * (1 + (t // 41 / 3.5) ** 2)) ** -0.25
        return PEAK * decay * min(start + (1 - start) * (t + 1) / 500, 1)

    curve = lrkit.load(data).over(600, steps_per_epoch=41)
    assert curve.values() == pytest.approx([rate(t) for t in range(600)], rel=1e-9)


def test_the_length_and_the_batches_in_an_update():
    found = config.read(espnet("warmuplr") | {"accum_grad": 4, "num_iters_per_epoch": 10_002})
    assert (found.steps, found.batches_per_update) == (10 * 2500, 4)
    assert config.read(litgpt(epochs=1)).batches_per_update == 16 / 2 / 2
    assert config.read(litgpt(epochs=1, max_steps=99)).steps is None  # the data may end first


@pytest.mark.parametrize(
    ("data", "key"),
    [
        (CURVES["LitGPT's fine-tuning"][0], "train.min_lr"),
        (CURVES["Coqui by epoch"][0], "lr_scheduler_params.warmup_steps"),
        (nemo("CosineAnnealing", max_steps=-1) | {"trainer": {}}, "cfg.optim.sched.name"),
    ],
)
def test_a_setting_without_effect_is_a_slip(data, key):
    assert [each.key for each in config.read(data).ignored if each.is_slip] == [key]


@pytest.mark.parametrize(
    "data",
    [
        speechbrain("NewBobScheduler", initial_value=1),
        espnet("warmupReduceLROnPlateau"),
        nemo("ReduceLROnPlateau"),
        fairseq("reduce_lr_on_plateau"),
        coqui("ReduceLROnPlateau", True),
    ],
)
def test_a_plateau_rule_states_no_curve(data):
    with pytest.raises(config.FollowsMetric):
        lrkit.load(data)


NOAM = CURVES["SpeechBrain's Noam"][0]
REFUSED = {
    "several schedulers": NOAM | {"lr_annealing_encoder": NOAM["lr_annealing"]},
    "stage_one_epochs": NOAM | {"stage_one_epochs": 5},
    'Did you mean "warmup_steps"': espnet("warmuplr", warmup_step=5),
    "a rate for each epoch": fairseq("fixed", lr=[0.1, 0.01]),
    "both set": nemo("CosineAnnealing", warmup_steps=5, warmup_ratio=0.1),
    "warmup_epochs": {"train": VITS["train"] | {"warmup_epochs": 2}},
    "script sets Eden's warmup": EDEN | {"do_finetune": True},
    '"auto" leaves devices': litgpt(max_tokens=10**6) | {"devices": "auto"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_the_config_does_not_settle_is_refused(message):
    with pytest.raises(ScheduleError, match=message):
        lrkit.load(REFUSED[message])


HYPERPARAMS = """
seed: 1
__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]
data_folder: !PLACEHOLDER
save_folder: !ref results/<seed>/save
lr: 0.01
opt_class: !name:torch.optim.Adam
    lr: !ref <lr>
    betas: (0.9, 0.98)
guided_attention_scheduler: !new:speechbrain.nnet.schedulers.StepScheduler
    initial_value: 50
noam_annealing: !new:speechbrain.nnet.schedulers.NoamScheduler
    lr_initial: !ref <lr>
    n_warmup_steps: !ref 60 // 2
checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
    recoverables: {scheduler: !ref <noam_annealing>}
"""


def test_speechbrains_file(tmp_path):
    (tmp_path / "hyperparams.yaml").write_text(HYPERPARAMS)
    assert lrkit.load(tmp_path / "hyperparams.yaml") == lrkit.load(NOAM)


HEADS = {
    "icefall": "2024-01-01 10:00:00,000 INFO [train.py:1064] (0/2) {'best_train_loss': inf, "
    "'env_info': {'k2-version': '1.24'}, 'exp_dir': PosixPath('a'), 'base_lr': 0.01, "
    "'lr_batches': 50, 'lr_epochs': 3.5}",
    "fairseq": "[2024-01-01 10:00:00,000][fairseq_cli.train][INFO] - "
    + repr(fairseq("tri_stage", phase_ratio=(0.1, 0.4, 0.5), lr=[PEAK], max_update=200.0)),
    "LitGPT": "{'devices': 1,\n 'optimizer': 'AdamW',\n 'train': TrainArgs(global_batch_size=16,\n"
    "                    micro_batch_size=1,\n                    lr_warmup_steps=100,\n"
    "                    epochs=5,\n                    max_tokens=None)}",
    "NeMo": "[NeMo I 2024-01-01 10:00:00 train:30] Hydra config: name: a\n"
    + textwrap.indent(yaml.safe_dump({"model": nemo("CosineAnnealing")["cfg"]}), "    "),
}


@pytest.mark.parametrize("tool", HEADS)
def test_the_settings_at_a_logs_head(tool):
    assert config.read(found_in(HEADS[tool])[0].settings).tool == tool


def places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


def gives_a_rate_or_our_error(source):
    with suppress(ScheduleError):
        assert lrkit.load(source).until(9).over(steps_per_epoch=9)(3) >= 0


@pytest.mark.filterwarnings("ignore::lrkit.ScheduleWarning")
def test_a_value_of_the_wrong_kind_gives_a_curve_or_our_error(rounds=8):
    draw = random.Random(0)
    for good in VITS, EDEN, *(data for data, _ in CURVES.values()):
        for _ in range(rounds):
            data = copy.deepcopy(good)
            holder, key = draw.choice(list(places(data)))
            holder[key] = draw.choice(
                [None, "x", "", -1, 0, 0.5, 1e308, 1e-300, [], [[1]], {"a": {}}]
            )
            gives_a_rate_or_our_error(data)


@pytest.mark.filterwarnings("ignore::lrkit.ScheduleWarning")
def test_a_damaged_file_gives_a_curve_or_our_error(tmp_path, rounds=60):
    draw, path = random.Random(0), tmp_path / "config.yaml"
    for text in HYPERPARAMS, yaml.safe_dump(CURVES["NeMo's Noam"][0]), json.dumps(VITS):
        for _ in range(rounds):
            at = draw.randrange(len(text))
            slip = draw.choice([*"!&*<>[]{}:-?#'\"\t\n\0", "", "<<: ", "!!int ", "!ref ", "&a "])
            path.write_text(text[:at] + slip + text[at + draw.choice([0, 1, 9, len(text)]) :])
            gives_a_rate_or_our_error(path)
