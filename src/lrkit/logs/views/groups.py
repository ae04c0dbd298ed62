"""Which of an observation's columns are judged. Each group may have a fault of its own."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.observation import Observation


def with_column_at_peak(observation: Observation) -> tuple[Observation, list[str]]:
    """The intended peak may be any group's. Make that column the main one, with a note."""
    intended = observation.intended
    peak = (intended.has_peak and intended.peak) if intended else observation.peak

    def has_peak(rows: Rows) -> bool:
        assert peak
        if intended and rows.match(intended.rate):
            return True
        return abs(rows.top - peak) <= tuning.NEGLIGIBLE * peak + float(rows.slack.max())

    if peak and len(observation.columns) > 1 and not has_peak(observation.rows.sample):
        for name, rows in _other_columns(observation):
            if has_peak(rows.sample):
                note = f"The peak is that of {name!r}, so that column is the one compared."
                return replace(observation, columns={name: rows, **observation.columns}), [note]
    return observation, []


def distinct_columns(observation: Observation) -> Iterator[tuple[str, Rows]]:
    """The other columns that are no multiple of an earlier one, as layer-wise rates are."""
    seen = [observation.rows]
    for name, rows in _other_columns(observation):
        if not any(_is_multiple(rows, earlier) for earlier in seen):
            seen.append(rows)
            yield name, rows


def _other_columns(observation: Observation) -> list[tuple[str, Rows]]:
    """The columns beside the main one, less those that the trainer treats apart."""
    _, *others = observation.columns.items()
    return [each for each in others if each[0] not in observation.conventions.bias_columns]


def _is_multiple(rows: Rows, other: Rows) -> bool:
    """Whether one column is the other times a factor, as with layer-wise rates."""
    sample = rows.sample
    beside = np.interp(sample.steps, other.steps, other.rates)
    if not beside.any() or not sample.rates.any():
        return not beside.any() and not sample.rates.any()
    factor = (sample.rates * beside).sum() / (beside**2).sum()
    room = sample.slack + sample.negligible + abs(factor) * other.slack.max()
    return bool(factor > 0 and (np.abs(sample.rates - factor * beside) <= room).all())
