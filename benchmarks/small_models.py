"""The small models on which the forecast's interval is set and tested. Nothing is downloaded.

The text comes from the installed Python and torch, and the other data is drawn at random.
"""

import sys
import sysconfig
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from tiny_lm import VOCABULARY, TinyLM

TEXT_BYTES = 10_000_000  # more than any run reads
BLOCK = 2048  # every tenth block of a text is held out
DRAWN_ROWS = 2_000_000
FEATURES = 32
CLASSES = 10


@cache
def text(source):
    """Training and validation bytes. Only "help" is so short that runs repeat it many times."""
    if source == "help":
        paragraphs = (" ".join(p.split()) for page in topics.values() for p in page.split("\n\n"))
        whole = "\n".join(dict.fromkeys(paragraphs)).encode("ascii", "ignore")
    else:
        installed = Path(torch.__file__).parent
        files = {
            "library": Path(sysconfig.get_path("stdlib")).glob("[a-r]*/*.py"),
            "python": installed.rglob("*.py"),
            "c++": (installed / "include").rglob("*.h"),
        }
        whole = bytearray()
        for path in sorted(files[source]):
            whole += b" ".join(path.read_bytes().split())
            if len(whole) > TEXT_BYTES:
                break
    tokens = torch.tensor(np.frombuffer(whole, np.uint8) % VOCABULARY)
    held_out = torch.arange(len(tokens)) // BLOCK % 10 == 9
    return tokens[~held_out], tokens[held_out]


def windows(source, context):
    """Rows of `context` bytes and the byte that follows them."""
    return [part.unfold(0, context + 1, 1) for part in text(source)]


def taught(outputs):
    """Rows of random features, followed by a random network's noisy outputs for them."""
    random = torch.Generator().manual_seed(outputs)
    draw = partial(torch.randn, generator=random)
    features = draw(DRAWN_ROWS, FEATURES) * torch.linspace(1.5, 0.2, FEATURES)
    hidden = torch.tanh(features @ draw(FEATURES, 64) / 3)
    answers = torch.tanh(hidden @ draw(64, 64) / 5) @ draw(64, outputs) / 4
    rows = torch.cat([features, answers + 0.3 * draw(DRAWN_ROWS, outputs)], dim=1)
    return rows.split(DRAWN_ROWS * 9 // 10)


def layers(inputs, width, depth, outputs, activation):
    stack = []
    for size in [inputs] + [width] * (depth - 1):
        stack += [nn.Linear(size, width), activation()]
    return nn.Sequential(*stack, nn.Linear(width, outputs))


def next_byte_loss(logits, rows):
    return functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten().long())


# Each model's `forward` takes a batch of rows and returns its loss.


class Transformer(nn.Module):
    def __init__(self, context, width, depth):
        super().__init__()
        self.inner = TinyLM(context, width, depth, heads=2, seed=torch.initial_seed())

    def forward(self, rows):
        return self.inner.loss(rows.long())


class Perceptron(nn.Module):
    """Predicts one byte from the embeddings of those before it."""

    def __init__(self, context, width, depth, activation):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 16)
        self.layers = layers(16 * context, width, depth, VOCABULARY, activation)

    def forward(self, rows):
        logits = self.layers(self.embed(rows[:, :-1].long()).flatten(1))
        return functional.cross_entropy(logits, rows[:, -1].long())


class Recurrent(nn.Module):
    """An Elman network or, with a gate that keeps part of the state, a minimal gated unit."""

    def __init__(self, width, gated):
        super().__init__()
        self.gated = gated
        self.embed = nn.Embedding(VOCABULARY, 2 * width)
        self.recur = nn.Linear(width, 2 * width, bias=False)
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, rows):
        inputs = self.embed(rows[:, :-1].long()).unbind(1)
        state, states = torch.zeros_like(inputs[0].chunk(2, -1)[0]), []
        for embedded in inputs:
            fresh, gate = (embedded + self.recur(state)).chunk(2, -1)
            fresh = fresh.tanh()
            state = state + gate.sigmoid() * (fresh - state) if self.gated else fresh
            states.append(state)
        return next_byte_loss(self.head(torch.stack(states, 1)), rows)


class Convolution(nn.Module):
    """Residual causal convolutions of two taps, each layer reaching twice as far back."""

    def __init__(self, width, depth):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.taps = nn.ModuleList(nn.Linear(2 * width, 2 * width) for _ in range(depth))
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, rows):
        x = self.embed(rows[:, :-1].long())
        for level, taps in enumerate(self.taps):
            earlier = functional.pad(x[:, : -(2**level)], (0, 0, 2**level, 0))
            value, gate = taps(torch.cat([x, earlier], -1)).chunk(2, -1)
            x = x + value * gate.sigmoid()
        return next_byte_loss(self.head(x), rows)


