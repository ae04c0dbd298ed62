"""What the names on a kind of line say about it."""

import re
from dataclasses import dataclass

from lrkit import names
from lrkit.logs.formats.base import LineKind
from lrkit.logs.reading.table import Column

_SETTINGS = re.compile(
    r"(?i)seed|workers|batch.?size|weight.?decay|warm.?up|dropout|momentum|epochs|patience"
    r"|hidden|layers|interval|beta|accum|freq|max.?(len|step|iter|epoch)"
)
_FLAG = re.compile(r"[ ']--[a-z]")
_FEWEST_SETTINGS = 3  # a line with so many of those names and no loss is a dump of settings
_MANY_NAMES = 30  # among so many settings, some name may have "loss" in it
_SHARED_NAMES = 0.4  # kinds of line that share so many of their names are the same report


@dataclass(frozen=True)
class LineReport:
    """The lines that report one column in the usual way, and the commonest kind among them."""

    name: str
    column: Column
    kind: LineKind

    @property
    def announces_cuts(self) -> bool:
        """Whether these lines come only when a plateau rule lowers the rate."""
        has_loss = any(map(names.loss_rank, self.kind.names))
        return "reducing" in names.words(self.name) and not has_loss


def is_settings(kind: LineKind) -> bool:
    if len(_FLAG.findall(kind.example)) >= _FEWEST_SETTINGS:  # a command line
        return True
    has_loss = any(names.loss_rank(name) for name in kind.names if not _SETTINGS.search(name))
    if has_loss and len(kind.names) < _MANY_NAMES:
        return False
    return len(list(filter(_SETTINGS.search, kind.names))) >= _FEWEST_SETTINGS


def is_alike(first: LineKind, second: LineKind) -> bool:
    if first.is_validation != second.is_validation:
        return False
    one, other = set(first.names), set(second.names)
    adds_to_it = one <= other or other <= one  # as when some rows report validation too
    if adds_to_it and min(len(one), len(other)) > 1:
        return True
    return len(one & other) >= _SHARED_NAMES * len(one | other)


def stands_under_a_heading(kind: LineKind) -> bool:
    """A result, or an indented line, belongs to the position above it, however far that is."""
    return kind.example.startswith(("  ", "\t")) or any(map(names.loss_rank, kind.names))
