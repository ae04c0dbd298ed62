"""The toy in either Lightning package."""

import lightning.pytorch
import torch
from support.toy import PEAK, Toy, rank, record, rows
from torch.utils.data import DataLoader

from lrkit.integrations.lightning import configure
from lrkit.integrations.versions import installed

# Before 2.5, a resume trains again on the batch after which its checkpoint was saved.
REPEATS_A_BATCH = installed("lightning") < (2, 5)


def module(schedule=None, *, package=lightning.pytorch, overflows=(), fused=False, **options):
    class Module(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.toy, self.used = Toy(overflows), []

        def training_step(self, batch, index):
            return self.toy(**batch)["loss"]

        def validation_step(self, batch, index):
            self.log("val_loss", 1.0)
            # Falling on rank 0, but flat in the mean.
            self.log("uneven", float(self.global_step) * (1 if rank() else -1))

        def on_load_checkpoint(self, checkpoint):
            if REPEATS_A_BATCH:  # users' remedy, so that all versions make the same updates
                progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
                for count in progress["total"], progress["current"]:
                    count["completed"] = count["processed"]

        def new_optimizer(self):
            optimizer = torch.optim.AdamW(self.parameters(), lr=PEAK, fused=fused)
            record(optimizer, used=self.used)
            return optimizer

        def configure_optimizers(self):
            return configure(self.trainer, self.new_optimizer(), schedule, **options)

    return Module()


def trainer(*, package=lightning.pytorch, **arguments):
    quiet = {
        "accelerator": "cpu",
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": "callbacks" in arguments
        and any(isinstance(each, package.callbacks.Checkpoint) for each in arguments["callbacks"]),
    }
    return package.Trainer(**quiet | arguments)


def saver(folder, *, package=lightning.pytorch, **when):
    """Keeps every checkpoint, as `step=N.ckpt`."""
    return package.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)


def loader(batches):
    return DataLoader(rows(batches))


def rate_finder(package=lightning.pytorch):
    class Finder(package.callbacks.LearningRateFinder):
        def on_fit_start(self, trainer, model):
            super().on_fit_start(trainer, model)
            trainer.fit_loop._combined_loader = None  # older versions go on in the used-up epoch

    return Finder(min_lr=1e-3, num_training_steps=20, early_stop_threshold=None)
