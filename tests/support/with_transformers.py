"""The toy in the Trainer of transformers."""

import gc

from support.toy import PEAK, Toy, record, rows
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

import lrkit
from lrkit.integrations.transformers import attach
from lrkit.integrations.versions import installed

LINEAR = lrkit.linear()
# transformers 4.46 logs the next update's rate, and lets accumulation run on across epochs.
IS_OLDEST = installed("transformers") < (4, 47)

# Each train() runs the collector, which would take longer to walk the imports than the run takes.
gc.freeze()


class Recorder(TrainerCallback):
    def __init__(self, key="lr"):
        self.key, self.used, self.watched = key, [], None

    def on_train_begin(self, args, state, control, optimizer, **kwargs):
        self.used.clear()
        while hasattr(optimizer, "optimizer"):
            optimizer = optimizer.optimizer
        if optimizer is not self.watched:
            record(optimizer, self.key, self.used)
            self.watched = optimizer


def trainer(folder, *, kind=Trainer, key="lr", given=None, **arguments):
    """A trainer whose `used` holds the rates of its last `train()`. `given` goes to its class."""
    defaults = {
        "use_cpu": True,
        "learning_rate": PEAK,
        "optim": "adamw_torch",
        "per_device_train_batch_size": 1,
        "per_device_eval_batch_size": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "max_grad_norm": 0,
    }
    parts = {"model": Toy(), "train_dataset": rows(4), "eval_dataset": rows(1)} | (given or {})
    recorder = Recorder(key)
    made = kind(args=TrainingArguments(folder, **defaults | arguments), **parts)
    made.add_callback(recorder)
    made.remove_callback(PrinterCallback)
    made.used = recorder.used
    return made


def trained(made, schedule=LINEAR, checkpoint=None, **options):
    attach(made, schedule, **options)
    made.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    return made.used


def calling(event, function):
    """A callback that calls `function(state, control)` at one event."""

    def hook(args, state, control, **_):
        function(state, control)

    setattr(callback := TrainerCallback(), event, hook)
    return callback
