"""The one way to write a file: whole or not at all, and only over an earlier output of its kind."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from lrkit.errors import ScheduleError

# How much of a file's start its kind may look at.
HEAD_BYTES = 1 << 20

PathLike = str | os.PathLike[str]


class FileKind(NamedTuple):
    """One kind of file that lrkit writes.

    Args:
        name: What a message calls it, such as "a forecast model".
        recognises: Whether a file that starts with these bytes is such an output. If it raises
            `ValueError`, as a parser does, the file is not.
    """

    name: str
    recognises: Callable[[bytes], bool]


class Output:
    """A file that may be written. Make it before the work starts, so that a refusal costs nothing.

    Args:
        path: Where to write. A link is followed, and missing folders are made on writing.
        kind: What will be written. Any other file at `path` is refused, unless it is empty.
        inputs: The files that the work reads, which are refused whatever they hold.
    """

    def __init__(self, path: PathLike, kind: FileKind, inputs: Iterable[PathLike] = ()) -> None:
        self.path, self.kind = Path(path), kind
        if any(_is_same_file(self.path, each) for each in inputs):
            raise ScheduleError(f"{self.path} is also an input. Write to another file.")
        self._check()

    def write(self, content: str | bytes) -> None:
        """Make this the whole of the file. Text is written as UTF-8."""
        with self.open() as file:
            file.write(content.encode() if isinstance(content, str) else content)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """A file to fill, which takes the place of the old one once the block has ended well."""
        self._check()  # the work may have taken days
        if self._is_stream():
            with self.path.open("wb") as file:
                yield file
            return
        target = self.path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        # Process numbers repeat among machines that share a disk.
        draft = target.with_name(f".lrkit-{os.urandom(6).hex()}")
        try:
            with draft.open("xb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None
        finally:
            draft.unlink(missing_ok=True)

    def _is_stream(self) -> bool:
        """A pipe or a device, such as /dev/stdout, holds nothing to lose and cannot be replaced."""
        return self.path.is_fifo() or self.path.is_char_device()

    def _check(self) -> None:
        if self._is_stream():
            return
        if self.path.is_dir():
            raise ScheduleError(f"{self.path} is a folder. Name a file.")
        if self.path.exists() and not self._holds_our_kind():
            raise ScheduleError(
                f"{self.path} exists, and is not {self.kind.name} that lrkit wrote. "
                "It was left as it is. Name another file, or delete that one."
            )
        target = Path(os.path.realpath(self.path))
        folder = next(each for each in target.parents if each.exists())
        if not folder.is_dir():
            raise ScheduleError(f"{self.path} cannot be written, since {folder} is not a folder.")
        for each in (folder, target):
            if each.exists() and not os.access(each, os.W_OK):
                raise ScheduleError(f"{self.path} cannot be written, since {each} is read-only.")

    def _holds_our_kind(self) -> bool:
        with self.path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        try:
            return not head or self.kind.recognises(head)
        except (ValueError, RecursionError):
            return False


def _is_same_file(path: Path, other: PathLike) -> bool:
    try:
        return path.samefile(other)
    except (OSError, ValueError):  # one is missing, or is a word that can name no file
        return False
