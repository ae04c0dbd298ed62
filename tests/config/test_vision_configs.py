"""mmengine, mmcv, detectron2, Ultralytics and YOLOv5, beside formulas from their sources."""

import json
import math

import pytest
from config import formulas
from config.checks import check, grid

import lrkit
from lrkit import config

WARMUPS = [
    {"type": "LinearLR", "start_factor": 0.001, "by_epoch": False, "end": 4},
    {"type": "LinearLR", "by_epoch": False, "end": 17},  # it runs on into the decay
    {"type": "LinearLR", "start_factor": 0.1, "end": 2, "convert_to_iter_based": True},
    {"type": "ConstantLR", "factor": 0.5, "end": 3},
]
DECAYS = [
    {"type": "MultiStepLR", "milestones": [4, 7, 40]},
    {"type": "MultiStepLR", "milestones": [4], "begin": 2},
    {"type": "StepLR", "step_size": 3, "convert_to_iter_based": True},
    {"type": "ExponentialLR", "gamma": 0.9, "end": 6},
    {"type": "CosineAnnealingLR"},
    {"type": "CosineAnnealingLR", "eta_min": 0.01},
    {"type": "CosineAnnealingLR", "eta_min": 0.05, "begin": 5, "convert_to_iter_based": True},
    {"type": "PolyLR", "power": 0.9, "eta_min": 1e-4, "by_epoch": False, "end": 50},
]


def mmengine(*entries, **others):
    base = {"optim_wrapper": {"optimizer": {"lr": 1.0}}, "train_cfg": {"max_epochs": 10}}
    return base | {"param_scheduler": list(entries)} | others


@pytest.mark.parametrize("decay", DECAYS)
def test_mmengine_applies_each_entry_to_the_rate_that_it_finds(decay):
    for warmup in WARMUPS:
        check(mmengine(warmup, decay), formulas.mmengine([warmup, decay], 5, 10), False)


def test_mmengine_leaves_out_what_schedules_other_values():
    momentum = {"type": "CosineAnnealingMomentum", "eta_min": 0.8}
    decay = {"type": "CosineAnnealingParamScheduler", "param_name": "weight_decay"}
    check(mmengine(momentum, DECAYS[0], decay), formulas.mmengine(DECAYS[:1], 5, 10), False)


def test_mmengines_cosine_rises_again_after_t_max():
    expected = [math.cos(math.pi * epoch / 8) ** 2 for epoch in range(10)]
    check(mmengine({"type": "CosineAnnealingLR", "T_max": 4}), expected, False)


def test_mmengines_restarts_and_quadratic_warmup():
    restarts = {"type": "CosineRestartLR", "periods": [2, 2], "restart_weights": [1, 0.5]}
    entries = {"type": "QuadraticWarmupLR", "end": 4}, restarts | {"begin": 4, "eta_min": 0}
    check(mmengine(*entries), [1 / 16, 1 / 4, 9 / 16, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.25], False)


def test_a_scheduler_of_epochs_never_steps_in_a_loop_of_iterations():
    data = mmengine({"type": "StepLR", "step_size": 2}, train_cfg={"max_iters": 6})
    check(data, [1] * 6, True)
    assert "never steps" in config.read(data).notes()[-1]


def test_a_python_config_with_its_base(tmp_path):
    (tmp_path / "base.py").write_text(
        "lr = 0.1\ntrain_cfg = dict(type='IterBasedTrainLoop', max_iters=5)\n"
        "optim_wrapper = dict(optimizer=dict(type='SGD', lr=lr))\n"
        "param_scheduler = dict(type='PolyLR', by_epoch=False)\n"
    )
    path = tmp_path / "model.py"
    path.write_text("_base_ = './base.py'\noptim_wrapper = dict(optimizer=dict(lr=0.4))\n")
    check(path, [0.4, 0.3, 0.2, 0.1, 0], True)


@pytest.mark.parametrize(
    "policy",
    [
        {"policy": "fixed"},
        {"policy": "step", "step": [4, 8, 90], "min_lr": 0.03},
        {"policy": "exp", "gamma": 0.9},
        {"policy": "inv", "gamma": 0.3},
        {"policy": "poly", "power": 0.9, "min_lr": 1e-4},
        {"policy": "CosineAnnealing", "min_lr_ratio": 0.1},
        {"policy": "LinearAnnealing", "min_lr": 0.1},
    ],
)
def test_mmcv(policy):
    options = grid(
        5,
        by_epoch=[..., False],
        warmup=[..., "linear", "exp", "constant"],
        warmup_iters=[2, 7],
        warmup_ratio=[..., 0.001],
        warmup_by_epoch=[..., True],
    )
    for section in (policy | each for each in options):
        data = {"optimizer": {"lr": 1.0}, "lr_config": section, "runner": {"max_epochs": 10}}
        check(data, [formulas.mmcv(t, 5, 10, section) for t in range(50)], False)


def test_detectron2():
    kinds = [..., "WarmupCosineLR", "WarmupStepWithFixedGammaLR", "WarmupPolyLR"]
    for solver in grid(
        30,
        BASE_LR=[0.02],
        MAX_ITER=[60],
        STEPS=[[30, 50], [5, 900]],
        LR_SCHEDULER_NAME=kinds,
        WARMUP_ITERS=[0, 10, 21],
        WARMUP_FACTOR=[..., 0.3],
        WARMUP_METHOD=[..., "constant"],
        RESCALE_INTERVAL=[..., True],
        BASE_LR_END=[..., 0.001],
    ):
        check({"SOLVER": solver}, [formulas.detectron2(t, solver) for t in range(60)], True)


