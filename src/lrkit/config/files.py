"""JSON, YAML and TOML files as plain data. Each parser is imported when it is first needed."""

import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from lrkit.config import limits
from lrkit.errors import ScheduleError, shown


def unique(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ScheduleError(f"The key {shown(key)} is given twice. Remove one.")
        mapping[key] = value
    return mapping


def _json(content: bytes) -> Any:
    try:
        return json.loads(content, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        if error.doc[error.pos : error.pos + 1] in ("/", "#", "}", "]"):
            raise ValueError(f"{error}. JSON has no comments and no trailing commas") from None
        raise


def _toml(content: bytes) -> Any:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    text = content.decode("utf-8-sig")
    # The parser's time and memory grow with the square of the length of a dotted key.
    part = r"""\.[ \t]*([\w-]+|"(\\.|[^"\\\n])*"|'[^'\n]*')[ \t]*"""
    if re.search(f"({part}){{{limits.MAX_NESTING}}}", text):
        raise ScheduleError(limits.TOO_DEEP)
    return tomllib.loads(text)


def _yaml(content: bytes) -> Any:
    from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
    from ruamel.yaml.composer import MaxDepthExceededError
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    def children(node: Any) -> Any:
        if isinstance(node, MappingNode):
            # The parser overlooks a repeated key in a mapping that has a merge key.
            unique((key.value, None) for key, _ in node.value if isinstance(key, ScalarNode))
            return (half for pair in node.value for half in pair)
        return node.value if isinstance(node, SequenceNode) else ()

    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = limits.MAX_NESTING + 1  # it counts the root too
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about an anchor that is defined again, which is legal
            tree = yaml.compose(content)
            # Before anything is built: merge keys copy what their aliases name.
            limits.check(tree, children)
            return None if tree is None else yaml.constructor.construct_document(tree)
    except MaxDepthExceededError:
        raise ScheduleError(limits.TOO_DEEP) from None
    except MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise ValueError(f"{cause} (at line {error.problem_mark.line + 1})") from None
    except (YAMLError, TypeError, LookupError, AssertionError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None


# A format's name, its parser, and its limit in bytes. Only JSON's parser is fast.
_FORMATS: dict[str, tuple[str, Callable[[bytes], Any], int]] = {
    ".json": ("JSON", _json, 4_000_000),
    ".yaml": ("YAML", _yaml, 250_000),
    ".yml": ("YAML", _yaml, 250_000),
    ".toml": ("TOML", _toml, 250_000),
}


def read(source: str | os.PathLike[str]) -> Any:
    path = Path(source)
    if path.suffix.lower() not in _FORMATS:
        raise ScheduleError(f"The name of a config file must end in one of {', '.join(_FORMATS)}.")
    name, parse, limit = _FORMATS[path.suffix.lower()]
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(limit + 1)
    except (OSError, ValueError, RuntimeError) as error:
        raise ScheduleError(f"It cannot be read: {getattr(error, 'strerror', error)}.") from None
    if len(content) > limit:
        raise ScheduleError(f"It is above the limit of {limit} bytes for {name}. Shorten it.")
    try:
        return parse(content)
    except ScheduleError:
        raise
    except RecursionError:
        raise ScheduleError(limits.TOO_DEEP) from None
    except UnicodeError:
        raise ScheduleError("It is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise ScheduleError(f"It is not valid {name}: {str(error)[:200]}.") from None
