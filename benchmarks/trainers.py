"""What lrkit adds to each update in a trainer: `python benchmarks/trainers.py [TRAINER ...]`.

A trainer's own work would drown it, so the clock runs only inside the calls that reach lrkit: the
scheduler's `step`, the optimizer's hooks and the callbacks. The peer is torch's `LambdaLR`, whose
`step` is timed in the same run on a second optimizer.
"""

import gc
import logging
import statistics
import sys
import tempfile
import time
import warnings

import torch
from torch.utils.data import DataLoader

import lrkit

BATCHES, EPOCHS = 500, 3
SETTLED = 150  # the guards look at each of the first updates
SCHEDULE = lrkit.cosine(warmup=10)


class Stopwatch:
    """Adds up the time of the outermost calls, for each update."""

    def __init__(self):
        self.ours, self.peers, self._depth = [0], [], 0
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
        self._peer = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))

    def timed(self, function):
        def call(*args, **kwargs):
            self._depth += 1
            start = time.thread_time()
            result = function(*args, **kwargs)
            self._depth -= 1
            if not self._depth:
                self.ours[-1] += time.thread_time() - start
            return result

        return call

    def watch(self, scheduler, optimizer, callbacks=()):
        scheduler.step = self.timed(scheduler.step)
        while hasattr(optimizer, "optimizer"):
            optimizer = optimizer.optimizer
        for hooks in optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks:
            hooks.update({key: self.timed(hook) for key, hook in hooks.items()})
        for callback in callbacks:
            if type(callback).__module__.startswith("lrkit"):
                for name in (name for name in vars(type(callback)) if name.startswith("on_")):
                    setattr(callback, name, self.timed(getattr(callback, name)))
        optimizer.register_step_post_hook(self._next_update)

    def _next_update(self, *_):
        self.ours.append(0)
        start = time.thread_time()
        self._peer.step()
        self.peers.append(time.thread_time() - start)


class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, x):
        return {"loss": super().forward(x).sum()}


ROWS = [{"x": torch.ones(1)}] * BATCHES


def accelerate(stopwatch):
    from accelerate import Accelerator

    from lrkit.integrations.accelerate import prepare

    accelerator, model = Accelerator(cpu=True), Net()
    optimizer, loader = accelerator.prepare(torch.optim.AdamW(model.parameters()), DataLoader(ROWS))
    scheduler = prepare(accelerator, optimizer, SCHEDULE, dataloader=loader, epochs=EPOCHS)
    stopwatch.watch(scheduler, optimizer)
    for _ in range(EPOCHS):
        for batch in loader:
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            scheduler.step()


def lightning(stopwatch, is_manual=False):
    import lightning.pytorch as pl

    from lrkit.integrations.lightning import configure

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.automatic_optimization = Net(), not is_manual

        def training_step(self, batch):
            loss = self.net(**batch)["loss"]
            if is_manual:
                self.manual_backward(loss)
                self.optimizers().step()
            return loss

        def configure_optimizers(self):
            return configure(self.trainer, torch.optim.AdamW(self.parameters()), SCHEDULE)

        def on_train_start(self):
            stopwatch.watch(self.lr_schedulers(), trainer.optimizers[0], trainer.callbacks)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(accelerator="cpu", max_epochs=EPOCHS, enable_model_summary=False, **quiet)
    trainer.fit(Module(), DataLoader(ROWS))


def lightning_manual(stopwatch):
    lightning(stopwatch, is_manual=True)


def transformers(stopwatch):
    from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

    from lrkit.integrations.transformers import attach

    class Start(TrainerCallback):
        def on_train_begin(self, *_, lr_scheduler, optimizer, **__):
            stopwatch.watch(lr_scheduler, optimizer, trainer.callback_handler.callbacks)

    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": True}
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder, num_train_epochs=EPOCHS, per_device_train_batch_size=1, **quiet
        )
        trainer = Trainer(Net(), arguments, train_dataset=ROWS)
        trainer.remove_callback(PrinterCallback)
        attach(trainer, SCHEDULE)
        trainer.add_callback(Start())
        trainer.train()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    gc.disable()
    logging.disable(logging.INFO)
    print(f"{'':18}{'lrkit':>10}{'LambdaLR':>12}{'ratio':>8}")
    for name in sys.argv[1:] or ["accelerate", "lightning", "lightning_manual", "transformers"]:
        globals()[name](stopwatch := Stopwatch())
        ours, peer = (
            1e6 * statistics.mean(each[SETTLED:]) for each in (stopwatch.ours, stopwatch.peers)
        )
        print(f"{name:18}{ours:7.0f} µs{peer:9.0f} µs{ours / peer:8.1f}")
