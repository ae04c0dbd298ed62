"""From a file's bytes to plain data. Nothing that a file names is imported or called.

A parser is imported when it is first needed.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from lrkit.config import limits
from lrkit.decoding import decoded
from lrkit.errors import ScheduleError

_LONGEST_CAUSE_SHOWN = 200


class Syntax(NamedTuple):
    """One way to write data.

    Args:
        name: What a message calls it. The module of that name, in lower case, has its `parse`.
        limit: The largest file that is read, in bytes.
    """

    name: str
    limit: int


# Each takes about a second at its limit. ESPnet saves its whole vocabulary in its YAML.
JSON, YAML, TOML = Syntax("JSON", 4_000_000), Syntax("YAML", 1_000_000), Syntax("TOML", 250_000)
SYNTAXES = {".json": JSON, ".yaml": YAML, ".yml": YAML, ".toml": TOML}


def read(source: str | os.PathLike[str], syntax: Syntax | None = None) -> Any:
    """The data in a JSON, YAML or TOML file. By default its name's ending gives the syntax."""
    path = Path(source)
    syntax = syntax or SYNTAXES.get(path.suffix.lower())
    if syntax is None:
        raise ScheduleError(f"The name of a config file must end in one of {', '.join(SYNTAXES)}.")
    return _parse(limits.start_of(path, syntax.limit + 1), syntax)


def parse_yaml(text: str) -> Any:
    """The data in YAML text, within the limits of a file."""
    return _parse(text.encode(errors="replace"), YAML)


def parse_json(text: str) -> Any:
    """The data in JSON text, within the limits of a file."""
    return _parse(text.encode(errors="replace"), JSON)


def _parse(content: bytes, syntax: Syntax) -> Any:
    name, limit = syntax
    if len(content) > limit:
        raise ScheduleError(f"It is above the limit of {limit} bytes for {name}. Shorten it.")
    try:
        return import_module(f"{__name__}.{name.lower()}").parse(decoded(content))
    except ScheduleError:
        raise
    except RecursionError:
        raise ScheduleError(limits.TOO_DEEP) from None
    except ValueError as error:
        cause = str(error)[:_LONGEST_CAUSE_SHOWN]
        raise ScheduleError(f"It is not valid {name}: {cause}.") from None
