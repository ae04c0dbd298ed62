"""The settings in which runs differ, other than their schedule, their length and their seed.

A comparison gets shared, so a value is shown only if it cannot be a secret. Any other is replaced
by a number that says which runs have the same one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

Value = bool | int | float | str | None

_MOST_SETTINGS, _DEEPEST, _MOST_ITEMS = 2000, 6, 8  # of one run, and of one list in its settings
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A setting makes no other experiment if its name has one of these words,
_IGNORED = _words("""
    lr lrs learning peak sched schedule scheduler warmup cooldown milestones lrkit seed
    save saving checkpoint checkpoints ckpt resume log logs logging logger report print verbose tqdm
    eval evaluation val valid validation wandb mlflow tensorboard hub slurm cache workers
""")
# or ends in one of these,
_IGNORED_LAST = _words("""
    dir directory folder out output project run job trial id uuid tag tags notes comment
    time timestamp date host hostname port addr pid device gpu
""")
# or says which process this is, or how long the run is.
_PROCESS = re.compile(r"((local|global|node) )?(rank|process index)")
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
    found = (pair for pair in _leaves(settings, "", _DEEPEST) if _may_matter(*pair))
    return dict(islice(found, _MOST_SETTINGS))


def differences(runs: Sequence[Mapping[str, Value]]) -> list[dict[str, Value]]:
    """For each run, its value of every setting in which runs differ. An unknown one is left out."""
    shown: list[dict[str, Value]] = [{} for _ in runs]
    for key in dict.fromkeys(key for run in runs for key in run):
        values = [run[key] for run in runs if key in run]
        distinct = list(dict.fromkeys(values))
        is_unshared_text = len(distinct) == len(values) and all(isinstance(v, str) for v in values)
        if len(distinct) < 2 or (is_unshared_text and _may_be_label(key)):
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
        for index, inner in enumerate(value[:_MOST_ITEMS]):
            yield from _leaves(inner, f"{name}[{index}]", depth - 1)
    elif isinstance(value, Value) and value == value:  # NaN differs from itself
        yield name, value


def _words_of(key: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(key)]


def _may_matter(key: str, value: Value) -> bool:
    words, last = _words_of(key), key.rpartition(".")[2]
    is_ignored = _IGNORED.intersection(words) or _IGNORED_LAST.intersection(words[-1:])
    is_process = _PROCESS.fullmatch(" ".join(words))
    is_length = _LENGTH.fullmatch(" ".join(_words_of(last)))
    is_secret_text = isinstance(value, str) and _SECRET.search(key)
    is_size = "batch" in words and not _IGNORED.intersection(words)  # as in batch_size_per_gpu
    return is_size or not (is_ignored or is_process or is_length or is_secret_text)


def _is_choice(key: str) -> bool:
    words = [w for w in _words_of(key) if w not in ("name", "type", "or", "path", "target")]
    return bool(words) and words[-1] in _CHOICES


def _may_be_label(key: str) -> bool:
    """Whether text that no two runs share is only a name or a date. Runs often name their model."""
    return not _is_choice(key) or _words_of(key)[-2:] in (["model", "name"], ["model", "path"])


def _is_public(key: str, value: Value) -> bool:
    if _SECRET.search(key):
        return False
    return not isinstance(value, str) or (_is_choice(key) and bool(_NAME.fullmatch(value)))
