"""One run, in every trainer and under every condition. Under torchrun it reports every outcome.

The run has 3 epochs of 4 updates. Each runner makes it once unbroken, keeping checkpoints, and
returns the rates that its updates used; with `resume` it goes on from one of those checkpoints.
"""

import itertools
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import lightning.fabric
import lightning.pytorch
import pytorch_lightning
import torch
import torch.distributed as dist
from accelerate import skip_first_batches
from distributed.launch import report
from ignite.engine import Engine, Events
from ignite.handlers import LRScheduler
from support import with_accelerate, with_lightning, with_transformers
from support.toy import PEAK, Toy, processes, rank, record, rows
from transformers import TrainerCallback

import lrkit
from lrkit.integrations.accelerate import prepare
from lrkit.integrations.transformers import attach

SCHEDULE = lrkit.cosine(warmup="1 epoch", start="10%", end="10%")
EPOCHS, PER_EPOCH = 3, 4
SKIPPED = (0, 1, 6)  # the updates that a scaler skips

# Batches an update, and batches an epoch.
ACCUMULATIONS = {"none": (1, 4), "even": (2, 8), "ragged": (3, 10)}
SCALERS = ("none", "scaler", "fused")
STARTS = {"unbroken": 0, "mid-warmup": 3, "mid-epoch": 6, "mid-decay": 8}


class Case(NamedTuple):
    accumulation: int
    batches: int
    scaler: str

    def batches_before(self, update):
        return update // PER_EPOCH * self.batches + update % PER_EPOCH * self.accumulation

    @property
    def overflows(self):
        return [self.batches_before(update) for update in SKIPPED if self.scaler != "none"]

    @property
    def fused(self):
        return self.scaler == "fused"


def in_plain_loop(case, folder, resume):
    toy = Toy(case.overflows)
    optimizer = torch.optim.AdamW(toy.parameters(), lr=PEAK, fused=case.fused)
    scheduler = lrkit.Scheduler(optimizer, SCHEDULE, epochs=EPOCHS, steps_per_epoch=PER_EPOCH)
    scaler = torch.amp.GradScaler("cpu", enabled=bool(case.overflows))
    parts, used = [toy, optimizer, scheduler, scaler], record(optimizer)
    if resume:
        for part, state in zip(parts, torch.load(folder / f"{resume}.pt"), strict=True):
            part.load_state_dict(state)
    model = torch.nn.parallel.DistributedDataParallel(toy) if processes() > 1 else toy
    for update in range(resume, EPOCHS * PER_EPOCH):
        for _ in range(case.batches_before(update), case.batches_before(update + 1)):
            scaler.scale(model(None)["loss"]).backward()
        scale = scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        if scaler.get_scale() >= scale:
            scheduler.step()
        optimizer.zero_grad()
        if not resume and not rank():
            torch.save([part.state_dict() for part in parts], folder / f"{update + 1}.pt")
    return used


def in_fabric(case, folder, resume):
    scaler = torch.amp.GradScaler("cpu", enabled=bool(case.overflows))
    scaled = lightning.fabric.plugins.MixedPrecision("16-mixed", "cpu", scaler)
    fabric = lightning.fabric.Fabric(
        accelerator="cpu",
        devices=processes(),
        strategy="ddp" if processes() > 1 else "auto",
        plugins=[scaled] if case.overflows else [],
    )
    fabric.launch()
    toy = Toy(case.overflows)
    optimizer = torch.optim.AdamW(toy.parameters(), lr=PEAK, fused=case.fused)
    used = record(optimizer)
    model, optimizer = fabric.setup(toy, optimizer)
    scheduler = lrkit.Scheduler(optimizer, SCHEDULE, epochs=EPOCHS, steps_per_epoch=PER_EPOCH)
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler}
    if resume:
        fabric.load(folder / f"{resume}.pt", parts)
    for update in range(resume, EPOCHS * PER_EPOCH):
        for _ in range(case.batches_before(update), case.batches_before(update + 1)):
            fabric.backward(model(None)["loss"])
        scale = scaler.get_scale()
        optimizer.step()
        if scaler.get_scale() >= scale:
            scheduler.step()
        optimizer.zero_grad()
        if not resume and update + 1 in STARTS.values():
            fabric.save(folder / f"{update + 1}.pt", parts)
    return used


def in_ignite(case, folder, resume):
    """An iteration is one update. ignite's own wrapper moves the scheduler as each one starts."""
    toy = Toy(case.overflows)
    optimizer = torch.optim.AdamW(toy.parameters(), lr=PEAK, fused=case.fused)
    scheduler = lrkit.Scheduler(optimizer, SCHEDULE, epochs=EPOCHS, steps_per_epoch=PER_EPOCH)
    scaler = torch.amp.GradScaler("cpu", enabled=bool(case.overflows))
    model = torch.nn.parallel.DistributedDataParallel(toy) if processes() > 1 else toy

    def train(engine, _):
        update = engine.state.iteration - 1
        for _ in range(case.batches_before(update), case.batches_before(update + 1)):
            scaler.scale(model(None)["loss"]).backward()
        scale = scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        engine.state.skipped = scaler.get_scale() < scale
        if not resume and not rank():
            torch.save([part.state_dict() for part in parts], folder / f"{update + 1}.pt")

    engine, wrapper = Engine(train), LRScheduler(scheduler)
    engine.state.skipped = False
    engine.add_event_handler(
        Events.ITERATION_STARTED(event_filter=lambda engine, _: not engine.state.skipped), wrapper
    )
    parts, used = [toy, optimizer, wrapper, scaler, engine], record(optimizer)
    if resume:
        for part, state in zip(parts, torch.load(folder / f"{resume}.pt"), strict=True):
            part.load_state_dict(state)
    engine.run(range(PER_EPOCH), max_epochs=EPOCHS)
    return used


