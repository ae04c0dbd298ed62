"""A log that is a Python value: records, a DataFrame, a list for each column, or rates."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.formats import records
from lrkit.logs.formats.base import MAX_ROWS, Block, Cells, Format, Note

_BLOCK_RECORDS = 5000

# It is no file's format, so it stands in no table.
IN_MEMORY = Format("data in memory", lambda source: False, lambda source, wants: iter(()), "row")


def blocks(data: Any) -> Iterator[Block]:
    if hasattr(data, "to_frame"):  # a Series of pandas
        data = data.to_frame("lr")
        if not any(data.index.names):
            data = data.rename_axis("step")
    if hasattr(data, "reset_index"):
        yield _of_frame(data)
    elif isinstance(data, Mapping):
        yield records.lists_as_columns({str(name): _listed(cells) for name, cells in data.items()})
    elif not isinstance(items := _listed(data), list):
        raise ScheduleError(
            "a log is a file, a folder, a list of records, a DataFrame or a list of rates. For "
            "the rates that a scheduler gives, pass lrkit.audit.trace(scheduler, steps)."
        )
    elif any(isinstance(item, Mapping) for item in items):
        for start in range(0, len(items), _BLOCK_RECORDS):
            some = items[start : start + _BLOCK_RECORDS]
            yield records.as_cells([_as_record(item) for item in some], start)
    elif any(isinstance(item, tuple) for item in items):
        raise ScheduleError(
            'tuples do not say what their numbers are. Pass records, as {"step": 10, "lr": 0.1}.'
        )
    else:
        columns = {"step": list(range(len(items))), "lr": [_listed(item) for item in items]}
        yield Cells(np.arange(len(items)), list(columns), columns.__getitem__)
        yield Note("The rates are counted from 0, as if each were one step.")


def _listed(value: Any) -> Any:
    """An array, a tensor or another collection as a list, and anything else as it is."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str | bytes | Mapping | set) or not isinstance(value, Iterable):
        return value
    items = list(islice(value, MAX_ROWS + 1))
    if len(items) > MAX_ROWS:
        raise ScheduleError(f"it has more than {MAX_ROWS:,} rows, which is the limit.")
    return items


def _as_record(item: Any) -> Any:
    if not isinstance(item, Mapping):
        return item.tolist() if hasattr(item, "tolist") else item
    return {str(key): _as_record(value) for key, value in item.items()}


def _of_frame(frame: Any) -> Cells:
    """pandas fills what a row lacks with NaN, so here a NaN is an empty cell."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    places = {str(name): place for place, name in enumerate(frame.columns)}

    def column(name: str) -> list[Any]:
        cells = frame.iloc[:, places[name]].astype(object)
        return list(cells.where(cells.notna(), None))

    return Cells(np.arange(len(frame)), list(places), column)
