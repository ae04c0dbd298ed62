"""The toy under Accelerate."""

import torch
from accelerate import Accelerator
from accelerate.state import GradientState
from support.toy import PEAK, Toy, record
from torch.utils.data import DataLoader

import lrkit
from lrkit.integrations.accelerate import prepare

LINEAR = lrkit.linear()


def prepared(data, *, overflows=(), fused=False, **arguments):
    """An accelerator with its model, optimizer and loader, and the rates that get used."""
    GradientState._reset_state()  # shared by all accelerators of a process
    accelerator = Accelerator(cpu=True, **arguments)
    if overflows:  # Accelerate makes a scaler by itself only for a GPU
        accelerator.scaler = torch.amp.GradScaler("cpu")
    model = Toy(overflows)
    optimizer = torch.optim.AdamW(model.parameters(), lr=PEAK, fused=fused)
    used = record(optimizer)
    return accelerator, *accelerator.prepare(model, optimizer, DataLoader(data)), used


def updates(accelerator, model, optimizer, loader, scheduler, **counts):
    """Train for one epoch as Accelerate's own examples do, and yield after each update."""
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            scheduler.step(**counts)
            optimizer.zero_grad()
        if accelerator.sync_gradients:
            yield


def train(parts, scheduler, epochs=1, **counts):
    *objects, used = parts
    for _ in range(epochs):
        list(updates(*objects, scheduler, **counts))
    return used


def scheduled(parts, schedule=LINEAR, **options):
    accelerator, _, optimizer, loader, _ = parts
    return prepare(accelerator, optimizer, schedule, **{"dataloader": loader} | options)
