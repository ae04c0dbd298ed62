"""The settings in which runs differ, other than their schedule, their length and their seed.

A comparison gets shared, so a value is shown only if it cannot be a secret. Any other is replaced
by a number that says which runs have the same one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lrkit import names

Value = bool | int | float | str | None

_MOST_SETTINGS, _DEEPEST = 2000, 6  # of one run
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A setting with one of these words in its name does not make another experiment.
_SCHEDULE = _words("lr lrs peak sched schedule scheduler warmup cooldown lrkit milestones seed")
_BOOKKEEPING = _words("""
    dir directory folder file filename out output outputs save saving checkpoint checkpoints ckpt
    resume log logs logging logger report print verbose tqdm eval evaluation val valid validation
    wandb mlflow tensorboard hub project experiment exp run job trial id uuid tag tags notes comment
    time timestamp date host hostname port addr pid rank local device gpu workers cache
""")
_LENGTH = re.compile(
    r"((max|num|n|total|train|training) )*(steps?|epochs?|iters?|iterations|updates)"
    r"|(\w+ )*decay (steps|iters|epochs)"
)
_SECRET = re.compile(r"(?i)token(?!s|iz)|key|secret|pass|pwd|auth|credential|(?<![a-z])pin\b")
# Text is shown only for a choice of one of these kinds, and only if it looks like a name.
_CHOICES = _words("optim optimizer opt model arch architecture dataset precision dtype activation")
_NAME = re.compile(r"[A-Za-z][\w.+-]{0,30}(/[\w.+-]{1,50})?")


def flattened(settings: Mapping[str, Any]) -> dict[str, Value]:
    """The settings that could make another experiment, by their dotted names."""
    found = (pair for pair in _leaves(settings, "", _DEEPEST) if _may_matter(pair[0]))
    return dict(pair for pair, _ in zip(found, range(_MOST_SETTINGS), strict=False))


def differences(runs: Sequence[Mapping[str, Value]]) -> list[dict[str, Value]]:
    """For each run, its value of every setting in which runs differ. An unknown one is left out."""
    shown: list[dict[str, Value]] = [{} for _ in runs]
    for key in dict.fromkeys(key for run in runs for key in run):
        values = [run[key] for run in runs if key in run]
        distinct = list(dict.fromkeys(values))
        # Text that no two runs share is a name or a date.
        is_label = len(distinct) == len(values) and all(isinstance(v, str) for v in values)
        if len(distinct) < 2 or (is_label and not _is_choice(key)):
            continue
        for run, own in zip(runs, shown, strict=True):
            if key in run:
                hidden = f"(value {distinct.index(run[key]) + 1})"
                own[key] = run[key] if _is_public(key, run[key]) else hidden
    return shown


def _leaves(value: Any, name: str, depth: int) -> Iterator[tuple[str, Value]]:
    if isinstance(value, Mapping) and depth:
        for key, inner in value.items():
            yield from _leaves(inner, f"{name}.{key}" if name else str(key), depth - 1)
    elif isinstance(value, list | tuple) and depth:
        for index, inner in zip(range(_DEEPEST), value, strict=False):
            yield from _leaves(inner, f"{name}[{index}]", depth - 1)
    elif isinstance(value, Value) and value == value:  # NaN differs from itself
        yield name, value


def _words_of(key: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(key)]


def _may_matter(key: str) -> bool:
    last = key.rpartition(".")[2]
    # The batch size is often given for each device.
    words = set(_words_of(re.sub(r"per.(device|gpu)", "", key)))
    is_length = _LENGTH.fullmatch(" ".join(_words_of(last)))
    is_of_schedule = words & _SCHEDULE or names.is_rate(last) or is_length
    return not (is_of_schedule or words & _BOOKKEEPING or _SECRET.search(key))


def _is_choice(key: str) -> bool:
    words = [w for w in _words_of(key) if w not in ("name", "type", "or", "path", "target")]
    return bool(words) and words[-1] in _CHOICES


def _is_public(key: str, value: Value) -> bool:
    return not isinstance(value, str) or (_is_choice(key) and bool(_NAME.fullmatch(value)))
