"""Name the numbers on one line of console text, after the words beside them."""

import re
from collections import Counter
from dataclasses import dataclass

from lrkit import names
from lrkit.logs.formats.console.tokens import Sort, Token, tokens_of

# Punctuation that parts two words, and so ends a name of several words.
_ENDS_A_PHRASE = re.compile(r"[^ ]|  ")
# Punctuation that may stand between a name and its value.
_JOINS_A_VALUE = re.compile(r"""['"\]]?[\s:=：#'"\[({<>~*@+.─→-]*""")
_JOINS_IN_A_BOX = re.compile(r"\s*[|│┃]\s*-?")
_ENDS_AN_ITEM = re.compile(r"\s*[,;|)\]\t]")
_BEFORE_A_TOTAL = re.compile(r"[\])]?\s*/\s*[\[(]?\s*")
_BETWEEN_ITEMS = re.compile(r"""['")]*(?:,\s*|\s+)['"(]*-?""")
_ARROW = re.compile(r"\s*(?:-+>|=+>|→)\s*")


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that link a name to its value: "learning rate is set to 0.1".
_LINKS = _set("to is of at now was set be been has the for from value changed updated adjusted")
_LINKS |= _set("reduced decreased increased decayed")
# Words that are no part of the name that follows: log levels, and the unit of the last number.
_STRAYS = _set("info debug warning root s ms sec secs seconds min mins h hours day days it")
_STRAYS |= _set("k m g mb gb mib gib samples tokens images and with the done finished")
# Words that change what "step" or "epoch" means. Any other word before them is dropped.
_QUALIFIERS = _set("global optimizer optim update micro mini total optimization num max min")
_QUALIFIERS |= _set("best per every skipped nan warmup start last save saving log logging")
_QUALIFIERS |= _set("accumulation decay eval val valid validation test remaining time loaded")
_TRAINING = _set("train training")
_SUFFIXES = {"k": 1e3, "K": 1e3, "M": 1e6}
# A line with more numbers that have no name holds data, such as token ids.
_MOST_COUNTERS, _MOST_UNNAMED = 12, 100
_MOST_GROUPS = 64  # rates that are read from one list


@dataclass(frozen=True)
class Field:
    """A number on a line.

    Args:
        name: Its column.
        start: The index of its first character.
        end: The index after its last.
        scale: What a suffix such as K multiplies it by.
        constant: Its value, if that is not written in digits, as NaN is not.
    """

    name: str
    start: int
    end: int
    scale: float = 1.0
    constant: float | None = None


@dataclass(frozen=True)
class ParsedLine:
    fields: tuple[Field, ...]
    is_validation: bool


def parse(line: str) -> ParsedLine:
    """The numbers of a line, each under a distinct name."""
    return _Parser(tokens_of(line)).parse()


