"""Training scripts as people write them, healthy and faulty. None of them imports lrkit's audit.

`python scripts.py NAME...` runs each in a process of its own, forked so that torch loads once.
"NAME dry" is a dry run of one. A script's optimizers have that word as their class's name.
Public reports are named as repository#number.
"""

import gc
import math
import multiprocessing
import os
import sys
import tempfile

import lightning.pytorch as pl
import torch
import torch.distributed as dist
import transformers
from accelerate import Accelerator
from torch.distributed.checkpoint import state_dict as distributed_states
from torch.optim import lr_scheduler as torchs
from torch.utils.data import DataLoader

import lrkit

# By name: the script, its first finding or None, and the --steps that it is run with.
SCRIPTS = {}
running = ""


def script(finding=None, steps=None):
    def register(function):
        SCRIPTS[function.__name__] = function, finding, steps
        return function

    return register


def optimizer_for(model, kind=torch.optim.SGD, lr=0.01):
    return type(running, (kind,), {})(model.parameters(), lr=lr)


def setup(kind=torch.optim.SGD):
    model = torch.nn.Linear(4, 1)
    return model, optimizer_for(model, kind)


def backward(model):
    model(torch.ones(2, 4)).square().mean().backward()


def update(model, optimizer):
    optimizer.zero_grad()
    backward(model)
    optimizer.step()


def per_update(model, optimizer, scheduler, updates):
    for _ in range(updates):
        update(model, optimizer)
        scheduler.step()


def per_epoch(model, optimizer, scheduler, epochs, batches):
    for _ in range(epochs):
        for _ in range(batches):
            update(model, optimizer)
        scheduler.step()


def per_micro_batch(model, optimizer, scheduler, batches, accumulation):
    for batch in range(batches):
        backward(model)
        if (batch + 1) % accumulation == 0:
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()


class Module(pl.LightningModule):
    def __init__(self, configure):
        super().__init__()
        self.layer, self.configure = torch.nn.Linear(4, 1), configure

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return self.configure(optimizer_for(self))


def fit(configure, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(accelerator="cpu", enable_model_summary=False, **quiet, **options)
    trainer.fit(Module(configure), DataLoader(torch.ones(24, 4)))


def stepped(scheduler, interval):
    return [scheduler.optimizer], [{"scheduler": scheduler, "interval": interval}]


class Net(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).square().mean()}


def train_with_transformers(make_scheduler, **settings):
    model = Net(4, 1)
    optimizer = optimizer_for(model, torch.optim.AdamW)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=40,
            warmup_steps=4,
            gradient_accumulation_steps=2,
            report_to=[],
            save_strategy="no",
            use_cpu=True,
            disable_tqdm=True,
            **settings,
        )
        data = [{"x": torch.ones(4)}] * 64
        both = optimizer, make_scheduler(optimizer)
        transformers.Trainer(model, arguments, train_dataset=data, optimizers=both).train()


class NoamWrapper:
    """A home-made scheduler that makes the update itself."""

    def __init__(self, optimizer):
        self.optimizer, self.count = optimizer, 0

    def step(self):
        self.count += 1
        for group in self.optimizer.param_groups:
            group["lr"] = 0.1 * min(self.count**-0.5, self.count * 20**-1.5)
        self.optimizer.step()


# Healthy.


@script()
def warmup_and_cosine():
    model, optimizer = setup(torch.optim.AdamW)
    scheduler = transformers.get_cosine_schedule_with_warmup(optimizer, 20, 200)
    per_update(model, optimizer, scheduler, 200)


@script(steps=200)
def stairs_per_epoch():
    model, optimizer = setup()
    per_epoch(model, optimizer, torchs.StepLR(optimizer, 3), 10, 20)


@script(steps=200)
def cosine_per_epoch():
    model, optimizer = setup()
    per_epoch(model, optimizer, torchs.CosineAnnealingLR(optimizer, 10), 10, 20)


@script()
def cosine_per_epoch_stopped_early():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingLR(optimizer, 100)
    for epoch in range(100):
        per_epoch(model, optimizer, scheduler, 1, 20)
        if epoch == 6:
            break


