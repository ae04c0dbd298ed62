"""diffusers, kohya, torchtune, ms-swift, LightningCLI, Megatron and DeepSpeed under a trainer."""

import json

import numpy as np
import pytest
import torch
from config import formulas
from config.checks import check, grid
from config.test_transformers_configs import real
from migration.peers import optimizer, stepped

import lrkit
from lrkit import config

OPTION_OF = {"cosine_with_restarts": {"num_cycles": 3}, "polynomial": {"power": 2}}
KINDS = ["linear", "cosine", "constant_with_warmup", *OPTION_OF]


@pytest.mark.parametrize("kind", [*KINDS, "constant"])
@pytest.mark.parametrize("steps", [None, 83])
def test_diffusers_passes_cycles_and_power_to_one_type_each(kind, steps):
    data = {"learning_rate": 3e-4, "lr_scheduler": kind, "lr_warmup_steps": 7}
    data |= {"lr_num_cycles": 3, "lr_power": 2.0, "max_train_steps": steps}
    check(data, real(kind, 7, 83, OPTION_OF.get(kind)), steps)


def test_diffusers_restarts_and_then_stays_at_zero():
    data = {"learning_rate": 1e-4, "lr_scheduler": "cosine_with_restarts", "lr_warmup_steps": 0}
    curve = lrkit.load(data | {"lr_num_cycles": 4, "max_train_steps": 1000}).over()
    assert curve([0, 125, 750, 1000, 1200]) == pytest.approx([1e-4, 5e-5, 1e-4, 0, 0])


KOHYA = {"network_module": "networks.lora", "network_dim": 8, "learning_rate": 3e-4}


@pytest.mark.parametrize("kind", KINDS)
def test_kohya_rounds_a_share_down(kind):
    data = KOHYA | {"lr_scheduler": kind, "lr_warmup_steps": 0.1, "max_train_epochs": 2}
    data |= {"lr_scheduler_num_cycles": 3, "lr_scheduler_power": 2}
    check(data, real(kind, 8, 83, OPTION_OF.get(kind)), False)


def test_kohya_halves_the_cycles_of_the_types_with_a_floor():
    data = KOHYA | {"lr_warmup_steps": 5, "max_train_steps": 60, "lr_scheduler_min_lr_ratio": 0.1}
    expected = real("cosine_with_min_lr", 5, 60, {"min_lr_rate": 0.1})
    check(data | {"lr_scheduler": "cosine_with_min_lr"}, expected, True)
    expected = real("warmup_stable_decay", 5, 60, {"min_lr_ratio": 0.1, "num_decay_steps": 15})
    check(data | {"lr_scheduler": "warmup_stable_decay", "lr_decay_steps": 0.25}, expected, True)


def test_kohyas_sections_mean_nothing_and_the_unet_has_its_own_rate(tmp_path):
    (tmp_path / "lora.toml").write_text(
        "[network]\nnetwork_dim = 8\nunet_lr = 3e-4\n[training]\nlearning_rate = 1.0\n"
        'lr_scheduler = "linear"\nmax_train_steps = 20\n'
    )
    check(tmp_path / "lora.toml", real("linear", 0, 20), True)


def test_a_preset_of_kohyas_gui():
    preset = {"learning_rate": "3e-4", "lr_scheduler": "cosine_with_restarts", "lr_warmup": "10"}
    preset |= {"epoch": 3, "lr_scheduler_num_cycles": "", "max_train_steps": "", "network_dim": 8}
    check(preset, real("cosine_with_restarts", 8, 83, {"num_cycles": 3}), False)


def test_kohyas_warmup_shrinks_with_the_number_of_processes():
    data = KOHYA | {"lr_scheduler": "linear", "lr_warmup_steps": 10, "max_train_steps": 30}
    check(data | {"num_processes": 2}, real("linear", 5, 30), True)
    assert "GPUs" in config.read(data).notes()[-1]


def test_kohya_steps_a_class_of_torch_with_every_update():
    data = KOHYA | {"lr_scheduler_type": "CosineAnnealingLR", "max_train_epochs": 1}
    peer = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer(3e-4), 9, 1e-5)
    check(data | {"lr_scheduler_args": ["T_max=9", "eta_min=1e-5"]}, stepped(peer, 30), False)


