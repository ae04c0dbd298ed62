"""What shows only on several processes. These share the launch of the conformance runs."""

import itertools

import torch
from support import with_accelerate, with_lightning, with_transformers
from support.toy import at_each_batch, rank, rows

import lrkit
from lrkit.integrations.accelerate import prepare
from lrkit.integrations.transformers import attach

S = lrkit.linear(warmup=10)
HALVE = lrkit.Plateau(patience=0, factor=0.5)


def rates_before_each_update(accelerator, model, optimizer, loader, scheduler):
    first = optimizer.param_groups[0]["lr"]
    steps = with_accelerate.updates(accelerator, model, optimizer, loader, scheduler)
    return [first, *(optimizer.param_groups[0]["lr"] for _ in steps)]


def accelerate_with_the_adapter(root):
    accelerator, model, optimizer, loader, _ = with_accelerate.prepared(rows(100))
    scheduler = prepare(accelerator, optimizer, S, dataloader=loader, epochs=1)
    return rates_before_each_update(accelerator, model, optimizer, loader, scheduler)


def accelerate_without_the_adapter(root):
    accelerator, model, optimizer, loader, _ = with_accelerate.prepared(rows(100))
    scheduler = accelerator.prepare(lrkit.Scheduler(optimizer.optimizer, S, steps=100))
    try:
        return rates_before_each_update(accelerator, model, optimizer, loader, scheduler)
    except lrkit.ScheduleError as error:
        return str(error)


def accelerate_after_the_switch(root):
    accelerator, model, optimizer, loader, _ = with_accelerate.prepared(rows(5))
    old = torch.optim.lr_scheduler.LambdaLR(optimizer.optimizer, lambda t: 1 - t / 40)
    rates_before_each_update(accelerator, model, optimizer, loader, accelerator.prepare(old))
    accelerator.save_state(root / "switch")
    accelerator.wait_for_everyone()
    accelerator, model, optimizer, loader, _ = with_accelerate.prepared(rows(5))
    scheduler = prepare(accelerator, optimizer, lrkit.linear(), dataloader=loader, epochs=4)
    accelerator.load_state(root / "switch")
    return rates_before_each_update(accelerator, model, optimizer, loader, scheduler)


def accelerate_plateau(root):
    accelerator, model, optimizer, loader, used = with_accelerate.prepared(rows(1))
    scheduler = prepare(accelerator, optimizer, lrkit.constant(), plateau=HALVE)
    for epoch in range(4):
        rates_before_each_update(accelerator, model, optimizer, loader, scheduler)
        scheduler.observe(torch.tensor(epoch * (1 if rank() else -1)))
    return used


def lightning_plateau(root):
    module = with_lightning.module(lrkit.constant(), plateau=HALVE, monitor="uneven")
    trainer = with_lightning.trainer(max_epochs=4, devices=2, strategy="ddp")
    trainer.fit(module, with_lightning.loader(1), with_lightning.loader(1))
    return module.used


def transformers_plateau(root):
    given = {"train_dataset": rows(1)}
    trainer = with_transformers.trainer(root, given=given, max_steps=4, eval_strategy="epoch")
    attach(trainer, lrkit.constant(), plateau=HALVE)
    trainer.train()
    return trainer.used


def transformers_tokens(root):
    if with_transformers.IS_OLDEST:
        return None
    trainer = with_transformers.trainer(root, num_train_epochs=1)
    attach(trainer, lrkit.linear(), tokens=40)
    trainer.train()
    return trainer.used


def timed(model):
    """Keywords for a run of 40 s. A batch takes 1 s by rank 0's clock, and 3 s by the other's."""
    ticks, now = itertools.count(1), [0]
    at_each_batch(model, lambda: now.append(next(ticks) * (3 if rank() else 1)))
    return {"duration": "40 s", "timer": lambda: now[-1]}


def files_in(folder, *patterns):
    torch.distributed.barrier()
    return sorted(path.name for pattern in patterns for path in folder.rglob(pattern))


def lightning_deadline(root):
    clock = torch.nn.Identity()
    module = with_lightning.module(lrkit.linear(), **timed(clock))
    at_each_batch(module.toy, lambda: clock(None))
    trainer = with_lightning.trainer(
        max_epochs=-1, devices=2, strategy="ddp", default_root_dir=root / "timed-lightning"
    )
    trainer.fit(module, with_lightning.loader(25))
    return module.used, files_in(root / "timed-lightning", "*.ckpt", "lrkit.json")


def transformers_deadline(root):
    trainer = with_transformers.trainer(root / "timed-transformers", max_steps=10**6)
    used = with_transformers.trained(trainer, lrkit.linear(), **timed(trainer.model))
    return used, files_in(root / "timed-transformers", "checkpoint-*", "lrkit.json")


def lightning_on_more_processes(root):
    """Half of 4 epochs of 8 updates on one process, and the rest on two."""
    folder, stairs = root / f"alone-{rank()}", lrkit.multistep(milestones=["3 epochs"])
    data = with_lightning.loader(4)  # 8 rows
    alone = with_lightning.trainer(max_epochs=2, callbacks=[with_lightning.saver(folder)])
    alone.fit(with_lightning.module(stairs, epochs=4), data)
    torch.distributed.barrier()
    module = with_lightning.module(stairs)
    trainer = with_lightning.trainer(max_epochs=4, devices=2, strategy="ddp")
    trainer.fit(module, data, ckpt_path=root / "alone-0" / "step=16.ckpt")
    return module.used


SCENARIOS = [
    lightning_deadline,
    transformers_deadline,
    lightning_on_more_processes,
    accelerate_with_the_adapter,
    accelerate_without_the_adapter,
    accelerate_after_the_switch,
    accelerate_plateau,
    lightning_plateau,
    transformers_plateau,
    transformers_tokens,
]