@script(steps=1000)
def stopped_early():
    model, optimizer = setup()
    per_update(model, optimizer, torchs.OneCycleLR(optimizer, 0.01, 1000), 150)


@script()
def hand_written():
    model, optimizer = setup()
    for step in range(200):
        for group in optimizer.param_groups:
            group["lr"] = 0.01 * min((step + 1) / 20, (1 + math.cos(math.pi * step / 200)) / 2)
        update(model, optimizer)


@script()
def nested():
    model, optimizer = setup()
    parts = [torchs.LinearLR(optimizer, 0.1, 1, 20), torchs.CosineAnnealingLR(optimizer, 180)]
    per_update(model, optimizer, torchs.SequentialLR(optimizer, parts, [20]), 200)


@script()
def sized_in_micro_batches():
    model, optimizer = setup()
    per_micro_batch(model, optimizer, torchs.OneCycleLR(optimizer, 0.01, 400), 400, 4)


@script()
def warm_restarts_by_fractional_epochs():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingWarmRestarts(optimizer, 4, 2)
    for epoch in range(10):
        for batch in range(20):
            update(model, optimizer)
            scheduler.step(epoch + batch / 20)


@script()
def plateau():
    model, optimizer = setup()
    scheduler = torchs.ReduceLROnPlateau(optimizer, patience=2)
    for _ in range(8):
        for _ in range(20):
            update(model, optimizer)
        scheduler.step(1.0)


@script()
def home_made_noam():
    model, optimizer = setup()
    wrapper = NoamWrapper(optimizer)
    for _ in range(200):
        backward(model)
        wrapper.step()
        optimizer.zero_grad()


@script()
def warmup_then_a_second_scheduler():
    model, optimizer = setup()
    per_update(model, optimizer, torchs.LinearLR(optimizer, 0.1, 1, 20), 20)
    per_epoch(model, optimizer, torchs.CosineAnnealingLR(optimizer, 9), 9, 20)


@script(steps=200)
def skipped_updates():
    model, optimizer = setup()
    scheduler = torchs.LambdaLR(optimizer, lambda step: 1 - step / 200)
    for step in range(200):
        if step not in (0, 1, 2, 4, 9, 90):
            update(model, optimizer)
        scheduler.step()


@script()
def lrkits_own():
    model, optimizer = setup()
    per_update(model, optimizer, lrkit.Scheduler(optimizer, lrkit.wsd(warmup=10), steps=200), 200)


@script(steps=200)
def resumed():
    model, optimizer = setup()
    scheduler = transformers.get_cosine_schedule_with_warmup(optimizer, 20, 200)
    for _ in range(120):
        scheduler.step()
    per_update(model, optimizer, scheduler, 80)


@script()
def lightning_per_epoch():
    fit(lambda o: stepped(torchs.CosineAnnealingLR(o, 4), "epoch"), max_epochs=4)


@script()
def lightning_within_the_first_epoch():
    fit(lambda o: stepped(torchs.StepLR(o, 1), "epoch"), max_steps=22)


@script()
def transformers_own():
    train_with_transformers(lambda optimizer: None)


@script()
def accelerate_with_accumulation():
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
    model, optimizer = setup()
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 5, 50)
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    for _ in range(200):
        with accelerator.accumulate(model):
            backward(model)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()


@script(steps=200)
def stepped_under_a_condition():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingLR(optimizer, 10)
    for step in range(200):
        update(model, optimizer)
        if (step + 1) % 20 == 0:
            scheduler.step()


@script()
def held_after_its_decay():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingLR(optimizer, 180, eta_min=0.001)
    for step in range(200):
        update(model, optimizer)
        if step < 180:
            scheduler.step()


@script()
def in_two_stages():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingLR(optimizer, 300)
    per_update(model, optimizer, scheduler, 100)
    per_update(model, optimizer, scheduler, 200)


@script()
def ends_by_an_error_that_it_catches():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingLR(optimizer, 1000)
    batches = iter(range(150))
    try:
        for _ in range(1000):
            next(batches)
            update(model, optimizer)
            scheduler.step()
    except StopIteration:
        pass


