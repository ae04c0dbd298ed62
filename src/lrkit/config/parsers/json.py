"""JSON as plain data."""

import json
from collections.abc import Iterable
from typing import Any

from lrkit.errors import ScheduleError, shown


def parse(text: str) -> Any:
    """The data in a JSON document. Raises `ValueError` with the cause if it is not valid."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        if error.doc[error.pos : error.pos + 1] in ("/", "#", "}", "]"):
            raise ValueError(f"{error}. JSON has no comments and no trailing commas") from None
        raise


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ScheduleError(f"The key {shown(key)} is given twice. Remove one.")
        mapping[key] = value
    return mapping
