"""A Jupyter notebook. What its cells printed is read as a file of that text would be."""

import json
import re
from collections.abc import Iterator

from lrkit.errors import ScheduleError
from lrkit.logs.formats.base import FileName, LogFile, NotALogError

MAX_BYTES = 100_000_000  # it is parsed whole
_START = re.compile(r'\s*\{\s*"(cells|nbformat|nbformat_minor|metadata)"\s*:')
_PART = re.compile(r'"(cell_type|nbformat|kernelspec)"\s*:')

FILE = FileName(r"[^/]*\.ipynb", rank=115, handicap=5)


def recognises(source: LogFile) -> bool:
    return bool(_START.match(source.head_text) and _PART.search(source.head_text))


def printed(source: LogFile) -> Iterator[str]:
    """What the cells wrote to standard output and standard error, from the top down."""
    import msgspec

    class Output(msgspec.Struct):
        name: str = ""  # of the stream; a result or a picture has none
        text: str | list[str] = ""

    class Cell(msgspec.Struct):
        outputs: list[Output] = []

    class Notebook(msgspec.Struct):
        cells: list[Cell]

    if source.content.stat().st_size > MAX_BYTES:
        raise ScheduleError(
            f"a notebook may have {MAX_BYTES // 10**6} MB at most. Save what it printed as text."
        )
    try:
        with source.open_text() as file:  # msgspec's own parser refuses the NaN in a chart
            notebook = msgspec.convert(json.load(file), Notebook)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise NotALogError(f"it is a notebook that is cut or damaged: {error}.") from None
    streams = [[each for each in cell.outputs if each.name] for cell in notebook.cells]
    if not any(streams):
        raise NotALogError("it is a notebook whose cells printed nothing, or were cleared.")
    for outputs in streams:
        for output, following in zip(outputs, [*outputs[1:], None], strict=False):
            text = "".join(output.text)
            goes_on = following is not None and following.name == output.name
            yield text if goes_on or text.endswith("\n") else text + "\n"