def in_lightning(package, case, folder, resume):
    class Saver(package.callbacks.ModelCheckpoint):
        def on_train_batch_end(self, trainer, *args):
            if trainer.global_step in STARTS.values():
                super().on_train_batch_end(trainer, *args)

    module = with_lightning.module(
        SCHEDULE, package=package, overflows=case.overflows, fused=case.fused
    )
    scaled = package.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    trainer = with_lightning.trainer(
        package=package,
        max_epochs=EPOCHS,
        # Older versions add a batch to an epoch whose last one a checkpoint fell after.
        max_steps=EPOCHS * PER_EPOCH if with_lightning.REPEATS_A_BATCH else -1,
        accumulate_grad_batches=case.accumulation,
        devices=processes(),
        strategy="ddp" if processes() > 1 else "auto",
        plugins=[scaled] if case.overflows else [],
        limit_val_batches=0,
        callbacks=[] if resume else [Saver(folder, "{step}", save_top_k=-1, every_n_train_steps=1)],
    )
    checkpoint = folder / f"step={resume}.ckpt" if resume else None
    trainer.fit(module, with_lightning.loader(case.batches), ckpt_path=checkpoint)
    return module.used


def in_transformers(case, folder, resume):
    class Saver(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            control.should_save = not resume and state.global_step in STARTS.values()

    trainer = with_transformers.trainer(
        folder,
        given={"model": Toy(case.overflows), "train_dataset": rows(case.batches)},
        num_train_epochs=EPOCHS,
        gradient_accumulation_steps=case.accumulation,
        optim="adamw_torch_fused" if case.fused else "adamw_torch",
    )
    if case.overflows:  # the Trainer makes a scaler by itself only for a GPU
        trainer.accelerator.scaler = torch.amp.GradScaler("cpu")
    trainer.add_callback(Saver())
    attach(trainer, SCHEDULE)
    trainer.train(resume_from_checkpoint=str(folder / f"checkpoint-{resume}") if resume else None)
    return trainer.used


def in_accelerate(case, folder, resume):
    accelerator, model, optimizer, loader, used = with_accelerate.prepared(
        rows(case.batches),
        overflows=case.overflows,
        fused=case.fused,
        gradient_accumulation_steps=case.accumulation,
    )
    scheduler = prepare(accelerator, optimizer, SCHEDULE, dataloader=loader, epochs=EPOCHS)
    if resume:
        accelerator.load_state(folder / str(resume))
    done = resume
    for _ in range(resume // PER_EPOCH, EPOCHS):
        rest = skip_first_batches(loader, done % PER_EPOCH * case.accumulation)
        for _ in with_accelerate.updates(accelerator, model, optimizer, rest, scheduler):
            done += 1
            if not resume and done in STARTS.values():
                accelerator.save_state(folder / str(done))
    return used


RUNNERS = {
    "plain loop": in_plain_loop,
    "lightning": partial(in_lightning, lightning.pytorch),
    "pytorch_lightning": partial(in_lightning, pytorch_lightning),
    "transformers": in_transformers,
    "accelerate": in_accelerate,
    "fabric": in_fabric,
    "ignite": in_ignite,
}


def run(trainer, accumulation, scaler, folder):
    """The rates that were used after each kind of start."""
    case, used = Case(*ACCUMULATIONS[accumulation], scaler), {}
    if trainer == "transformers" and accumulation == "ragged" and with_transformers.IS_OLDEST:
        return None  # there the same settings make another run
    folder.mkdir(exist_ok=True)
    for start, resume in STARTS.items():
        used[start] = RUNNERS[trainer](case, folder, resume)
        if processes() > 1:
            dist.barrier()  # until the checkpoints are written
    return used


CONDITIONS = list(itertools.product(ACCUMULATIONS, SCALERS))
ON_TWO_PROCESSES = list(zip(ACCUMULATIONS, SCALERS, strict=True))  # each of them once

if __name__ == "__main__":
    from integrations.across_ranks import SCENARIOS

    warnings.simplefilter("error", lrkit.ScheduleWarning)
    # On several CPU processes transformers 4 loads onto "cpu:0", a device that torch refuses.
    torch.serialization.register_package(
        99, lambda _: None, lambda storage, device: storage if device == "cpu:0" else None
    )
    dist.init_process_group("gloo")
    root = Path(sys.argv[1])
    cases = [(trainer, *each) for trainer in RUNNERS for each in ON_TWO_PROCESSES]
    results = {"-".join(case): run(*case, root / "-".join(case)) for case in cases}
    report(results | {scenario.__name__: scenario(root) for scenario in SCENARIOS})
    dist.destroy_process_group()
