"""Train the runs that `forecast_study.py` judges the forecast on.

    python benchmarks/forecast_train.py FOLDER [MODEL...]

MODEL is "calibration", "test" or a name in `small_models.py`; the default is all. Each is trained
at three peaks, with a seed for each: three short runs to fit, and four schedules at 2, 4 and 10
times their length. The runs of one length advance together as one batch of models, which takes a
few minutes of one core for each model. FOLDER gets a file for each; those that are there are kept.
"""

import sys
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from small_models import CALIBRATION, TEST
from torch.nn.attention import SDPBackend, sdpa_kernel

import lrkit

MULTIPLES = (1, 2, 4, 10)  # of the fitted length
PEAK_FACTORS = (0.4, 1, 2.5)  # the runs at each have its index as their seed
FITTED = {
    "constant": lrkit.constant,
    "drop": partial(lrkit.multistep, milestones=["60%"], factor=0.3),
    "cosine": partial(lrkit.cosine, end="10%"),
}
FORECAST = {
    "constant": lrkit.constant,
    "wsd": lrkit.wsd,
    "linear": lrkit.linear,
    "cosine": partial(lrkit.cosine, end="10%"),
}
EVALUATIONS = 25  # in each run
VALIDATION_BATCHES = 40
LOG_EVERY = 10  # the training loss is saved as means over this many steps


def rates_of(task, multiple):
    """The rate of every update, by peak and schedule. The saved losses have the same axes."""
    presets = FITTED if multiple == 1 else FORECAST
    schedules = (
        preset(peak=factor * task.peak, warmup=task.steps // 20)
        for factor, preset in product(PEAK_FACTORS, presets.values())
    )
    rates = [schedule.over(multiple * task.steps).values() for schedule in schedules]
    return np.reshape(rates, (len(PEAK_FACTORS), len(presets), -1))


class Ensemble:
    """Runs of one model, trained together. Each row of `weights` holds one run's parameters."""

    def __init__(self, task, schedules):
        self.task, starts = task, []
        for seed in range(len(PEAK_FACTORS)):
            torch.manual_seed(seed)
            self.model = task.model()
            starts.append(torch.nn.utils.parameters_to_vector(self.model.parameters()).detach())
        self.weights = torch.stack(starts).repeat_interleave(schedules, 0).requires_grad_()
        self.momentum, self.variance = torch.zeros(2, *self.weights.shape)
        self.shapes = {name: value.shape for name, value in self.model.named_parameters()}

    def losses(self, batches):
        parts = self.weights.split([shape.numel() for shape in self.shapes.values()], dim=1)
        named = {
            name: part.unflatten(1, shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }
        loss = torch.vmap(partial(torch.func.functional_call, self.model))
        with sdpa_kernel(SDPBackend.MATH):  # the only kind of attention that vmap can batch
            return loss(named, batches)

    def update(self, batches, rates, count):
        """The `count`-th update of every run, with the gradient clipped to a norm of 1."""
        losses = self.losses(batches)
        (gradient,) = torch.autograd.grad(losses.sum(), self.weights)
        with torch.no_grad():
            gradient /= gradient.norm(dim=1, keepdim=True).clamp(min=1)
            if self.task.optimizer == "sgd":
                direction = self.momentum.mul_(0.9).add_(gradient).clone()
            else:  # AdamW, with betas of 0.9 and 0.98
                self.momentum.lerp_(gradient, 0.1)
                self.variance.lerp_(gradient.square_(), 0.02)
                size = self.variance.div(1 - 0.98**count).sqrt_().add_(1e-8)
                direction = self.momentum / size.mul_(1 - 0.9**count)
            direction.add_(self.weights, alpha=self.task.weight_decay)
            self.weights.addcmul_(rates[:, None], direction, value=-1)
        return losses.detach()


def train(task, multiple):
    """The training and validation losses of a model's runs of one length."""
    rows, held_out = task.data()
    rates = torch.tensor(rates_of(task, multiple), dtype=torch.float32)
    peaks, schedules, steps = rates.shape
    count = VALIDATION_BATCHES * task.batch
    held_out = held_out[:: len(held_out) // count][:count].expand(peaks * schedules, -1, -1)
    ensemble, training, validation = Ensemble(task, schedules), [], []
    random = np.random.default_rng(0)  # a longer run starts with a shorter one's batches
    for done, now in enumerate(rates.flatten(0, 1).T, 1):
        batches = rows[random.integers(len(rows), size=(peaks, task.batch))]
        training.append(ensemble.update(batches.repeat_interleave(schedules, 0), now, done))
        if done % (steps // EVALUATIONS) == 0:
            with torch.no_grad():
                validation.append(ensemble.losses(held_out))
    training = torch.stack(training, 1).reshape(peaks, schedules, -1, LOG_EVERY).mean(-1)
    validation = torch.stack(validation, 1).reshape(peaks, schedules, -1)
    return {f"training-{multiple}": training.numpy(), f"validation-{multiple}": validation.numpy()}


def main(folder, names):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    tasks, sets = CALIBRATION | TEST, {"calibration": CALIBRATION, "test": TEST}
    folder.mkdir(parents=True, exist_ok=True)
    for name in [each for word in names or sets for each in sets.get(word, [word])]:
        if not (folder / f"{name}.npz").exists():
            start, losses = time.process_time(), {}
            for multiple in MULTIPLES:
                losses |= train(tasks[name], multiple)
            np.savez_compressed(folder / f"{name}.npz", **losses)
            print(f"{name}: {time.process_time() - start:.0f} CPU s", flush=True)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
