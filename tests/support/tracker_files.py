"""Write the files of trackers without their clients. tests/logs/real_trackers.py uses those."""

import json
import sqlite3
import struct
import zlib
from contextlib import closing

BLOCK = 32 << 10


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, data):
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _items(values, key_field=2):
    """A key that is a tuple is a nested one. Older clients write the others into field 1."""
    return b"".join(
        _field(
            1,
            b"".join(
                _field(key_field, part.encode())
                for part in ([key] if isinstance(key, str) else key)
            )
            + _field(16, json.dumps(value).encode()),
        )
        for key, value in values.items()
    )


def wandb_row(values, key_field=2):
    return _field(2, _items(values, key_field))


def wandb_summary(values):
    return _field(3, _items(values))


def wandb_config(values):
    return _field(5, _items(values))


def wandb_start(name, config):
    run = _field(1, b"a1b2c3d4") + _field(4, _items(config)) + _field(8, name.encode())
    return _field(17, run)


def write_wandb(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        size = file.write(b":W&B\xe1\xbe\x00")
        for record in records:
            is_first = True
            while record:
                if (room := BLOCK - size % BLOCK) < 7:
                    size, room = size + file.write(bytes(room)), BLOCK
                body, record = record[: room - 7], record[room - 7 :]
                kind = (2 if is_first else 3) if record else (1 if is_first else 4)
                checksum = zlib.crc32(bytes([kind]) + body)
                size += file.write(struct.pack("<IHB", checksum, len(body), kind) + body)
                is_first = False
    return path


def write_mlflow(path, runs, params=None, tags=None):
    """`runs` lists each run's name and rows. A row is a step and its metrics."""
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(
            """CREATE TABLE runs (run_uuid, name, lifecycle_stage);
            CREATE TABLE metrics (key, value, timestamp, run_uuid, step, is_nan);
            CREATE INDEX by_run ON metrics (run_uuid);
            CREATE INDEX by_key ON metrics (run_uuid, key, step);
            CREATE TABLE params (key, value, run_uuid);
            CREATE TABLE tags (key, value, run_uuid);"""
        )
        for number, (name, rows) in enumerate(runs):
            run = f"{number}" * 32
            stage = "deleted" if name == "deleted" else "active"
            db.execute("INSERT INTO runs VALUES (?, ?, ?)", (run, name, stage))
            db.executemany(
                "INSERT INTO metrics VALUES (?, ?, 0, ?, ?, ?)",
                (
                    (key, value if value == value else 0, run, step, value != value)
                    for step, metrics in rows
                    for key, value in metrics.items()
                ),
            )
            for table, pairs in {"params": params, "tags": tags}.items():
                values = [(key, str(value), run) for key, value in (pairs or {}).items()]
                db.executemany(f"INSERT INTO {table} VALUES (?, ?, ?)", values)
    return path


def write_trackio(path, runs, config=None):
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(
            """PRAGMA journal_mode = WAL;
            CREATE TABLE metrics (id INTEGER PRIMARY KEY, run_id, run_name, step, metrics);
            CREATE INDEX by_run ON metrics (run_id, step);
            CREATE TABLE configs (run_id, run_name, config);"""
        )
        for number, (name, rows) in enumerate(runs):
            run = f"{number}" * 32
            db.executemany(
                "INSERT INTO metrics VALUES (NULL, ?, ?, ?, ?)",
                ((run, name, step, json.dumps(metrics).encode()) for step, metrics in rows),
            )
            stored = json.dumps((config or {}) | {"_Username": None}).encode()
            db.execute("INSERT INTO configs VALUES (?, ?, ?)", (run, name, stored))
    return path
