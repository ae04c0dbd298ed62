"""The `.wandb` file that Weights & Biases keeps of each run, online or offline."""

import json
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.formats import protos, records
from lrkit.logs.formats.base import Block, Cells, FileName, Format, LogFile, Note, TrackedRun, Wants

_SIGNATURE = b":W&B\xe1\xbe\x00"
# What follows is LevelDB's log. A record is one chunk, or is cut into several at blocks' ends.
_BLOCK_BYTES = 32 << 10
_CHUNK_HEADER = struct.Struct("<IHB")  # a CRC-32 of the type and the body, the length, the type
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_CRC_OF_TYPE = [zlib.crc32(bytes([kind])) for kind in range(256)]
_BATCH_BYTES = 8 * _BLOCK_BYTES  # parsed at a time

_SCHEMA = {
    "Records": ["repeated bytes rows = 2", "repeated Items configs = 5", "repeated Run runs = 17"],
    "Run": ["string id = 1", "Items config = 4", "string name = 8"],
    "Items": ["repeated Item items = 1"],
    "Item": ["repeated string key = 1", "repeated string path = 2", "repeated string json = 16"],
}
# Messages that are joined parse as one, which lists the fields of all. So the items of many rows
# become a list of keys and a list of values, which is several times as quick as item by item.
_JOINED = {"Rows": ["Item items = 1"], "Item": _SCHEMA["Item"]}
_ROW_END = b"\x0a\x07\x0a\x00\x12\x00\x82\x01\x00"  # an item whose three fields are ""


def _blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    parse, parse_joined = protos.parser(_SCHEMA), protos.parser(_JOINED)
    parse_row = protos.parser({name: _SCHEMA[name] for name in ("Items", "Item")})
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
            rows = parsed.rows[:]
            flat = _flat_cells(parse_joined(_ROW_END.join([*rows, b""])), next_row, len(rows))
            yield flat or records.as_cells([_as_record(parse_row(row)) for row in rows], next_row)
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
            is_intact = zlib.crc32(body, _CRC_OF_TYPE[kind]) == checksum
            if is_intact and kind == _WHOLE and not parts:
                whole.append(body)
            elif is_intact and kind in ((_MIDDLE, _LAST) if parts else (_FIRST,)):
                parts.append(body)
                if kind != _LAST:
                    continue
                whole.append(b"".join(parts))
                parts = []
            else:
                yield b"".join(whole), end
                return
            end = base + start
        if len(block) == _BLOCK_BYTES and not parts:
            end = base + _BLOCK_BYTES
        base, start = base + len(block), 0
        if base % _BATCH_BYTES == 0:
            yield b"".join(whole), end
            whole = []
    yield b"".join(whole), end


def _flat_cells(joined: Any, first_row: int, count: int) -> Cells | None:
    """The rows of a joined message; None if a key or a value is nested."""
    if joined is None:
        return None
    # Older clients write a key, and newer ones a path.
    unused, keys = sorted([joined.items.key[:], joined.items.path[:]], key=len)
    texts = np.array(joined.items.json[:], object)
    if (len(unused), len(keys), keys.count("")) != (count, len(texts), count):
        return None
    examples = dict(zip(keys, texts.tolist(), strict=True))
    if any(text[:1] == "{" and '"_type"' not in text for text in examples.values()):
        return None  # one with a type is a picture or a histogram
    numbers = {key: number for number, key in enumerate(examples)}
    columns = np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))
    rows = np.cumsum(columns == numbers.get(""))

    def column(key: str) -> list[Any]:
        places = np.flatnonzero(columns == numbers[key])
        cells = np.full(count + 1, "null", object)
        cells[rows[places]] = texts[places]
        values = records.parse_many(",".join(cells[:count].tolist()))
        return values if len(values) == count else list(map(_value, cells[:count]))

    return Cells(np.arange(first_row, first_row + count), [key for key in examples if key], column)


def _as_record(row: Any) -> records.Record:
    items = row.items[:] if row else []
    return {"/".join(item.path[:] or item.key[:]): _value("".join(item.json[:])) for item in items}


def _update(settings: dict[str, Any], items: Any) -> None:
    for item in items:
        *sections, key = item.path or item.key or [""]
        section = settings
        for name in sections:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        section[key] = _value("".join(item.json))


def _value(text: str) -> Any:
    try:
        return json.loads(text)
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
