"""The file formats of logs. Each turns a file into named columns, and gives none of them a role.

To add one, write a file that defines a `Format`, and list it here.
"""

import re
from pathlib import PurePath

from lrkit.logs.formats import (
    console,
    events,
    json_documents,
    json_lines,
    mlflow,
    mlflow_database,
    notebook,
    pattern,
    tables,
    trackio,
    vits,
    wandb,
)
from lrkit.logs.formats.base import FileName

# A file is offered to the formats that recognise it, in this order, until one finds rates in it.
FORMATS = (
    pattern.PATTERN,
    events.EVENTS,
    wandb.WANDB,
    mlflow_database.DATABASE,
    trackio.TRACKIO,
    mlflow.METRIC_FILE,
    vits.VITS,
    json_documents.TRAINER_STATE,
    json_lines.JSON_LINES,
    json_documents.JSON,
    tables.CSV,
    tables.TSV,
    tables.ALIGNED,
    console.CONSOLE,
)

_PACKED = re.compile(r"\.(gz|xz|bz2)$")
# W&B's summary is the last row alone, and its own logs repeat the settings.
_NEVER_LOGS = re.compile(
    r"(?:.*/)?(wandb-(summary|metadata)\.json|(wandb|[^/]*run[^/]*/logs)/debug(-\w+)?\.log)",
    re.DOTALL,
)
_PARTS_MATCHED = 5  # of the end of a path
_FILE_NAMES = [
    (re.compile(rf"(?:.*/)?(?:{name.pattern})", re.DOTALL), name)
    for name in sorted(
        [notebook.FILE, *(name for each in FORMATS for name in each.files)],
        key=lambda name: (name is not json_documents.CHECKPOINT_STATE, name.rank),
    )
]


def file_name(path: PurePath) -> FileName | None:
    """The name under which a file may be a log, judged by its path alone."""
    end = _PACKED.sub("", "/".join(path.parts[-_PARTS_MATCHED:]).lower())
    if _NEVER_LOGS.fullmatch(end):
        return None
    return next((name for expression, name in _FILE_NAMES if expression.fullmatch(end)), None)