def test_torchtune():
    data = {"lr": None, "optimizer": {"_component_": "torch.optim.AdamW", "lr": 3e-4}, "epochs": 2}
    check(data, [3e-4] * 9, False)
    name = "torchtune.training.lr_schedulers.get_cosine_schedule_with_warmup"
    data["lr_scheduler"] = {"_component_": name, "num_warmup_steps": 7}
    check(data, real("cosine", 7, 50), False)


@pytest.mark.parametrize(("tuner", "rate"), [("lora", 1e-4), ("full", 1e-5)])
def test_ms_swift_has_defaults_of_its_own(tuner, rate):
    data = {"model": "a/b", "dataset": "c", "tuner_type": tuner, "warmup_ratio": 0.05}
    check(data, real("cosine", 0.05, 83, peak=rate), False)


def test_ms_swifts_megatron_is_a_cosine_by_default():
    data = {"tuner_type": "lora", "lr": 1.0, "lr_warmup_fraction": 0.05, "num_train_epochs": 1}
    arguments = {"lr": 1, "warmup": 4.15, "decay_end": 83, "lr_decay_style": "cosine"}
    check(data, [formulas.megatron(t, arguments) for t in range(83)], False)


def test_llama_factorys_v1_trainer_is_constant():
    data = {"model": "m", "train_dataset": "d.yaml", "micro_batch_size": 2, "learning_rate": 1e-4}
    check(data | {"max_steps": 10}, [1e-4] * 10, True)


TORCH = {
    "StepLR": {"step_size": 3},
    "MultiStepLR": {"milestones": [2, 7, 70], "gamma": 0.5},
    "ExponentialLR": {"gamma": 0.9},
    "ConstantLR": {},
    "LinearLR": {"end_factor": 0.1, "total_iters": 30},
    "PolynomialLR": {"power": 2},
    "CosineAnnealingLR": {"T_max": 5, "eta_min": 1e-4},
    "CosineAnnealingWarmRestarts": {"T_0": 3, "T_mult": 2},
    "OneCycleLR": {"max_lr": 0.1, "total_steps": 12},
    "CyclicLR": {"base_lr": 0.001, "max_lr": 0.1, "step_size_up": 2, "mode": "triangular2"},
}


def lightning(name, trainer, **arguments):
    return {
        "trainer": trainer,
        "optimizer": {"class_path": "torch.optim.SGD", "init_args": {"lr": 0.01}},
        "lr_scheduler": {"class_path": f"torch.optim.lr_scheduler.{name}", "init_args": arguments},
    }


@pytest.mark.parametrize("name", TORCH)
def test_lightning_steps_a_class_of_torch_once_an_epoch(name):
    peer = getattr(torch.optim.lr_scheduler, name)(optimizer(0.01), **TORCH[name])
    expected = np.repeat(stepped(peer, 12), 5)
    check(lightning(name, {"max_epochs": 12}, **TORCH[name]), expected, False)
    by_steps = lrkit.load({"fit": lightning(name, {"max_steps": 43}, **TORCH[name])})
    assert by_steps.over(steps_per_epoch=5).values() == pytest.approx(expected[:43])
    with pytest.raises(lrkit.ScheduleError, match="steps_per_epoch="):
        by_steps.over()


MEGATRON = {
    "lr": [3e-4],
    "min_lr": [..., 3e-5],
    "lr_warmup_init": [..., 1e-5],
    "lr_decay_style": [..., "cosine", "constant", "inverse-square-root", "WSD", "WSD"],
    "lr_wsd_decay_style": [..., "linear", "cosine", "minus_sqrt"],
    "global_batch_size": [8],
}


@pytest.mark.parametrize(("unit", "samples"), [("iters", 8), ("samples", 1)])
def test_megatron(unit, samples):
    lengths = grid(30, seed=1, warmup=[0, 40, 0.033], decay_end=[400, 296, 512], wsd=[80, 280])
    for data, length in zip(grid(30, **MEGATRON), lengths, strict=True):
        data[f"train_{unit}"] = 400 // samples
        data[f"lr_decay_{unit}"] = length["decay_end"] // samples
        data[f"lr_wsd_decay_{unit}"] = length["wsd"] // samples
        if isinstance(length["warmup"], float):
            data["lr_warmup_fraction"] = length["warmup"]
            length["warmup"] *= length["decay_end"]
        else:
            data[f"lr_warmup_{unit}"] = length["warmup"] // samples
        check(data, [formulas.megatron(8 * t, data | length) for t in range(50)], True)


