"""The `.wandb` file that Weights & Biases keeps of each run, online or offline."""

import json
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from lrkit.errors import ScheduleError
from lrkit.logs.formats import protos, records
from lrkit.logs.formats.base import Block, FileName, Format, LogFile, Note, TrackedRun, Wants

_SIGNATURE = b":W&B\xe1\xbe\x00"
# What follows is LevelDB's log. A record is one chunk, or is cut into several at blocks' ends.
_BLOCK_BYTES = 32 << 10
_CHUNK_HEADER = struct.Struct("<IHB")  # a CRC-32 of the type and the body, the length, the type
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_CRC_OF_TYPE = [zlib.crc32(bytes([kind])) for kind in range(256)]
_BATCH_BYTES = 8 * _BLOCK_BYTES  # parsed at a time

# Messages that are joined parse as one, which lists the fields of all. So do a row's items here.
_SCHEMA = {
    "Records": ["repeated Row rows = 2", "repeated Items configs = 5", "repeated Run runs = 17"],
    "Row": ["Item joined = 1"],
    "Run": ["string id = 1", "Items config = 4", "string name = 8"],
    "Items": ["repeated Item items = 1"],
    "Item": ["repeated string key = 1", "repeated string path = 2", "repeated string json = 16"],
}
_ITEM_BY_ITEM = _SCHEMA | {"Records": ["repeated Items rows = 2"]}  # slower


def _blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    parse, parse_items = protos.parser(_SCHEMA), protos.parser(_ITEM_BY_ITEM)
    settings: dict[str, Any] = {}
    run_id = name = ""
    next_row, size, end = 1, source.content.stat().st_size, len(_SIGNATURE)
    with source.content.open("rb") as file:
        for batch, end in _batches(file):  # noqa: B007
            if (parsed := parse(batch)) is None:
                raise ScheduleError(f"what follows row {next_row - 1} is no record of W&B.")
            for run in parsed.runs:
                run_id, name = run.id or run_id, run.name or name
            for config in [*(run.config for run in parsed.runs), *parsed.configs]:
                _update(settings, config.items)
            rows = _flat_rows(parsed.rows[:]) or list(map(_nested_row, parse_items(batch).rows))
            yield records.as_cells(rows, next_row)
            next_row += len(rows)
    settings.pop("_wandb", None)  # the client's own notes
    yield TrackedRun(settings, name or run_id, run_id)
    if size > end:
        yield Note.of_damage(source, size - end)


def _batches(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Whole records, joined, and the place in the file where they end. It stops at any damage."""
    whole: list[bytes] = []
    parts: list[bytes] = []
    base, start = 0, len(_SIGNATURE)
    end, unpack, header = start, _CHUNK_HEADER.unpack_from, _CHUNK_HEADER.size
    while block := file.read(_BLOCK_BYTES):
        last = len(block) - header  # less room than a header is padding
        while start <= last:
            checksum, length, kind = unpack(block, start)
            body = block[start + header : (start := start + header + length)]
            is_in_order = kind in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST))
            if not is_in_order or zlib.crc32(body, _CRC_OF_TYPE[kind]) != checksum:
                yield b"".join(whole), end
                return
            if kind != _WHOLE:
                parts.append(body)
                if kind != _LAST:
                    continue
                body, parts = b"".join(parts), []
            whole.append(body)
            end = base + start
        if len(block) == _BLOCK_BYTES and not parts:
            end = base + _BLOCK_BYTES
        base, start = base + len(block), 0
        if base % _BATCH_BYTES == 0:
            yield b"".join(whole), end
            whole = []
    yield b"".join(whole), end


def _flat_rows(rows: list[Any]) -> list[records.Record]:
    """The rows, quickly, if each of their values has one key and is valid; else none."""
    items = [row.joined for row in rows]
    keys = [item.path[:] or item.key[:] for item in items]
    values = records.parse_many(",".join([f"[{','.join(item.json[:])}]" for item in items]))
    if list(map(len, keys)) != list(map(len, values)):
        return []
    return list(map(dict, map(zip, keys, values)))


def _nested_row(row: Any) -> records.Record:
    return {"/".join(item.path[:] or item.key[:]): _value(item) for item in row.items[:]}


def _update(settings: dict[str, Any], items: Any) -> None:
    for item in items:
        *sections, key = item.path or item.key or [""]
        section = settings
        for name in sections:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        section[key] = _value(item)


def _value(item: Any) -> Any:
    try:
        return json.loads("".join(item.json[:]))
    except ValueError:
        return None


RUN_FILE = FileName(r"[^/]*\.wandb", rank=45, is_proof=True)
WANDB = Format(
    "Weights & Biases",
    lambda source: source.head.startswith(_SIGNATURE),
    _blocks,
    "row",
    row_end=None,
    files=(RUN_FILE,),
)