@script()
def accumulation_with_a_short_last_update():
    model, optimizer = setup()
    loader = DataLoader(torch.ones(41, 4))
    scheduler = torchs.CosineAnnealingLR(optimizer, 110)
    for _ in range(10):
        for i, _batch in enumerate(loader, 1):
            backward(model)
            if i % 4 == 0 or i == len(loader):
                optimizer.step()
                if scheduler is not None:
                    scheduler.step()


@script()
def resumed_at_an_epoch():  # yolov5#292
    model, optimizer = setup()
    optimizer.param_groups[0]["initial_lr"] = 0.01
    scheduler = torchs.LambdaLR(optimizer, lambda epoch: 1 - epoch / 20, last_epoch=11)
    per_epoch(model, optimizer, scheduler, 8, 20)


@script()
def resumed_from_a_distributed_checkpoint():
    model, optimizer = setup(torch.optim.AdamW)
    scheduler = transformers.get_cosine_schedule_with_warmup(optimizer, 20, 200)
    state = distributed_states.get_optimizer_state_dict(model, optimizer)  # it steps at a rate of 0
    for each in state["state"].values():
        each["step"].fill_(100)
    distributed_states.set_optimizer_state_dict(model, optimizer, optim_state_dict=state)
    scheduler.last_epoch = 99
    scheduler.step()
    per_update(model, optimizer, scheduler, 100)


@script()
def stepped_before_the_update():
    model, optimizer = setup()
    scheduler = torchs.OneCycleLR(optimizer, 0.01, 200)
    for _ in range(200):
        scheduler.step()
        update(model, optimizer)


@script(steps=200)
def held_by_a_callback():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingLR(optimizer, 170, eta_min=0.001)
    callbacks = [lambda step: step < 170 and scheduler.step()]
    for step in range(200):
        update(model, optimizer)
        callbacks[0](step)


@script()
def lightning_with_a_cap_and_early_stopping():
    class Stop(pl.callbacks.EarlyStopping):
        def on_train_epoch_end(self, trainer, module):
            trainer.should_stop = trainer.current_epoch == 4

    cosine = torchs.CosineAnnealingLR
    fit(lambda o: stepped(cosine(o, 5), "epoch"), max_epochs=1000, callbacks=[Stop("loss")])


def stage(model, optimizer, updates):
    per_update(model, optimizer, torchs.OneCycleLR(optimizer, 0.01, updates), updates)


@script(steps=260)
def a_scheduler_for_each_stage():
    model, optimizer = setup()
    stage(model, optimizer, 100)
    stage(model, optimizer, 160)


@script(steps=300)
def three_folds():
    for _ in range(3):
        stage(*setup(), 100)


@script(steps=170)
def epochs_that_get_shorter():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingLR(optimizer, 18)
    for epoch in range(18):
        per_epoch(model, optimizer, scheduler, 1, 25 if epoch < 4 else 5)


@script()
def cycles_over_a_loader_with_no_length():
    model, optimizer = setup()
    scheduler = torchs.CyclicLR(optimizer, 0.001, 0.01, 25)
    for _ in range(5):
        for _ in iter(range(30)):
            update(model, optimizer)
            scheduler.step()


def zero_step(optimizer):
    groups = optimizer.param_groups
    for group in groups:
        optimizer.param_groups = [group]
        optimizer.step()
    optimizer.param_groups = groups


@script(steps=100)
def stepped_group_by_group():  # as by DeepSpeed's ZeRO
    _, optimizer = setup()
    optimizer.add_param_group({"params": [torch.zeros(1)]})
    scheduler = torchs.CosineAnnealingLR(optimizer, 100)
    for _ in range(100):
        zero_step(optimizer)
        scheduler.step()


