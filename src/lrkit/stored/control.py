"""The control file, by which `lrkit steer` asks a running job to change course.

It holds one request, as JSON. The job never changes or removes it. It remembers each request that
it has carried out in its state. A receipt beside the file says that a job watches it, and then what
became of the last request.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lrkit.errors import ScheduleError, shown
from lrkit.files import FileKind, Output
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.kinds import from_dict
from lrkit.schedule.primitives import ramp

FORMAT = "lrkit request"
VERSION = 1
MAX_BYTES = 1_000_000
# The job looks at the file at least once in this many updates.
POLL_UPDATES = 25
# Hägele et al. 2024 (arXiv:2405.18392) found this shape to end lower than a straight line.
COOL_DOWN_SHAPE = "1-sqrt"

_IDENTIFIER_DIGITS = 16

WATCHED = "A job was given this file as control=. No request has come yet."
IGNORED = "A new run ignored the request, since it was made before that run began."

_RECEIPT_START = re.compile(rb"[0-9a-f]{%d} |%s" % (_IDENTIFIER_DIGITS, WATCHED.encode()))
_REQUEST_MARK = re.compile(rb'"format"\s*:\s*"%s"' % FORMAT.encode())
# A request that was cut short or edited by hand is still ours to replace.
_REQUEST = FileKind("a request", lambda head: bool(_REQUEST_MARK.search(head)))
_RECEIPT = FileKind("a receipt", lambda head: bool(_RECEIPT_START.match(head)))


@dataclass(frozen=True)
class Request:
    """Follow `schedule` from now on.

    Attributes:
        schedule: What to follow.
        cools_down: Whether it is a ramp with which the run ends.
        identifier: The name by which a job remembers it, if it came from a file.
    """

    schedule: Schedule
    cools_down: bool = False
    identifier: str = ""


def cool_down(length: Any, shape: Any = COOL_DOWN_SHAPE, end: Any = 0) -> Request:
    """The request for a cool-down, with its arguments checked."""
    units.period("length", length)
    units.check_not_minutes(length)
    if units.level("end", end).amount < 0:
        raise ScheduleError(f"end={shown(end)} is negative. Give a rate from 0 up.")
    schedule = ramp(length, end=end, shape=shape)
    if (
        schedule._args["shape"] in ("exponential", "reciprocal")
        and not units.level("end", end).amount
    ):
        raise ScheduleError(f'The shape {shown(shape)} never reaches 0. Give an end such as "1%".')
    return Request(schedule, cools_down=True)


def check_writable(path: Path) -> None:
    """Refuse a file that holds anything but a request."""
    Output(path, _REQUEST)


def write(path: Path, request: Request) -> None:
    """Replace the file's request. A reader sees the old one or the new one, never half of one."""
    data = {
        "format": FORMAT,
        "version": VERSION,
        "nonce": uuid.uuid4().hex,  # so that the same words, typed twice, are two requests
        "cools_down": request.cools_down,
        "schedule": request.schedule.to_dict(),
    }
    text = json.dumps(data, indent=2) + "\n"
    parse(text.encode())  # refuse now what the job would refuse later
    Output(path, _REQUEST).write(text)


def read(path: Path) -> bytes | None:
    """What the file holds, or None if there is no file."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # to open a pipe would stop the job
            raise ScheduleError("It is not a plain file.")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ScheduleError(f"It cannot be read: {error.strerror}.") from None


def identifier(content: bytes) -> str:
    """The short name by which a job remembers a request."""
    return hashlib.sha256(content).hexdigest()[:_IDENTIFIER_DIGITS]


def parse(content: bytes) -> Request:
    """The request in a file's content. Nothing that it names is imported, opened or called."""
    if len(content) > MAX_BYTES:
        raise ScheduleError(f"It is above the limit of {MAX_BYTES} bytes.")
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        raise ScheduleError("It is half written, or is not JSON.") from None
    if not isinstance(data, Mapping) or data.get("format") != FORMAT:
        raise ScheduleError("It holds no request.")
    if data.get("version") != VERSION:
        raise ScheduleError(
            f"It has version {shown(data.get('version'))}, and this lrkit reads version {VERSION}."
        )
    if not isinstance(data.get("schedule"), Mapping):
        raise ScheduleError('It has no "schedule".')
    try:
        schedule = from_dict(data["schedule"])
    except RecursionError:
        raise ScheduleError("Its schedule nests too deep.") from None
    if not data.get("cools_down"):
        return Request(schedule, identifier=identifier(content))
    if schedule._kind != "ramp":
        raise ScheduleError("A cool-down must be a ramp.")
    written = schedule._args
    request = cool_down(written.get("length"), written.get("shape", "linear"), written["end"])
    return replace(request, identifier=identifier(content))


def receipt_path(path: Path) -> Path:
    """Where the job answers the requests in `path`, or in the file that it links to."""
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    return target.with_name(f"{target.name}.receipt")


def write_receipt(path: Path, text: str) -> None:
    """Write `WATCHED`, or a request's identifier and what became of it."""
    Output(receipt_path(path), _RECEIPT).write(f"{text}\n")


def read_receipt(path: Path) -> str | None:
    """What the last job has written beside `path`, or None if no job has been there."""
    try:
        content = read(receipt_path(path))
    except ScheduleError:
        return None
    if content is None or not _RECEIPT.recognises(content):
        return None
    return content.decode(errors="replace").strip()


def outcome_of(path: Path, content: bytes) -> str | None:
    """What became of this content of the file, if some job has dealt with it."""
    name, _, outcome = (read_receipt(path) or "").partition(" ")
    return outcome if name == identifier(content) else None


def as_path(control: Any) -> Path:
    """The argument `control=`, as a path that stays right if the job changes its folder."""
    if not isinstance(control, str | os.PathLike) or not Path(control).name:
        raise ScheduleError(f'control={shown(control)} is no file. Give one such as "run/control".')
    path = Path(control).expanduser().absolute()
    if path.is_dir():
        example = shown(str(Path(control, "control")))
        raise ScheduleError(f"{shown(str(control))} is a folder. Name a file, such as {example}.")
    return path
