"""Values as Python prints them, read back as plain data.

A printed `Namespace(...)` or dict is seldom valid Python: it holds `<HUB_TOKEN>`, paths without
quotes and `<SchedulerType.COSINE: 'cosine'>`. So brackets and commas give the structure here, and
a part that is no literal stays text.
"""

from __future__ import annotations

import ast
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

from lrkit.config import limits

_STRING = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
# A quote right after a letter is an apostrophe, and "<...>" is one word whatever it holds.
_TOKEN = re.compile(rf"(?<![\w\\])(?:{_STRING})|<[^<>\n]{{1,200}}>|[()\[\]{{}},]")
_CLOSER = {"(": ")", "[": "]", "{": "}"}
_KEY = re.compile(rf"\s*(?:(?P<quoted>{_STRING})\s*:|(?P<bare>[A-Za-z_][\w.]*)\s*[=:])\s*")
_ENUM_WITH_VALUE = re.compile(r"<\w+\.\w+: (.+)>")
_ENUM_BY_NAME = re.compile(r"[A-Z]\w*[a-z]\w*\.([A-Z][A-Z_\d]*)")
_WHOLE_NUMBER = re.compile(r"[-+]?\d{1,30}")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_WORDS = {"none": None, "null": None, "true": True, "false": False}


@dataclass
class _Bracket:
    """An opening bracket, and what has been read inside it."""

    closer: str
    part_start: int  # where the text after the last comma begins
    inner: list[Any] = field(default_factory=list)  # the brackets in that text, already read
    named: dict[str, Any] = field(default_factory=dict)
    unnamed: list[Any] = field(default_factory=list)

    def end_part(self, text: str, stop: int) -> None:
        key = _KEY.match(text, self.part_start, stop)
        # Where the part has brackets they are its value, as in `a=Config(b=1)` or `a=[1, 2]`.
        words = "" if self.inner else text[key.end() if key else self.part_start : stop]
        value = self.inner[0] if self.inner else scalar(words)
        if key:
            self.named[key["bare"] or key["quoted"][1:-1]] = value
        elif self.inner or words.strip():
            self.unnamed.append(value)
        self.part_start, self.inner = stop + 1, []

    def value(self) -> Any:
        if self.named or self.closer == "}":
            return self.named
        wraps_a_dict = len(self.unnamed) == 1 and isinstance(self.unnamed[0], dict)
        if self.closer == ")" and wraps_a_dict:  # as in `ConfigDict({...})`
            return self.unnamed[0]
        return self.unnamed


def bracketed(text: str, start: int) -> tuple[Any, int]:
    """The dict, call or list whose bracket is at `start`, and the place where reading stopped.

    The value is None if the brackets do not match, or nest past the limit.
    """
    open_brackets: list[_Bracket] = []
    for token in _TOKEN.finditer(text, start):
        mark = token[0]
        if mark in _CLOSER:
            if len(open_brackets) >= limits.MAX_NESTING:
                return None, token.end()
            open_brackets.append(_Bracket(_CLOSER[mark], token.end()))
        elif mark == ",":
            open_brackets[-1].end_part(text, token.start())
        elif mark in _CLOSER.values():
            bracket = open_brackets.pop()
            if mark != bracket.closer:
                return None, token.end()
            bracket.end_part(text, token.start())
            if not open_brackets:
                return bracket.value(), token.end()
            open_brackets[-1].inner.append(bracket.value())
    return None, len(text)


def value(text: str) -> Any:
    """A printed number, word, list or dict. Anything else stays text."""
    text = text.strip()
    if text[:1] in _CLOSER:
        contents, stop = bracketed(text, 0)
        if contents is not None and stop == len(text):
            return contents
    return scalar(text)


def scalar(text: str) -> Any:
    """A printed number, truth value, None, string or member of an enum. The rest stays text."""
    text = text.strip()
    if member := _ENUM_WITH_VALUE.fullmatch(text):
        text = member[1]
    elif member := _ENUM_BY_NAME.fullmatch(text):
        return member[1].lower()  # in transformers' enums, a value is its name in lower case
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    if _NUMBER.fullmatch(text):
        return float(text)
    if re.fullmatch(_STRING, text):
        return _unquoted(text)
    return _WORDS.get(text.lower(), text)


def _unquoted(text: str) -> str:
    if "\\" in text:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about unknown escapes, as in Windows paths
                return str(ast.literal_eval(text))
        except (SyntaxError, ValueError):
            pass
    return text[1:-1]
