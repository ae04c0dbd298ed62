"""JSON, YAML and TOML files as plain data. Each parser is imported when it is first needed."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from lrkit.config import limits
from lrkit.errors import ScheduleError, shown

_LONGEST_CAUSE_SHOWN = 200


class Format(NamedTuple):
    """A format's name, its parser, and the largest file that is read, in bytes."""

    name: str
    parse: Callable[[bytes], Any]
    limit: int


def read(source: str | os.PathLike[str], suffix: str | None = None) -> Any:
    """The data in a file. The format is that of `suffix`, or else of the name's own ending."""
    path = Path(source)
    suffix = suffix or path.suffix.lower()
    if suffix not in FORMATS:
        raise ScheduleError(f"The name of a config file must end in one of {', '.join(FORMATS)}.")
    file_format = FORMATS[suffix]
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(file_format.limit + 1)
    except (OSError, ValueError, RuntimeError) as error:
        raise ScheduleError(f"It cannot be read: {getattr(error, 'strerror', error)}.") from None
    return _parse(content, file_format)


def replace(path: Path, text: str) -> None:
    """Write a file so that a reader sees the old text or the new one, never half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def parse_yaml(text: str) -> Any:
    """The data in YAML text, within the limits of a file."""
    return _parse(text.encode(errors="replace"), FORMATS[".yaml"])


def parse_json(text: str) -> Any:
    """The data in JSON text, within the limits of a file."""
    return _parse(text.encode(errors="replace"), FORMATS[".json"])


def _parse(content: bytes, file_format: Format) -> Any:
    name, parse, limit = file_format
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
        cause = str(error)[:_LONGEST_CAUSE_SHOWN]
        raise ScheduleError(f"It is not valid {name}: {cause}.") from None


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ScheduleError(f"The key {shown(key)} is given twice. Remove one.")
        mapping[key] = value
    return mapping


def _json(content: bytes) -> Any:
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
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
    part_of_key = r"""\.[ \t]*([\w-]+|"(\\.|[^"\\\n])*"|'[^'\n]*')[ \t]*"""
    if re.search(f"({part_of_key}){{{limits.MAX_NESTING}}}", text):
        raise ScheduleError(limits.TOO_DEEP)
    return tomllib.loads(text)


def _yaml(content: bytes) -> Any:
    from lrkit.config import yaml_files

    return yaml_files.parse(content)


# Only JSON's parser is fast enough for files of megabytes.
FORMATS = {
    ".json": Format("JSON", _json, 4_000_000),
    ".yaml": Format("YAML", _yaml, 250_000),
    ".yml": Format("YAML", _yaml, 250_000),
    ".toml": Format("TOML", _toml, 250_000),
}