def with_a_scaler(overflows):
    model, optimizer = setup()
    scheduler = torchs.OneCycleLR(optimizer, 0.01, 200)
    scaler = torch.amp.GradScaler("cpu")
    for step in range(200):
        optimizer.zero_grad()
        scaler.scale(model.weight.sum() * (math.inf if overflows(step) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()


@script()
def a_scaler_skips_the_first_updates():  # lightning#18828
    with_a_scaler(lambda step: step < 4)


class CalledNoam:
    """As SpeechBrain's, it is given the optimizer in each call."""

    def __init__(self):
        self.count = 0

    def __call__(self, opt):
        self.count += 1
        opt.param_groups[0]["lr"] = 0.01 * min(self.count / 60, (60 / self.count) ** 0.5)


@script()
def called_for_each_update():
    model = torch.nn.Linear(4, 1)
    optimizer, noam = optimizer_for(model, lr=0.01 / 60), CalledNoam()
    for _ in range(200):
        update(model, optimizer)
        noam(optimizer)


def on_two_ranks(loss_of):
    def work(rank):
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
        model, optimizer = setup()
        scheduler = torchs.ReduceLROnPlateau(optimizer, patience=2, factor=0.5)
        for epoch in range(10):
            for _ in range(5):
                update(model, optimizer)
            scheduler.step(loss_of(rank, epoch))
        dist.barrier()

    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")


@script()
def ranks_that_agree():
    on_two_ranks(lambda rank, epoch: 1.0)


# Faulty.


@script("ranks-differ")
def ranks_with_their_own_losses():  # DALLE-pytorch#268
    on_two_ranks(lambda rank, epoch: 1.0 if rank else 0.9**epoch)


@script("skipped")
def a_scaler_skips_all_later_updates():  # insightface#2262
    with_a_scaler(lambda step: step >= 30)


@script("nan-loss")
def weights_that_become_nan():
    model, optimizer = setup()
    for step in range(200):
        update(model, optimizer)
        if step == 10:
            model.weight.data.fill_(math.nan)


@script("wrong-peak")
def a_lambda_that_returns_rates():  # pytorch#78917
    model, optimizer = setup()
    per_update(model, optimizer, torchs.LambdaLR(optimizer, lambda t: 0.01 * (1 - t / 200)), 200)


@script()
def a_plateau_rule_whose_metric_only_rises():
    model, optimizer = setup()
    scheduler = torchs.ReduceLROnPlateau(optimizer, patience=2)
    for epoch in range(12):
        for _ in range(10):
            update(model, optimizer)
        scheduler.step(torch.tensor(0.9 - 0.6 * 0.85**epoch))


@script("no-effect")
def transformers_ignores_the_warmup():  # unsloth#8269
    train_with_transformers(lambda optimizer: None, lr_scheduler_type="constant")


@script("too-slow")
def plain_loops_that_use_a_quarter_of_the_decay():
    model, optimizer = setup()
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 0, 600)
    for _ in range(3):
        for batch in range(200):
            backward(model)
            if batch % 4 == 3:
                optimizer.step()
                scheduler.step()


class GroupsAsProperty:
    """As mmengine's wrapper."""

    def __init__(self, optimizer):
        self.optimizer = optimizer

    param_groups = property(lambda self: self.optimizer.param_groups)


class LinearDecay:
    def __init__(self, optimizer, length):
        self.optimizer, self.length, self.count = optimizer, length, 0

    def step(self):
        self.count += 1
        self.optimizer.param_groups[0]["lr"] = 0.01 * max(1 - self.count / self.length, 0)


@script("per-epoch")
def stepped_per_epoch_behind_a_wrapper():
    model, optimizer = setup()
    per_epoch(model, optimizer, LinearDecay(GroupsAsProperty(optimizer), 200), 10, 20)


@script("stuck")
def never_stepped():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingLR(optimizer, 100)
    for _ in range(100):
        update(model, optimizer)
    print(scheduler.get_last_lr())


@script("stuck")
def warmup_never_stepped():
    model, optimizer = setup()
    transformers.get_linear_schedule_with_warmup(optimizer, 10, 100)
    for _ in range(100):
        update(model, optimizer)


@script("stuck")
def optimizer_built_again():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingLR(optimizer, 100)
    per_update(model, optimizer_for(model), scheduler, 100)


@script("stuck")
def optimizer_built_again_midway():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingLR(optimizer, 200)
    per_update(model, optimizer, scheduler, 50)
    per_update(model, optimizer_for(model), scheduler, 150)


@script("stuck")
def overwritten():
    model, optimizer = setup()
    scheduler = transformers.get_cosine_schedule_with_warmup(optimizer, 10, 100)
    for _ in range(100):
        optimizer.param_groups[0]["lr"] = 0.002
        update(model, optimizer)
        scheduler.step()


@script("stuck")
def warmup_that_never_counts():  # litgpt#779
    model, optimizer = setup()
    count = 0
    for _ in range(100):
        optimizer.param_groups[0]["lr"] = 0.01 * count / 10
        update(model, optimizer)


@script("stuck")
def lightning_is_not_given_the_scheduler():
    fit(lambda o: torchs.CosineAnnealingLR(o, 48).optimizer, max_epochs=2)


@script("too-fast")
def stepped_per_micro_batch():  # starVLA#210
    model, optimizer = setup()
    scheduler = transformers.get_cosine_schedule_with_warmup(optimizer, 10, 100)
    per_micro_batch(model, optimizer, scheduler, 400, 4)


@script("per-epoch")
def stepped_per_epoch():
    model, optimizer = setup()
    per_epoch(model, optimizer, torchs.CosineAnnealingLR(optimizer, 200), 10, 20)


@script("per-epoch")
def lightnings_default_interval():
    fit(lambda o: ([o], [torchs.OneCycleLR(o, 0.01, 72)]), max_epochs=3)


@script("too-slow", steps=100)
def length_not_divided_by_the_accumulation():  # accelerate#225
    model, optimizer = setup()
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 10, 400)
    per_update(model, optimizer, scheduler, 100)


