"""`training_args.bin`, the pickle that transformers saves, read as plain data.

Every class or function that the pickle names is replaced by an inert stand-in. So nothing is
imported or called, and neither torch nor transformers has to be installed.
"""

from __future__ import annotations

import io
import lzma
import os
import pickle
import pickletools
import zipfile
import zlib
from pathlib import Path
from typing import Any

from lrkit.config import limits, parsers
from lrkit.errors import ScheduleError

# A real file has 4 to 10 kB and about 1,000 operations.
MAX_BYTES = 4_000_000
MAX_OPERATIONS = 100_000
# Unpickling hashes a dict's keys, and a tuple's hash visits all that it holds, shared or not.
MAX_TUPLE_VALUES = 1_000

_ZIP_START = b"PK"
_LFS_START = b"version https://git-lfs"
# Before its zip format, torch.save wrote this number, a version and the machine's sizes first.
_OLD_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_DAMAGED = "It is damaged, or is not a file that torch.save or pickle wrote."
_UNPICKLING_ERRORS = (
    pickle.UnpicklingError,
    AttributeError,
    EOFError,
    LookupError,
    OverflowError,
    TypeError,
    ValueError,
)
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,  # it has a password, or an unknown compression
    ValueError,
)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a pickled object, such as `TrainingArguments` or an `argparse.Namespace`.

    A member of an enum becomes its value, and any other object a dict of its fields.

    Args:
        path: A file that `torch.save` or `pickle.dump` wrote.
    """
    content = _within_limit(limits.start_of(Path(path), MAX_BYTES + 1))
    if content.startswith(_LFS_START):
        raise ScheduleError("It is only a Git LFS pointer. Fetch the file with git lfs pull.")
    if content.startswith(_ZIP_START):
        content = _pickle_in_zip(content)
    if content.startswith(b"{"):  # some trainers write `args.to_json_string()` under this name
        fields = parsers.parse_json(content.decode(errors="replace"))
    else:
        fields = _Flattener().plain(_saved_object(io.BytesIO(content)))
    if not isinstance(fields, dict):
        raise ScheduleError("It holds no settings. Give the Trainer's training_args.bin.")
    # `deepspeed` is a path on the machine that trained, but the file's contents are saved too.
    deepspeed = fields.get("hf_deepspeed_config")
    if isinstance(deepspeed, dict) and isinstance(deepspeed.get("config"), dict):
        fields["deepspeed"] = deepspeed["config"]
    return fields


def _within_limit(content: bytes) -> bytes:
    if len(content) > MAX_BYTES:
        raise ScheduleError(
            f"It is above the limit of {MAX_BYTES} bytes for a pickle. "
            "Give training_args.bin, not the model's weights."
        )
    return content


def _pickle_in_zip(content: bytes) -> bytes:
    """The member `<name>/data.pkl` of torch's archive. The others hold tensors."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            member = next(each for each in archive.infolist() if each.filename.endswith("data.pkl"))
            # The other methods unpack a whole block at once, however large it turns out to be.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile
            with archive.open(member) as file:
                pickled = file.read(MAX_BYTES + 1)
    except (*_ZIP_ERRORS, StopIteration):
        raise ScheduleError(_DAMAGED) from None
    return _within_limit(pickled)


def _saved_object(file: io.BytesIO) -> Any:
    first = _next_object(file)
    if first != _OLD_TORCH_MAGIC:
        return first
    _version, _machine, saved = (_next_object(file) for _ in range(3))
    return saved


def _next_object(file: io.BytesIO) -> Any:
    start = file.tell()
    try:
        _check_operations(file)
        pickled = file.getvalue()[start : file.tell()]
        return _InertUnpickler(io.BytesIO(pickled)).load()
    except ScheduleError:
        raise
    except _UNPICKLING_ERRORS:
        raise ScheduleError(_DAMAGED) from None


