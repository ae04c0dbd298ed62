"""DeepSpeed on the CPU: its own engine, under Accelerate and under the Trainer. For torchrun."""

import os
import sys
import warnings
from pathlib import Path

os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
from accelerate import Accelerator, DeepSpeedPlugin
from accelerate.state import AcceleratorState
from distributed.launch import report
from support import with_transformers
from support.toy import PEAK, Toy, processes, rows
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import DataLoader

import lrkit
from lrkit.integrations.accelerate import prepare
from lrkit.integrations.transformers import attach

SCHEDULE = lrkit.linear(warmup=2, start="10%")
UPDATES, SAVE = 8, 3
USED = []


def note(optimizer, args, kwargs):
    USED.append(optimizer.param_groups[0]["lr"])


def config(stage):
    return {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {"stage": stage},
    }


def engine(stage, folder, resume):
    optimizer = torch.optim.AdamW((toy := Toy()).parameters(), lr=PEAK)
    scheduler = lrkit.Scheduler(optimizer, SCHEDULE, steps=UPDATES)
    model, *_ = deepspeed.initialize(
        model=toy, optimizer=optimizer, lr_scheduler=scheduler, config=config(stage)
    )
    if resume:
        model.load_checkpoint(folder)
    USED.clear()
    for batch in range(2 * resume, 2 * UPDATES):
        if batch == 2 * SAVE and not resume:
            model.save_checkpoint(folder)
        model.backward(model(None)["loss"])
        model.step()


def accelerate(stage, folder, resume):
    accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(config(stage)))
    optimizer = torch.optim.AdamW((toy := Toy()).parameters(), lr=PEAK)
    model, optimizer, loader = accelerator.prepare(toy, optimizer, DataLoader(rows(2 * UPDATES)))
    assert isinstance(model, deepspeed.DeepSpeedEngine)
    scheduler = prepare(accelerator, optimizer, SCHEDULE, dataloader=loader, epochs=1)
    if resume:
        accelerator.load_state(folder)
    USED.clear()
    for number, batch in enumerate(accelerator.skip_first_batches(loader, 2 * resume)):
        if number == 2 * SAVE and not resume:
            accelerator.save_state(folder)
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            scheduler.step()


def transformers(stage, folder, resume, **more):
    trainer = with_transformers.trainer(
        folder,
        given={"train_dataset": rows(2 * UPDATES)},
        deepspeed=config(stage) | more,
        use_cpu=False,  # which would turn DeepSpeed off
        num_train_epochs=1,
        gradient_accumulation_steps=2,
        save_strategy="steps",
        save_steps=SAVE,
    )
    trainer.remove_callback(with_transformers.Recorder)
    attach(trainer, SCHEDULE)
    USED.clear()
    trainer.train(resume_from_checkpoint=f"{folder}/checkpoint-{SAVE}" if resume else None)
    assert isinstance(trainer.model_wrapped, deepspeed.DeepSpeedEngine)


def transformers_with_its_optimizer(stage, folder, resume):
    optimizer = {"type": "AdamW", "params": {"lr": "auto", "torch_adam": True}}
    transformers(stage, folder, resume, optimizer=optimizer)


if __name__ == "__main__":
    warnings.simplefilter("error", lrkit.ScheduleWarning)
    register_optimizer_step_pre_hook(note)
    deepspeed.init_distributed("gloo")
    results = {}
    # With DeepSpeed on the CPU, Accelerate takes every rank for the only one.
    wrapped = [accelerate, transformers, transformers_with_its_optimizer]
    for way in [engine, *(wrapped if processes() == 1 else [])]:
        for stage in range(4):
            name = f"{way.__name__}-{stage}"
            for resume in 0, SAVE:
                AcceleratorState._reset_state()
                way(stage, str(Path(sys.argv[1], name)), resume)
                results.setdefault(name, []).append(USED.copy())
                torch.distributed.barrier()
    report(results)
