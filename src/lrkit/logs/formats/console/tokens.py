"""Split a line of console text into words and numbers."""

import re
from dataclasses import dataclass
from enum import Enum

# What holds digits but no metric. It is overwritten, so that the rest of the line stays in place.
_CLUTTER = re.compile(
    r"""
      (?<![\w.])\d{2,4}([-/])\d\d?\1\d{1,4}T?                 # 2024-01-02, 01/02/24
    | (?<![\w.])\d\d/\d\d(?=[ ]\d\d:\d\d)                     # 01/02 before a time
    | (?<![\d.])\d+:\d\d:\d\d(?:[.,]\d+)?                     # 03:04:05,678
    | (?<![\w.:])\d\d:\d\d(?![\d./])                          # 04:05
    | (?<![\w.])\d+(?:\.\d+){2,}                              # versions and addresses
    | (?<![\w./\\=-])[\w./\\=-]+                              # a file, perhaps with a line
      \.(?:py|cc|cpp|pt|pth|ckpt|bin|tar|h5|safetensors|pdparams|json|yaml|yml|txt|log|png|jpg)
      \b(?:(?::|:\w+\(\):|[ ]|\[line:[ ]?|",[ ]line[ ])\d+(?=[\])\s:,]))?
    | (?<![^\s'"=])(?:\.{0,2}/|https?://)[A-Za-z_][^\s,'"]*   # paths and links
    | (?<=:)[\w<>]+:\d+(?=[ ]-[ ])                            # loguru's function:line
    """,
    re.VERBOSE,
)
_LETTER = r"A-Za-z_\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f"
_TOKEN = re.compile(
    rf"""
      (?P<BAR>\d+%[ ]?\|[^|]*\|)
    | (?P<NUMBER>
          [1-9]\d{{0,2}}(?:,\d{{3}})+(?![\d.]|e[-+])          # 1,000
        | (?<![\[(])(?:0,\d+|\d,\d+(?=[eE][-+]))(?![\d.])(?:[eE][-+]?\d+)?   # a decimal comma
        | (?:\d+(?:\.\d+|\.(?=[eE][-+]))?|(?<![\w.])\.\d+)(?:[eE][-+]?\d+)?
        | (?i:nan|inf)\b
      )
    | (?P<WRAPPER>(?:tensor|array|Array|(?:np\.|numpy\.)?float\d*)(?=\())
    | (?P<ASIDE>\([A-Za-z]+\))                                # Epoch(train), time (ms)
    | (?P<WORD>
          (?i:epoch|ep|step|iter|iteration|batch|rank)(?=\d+\b|-\d+\b)  # Epoch7
        | (?i:lr|loss)(?=\d+(?:\.\d|e-))                      # lr0.001
        | (?i:learning[ ]rate)\b
        | [\u4e00-\u9fff]+
        | [{_LETTER}](?:[{_LETTER}0-9]|[/@.-](?=[{_LETTER}])|[/@](?=\d+['"]?[ ]?[:=]))*
      )
    """,
    re.VERBOSE,
)


class Sort(Enum):
    WORD = "word"
    NUMBER = "number"
    ASIDE = "a word in parentheses"
    BAR = "the percentage and the drawing of a progress bar"


@dataclass(frozen=True)
class Token:
    """A word or a number, its place in the line, and the punctuation on both sides."""

    sort: Sort
    text: str
    start: int
    before: str
    after: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_whole_number(self) -> bool:
        return self.sort is Sort.NUMBER and bool(re.fullmatch(r"\d+|[1-9][\d,]+", self.text))


def tokens_of(line: str) -> list[Token]:
    line = _CLUTTER.sub(lambda clutter: ";" * len(clutter[0]), line)
    matches = [match for match in _TOKEN.finditer(line) if match.lastgroup != "WRAPPER"]
    edges = [0, *(edge for match in matches for edge in match.span()), len(line)]
    gaps = [line[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    gaps = [re.sub(r"[\w.]*[^\W_]\(", "(", gap) for gap in gaps]  # without the wrappers
    return [
        Token(Sort[str(match.lastgroup)], match[0], match.start(), gaps[place], gaps[place + 1])
        for place, match in enumerate(matches)
    ]