def test_detectron2_reads_its_base_and_tuples_as_text(tmp_path):
    (tmp_path / "base.yaml").write_text("VERSION: 2\nSOLVER: {BASE_LR: 0.5, MAX_ITER: 90000}\n")
    path = tmp_path / "short.yaml"
    path.write_text("_BASE_: base.yaml\nSOLVER:\n  MAX_ITER: 4\n  STEPS: (2,)\n  WARMUP_ITERS: 0\n")
    check(path, [0.5, 0.5, 0.05, 0.05], True)
    (tmp_path / "base.yaml").write_text("_BASE_: short.yaml\n")
    with pytest.raises(lrkit.ScheduleError, match="inherits from itself"):
        lrkit.load(path)


def test_detectron2_drops_early_in_a_run_of_millions():
    solver = {"BASE_LR": 1, "MAX_ITER": 2_500_000, "STEPS": [5000]}
    assert lrkit.load({"SOLVER": solver}).over()([4997, 4998]) == pytest.approx([1, 0.1])


RATES = {"lr0": [0.01], "lrf": [0.01, 0.2], "cos_lr": [False, True], "warmup_epochs": [0.5, 3.0]}
SAVED = dict.fromkeys(["save_period", "plots", "overlap_mask", "deterministic"], True)


@pytest.mark.parametrize(
    ("version", "shortest_warmup", "lags"),
    [
        ({"nbs": 64}, 0, False),
        (SAVED | {"bgr": 0, "channels_last": False}, 0, False),
        (SAVED | {"bgr": 0}, 100, False),
        (SAVED, 100, True),
    ],
)
def test_ultralytics_in_each_of_its_versions(version, shortest_warmup, lags):
    for rates in grid(4, **RATES):
        warmup = max(round(rates["warmup_epochs"] * 30), shortest_warmup)
        expected = [formulas.yolo(t, 30, 8, rates, warmup, lags) for t in range(240)]
        check(version | rates | {"epochs": 8, "optimizer": "SGD"}, expected, False)


def test_ultralytics_picks_its_own_rate_by_default():
    found = config.read({"lr0": 0.5, "lrf": 0.1, "epochs": 10, "warmup_epochs": 0, "nbs": 64})
    assert [remark.key for remark in found.ignored] == ["lr0"]
    assert found.schedule.over(10, peak=2)([0, 5]) == pytest.approx([2, 1.1])
    with pytest.raises(lrkit.ScheduleError, match="no peak"):
        found.schedule.over(10)


@pytest.mark.parametrize("name", ["opt.yaml", "hyp.yaml"])
def test_yolov5_from_either_file_of_a_run(tmp_path, name):
    for rates in grid(3, **RATES):
        hyp = {key: rates[key] for key in ("lr0", "lrf", "warmup_epochs")} | {"obj": 1.0}
        options = {"hyp": "data/a.yaml", "epochs": 8, "cos_lr": rates["cos_lr"], "noautoanchor": 0}
        (tmp_path / "hyp.yaml").write_text(json.dumps(hyp))
        (tmp_path / "opt.yaml").write_text(json.dumps(options))
        expected = [formulas.yolo(t, 30, 8, rates, 100, True) for t in range(240)]
        check(tmp_path / name, expected, False)


def test_older_yolov5_has_a_cosine_and_a_longer_warmup():
    hyp = {"lr0": 0.01, "lrf": 0.2, "warmup_epochs": 3}
    expected = [formulas.yolo(t, 300, 6, hyp | {"cos_lr": True}, 1000, True) for t in range(1800)]
    check({"hyp": hyp, "epochs": 6, "linear_lr": False, "noautoanchor": False}, expected, False)


COSINE = {"type": "CosineAnnealingLR", "eta_min": 0.1}
REFUSED = {
    'Did you mean "param_scheduler"': mmengine(param_scheduler=None, param_schedulers=[COSINE]),
    "follows a metric": mmengine({"type": "ReduceOnPlateauLR"}),
    '"eta_max" in param_scheduler.0': mmengine(COSINE | {"eta_max": 1}),
    "decay at the same time": mmengine(COSINE, COSINE | {"begin": 3}),
    "auto_scale_lr changes the base rate": mmengine(COSINE, auto_scale_lr={"enable": True}),
    "YOLOv5ParamSchedulerHook": mmengine(
        default_hooks={"param_scheduler": {"type": "YOLOv5ParamSchedulerHook"}}
    ),
    'policy="cyclic"': {
        "optimizer": {"lr": 1},
        "lr_config": {"policy": "cyclic"},
        "total_iters": 9,
    },
    "must increase": {"SOLVER": {"MAX_ITER": 9, "STEPS": "(5, 2)"}},
    "_BASE_ names a file": {"_BASE_": "a.yaml", "SOLVER": {"MAX_ITER": 9}, "VERSION": 2},
    "time=2": {"lr0": 0.01, "nbs": 64, "time": 2},
    "names the file with the rates": {"hyp": "a.yaml", "epochs": 3, "noautoanchor": False},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_modelled_is_named(message):
    with pytest.raises(lrkit.ScheduleError, match=message):
        lrkit.load(REFUSED[message])
