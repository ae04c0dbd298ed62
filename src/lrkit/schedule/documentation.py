"""The docstrings of presets and primitives, with every argument explained.

A function documents the arguments that are its own under `Args:`. Those that many functions share
are explained here, once, and added to each function that has them.
"""

import inspect
import re
from collections.abc import Iterable
from typing import NamedTuple

SHARED_ARGUMENTS = {
    "end": 'The final value: a number, or a share of the peak such as "10%".',
    "decay_shape": 'The shape of the decay, such as "linear", "cosine" or "1-sqrt".',
    "peak": "The highest value. By default it is the optimizer's rate, or that of `over(peak=)`.",
    "warmup": 'The length of the warmup: updates (2000), a share of the run ("5%"), or "3 epochs".',
    "warmup_shape": 'The shape of the warmup, such as "linear", "cosine" or "exponential".',
    "start": 'The value at which the warmup starts: a number, or a share of the peak such as "1%".',
    "length": "How long it lasts, with any warmup. By default it lasts as long as the run.",
}
_HEADING = "Args:\n"
_ENTRY = re.compile(r"^    (\w+): (.*(?:\n        .*)*)", re.MULTILINE)


class Documentation(NamedTuple):
    """The parts of a docstring.

    Attributes:
        prose: The paragraphs that say what the function does.
        arguments: The meaning of each argument, in the order of the signature.
        example: The closing `>>>` lines.
    """

    prose: tuple[str, ...]
    arguments: dict[str, str]
    example: str

    def __str__(self) -> str:
        entries = [f"    {name}: {meaning}" for name, meaning in self.arguments.items()]
        return "\n\n".join([*self.prose, _HEADING + "\n".join(entries), self.example]).strip()


def documented(docstring: str | None, arguments: Iterable[str]) -> Documentation:
    """Split a docstring up, and add the shared arguments that it does not explain itself."""
    prose, meanings, example = [], dict(SHARED_ARGUMENTS), ""
    for paragraph in inspect.cleandoc(docstring or "").split("\n\n"):
        if paragraph.startswith(_HEADING):
            meanings.update(_ENTRY.findall(paragraph))
        elif paragraph.startswith(">>>"):
            example = paragraph
        else:
            prose.append(paragraph)
    explained = {name: meanings[name] for name in arguments if name in meanings}
    return Documentation(tuple(prose), explained, example)