@script("too-slow")
def lightning_sized_in_batches():  # h2o-llmstudio#663
    cosine = transformers.get_cosine_schedule_with_warmup
    fit(lambda o: stepped(cosine(o, 2, 96), "step"), max_epochs=4, accumulate_grad_batches=4)


@script("rebound", steps=200)
def cosine_past_its_end():
    model, optimizer = setup()
    per_update(model, optimizer, torchs.CosineAnnealingLR(optimizer, 120), 200)


@script("crashes", steps=120)
def one_cycle_past_its_end():
    model, optimizer = setup()
    per_update(model, optimizer, torchs.OneCycleLR(optimizer, 0.01, 100), 120)


@script("too-fast", steps=200)
def stairs_sized_in_epochs():  # llama-cookbook#27
    model, optimizer = setup()
    per_update(model, optimizer, torchs.StepLR(optimizer, 3), 200)


@script("stuck")
def cosine_given_the_loss():
    model, optimizer = setup()
    scheduler = torchs.CosineAnnealingLR(optimizer, 10)
    for epoch in range(10):
        for _ in range(20):
            update(model, optimizer)
        scheduler.step(2 / (epoch + 1))


@script("restarted")
def built_in_every_epoch():
    model, optimizer = setup()
    for _ in range(10):
        per_epoch(model, optimizer, torchs.CosineAnnealingLR(optimizer, 10), 1, 20)


@script("first-rate")
def first_update_at_the_optimizers_rate():
    model = torch.nn.Linear(4, 1)
    optimizer = optimizer_for(model, lr=0.2)
    scheduler = NoamWrapper(optimizer)
    update(model, optimizer)
    for _ in range(100):
        scheduler.step()


def start(word):
    global running
    running, (name, _, dry) = word, word.partition(" ")
    if dry:  # a dry run ends all of a command's processes, and here it is to end only this one
        (hook,) = sys.modules["torch.optim.optimizer"]._global_optimizer_pre_hooks.values()
        hook.__self__._settings.dry, hook.__self__._channel.await_end = True, lambda: os._exit(0)
    SCRIPTS[name][0]()


if __name__ == "__main__":
    torch.optim.SGD([torch.zeros(1)])  # the first optimizer imports much more of torch
    assert transformers.Trainer and transformers.get_cosine_schedule_with_warmup  # load late
    # These runs are short, so a look-ahead of a twentieth of the usual steps is enough for them.
    (hook,) = sys.modules["torch.optim.optimizer"]._global_optimizer_pre_hooks.values()
    sys.modules[type(hook.__self__._schedulers).__module__].FEWEST_STEPS = 1000
    gc.freeze()  # so that no script's search for schedulers goes through all that
    processes = []
    for word in sys.argv[1:]:
        processes.append(multiprocessing.get_context("fork").Process(target=start, args=[word]))
        processes[-1].start()
        processes[max(len(processes) - 4, 0)].join()