class _Parser:
    """Walks along a line, and keeps the words that it has seen since the last number."""

    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.place = 0
        self.fields: list[Field] = []
        self.uses = Counter[str]()
        self.phrase: list[str] = []
        self.waiting_rate = ""  # in "lr of group 0 is 0.1", the name that waits for its value
        self.in_validation = False  # whether the last such word was "val" rather than "train"
        self.phases: list[bool] = []  # the same, at each loss and rate
        self.has_one_number = [token.sort for token in tokens].count(Sort.NUMBER) == 1

    def parse(self) -> ParsedLine:
        while self.place < len(self.tokens):
            token = self.tokens[self.place]
            self.place += 1
            if token.sort is Sort.NUMBER:
                self._number(token)
                self.phrase = []
            elif token.sort is Sort.BAR:
                self._bar()
            else:
                self._word(token)
        return ParsedLine(tuple(self.fields), all(self.phases or [self.in_validation]))

    def _next(self, ahead: int = 0) -> Token | None:
        index = self.place + ahead
        return self.tokens[index] if index < len(self.tokens) else None

    def _word(self, token: Token) -> None:
        word = token.text.strip("()")
        if word.lower() in _TRAINING:
            self.in_validation = False
        elif word.isalpha() and len(names.words(word)) == 1 and names.is_validation(word):
            self.in_validation = True
        if token.sort is Sort.ASIDE:
            if self.phrase and word.lower() not in _TRAINING:
                self.phrase[-1] += f"({word})"
            return
        if _ENDS_A_PHRASE.search(token.before):
            self.phrase = []
        is_a_value = token.before == "=" and token.after == " "  # stage=warmup lr=0.1
        if not is_a_value:
            self.phrase.append(word)

    def _bar(self) -> None:
        """A bar with a label such as "Loading" or "Validation" does not count the training."""
        label = " ".join(token.text for token in self.tokens[: self.place - 1]).lower()
        is_training = not label or re.search(r"train|epoch|step|iter", label)
        count = self._next()
        if count and count.is_whole_number and is_training and not self.in_validation:
            self.place += 1
            self._count(names.BAR, count)
        self.phrase = []

    def _number(self, token: Token) -> None:
        name = self._name_joined() or self._name_before(token) or self._name_after(token)
        if names.is_group(name) and token.is_whole_number:
            self._add(names.GROUP, token)
        elif names.words(name)[-1:] == (names.RANK,) and token.is_whole_number:
            self._add(names.RANK, token)
        elif names.rate_rank(name) is not None:
            self._rate(name, token)
        elif names.loss_rank(name) is not None:
            if self.in_validation and not names.is_validation(name):
                name = f"val/{name}"
            self.phases.append(names.is_validation(name))
            self._add(name, token)
        elif names.step_rank(name) is not None or names.is_total(name):
            self._count(name, token)
        elif token.is_whole_number and self._is_unnamed_count(name, token):
            self.uses[names.COUNTER] += 1
            name = f"{names.COUNTER}{self.uses[names.COUNTER]}"
            self._count(f"val/{name}" if self.in_validation else name, token)
        else:
            self.uses["number"] += 1
            if name or self.uses["number"] <= _MOST_UNNAMED:
                self._add(name or f"number{self.uses['number']}", token)

    def _name_joined(self) -> str:
        """A position that is written right after its number, as in "7epoch"."""
        word = self._next()
        if not word or word.before or not names.is_position(word.text) or word.text == "it":
            return ""
        self.place += 1
        return word.text

    def _name_before(self, token: Token) -> str:
        waiting, self.waiting_rate = self.waiting_rate, ""
        in_a_box = self.has_one_number and _JOINS_IN_A_BOX.fullmatch(token.before)
        if not (_JOINS_A_VALUE.fullmatch(token.before) or in_a_box):
            return ""
        phrase = list(self.phrase)
        while phrase and phrase[-1].lower() in _LINKS:
            phrase.pop()
        if not phrase:
            return waiting
        *earlier, last = phrase
        rate = next((word for word in reversed(earlier) if names.is_rate(word)), "")
        previous = earlier[-1] if earlier and earlier[-1].lower() not in _STRAYS else ""
        if names.step_rank(last) is not None or names.is_group(last):
            if rate and not token.is_whole_number:  # "lr for the next epoch: 0.1"
                return rate
            self.waiting_rate = rate
            if previous.lower() == "optimization":
                return " ".join(phrase[-3:])
            if previous.lower() not in _QUALIFIERS:
                return last
        elif "/" in previous or previous.lower() in _LINKS:  # a unit, such as samples/sec
            return f"{rate} {last}".strip()
        return f"{previous} {last}".strip()

    def _name_after(self, token: Token) -> str:
        """The words after a number that has none before it: "7 epoch, 0.5 avg loss,"."""
        phrase: list[Token] = []
        while (word := self._next(len(phrase))) and word.sort is Sort.WORD:
            if word.before not in ("", " "):
                break
            phrase.append(word)
        if not phrase:
            return ""
        is_last = self._next(len(phrase)) is None
        if not (is_last or _ENDS_AN_ITEM.match(phrase[-1].after)):
            return ""  # the words name what follows
        return " ".join(word.text for word in phrase[:2])

    def _is_unnamed_count(self, name: str, token: Token) -> bool:
        """Whether a whole number stands bare, in brackets or before a total."""
        if self.uses[names.COUNTER] >= _MOST_COUNTERS:
            return False
        if token.after.lstrip().startswith("%") or names.words(name)[-1:] == ("gpu",):
            return False
        following = self._next()
        has_total = following is not None and _BEFORE_A_TOTAL.fullmatch(following.before)
        in_brackets = token.before.rstrip().endswith("[") and token.after.lstrip().startswith("]")
        return not name or name.lower() in _TRAINING or bool(has_total) or in_brackets

    def _count(self, name: str, token: Token) -> None:
        """A step or an epoch, with the suffix of 33K or the total of 7/500."""
        following = self._next()
        if following and not following.before and following.text in _SUFFIXES:
            scale = _SUFFIXES[following.text]
            self.place += 1
            name = self._add(name, token, scale)
            last_digit = scale / 10 ** len(token.text.partition(".")[2])
            self.fields.append(Field(names.rounding_of(name), 0, 0, constant=last_digit / 2))
            return
        name = self._add(name, token)
        if following and following.text == "of":
            self.place += 1
            following = self._next()
        elif following and not _BEFORE_A_TOTAL.fullmatch(following.before):
            return
        if following and following.is_whole_number:
            self.place += 1
            suffix = self._next()
            scale = _SUFFIXES.get(suffix.text, 1.0) if suffix and not suffix.before else 1.0
            self._add(names.total_of(name), following, scale)

    def _rate(self, name: str, token: Token) -> None:
        """One rate, a list with one for each group, or a change such as "from 0.1 to 0.01"."""
        self.phases.append(self.in_validation)
        following = self._next()
        if token.after.startswith("%") or (following and not following.before):
            return  # a share, part of a name such as lr0.1_seed2, or a line that was cut
        if following and following.text == "to":
            self.waiting_rate = name
            if (new := self._next(1)) and new.sort is Sort.NUMBER:
                return
        if following and following.sort is Sort.NUMBER and _ARROW.fullmatch(following.before):
            self.place += 1
            token = following
        items = [token]
        in_brackets = "[" in token.before or "(" in token.before
        while (item := self._next()) and item.sort is Sort.NUMBER:
            if not (item.before == "/" or (in_brackets and _BETWEEN_ITEMS.fullmatch(item.before))):
                break
            items.append(item)
            self.place += 1
        if len(items) == 1:
            self._add(name, token)
            return
        for index, item in enumerate(items[:_MOST_GROUPS]):
            self._add(f"{name}[{index}]", item)

    def _add(self, name: str, token: Token, scale: float = 1.0) -> str:
        """Add a field, and return its name. A name that comes again is numbered."""
        self.uses[f"field {name}"] += 1
        if (uses := self.uses[f"field {name}"]) > 1:
            name = f"{name} ({uses})"
        constant = float(token.text) if token.text.isalpha() else None
        self.fields.append(Field(name, token.start, token.end, scale, constant))
        return name
