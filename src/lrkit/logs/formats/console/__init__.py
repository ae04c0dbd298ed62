"""Console text: lines of names and numbers in any punctuation, among other output.

`text` cleans the lines, `fields` names the numbers on one line, and `scanning` applies what was
learnt from that line to all that look like it. Which lines are rows of training is decided
later, in `reading/console`.
"""

from lrkit.logs.formats.base import FileName, Format
from lrkit.logs.formats.console.scanning import blocks

# Console text has fewer digits than a table of the same run, hence the handicaps.
_FILES = (
    FileName(
        r"[^/]*\.(log|out)(\.\w+)?|([^/]*[^a-z/])?(log|stdout|train|score)[^/]*\.txt|log|stdout",
        rank=100,
        handicap=2,
    ),
    FileName(r"[^/]*\.(err|txt|o\d+|e\d+)|stderr", rank=110, handicap=5),
)
CONSOLE = Format("console text", lambda source: source.is_text, blocks, files=_FILES)