def _check_operations(file: io.BytesIO) -> None:
    """Refuse a pickle whose loading alone would take too much time or memory.

    This follows the unpickler's stack, but keeps only the number of values in each tuple.
    """
    stack: list[int] = []
    marks: list[int] = []
    memo: dict[int, int] = {}
    for count, (operation, argument, _) in enumerate(pickletools.genops(file)):
        name, index = operation.name, argument if isinstance(argument, int) else len(memo)
        if count > MAX_OPERATIONS:
            raise ScheduleError(f"It holds more than {MAX_OPERATIONS} pickle operations.")
        if name.startswith("EXT"):  # these look up real objects, without asking `find_class`
            raise ScheduleError(_DAMAGED)
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith("PUT") or name == "MEMOIZE":
            if index > MAX_OPERATIONS:  # the unpickler allocates a table of this length
                raise ScheduleError(_DAMAGED)
            memo[index] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[index])
        else:
            stack += _results(operation, _operands(operation, stack, marks))


def _operands(operation: pickletools.OpcodeInfo, stack: list[int], marks: list[int]) -> list[int]:
    """Take from the stack what an operation consumes."""
    before = operation.stack_before
    if pickletools.markobject in before:
        start = marks.pop() - before.index(pickletools.markobject)
    else:
        start = len(stack) - len(before)
    if start < max(marks[-1:], default=0):
        raise ScheduleError(_DAMAGED)
    operands = stack[start:]
    del stack[start:]
    return operands


def _results(operation: pickletools.OpcodeInfo, operands: list[int]) -> list[int]:
    """The sizes of what an operation leaves on the stack."""
    if operation.name.startswith("TUPLE"):
        size = 1 + sum(operands)
        if size > MAX_TUPLE_VALUES:
            raise ScheduleError(f"It holds a tuple of more than {MAX_TUPLE_VALUES} values.")
        return [size]
    # An operation that changes or copies its first operand leaves it as large as it was.
    return [operands[0] if operands else 1] * len(operation.stack_after)


class _StandIn:
    """Takes the place of an object of any class, and only remembers what it is given."""

    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> _StandIn:
        self = super().__new__(cls)
        self.arguments, self.state, self.items = arguments, None, {}
        return self

    def __call__(self, *arguments: Any) -> _StandIn:
        return _StandIn(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: Any) -> None:
        """The entries of a subclass of list are not kept."""

    append = add = extend


class _NamedMember(_StandIn):
    """Takes the place of `getattr(enum, "COSINE")`, as Python 3.11.0 to 3.11.3 pickle a member."""


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_StandIn]:
        return _NamedMember if name == "getattr" else _StandIn

    def persistent_load(self, identifier: Any) -> None:
        """A tensor's storage is not read."""


class _Flattener:
    """Turns stand-ins into plain data, within the limits of size and nesting."""

    def __init__(self) -> None:
        self._count = 0
        self._parents: list[int] = []

    def plain(self, value: Any) -> Any:
        self._count += 1
        if self._count > limits.MAX_VALUES:
            raise ScheduleError(f"It holds more than {limits.MAX_VALUES} values.")
        if isinstance(value, bool | int | float | str):
            return value
        if id(value) in self._parents:  # objects often point back at their owner
            return None
        if len(self._parents) >= limits.MAX_NESTING:
            raise ScheduleError(limits.TOO_DEEP)
        self._parents.append(id(value))
        result = self._contents(value)
        self._parents.pop()
        return result

    def _contents(self, value: Any) -> Any:
        if isinstance(value, dict):
            # Every value counts towards the limit, whatever its key.
            pairs = [(key, self.plain(item)) for key, item in value.items()]
            return {key: item for key, item in pairs if isinstance(key, str)}
        if isinstance(value, list | tuple):
            return [self.plain(item) for item in value]
        if not isinstance(value, _StandIn):
            return None
        last = value.arguments[-1] if value.arguments else None
        if isinstance(value, _NamedMember) and isinstance(last, str):
            return last.lower()  # in transformers' enums, a value is its name in lower case
        if value.items or value.state is not None:
            return self.plain(value.items or value.state)
        is_enum_member = len(value.arguments) == 1 and isinstance(last, str | int | float)
        return last if is_enum_member else None
