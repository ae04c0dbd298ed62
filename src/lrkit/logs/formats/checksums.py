"""Verify the CRC-32C of many short records at once. The standard library has only CRC-32."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from lrkit.logs.log import Indices

_POLYNOMIAL = np.uint32(0x82F63B78)
_MASK = np.uint32(0xA282EAD8)  # added by TensorFlow, after a rotation


def are_intact(data: bytes, starts: Indices, ends: Indices) -> NDArray[np.bool_]:
    """Whether each stretch of the data is followed by its masked checksum."""
    raw, table = np.frombuffer(data, np.uint8), _table()
    order = np.argsort(starts - ends)  # the longest first, so that those in work are a prefix
    places, lengths = starts[order], (ends - starts)[order]
    sums = np.full(len(order), 0xFFFFFFFF, np.uint32)
    in_work = np.searchsorted(-lengths, -np.arange(lengths.max(initial=0)))
    for offset, count in enumerate(in_work.tolist()):
        some = sums[:count]
        some[:] = table[some.astype(np.uint8) ^ raw[places[:count] + offset]] ^ (some >> 8)
    sums[order] = ~sums
    stored = raw[ends[:, None] + np.arange(4)].view("<u4").ravel()
    return np.asarray((sums >> 15 | sums << 17) + _MASK == stored)


@cache
def _table() -> NDArray[np.uint32]:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * _POLYNOMIAL
    return table