def test_megatron_with_a_growing_batch_and_arguments_as_flags():
    flags = {"--lr": 1.0, "--train-samples": 100, "--lr-warmup-samples": 9}
    flags |= {"--global-batch-size": 6, "--rampup-batch-size": "2 2 20"}
    consumed = [0, 2, 4, 6, 8, 10, 14, 18, *range(22, 100, 6)]
    expected = [formulas.megatron(n, {"lr": 1, "warmup": 9, "decay_end": 100}) for n in consumed]
    check({"MODEL_ARGS": flags}, expected, True)


TRAINER = {"learning_rate": 2e-4, "lr_scheduler_type": "cosine", "warmup_ratio": 0.1}
AUTO = dict.fromkeys(
    ["warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps"], "auto"
)


def test_a_deepspeed_scheduler_replaces_the_trainers(tmp_path):
    scheduler = {"scheduler": {"type": "WarmupDecayLR", "params": AUTO}}
    filled = {"warmup_max_lr": 2e-4, "warmup_num_steps": 9, "total_num_steps": 83}
    expected = [formulas.deepspeed(t, "WarmupDecayLR", None, filled) for t in range(83)]
    check(TRAINER | {"deepspeed": scheduler}, expected, False)
    (tmp_path / "recipes").mkdir()
    (tmp_path / "ds.json").write_text(json.dumps(scheduler))
    path = tmp_path / "recipes" / "sft.json"
    path.write_text(json.dumps(TRAINER | {"deepspeed": "ds.json"}))
    check(path, expected, False)
    assert [remark.key for remark in config.read(path).ignored] == ["lr_scheduler_type"]


def test_a_deepspeed_file_that_is_not_there_is_noted():
    found = config.read(TRAINER | {"deepspeed": "nowhere/ds.json"})
    assert found.schedule == lrkit.cosine(peak=2e-4, warmup="10%")
    assert "was not found" in found.notes()[-1]


def test_torchtitans_rate_is_that_of_its_last_group():
    groups = [{"optimizer_kwargs": {"lr": rate}} for rate in (1e-2, 3e-4)]
    data = {"training": {"steps": 30}, "lr_scheduler": {"warmup_steps": 5, "decay_ratio": None}}
    expected = [formulas.torchtitan(t, 30, 3e-4, {"warmup_steps": 5}) for t in range(30)]
    check(data | {"optimizer": {"param_groups": groups}}, expected, True)


@pytest.mark.parametrize(("name", "rate"), [("sgd", 0.4), ("adamw", 0.2)])
def test_timm_scales_its_base_rate_to_the_batch(name, rate):
    data = {"sched": "constant", "lr": None, "lr_base": 0.1, "opt": name, "batch_size": 128}
    data |= {"grad_accum_steps": 2, "epochs": 3, "warmup_epochs": 0}
    check(data | {"world_size": 4}, [rate] * 6, False)
    assert lrkit.load(data).over(6, samples_per_step=1024)(5) == pytest.approx(rate)
    assert lrkit.load(data).over(6, peak=0.7)(5) == 0.7
    with pytest.raises(lrkit.ScheduleError, match="samples_per_step="):
        lrkit.load(data).over(6)


ITERS = {"lr": 1.0, "train_iters": 10, "global_batch_size": 8}
REFUSED = {
    "Adafactor sets its own rate": KOHYA | {"optimizer_type": "Adafactor"},
    "takes no warmup": KOHYA | {"lr_warmup_steps": 5},
    "takes as a share": KOHYA | {"lr_scheduler": "cosine", "lr_warmup_steps": 50.0},
    "lr_decay_tokens": ITERS | {"lr_decay_tokens": 10**9},
    "not over before the decay ends": ITERS | {"lr_warmup_iters": 10},
    "follows a metric": lightning("ReduceLROnPlateau", {}),
    '"t_max" is not read|T_max is missing': lightning("CosineAnnealingLR", {}, t_max=5),
    "names a plugin": {"model": "m", "train_dataset": "d", "lr_scheduler_config": {"name": "a"}},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_modelled_is_named(message):
    with pytest.raises(lrkit.ScheduleError, match=message):
        lrkit.load(REFUSED[message])
