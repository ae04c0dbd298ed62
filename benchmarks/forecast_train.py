"""Train the runs that `forecast_study.py` judges the forecast on.

    python benchmarks/forecast_train.py FOLDER [MODEL...]

MODEL is "calibration", "test" or a name in `small_models.py`; the default is all. Each is trained
at three peaks, with two seeds, under six schedules, for 1, 2, 4 and 10 times its fitted length.
The 36 runs of one length advance together as one batch of models. That takes minutes on a large
GPU, and hours on a CPU. FOLDER gets a file for each model, and those that are there are skipped.
"""

import sys
import time
from collections import deque
from itertools import product
from pathlib import Path

import numpy as np
import torch
from small_models import CALIBRATION, TEST
from torch.nn.attention import SDPBackend, sdpa_kernel

import lrkit

MULTIPLES = (1, 2, 4, 10)  # of the fitted length
PEAK_FACTORS = (1 / 3, 1, 3)
SEEDS = (0, 1)
SCHEDULES = {
    "constant": lrkit.constant,
    "cosine": lambda **common: lrkit.cosine(end="10%", **common),
    "drop": lambda **common: lrkit.multistep(milestones=["60%"], factor=0.3, **common),
    "wsd": lrkit.wsd,
    "linear": lrkit.linear,
    "two drops": lambda **common: lrkit.multistep(milestones=["50%", "75%"], factor=0.1, **common),
}
RUNS = list(product(PEAK_FACTORS, SEEDS, SCHEDULES))  # the rows of every array that is saved
EVALUATIONS = 50  # in each run
VALIDATION_BATCHES = 48
LOG_EVERY = 10  # the training loss is saved as means over this many steps
MODELS_AT_ONCE = 5  # one small model leaves most of a GPU idle
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def rates_of(task, multiple):
    """The rate of every update, with a row for each of RUNS."""
    schedules = (
        SCHEDULES[name](peak=factor * task.peak, warmup=task.steps // 20)
        for factor, _, name in RUNS
    )
    return np.array([schedule.over(multiple * task.steps).values() for schedule in schedules])


class Ensemble:
    """The runs of one model and length. Each row of `weights` holds one run's parameters."""

    def __init__(self, task, multiple, training_rows):
        self.task, self.rows, self.steps = task, training_rows, multiple * task.steps
        starts, orders = [], []
        for seed in SEEDS:
            torch.manual_seed(seed)
            self.model = task.model()
            starts.append(torch.nn.utils.parameters_to_vector(self.model.parameters()).detach())
            random = np.random.default_rng(seed)
            orders.append(random.integers(len(training_rows), size=(self.steps, task.batch)))
        self.seeds = torch.tensor([seed for _, seed, _ in RUNS], device=DEVICE)
        self.order = torch.tensor(np.stack(orders, axis=1), device=DEVICE)
        self.weights = torch.stack(starts).to(DEVICE)[self.seeds].requires_grad_()
        self.momentum, self.variance = torch.zeros(2, *self.weights.shape, device=DEVICE)
        self.rates = torch.tensor(rates_of(task, multiple).T, dtype=torch.float32, device=DEVICE)
        self.training_loss = torch.zeros(self.steps, len(RUNS), device=DEVICE)
        self.step = torch.zeros(1, dtype=torch.long, device=DEVICE)

    def losses(self, batches):
        shapes = {name: value.shape for name, value in self.model.named_parameters()}
        parts = self.weights.split([shape.numel() for shape in shapes.values()], dim=1)
        named = {
            name: part.unflatten(1, shape)
            for (name, shape), part in zip(shapes.items(), parts, strict=True)
        }
        loss = torch.vmap(lambda own, batch: torch.func.functional_call(self.model, own, batch))
        with sdpa_kernel(SDPBackend.MATH):  # the only kind of attention that vmap can batch
            return loss(named, batches)

    def update(self):
        """One update of every run, with the gradient clipped to a norm of 1."""
        losses = self.losses(self.rows[self.order[self.step][0][self.seeds]])
        (gradient,) = torch.autograd.grad(losses.sum(), self.weights)
        with torch.no_grad():
            gradient = gradient / gradient.norm(dim=1, keepdim=True).clamp(min=1)
            if self.task.optimizer == "sgd":
                direction = self.momentum.mul_(0.9).add_(gradient)
            else:
                mean = self.momentum.lerp_(gradient, 0.1) / (1 - 0.9 ** (self.step + 1))
                square = self.variance.lerp_(gradient**2, 0.02) / (1 - 0.98 ** (self.step + 1))
                direction = mean / (square.sqrt() + 1e-8)
            direction = direction.add(self.weights, alpha=self.task.weight_decay)
            self.weights.addcmul_(self.rates[self.step].T, direction, value=-1)
            self.training_loss.index_copy_(0, self.step, losses[None])
            self.step += 1

    def updates(self):
        """Makes an update at each `next`. On a GPU, all but the first few replay a CUDA graph."""
        for _ in range(3 if DEVICE == "cuda" else self.steps):
            yield self.update()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            self.update()
        while True:
            yield graph.replay()


def train(task, path):
    """Train all the runs of a model. It yields now and then, so that other models get a turn."""
    training_rows, held_out = task.data(DEVICE)
    count = VALIDATION_BATCHES * task.batch
    held_out = held_out[:: len(held_out) // count][:count].expand(len(RUNS), -1, -1)
    saved = {}
    for multiple in MULTIPLES:
        ensemble, validation = Ensemble(task, multiple, training_rows), []
        updates = ensemble.updates()
        for done in range(1, ensemble.steps + 1):
            next(updates)
            if done % (ensemble.steps // EVALUATIONS) == 0:
                with torch.no_grad():
                    validation.append(ensemble.losses(held_out))
            if done % LOG_EVERY == 0:
                yield
        means = ensemble.training_loss.T.unflatten(1, (-1, LOG_EVERY)).mean(2)
        saved[f"training-{multiple}"] = means.cpu().numpy()
        saved[f"validation-{multiple}"] = torch.stack(validation, 1).cpu().numpy()
    np.savez_compressed(path, **saved)


def main(folder, names):
    tasks = CALIBRATION | TEST
    sets = {"calibration": CALIBRATION, "test": TEST}
    names = [each for name in names or sets for each in sets.get(name, [name])]
    folder.mkdir(parents=True, exist_ok=True)
    torch.backends.cuda.matmul.allow_tf32 = True
    waiting = deque(name for name in names if not (folder / f"{name}.npz").exists())
    active, start = deque(), time.monotonic()
    while waiting or active:
        if waiting and len(active) < MODELS_AT_ONCE:
            name = waiting.popleft()
            stream = torch.cuda.Stream() if DEVICE == "cuda" else None
            active.append((name, stream, train(tasks[name], folder / f"{name}.npz")))
        name, stream, job = active.popleft()
        try:
            with torch.cuda.stream(stream):
                next(job)
            active.append((name, stream, job))
        except StopIteration:
            print(f"{name} is done after {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
