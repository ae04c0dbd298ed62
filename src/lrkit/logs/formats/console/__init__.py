"""Console text: lines of names and numbers in any punctuation, among other output.

`text` cleans the lines, `fields` names the numbers on one line, and `scanning` applies what was
learnt from that line to all that look like it. Which lines are rows of training is decided
later, in `reading/free_text.py`.
"""

from lrkit.logs.formats.base import Format
from lrkit.logs.formats.console.scanning import blocks

CONSOLE = Format("console text", lambda source: source.is_text, blocks)
