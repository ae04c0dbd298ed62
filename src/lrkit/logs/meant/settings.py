"""A run's settings as plain data, to tell whether two runs differ in more than their schedule."""

import re
from collections.abc import Mapping
from typing import Any

from lrkit.config import stated_settings
from lrkit.decoding import decoded
from lrkit.logs.folder import RECORD, TRAINING_ARGS
from lrkit.logs.log import Log
from lrkit.logs.meant.candidates import TRAINER_STATE, statements
from lrkit.logs.meant.sources import FoundSettings
from lrkit.stored.record import TRACKER_KEY

_BATCH_SIZE = re.compile(r'"train_batch_size":\s*(\d{1,9})\b')
_STATE_END = 4096  # bytes; the Trainer sorts its keys, so this one follows the history


def settings_of(log: Log) -> Mapping[Any, Any]:
    """The settings nearest to a log that speak of its rate, whatever the program. May be empty."""
    sources = [
        each
        for each in statements(log).sources
        if not each.is_named(RECORD) and stated_settings(each.settings)
    ]
    if not sources:
        return _in_trainer_state(log)
    settings = min(sources, key=_rank).settings
    return {key: settings[key] for key in settings if str(key).partition(".")[0] != TRACKER_KEY}


def _rank(source: FoundSettings) -> tuple[bool, int]:
    return not source.is_named(TRAINING_ARGS), source.origin.value


def _in_trainer_state(log: Log) -> dict[str, int]:
    if not log.files or log.files[-1].name != TRAINER_STATE or not log.files[-1].is_file():
        return {}
    with log.files[-1].open("rb") as file:
        file.seek(max(log.files[-1].stat().st_size - _STATE_END, 0))
        found = _BATCH_SIZE.search(decoded(file.read()))
    return {"train_batch_size": int(found[1])} if found else {}