class Mixer(nn.Module):
    """Mixes positions with a learnt causal matrix, and channels with a perceptron."""

    def __init__(self, context, width):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.mix = nn.Parameter(0.02 * torch.randn(2, context, context))
        self.channels = nn.ModuleList(layers(width, 2 * width, 1, width, nn.GELU) for _ in range(2))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))

    def forward(self, rows):
        x = self.embed(rows[:, :-1].long())
        for mix, channels in zip(self.mix.unbind(), self.channels, strict=True):
            x = x + channels(x + mix.tril() @ x)
        return next_byte_loss(self.head(x), rows)


class Regressor(nn.Module):
    def __init__(self, width, depth, outputs, activation):
        super().__init__()
        self.layers = layers(FEATURES, width, depth, outputs, activation)

    def forward(self, rows):
        return (self.layers(rows[:, :FEATURES]) - rows[:, FEATURES:]).square().mean()


class Classifier(nn.Module):
    def __init__(self, width, depth, activation):
        super().__init__()
        self.layers = layers(FEATURES, width, depth, CLASSES, activation)

    def forward(self, rows):
        labels = rows[:, FEATURES:].argmax(1)
        return functional.cross_entropy(self.layers(rows[:, :FEATURES]), labels)


class Task(NamedTuple):
    model: Callable  # makes the model
    data: Callable  # makes the training and the validation rows
    batch: int
    steps: int  # the length of the runs that are fitted
    peak: float  # the middle one of the peaks tried
    optimizer: str = "adamw"
    weight_decay: float = 0.01


def on_text(model, source, context, **settings):
    return Task(model, partial(windows, source, context), **settings)


def on_drawn(model, outputs, **settings):
    return Task(model, partial(taught, outputs), **settings)


# These runs set the constants of the interval.
CALIBRATION = {
    "perceptron-64-help": on_text(
        partial(Perceptron, 4, 64, 2, nn.ReLU), "help", 4, batch=32, steps=400, peak=5e-3
    ),
    "perceptron-128-help": on_text(
        partial(Perceptron, 8, 128, 1, nn.GELU), "help", 8, batch=64, steps=1000, peak=3e-3
    ),
    "perceptron-192-help": on_text(
        partial(Perceptron, 10, 192, 1, nn.Tanh), "help", 10, batch=48, steps=600, peak=3e-3
    ),
    "perceptron-sgd-library": on_text(
        partial(Perceptron, 6, 96, 1, nn.Tanh),
        "library",
        6,
        batch=64,
        steps=1000,
        peak=0.1,
        optimizer="sgd",
        weight_decay=0,
    ),
    "transformer-32-help": on_text(
        partial(Transformer, 16, 32, 1), "help", 16, batch=16, steps=800, peak=4e-3
    ),
    "gated-recurrent-python": on_text(
        partial(Recurrent, 48, gated=True), "python", 12, batch=16, steps=600, peak=6e-3
    ),
    "convolution-library": on_text(
        partial(Convolution, 48, 2), "library", 16, batch=12, steps=500, peak=6e-3
    ),
    "regressor-64": on_drawn(
        partial(Regressor, 64, 2, 4, nn.GELU), 4, batch=64, steps=1500, peak=3e-3
    ),
    "regressor-128": on_drawn(
        partial(Regressor, 128, 1, 8, nn.ReLU), 8, batch=32, steps=1000, peak=5e-3
    ),
    "classifier-128": on_drawn(
        partial(Classifier, 128, 2, nn.ReLU), CLASSES, batch=64, steps=600, peak=3e-3
    ),
}

# These play no part in that.
TEST = {
    "transformer-24-c++": on_text(
        partial(Transformer, 12, 24, 2), "c++", 12, batch=16, steps=700, peak=5e-3, weight_decay=0.1
    ),
    "elman-help": on_text(
        partial(Recurrent, 48, gated=False), "help", 12, batch=16, steps=600, peak=5e-3
    ),
    "mixer-python": on_text(partial(Mixer, 12, 32), "python", 12, batch=16, steps=800, peak=4e-3),
    "classifier-sgd": on_drawn(
        partial(Classifier, 64, 3, nn.SiLU),
        CLASSES,
        batch=64,
        steps=1000,
        peak=0.1,
        optimizer="sgd",
        weight_decay=1e-4,
    ),
    "perceptron-72-c++": on_text(
        partial(Perceptron, 8, 72, 3, nn.GELU), "c++", 8, batch=48, steps=1500, peak=2e-3
    ),
}
