"""What becomes of text on a page that leaves this machine."""

import os
import re
from collections.abc import Iterator

from lrkit.plot import printable

_ROOT = r"(?:/|~/|[A-Za-z]:[\\/]|\\\\)"
# The folders of an absolute path. Only between quotes is a space known to be part of it.
_QUOTED_FOLDERS = re.compile(rf"""(?<![^\s(=\[])(['"]){_ROOT}(?:[^'"]*[\\/](?=[^'"\\/]))?""")
_FOLDERS = re.compile(rf"""(?<![^\s(=\[,;`]){_ROOT}(?:[^\s'"]*[\\/])?(?=[^\s\\/])""")
_COMMAND = re.compile(r"`(lrkit [\w .=%-]+)`")


def without_folders(words: str) -> str:
    """The text with each absolute path cut to its last part, since folders name their owner.

    >>> from lrkit.report.sharing import without_folders
    >>> without_folders("Cannot read '/home/a b/log.csv', or C:/runs/x; train/loss is 1 / 2.")
    "Cannot read 'log.csv', or x; train/loss is 1 / 2."
    """
    for known in os.getcwd(), os.path.expanduser("~"):  # noqa: PTH109, PTH111
        if " " in known:
            words = words.replace(known, known.replace(" ", "_"))
    return _FOLDERS.sub("", _QUOTED_FOLDERS.sub(r"\1", words))


def spans(words: str) -> Iterator[tuple[str, bool]]:
    """The text to share, in stretches, each with whether it is a command."""
    for index, span in enumerate(_COMMAND.split(printable(without_folders(words)))):
        yield span, index % 2 == 1
